"""Records both sides' launches on each architecture, and compiles the builds that may differ."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import islice, zip_longest

from kernelwatch.devices.processor import core_count
from kernelwatch.inspecting.evidence import KernelName, Outcome
from kernelwatch.reach.reached import Seen
from kernelwatch.revisions.checkout import digest_of
from kernelwatch.runner.execute.code_changes import CodeChanges
from kernelwatch.runner.execute.workers import Workers
from kernelwatch.runner.inspection.conclusion import Broken, conclude
from kernelwatch.runner.inspection.native import native_kernels
from kernelwatch.runner.inspection.pairs import Pair, most_telling_first, pairs_of
from kernelwatch.runner.inspection.rehearsal import Builds, Rehearsal, record
from kernelwatch.runner.inspection.stakes import Stakes
from kernelwatch.runner.plan.sources import Sources
from kernelwatch.suites.source import Source
from kernelwatch.tracing.trace import Lines
from kernelwatch.worker.protocol import Entry
from kernelwatch_reports.comparison import Astray, Inspection

_LEAST_FOR_TESTS = 40.0  # seconds, for those of one file
_MOST_OVERTIME = 120.0  # in which further files start, while the change is not covered

_Sides = tuple[Rehearsal, Rehearsal]  # base's and head's
_Place = tuple[KernelName, str]  # and an architecture


class Inspector:
    def __init__(self, workers: Workers, sources: Sources, architectures: Sequence[str]) -> None:
        self._workers, self._run, self._sources = workers, workers.run, sources
        self._architectures, self._builds = list(architectures), Builds()
        self._pairs: dict[_Place, list[Pair]] = defaultdict(list)
        self._sides: list[_Sides] = []
        self._moved = frozenset[str]()  # the native kernels whose code differs
        self._has_learnt, self._is_whole = False, self._run.options.every_build
        self._stakes = Stakes(sources, is_whole=self._is_whole)
        self._affected: set[str] = set()  # the labels of the files on which the change bears

    def run(self, seconds: float) -> None:
        """One pair of each kernel is compiled for each architecture, however long that takes."""
        self._seconds = max(seconds, _LEAST_FOR_TESTS)
        entries = self._stakes.likeliest_first(self._sources.head.entries())
        deadline = time.monotonic() + seconds
        for done, entry in enumerate(entries):
            self._inspect_file(entry, deadline, len(entries) - done)

    def concluded(self) -> Inspection:
        files_left = len(self._sources.head.entries()) - len(
            {s[1].entry.label for s in self._sides}
        )
        unrelated = self._set_aside_unrelated() if self._stakes.is_met else 0
        cut = [head for _, head in self._sides if head.left]
        if self._stakes.is_met:
            files_left += len({head.entry.label for head in cut} - self._affected)
            cut = [head for head in cut if head.entry.label in self._affected]
        for old, new in self._sides:
            for name, pairs in pairs_of(old.recording, new.recording).items():
                self._pairs[name, new.architecture] += pairs
        broken, diffs = dict(self._broken()), CodeChanges()
        kernels = [
            conclude(*place, self._pairs[place], self._builds, broken.get(place), diffs)
            for place in sorted({*self._pairs, *broken}, key=self._order)
        ]
        followed = set(self._followed())
        for kernel in kernels:
            place = (kernel.file, kernel.name), kernel.architecture
            if kernel.verdict == "same" and place not in followed:
                kernel.verdict = "unknown"
        kernels += (native := list(native_kernels(self._sources.base, self._sources.head, diffs)))
        self._moved = frozenset(kernel.name for kernel in native if kernel.verdict != "same")
        return Inspection(
            architectures=self._architectures,
            kernels=kernels,
            astray=self._astray({kernel.architecture for kernel in kernels}),
            tests_left=len({test for head in cut for test in head.left}),
            covered=self._stakes.is_met,
            files_left=files_left,
            unrelated=unrelated,
            base_versions={k: v for s in self._sides for k, v in s[0].recording.versions.items()},
            head_versions={k: v for s in self._sides for k, v in s[1].recording.versions.items()},
        )

    def seen(self, side: int) -> list[Seen]:
        """What base (0) or head (1) reached. A build that both have vouches for all its source."""
        found = []
        for sides in self._sides:
            recording, keys = sides[side].recording, [set(s.recording.sources) for s in sides]
            launched = {x.key for o in recording.outcomes.values() for x in o.launches}
            compiled = [self._builds[key].lines for key in launched if key in self._builds]
            whole = [
                recording.sources[key]
                for key in launched
                if key in keys[1 - side] or (key in self._builds and self._builds[key].error)
            ]
            trace = replace(recording.trace, compiled=Lines.union([*compiled, *whole]))
            found.append(Seen([trace], self._moved, keys[0] != keys[1] or bool(self._moved)))
        return found

    def _order(self, place: _Place) -> tuple[KernelName, int]:
        return place[0], self._architectures.index(place[1])

    def _set_aside_unrelated(self) -> int:
        """A large suite always has cases that go astray, which would make every report amber."""
        cases = set()
        for sides in (each for each in self._sides if each[1].entry.label not in self._affected):
            cases |= (astray := {n for n, o in sides[1].recording.outcomes.items() if o.why_astray})
            for side in sides:
                side.recording = side.recording.without(astray)
        return len(cases)

    def _inspect_file(self, entry: Entry, deadline: float, waiting: int) -> None:
        """`waiting` counts it and the later files."""
        base, head = self._sources.base, self._sources.head
        with ExitStack() as stack:

            def rehearsal(source: Source, architecture: str, entry: Entry = entry) -> Rehearsal:
                return stack.enter_context(
                    closing(Rehearsal(self._workers, source, architecture, entry, self._seconds))
                )

            files = [(rehearsal(base, each), rehearsal(head, each)) for each in self._architectures]
            is_kept = all(each.recall() for sides in files for each in sides)
            overtime = 0 if self._stakes.is_met else _MOST_OVERTIME
            if not is_kept and time.monotonic() > deadline + overtime:
                return
            if not (self._has_learnt or is_kept):
                self._has_learnt = True
                with self._workers.learning_libraries([base, head]):
                    self._record(
                        [sides[1] for sides in files[: core_count()]] + self._beside(files)
                    )
            # What head records may serve base too.
            self._record([sides[1] for sides in files] + self._beside(files))
            self._record_base(files)
            own = next((e for e in self._sources.base_own.entries() if e.name == entry.name), None)
            if own and any(self._needs_own_cases(sides[0]) for sides in files):
                files = [
                    (rehearsal(self._sources.base_own, h.architecture, own), h) for _, h in files
                ]
                self._record_base(files)
            for old, new in files:
                if self._stakes.note(entry, old.recording, new.recording):
                    self._affected.add(entry.label)
            # The later files keep their share of the time, if they may need it.
            shares = min(waiting, 2 - self._stakes.is_met) if self._stakes.is_known else waiting
            deadline = (now := time.monotonic()) + (deadline - now) / shares
            self._compile(files, deadline)
            # Only the project can say whether a build that fails matters: it may have another.
            failing = [each for sides in files for each in sides if self._learn_failures(each)]
            record([each for each in failing if not each.recall()])
            self._compile(files, deadline)
        self._sides += files

    def _beside(self, files: Sequence[_Sides]) -> list[Rehearsal]:
        """Base's, for cores that would be idle."""
        is_other = self._sources.base.content_id != self._sources.head.content_id
        return [sides[0] for sides in files[: max(core_count() - len(files), 0) * is_other]]

    def _needs_own_cases(self, base: Rehearsal) -> bool:
        """Whether head's copy cannot be imported there, or has brought head's kernels with it."""
        recording, own = base.recording, self._sources.base_own
        files = {file for lines in recording.sources.values() for file in lines}
        is_lent = any(digest_of(own.root / f) != digest_of(base.source.root / f) for f in files)
        return own is not base.source and (
            is_lent or bool(recording.outcomes[base.entry.label].error)
        )

    def _record(self, rehearsals: Sequence[Rehearsal]) -> None:
        record([each for each in rehearsals if not (each.recording.outcomes or each.recall())])

    def _record_base(self, files: Sequence[_Sides]) -> None:
        """The sides are compared on the tests that both had time for."""
        for old, new in files:
            old.leave(new.left)
        self._record([old for old, _ in files])
        for old, new in files:
            old.leave(new.left)
            new.leave(old.left)

    def _learn_failures(self, rehearsal: Rehearsal) -> bool:
        keys = (rehearsal.recording.sources.keys() & self._builds.keys()) - self._builds.fatal
        rehearsal.failing = frozenset(key for key in keys if self._builds[key].error)
        return bool(rehearsal.failing)

    def _compile(self, files: Sequence[_Sides], deadline: float) -> None:
        """The kernels and the architectures take turns, so that each gets its share of the time."""
        first, rest = [], []
        for sides in files:
            kernels = pairs_of(sides[0].recording, sides[1].recording).values()
            is_wanted = partial(self._is_wanted, sides[1])
            queues = [most_telling_first([*filter(is_wanted, each)]) for each in kernels]
            turns = [[(sides, pair) for pair in turn if pair] for turn in zip_longest(*queues)]
            first.append([job for turn in turns[:1] for job in turn])
            rest.append([job for turn in turns[1:] for job in turn])
        at_once = -(-core_count() // (len(files) * (2 - self._is_whole)))  # in each worker
        done, total, progress = 0, sum(map(len, (*first, *rest))), self._run.progress
        with progress.showing():
            for queue in (first, rest):
                waiting = [filter(lambda job: self._missing(job[1]), jobs) for jobs in queue]
                while batch := [job for jobs in waiting for job in islice(jobs, at_once)]:
                    if queue is first or time.monotonic() < deadline:
                        progress.show([f"Compiling builds that may differ: {done:,} of {total:,}"])
                        done += len(batch)
                        self._builds.compile(self._by_worker(batch))

    def _is_wanted(self, head: Rehearsal, pair: Pair) -> bool:
        """A test may expect a build to fail, which it does only once it has been compiled."""
        error = head.recording.outcomes.get(pair.case, Outcome()).error or ""
        is_asked = self._is_whole or "DID NOT RAISE" in error
        return pair.needs_compiling or (is_asked and pair.head is not None)

    def _by_worker(self, jobs: Sequence[tuple[_Sides, Pair]]) -> dict[Rehearsal, dict[str, bool]]:
        wanted: dict[Rehearsal, dict[str, bool]] = defaultdict(dict)
        for sides, pair in jobs:
            for key in self._missing(pair):
                wanted[sides[key == pair.keys[1]]][key] = pair.is_compared
        return wanted

    def _missing(self, pair: Pair) -> list[str]:
        """An earlier run may have compiled them, which costs none of this one's time."""
        keys = filter(None, pair.keys)
        return [key for key in keys if not self._builds.recall(key, is_listed=pair.is_compared)]

    def _failures(self, rehearsal: Rehearsal) -> dict[str, Outcome]:
        """The cases that a kernel's failure ended."""
        outcomes = dict(rehearsal.recording.outcomes)
        for case, outcome in outcomes.items():
            for launch in (each for each in outcome.launches if each.key in self._builds.fatal):
                error = self._builds[launch.key].error
                outcomes[case] = replace(outcome, error=error, failed_kernel=launch.kernel)
        return {case: o for case, o in outcomes.items() if o.failed_kernel}

    def _blocking(self, base: Rehearsal, head: Rehearsal) -> dict[str, Outcome]:
        """After a guess, or where base fails too, the build must have worked on base."""
        failed = self._failures(base)

        def blocks(case: str, new: Outcome) -> bool:
            if not new.guess and (self._is_whole or case not in failed):
                return True
            old = failed.get(case) or base.recording.outcomes.get(case, Outcome())
            olds, news = (
                [(x.constants, x.types) for x in o.launches if x.kernel == new.failed_kernel]
                for o in (old, new)
            )
            return old.failed_kernel != new.failed_kernel and bool(news) and news[-1] in olds

        return {case: each for case, each in self._failures(head).items() if blocks(case, each)}

    def _broken(self) -> Iterator[tuple[_Place, Broken]]:
        for base, head in self._sides:
            for case, outcome in reversed(self._blocking(base, head).items()):
                if outcome.failed_kernel:
                    yield (outcome.failed_kernel, head.architecture), (case, outcome)

    def _followed(self) -> Iterator[_Place]:
        """The kernels of the cases that went astray on neither side."""
        for base, head in self._sides:
            for case, outcome in head.recording.outcomes.items():
                if not (
                    outcome.why_astray or base.recording.outcomes.get(case, Outcome()).why_astray
                ):
                    yield from ((launch.kernel, head.architecture) for launch in outcome.launches)

    def _astray(self, reached: set[str]) -> list[Astray]:
        """Cases that went astray for one reason are listed together."""
        found: dict[tuple[str, str], Astray] = {}
        for base, head in self._sides:
            blocking = self._blocking(base, head).keys()
            for case in {**head.recording.outcomes, **base.recording.outcomes}.keys() - blocking:
                old, new = (
                    self._failures(s).get(case) or s.recording.outcomes.get(case, Outcome())
                    for s in (base, head)
                )
                outcome = new if new.why_astray else old
                if reason := outcome.why_astray:
                    side = "both" if old.why_astray and new.why_astray else "base"
                    side = "head" if not old.why_astray else side
                    fresh = Astray(reason=reason, side=side, details=outcome.details)
                    astray = found.setdefault((reason, side), fresh)
                    astray.cases = sorted({*astray.cases, case})
                    astray.architectures = [
                        *dict.fromkeys([*astray.architectures, head.architecture])
                    ]
        idle = [name for name in self._architectures if name not in reached]
        nothing = Astray(reason="No kernel was launched.", side="both", architectures=idle)
        return [*found.values(), *[nothing] * bool(idle)]
