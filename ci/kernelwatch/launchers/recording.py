"""`run` over a launcher's shards.

Each shard takes its cases through all the commits, at its own pace. So a case stays on one GPU,
whose quirks cannot look like a step, and a whole range needs only one wait in a queue.
"""

import shutil
import tempfile
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kernelwatch.config import Config
from kernelwatch.errors import MachineFault, UserError
from kernelwatch.launchers.launch import Launch
from kernelwatch.launchers.launcher import Launcher
from kernelwatch.launchers.task import END, Assignment, prepared_once
from kernelwatch.runner.context import within_budget
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.plan.costs import Costs, known_costs
from kernelwatch.runner.plan.shares import Share, prepare
from kernelwatch.runner.plan.sources import source_alone
from kernelwatch.runner.recording import RevisionResults, measure_revision
from kernelwatch.suites.source import Source
from kernelwatch.verdicts.shards import merge_devices

Outcome = RevisionResults | UserError
# A shard that is this many commits ahead of the slowest keeps no more checkouts for it.
_CHECKOUTS_KEPT = 4
_STILL_DUE = "Run the same command to go on: the commits that were finished are kept."


def outcome_of(
    config: Config, commit: str, options: RunOptions, share: Share[Source] | None = None
) -> Outcome:
    """Measures in this process. An error is the commit's outcome, unless it is the machine's."""
    try:
        return measure_revision(config, commit, options, share=share, fingerprints=True)
    except MachineFault:
        raise
    except UserError as error:
        return error


def measure_on(
    launcher: Launcher,
    config: Config,
    commits: Sequence[str],
    options: RunOptions,
    budget: float | None,
) -> Generator[tuple[str, Outcome], None, None]:
    """Yields each commit once all its shards are in, until the budget stops one of them."""
    with launcher.scratch() as folder:
        work = _Record(config, commits, options, budget, known_costs(config), folder / "checkouts")
        work.checkouts.mkdir()
        with Launch(launcher, folder, work, launcher.count).running() as launch:
            for commit in commits:
                parts = list(launch.wait_for(commit).values())
                if len(parts) < launcher.count:
                    if launch.losses:
                        missing = f"Part of {commit[:8]} is missing."
                        raise UserError(" ".join([*launch.losses, missing]), _STILL_DUE)
                    return
                shutil.rmtree(work.checkouts / commit, ignore_errors=True)
                yield commit, _join(parts)
            launch.wait_for(END)


@dataclass(frozen=True)
class _Part:
    outcome: Outcome
    listed: list[str]  # the labels of all shards' cases, in order


@dataclass(frozen=True)
class _Record:
    config: Config
    commits: Sequence[str]
    options: RunOptions
    budget: float | None
    costs: Costs
    checkouts: Path

    def __call__(self, job: Assignment) -> None:
        done = job.mailbox.delivered()  # by an earlier attempt
        for commit in within_budget([c for c in self.commits if c not in done], self.budget):
            with tempfile.TemporaryDirectory(prefix="kernelwatch-") as own:
                job.deliver(commit, self._measure(job, commit, Path(own).resolve()))

    def _measure(self, job: Assignment, commit: str, own_folder: Path) -> _Part:
        options = replace(self.options, progress_log=job.progress_log)
        check_out = partial(source_alone, commit=commit)
        kept = [path.name for path in self.checkouts.iterdir() if path.is_dir()]
        is_shared = commit in kept or len(kept) < _CHECKOUTS_KEPT
        prepared = prepared_once(
            (self.checkouts if is_shared else own_folder) / commit,
            partial(prepare, self.config, options, job.device, check_out),
        )
        share = Share(job.index, job.count, self.costs, prepared)
        return _Part(outcome_of(self.config, commit, options, share), share.listed)


def _join(parts: list[_Part]) -> Outcome:
    measured = [part.outcome for part in parts if isinstance(part.outcome, RevisionResults)]
    errors = [part.outcome for part in parts if isinstance(part.outcome, UserError)]
    if errors and measured:
        raise errors[0]  # other shards ran this commit, so the fault is not the commit's
    if errors:
        return errors[0]
    places = {label: place for place, label in enumerate(parts[0].listed)}
    if any(set(part.listed) != places.keys() for part in parts):
        raise UserError(
            "The shards found different cases in one commit.",
            "Make the benchmarks' parameters the same in every process and on every node.",
        )
    results = [result for part in measured for result in part.results]
    warnings = {(w.message, w.remedy): w for part in measured for w in part.warnings}
    return replace(
        measured[0],
        device=merge_devices([part.device for part in measured if part.device]),
        results=sorted(results, key=lambda result: places.get(result.label, len(places))),
        duration=max(part.duration for part in measured),
        warnings=list(warnings.values()),
    )
