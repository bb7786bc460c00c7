"""`run`: measuring commits into the history."""

import socket
import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property

from kernelwatch.config import Config
from kernelwatch.config.loading import matcher
from kernelwatch.console import say, warn
from kernelwatch.devices import device as devices
from kernelwatch.devices.finding import find_device
from kernelwatch.errors import UserError
from kernelwatch.formats.asv_writer import derive_asv_files
from kernelwatch.history.branch import pull_or_warn, push_or_warn, synchronised
from kernelwatch.history.lookup import names_of, recorded_names
from kernelwatch.history.runs import recorded_runs
from kernelwatch.history.store import Store
from kernelwatch.history.timeline import commits_in, describe_commit
from kernelwatch.launchers.launch import device_of, launcher_for
from kernelwatch.launchers.launcher import Launcher
from kernelwatch.launchers.recording import Outcome, measure_on, outcome_of
from kernelwatch.records.result import OWN_SOURCE, Record
from kernelwatch.runner.context import within_budget
from kernelwatch.runner.execute.workers import keeping_server
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.recording import RevisionResults
from kernelwatch_reports.comparison import Failure
from kernelwatch_reports.render.formatting import count_of, format_duration, one_line

_FAILURES_SHOWN = 5
_NEWEST_FOR_ASV = 20  # commits; `publish --asv-files` writes the files of all


@dataclass(frozen=True, kw_only=True)
class Request:
    range: str | None  # None: all that was missed since this hardware's first result
    every: int
    budget: float | None
    again: bool
    machine: str | None
    options: RunOptions


@keeping_server()
def record_commits(config: Config, request: Request) -> int:
    """Returns the exit status."""
    matcher(request.options.patterns)  # refuses a bad pattern before any work is done
    launcher = launcher_for(config, request.options)
    with synchronised(config, pull=False) as store:
        try:
            return _Recorder(config, store, request, launcher).run()
        except KeyboardInterrupt:
            raise UserError(
                "The run was interrupted. The commits that it finished are kept.",
                "Run the same command to go on.",
            ) from None


class _Recorder:
    def __init__(
        self, config: Config, store: Store, request: Request, launcher: Launcher | None
    ) -> None:
        self._config, self._store, self._request = config, store, request
        self._launcher = launcher
        names = [request.machine] if request.machine else self._device.series_names()
        self._selection = sorted(set(request.options.patterns))
        self._kept: list[str] = []
        self._earlier = recorded_runs(config, names)
        self._name = self._earlier[0].hardware if self._earlier else names[0]
        ran = [h for h in self._earlier if h.ran and h.selection == self._selection]
        ran.sort(key=lambda header: -(header.committed_at or 0))
        known = (config.repository.find_commit(h.commit) for h in ran if h.commit)
        self._sound = next(filter(None, known), None)  # the newest commit that ran here

    @cached_property
    def _device(self) -> devices.Device:
        return device_of(self._launcher) if self._launcher else find_device()

    def run(self) -> int:
        wanted, due = self._plan()
        try:
            return self._record(wanted, due)
        finally:
            shown = {*wanted[-_NEWEST_FOR_ASV:], *self._kept}
            pull_or_warn(self._config, shown)
            derive_asv_files(self._store.root, self._config.results_dir, warn, shown)

    def _record(self, wanted: list[str], due: list[str]) -> int:
        request = self._request
        say(f"{count_of(len(due), 'commit')} to measure; {len(wanted) - len(due):,} already done.")
        budget = request.budget
        if budget is None and request.range is None:
            budget = self._config.settings.budget
        # Commits at which nothing ran. They are kept once this machine is seen to run another.
        held: list[tuple[str, Outcome]] = []
        begun: list[str] = []

        def announce(commit: str) -> None:
            begun.append(commit)
            say(f"[{len(begun)}/{len(due)}] {describe_commit(self._config, commit)}")

        failed = works = False
        if due and self._sound:
            pull_or_warn(self._config, [self._sound])
        options = replace(request.options, recorded_names=recorded_names(self._config))
        first = None if self._sound == wanted[0] else self._sound
        options = replace(
            options, earlier_commits=dict(zip(wanted, [first, *wanted], strict=False))
        )
        with closing(self._measure(due, options, budget, announce)) as outcomes:
            for commit, measured in outcomes:
                held.append((commit, measured))
                if isinstance(measured, UserError):
                    say(f"  Does not run: {measured.cause}")
                    failed = True
                    continue
                failed |= self._report(measured)
                works = True
                if not _only_fails(measured):
                    self._sound = commit if measured.device else self._sound
                    while held:
                        self._keep(*held.pop())
        if left := len(due) - len(begun):
            say(f"The budget is spent. {count_of(left, 'commit')} left for later.")
        if held and not request.options.quick and self._sound:
            self._check_machine(self._sound)
        elif held and not (works or self._sound):
            raise next(error for _, error in held if isinstance(error, UserError))
        for commit, outcome in held:
            self._keep(commit, outcome)
        return int(failed)

    def _measure(
        self,
        commits: list[str],
        options: RunOptions,
        budget: float | None = None,
        announce: Callable[[str], None] = lambda _: None,
    ) -> Generator[tuple[str, Outcome], None, None]:
        if self._launcher and commits:
            with closing(measure_on(self._launcher, self._config, commits, options, budget)) as run:
                for commit, outcome in run:
                    announce(commit)
                    yield commit, outcome
            return
        for commit in within_budget(commits, budget):
            announce(commit)
            yield commit, (outcome := outcome_of(self._config, commit, options))
            names = {} if isinstance(outcome, UserError) else names_of(outcome.results)
            options = replace(options, recorded_names={**names, **options.recorded_names})

    def _check_machine(self, commit: str) -> None:
        """A commit that ran here before tells the machine's fault from a new commit's."""
        say(f"Checking that {commit[:8]} still runs.")
        options = replace(self._request.options, quick=True, baselines=False)
        ((_, measured),) = self._measure([commit], options)
        if isinstance(measured, UserError):
            causes = [measured.cause]
        else:
            causes = [
                c.failure.message for c in measured.results if c.failure and _only_fails(measured)
            ]
        if causes:
            raise UserError(
                f"Even {commit[:8]}, which ran before, fails on this machine: {causes[0]}",
                "Mend the machine and run again: the commits that did not run are still due.",
            )

    def _plan(self) -> tuple[list[str], list[str]]:
        """The commits asked for, and those of them still to measure, newest first."""
        request = self._request
        commits = commits_in(self._config, request.range or "ALL")
        if request.range is None:
            measured = {header.commit for header in self._earlier}
            commits = commits[next((n for n, c in enumerate(commits) if c in measured), -1) :]
        # Counted from the oldest, so that new commits do not shift which ones are wanted.
        wanted = list(dict.fromkeys([*commits[:: request.every], commits[-1]]))
        done = {
            header.commit
            for header in self._earlier
            if not header.selection or set(header.selection) >= set(self._selection or [""])
        }
        again = request.again or request.options.quick
        return wanted, [commit for commit in reversed(wanted) if again or commit not in done]

    def _report(self, measured: RevisionResults) -> bool:
        """Returns whether a case failed."""
        if measured.device:
            self._name = self._request.machine or self._device.series_name(measured.device)
            if not self._request.machine and self._name not in self._device.series_names():
                cause = f"Only the benchmarks could name this GPU, {self._name}."
                warn(cause, "Give that name to -m, or no later run will find them.")
        failed = [(case.label, case.failure) for case in measured.results if case.failure]
        skipped = sum(case.skipped is not None for case in measured.results)
        say(
            f"  {len(measured.results) - len(failed) - skipped:,} measured, "
            f"{len(failed):,} failed, {skipped:,} skipped on {self._name} "
            f"in {format_duration(measured.duration)}."
        )
        for label, failure in failed[:_FAILURES_SHOWN]:
            say(f"  {label}: {one_line(failure.message)}")
        for notice in measured.warnings:
            warn(notice.message, notice.remedy)
        return bool(failed)

    def _keep(self, commit: str, outcome: Outcome) -> None:
        if self._request.options.quick:
            return
        record = Record(
            format=1,
            source=OWN_SOURCE,
            hardware=self._name,
            commit=commit,
            committed_at=self._config.repository.committed_at(commit),
            measured_at=round(time.time(), 3),
            host=None if self._request.options.slurm else socket.gethostname(),
            selection=self._selection,
        )
        if isinstance(outcome, UserError):
            record.failure = Failure(message=outcome.cause)
        else:
            record.device, record.duration = outcome.device, round(outcome.duration, 1)
            record.results = [result.without_failed_figures() for result in outcome.results]
        self._store.add(record)
        self._kept.append(commit)
        push_or_warn(self._config)  # a runner may be taken away at any moment


def _only_fails(measured: RevisionResults) -> bool:
    return measured.device is None and any(case.failure for case in measured.results)
