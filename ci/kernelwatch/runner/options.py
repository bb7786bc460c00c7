"""What the command line says about one run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    patterns: Sequence[str] = ()  # -b; none selects every case
    factor: float | None = None
    budget: float | None = None  # seconds; None takes the config's
    quick: bool = False
    strict: bool = False
    show_stderr: bool = False
    silent: bool = False  # no progress
    baselines: bool = True  # False overrides the config
    explain: bool = True  # list the launched kernels of each changed case
    probes: bool = True  # take the costly metrics of the cases that reach a change
    metrics: frozenset[str] | None = None  # only these of them, but on every such case
    # For each commit whose record gets those, the one measured before it, if any was.
    earlier_commits: Mapping[str, str | None] = field(default_factory=dict)
    use_paths: bool = False  # measure only what the config's `paths` say that the change affects
    shard: tuple[int, int] | None = None  # index from 1, and count
    gpus: str | None = None  # "all" or a list
    slurm: int | None = None  # how many jobs
    progress_log: Path | None = None  # where a launched shard's progress goes
    known: frozenset[str] | None = None  # after a save, the cases whose verdicts a watch has kept
    spare_workers: int = 0  # of a watch, which hold the GPU while they wait
    min_waves: int = 1
    measure_all: bool = False  # even the cases whose GPU work is the same on both sides
    pythons: tuple[str, str] | None = None  # base's and head's interpreters; None is ours for both
    named_pythons: tuple[str, str] | None = None  # those, before packages were laid over them
    base_with: Sequence[str] = ()  # requirements
    head_with: Sequence[str] = ()
    environments: tuple[Mapping[str, str], Mapping[str, str]] = ({}, {})  # base's and head's
    exact: bool = False  # base is the revision that was named, and not a merge base
    gate: bool = False  # judge by base's rules and benchmarks too, wherever head changes them
    pytest: Sequence[str] = ()  # paths of a pytest-benchmark suite, to run instead of the config's
    scripts: Sequence[str] = ()  # each a path and its arguments, likewise
    # By a script's call's identity, the name and parameters that the history knows it by.
    recorded_names: Mapping[str, tuple[str, dict[str, str]]] = field(default_factory=dict)
    tests: Sequence[str] = ()  # paths of ordinary tests, likewise
    architectures: Sequence[str] = ()  # to compare the compiled kernels for; none is the config's
    every_build: bool = False  # compile all of head's, and block on any that fails
    untimed: bool = False  # compare only those, and leave any GPU alone

    @property
    def names_suites(self) -> bool:
        return bool(self.pytest or self.scripts or self.tests)

    @property
    def spares_peers(self) -> bool:
        """Whether nothing but the project differs between the sides, and speed is to be judged."""
        return not (self.pythons or any(self.environments) or self.quick or self.measure_all)
