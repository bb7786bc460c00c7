"""The messages between the controller and a worker: one reply to each request.

They travel over a socket of their own, so nothing that a benchmark prints can disturb them.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class ImportRules:
    """Where the code under test must come from."""

    import_path: list[str]  # the revision's source folders
    benchmark_dir: str
    working_tree: str
    project_names: list[str]  # top-level modules that belong to the project
    pytest_root: str = ""  # the tree in which pytest runs

    @property
    def own_code(self) -> list[str]:
        """The folders of the revision's code and benchmarks."""
        return list(filter(None, [*self.import_path, self.benchmark_dir, self.pytest_root]))


@dataclass(frozen=True)
class WorkerSetup:
    rules: ImportRules
    environment: dict[str, str]
    log_file: str
    shared_dir: str  # for the locks and tuning results that all workers of a run share


@dataclass(frozen=True)
class BenchmarkInfo:
    name: str
    module: str
    owner: str | None  # the class, if any
    attribute: str
    param_names: list[str]
    params: list[list[str]]
    unit: str
    version: str
    is_kernel: bool
    is_exact_kind: bool  # a tracked value or a size, which may repeat exactly
    own_process: bool
    timeout: float | None
    setup_cache_key: str | None
    setup_cache_timeout: float | None
    factor: float | None
    advisory: bool | None
    higher_is_better: bool | None


@dataclass(frozen=True)
class CaseRef:
    benchmark: BenchmarkInfo
    values: tuple[str, ...]
    # Trusted only on the revision that it was discovered on: `params` may come from the code.
    index: int | None
    cache_dir: str | None = None


@dataclass(frozen=True)
class Discover:
    """Replies with a list of BenchmarkInfo."""

    module: str


@dataclass(frozen=True)
class ListUnfinished:
    """Replies with the missing methods of each KernelBenchmark that can never run, by its name."""


@dataclass(frozen=True)
class FillCache:
    """Runs `setup_cache` into the case's cache_dir."""

    case: CaseRef


@dataclass(frozen=True)
class RunPlain:
    """Sets up, runs and tears down a plain asv benchmark. Replies with a Reading."""

    case: CaseRef
    quick: bool
    capture: bool = True  # for a pytest test that uses the device timer


@dataclass(frozen=True)
class Prepare:
    """Makes a KernelBenchmark ready to sample. Replies with its share of the GPU's memory."""

    case: CaseRef
    capture: bool
    check: bool


@dataclass(frozen=True)
class Sample:
    """Takes one sample of the prepared case. Replies with a Sampled."""


@dataclass(frozen=True)
class Sampled:
    value: float
    cost: float  # the seconds that taking it took


@dataclass(frozen=True)
class Collect:
    """Ends the sampling and measures the launch time. Replies with the prepared case's Reading."""


@dataclass(frozen=True)
class Release:
    """Tears the case down and undoes what it changed. Any reply but None retires the worker."""


@dataclass(frozen=True)
class Soiled:
    """The case left something behind that cannot be undone."""


@dataclass(frozen=True)
class PrepareRivals:
    case: CaseRef
    capture: bool
    peers: bool


@dataclass(frozen=True)
class RaceRivals:
    """Replies with the speedups by name, and a list of what went wrong."""


@dataclass(frozen=True)
class StartProfiler:
    """Pays for CUPTI's slow start, which workers may do at the same time."""


@dataclass(frozen=True)
class ListLaunches:
    case: CaseRef


@dataclass(frozen=True)
class MeasureCeilings:
    """Replies with bytes/s, and FLOP/s for each kind of arithmetic."""

    maths: list[str]


@dataclass(frozen=True)
class Reading:
    """What one process measured of one case."""

    samples: list[float]
    timer: str
    device: dict[str, Any]
    work: dict[str, Any] = field(default_factory=dict)
    launch_time: float | None = None
    peak_memory: int | None = None
    wrong: str | None = None
    coarser_than_reference: str | None = None  # how the output's dtype is
    imported_project: bool = True
    reference_fingerprint: str | None = None
    tuned: dict[str, str] = field(default_factory=dict)  # each autotuner's choice
    has_baselines: bool = False
    has_peers: bool = False


@dataclass(frozen=True)
class Skipped:
    reason: str


FailureKind = Literal["error", "memory", "uncapturable", "outside", "timeout", "crash", "wrong"]


@dataclass(frozen=True)
class Failed:
    kind: FailureKind
    message: str
    details: str = ""
    in_graph: bool = False  # memory ran out while a graph was captured, after eager calls had run
