"""Running tests on each side, in the order that the change suggests, to see what they call."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernelwatch.caches import Memo
from kernelwatch.reach.changes import Changes, words_in
from kernelwatch.revisions.checkout import changed_paths
from kernelwatch.runner.context import Run
from kernelwatch.runner.execute.tests.choice import Candidate, candidates_of
from kernelwatch.runner.execute.tests.crew import Crew
from kernelwatch.runner.execute.tests.known import Known, KnownFile
from kernelwatch.runner.execute.tests.order import Need, Order, wanted_by
from kernelwatch.suites.pytest.files import conftests_of
from kernelwatch.suites.source import Source
from kernelwatch.suites.tests.found import Surveyed, Test
from kernelwatch.suites.tests.suite import Tests
from kernelwatch.worker import protocol
from kernelwatch.worker.protocol import Discover, Entry, Failed, Skipped

Problem = Failed | Skipped | None
# Once every changed line has been reached, tests that are so needed start for this many seconds.
_SECONDS = {Need.VARIES: 15.0, Need.UNTRIED: 15.0, Need.REST: 5.0, Need.ALIKE: 5.0}
_SHARE_OF_BUDGET = 1 / 4  # for looking further while one has not
_FEWEST_VARIED = 3
# Shards must all make one choice, so they count tests in place of seconds, and use no map.
_SECONDS_A_TEST, SHARDS_LANES = 0.25, 2


@dataclass(frozen=True)
class Side:
    source: Source
    suite: Tests
    entries: dict[str, Entry]
    tests: dict[str, Test] = field(default_factory=dict)  # those collected so far
    problems: dict[str, Problem] = field(default_factory=dict)  # of each file or test that ran

    def passed(self, name: str) -> bool:
        return name in self.problems and self.problems[name] is None


class Survey:
    def __init__(
        self, run: Run, crew: Crew, sides: Sequence[Side], changes: Sequence[Changes]
    ) -> None:
        """Head's side comes first. With no `changes`, every test function runs once."""
        self._run, self.crew, self.sides, self.changes = run, crew, sides, changes
        self._head, self._is_shard = sides[0], run.options.shard is not None
        changed = changed_paths(sides[-1].source.checkout, self._head.source.checkout)
        self.edited = set(filter(self._head.suite.holds, changed))  # tests and their helpers
        self.candidates: list[Candidate] = []
        self.ran: list[str] = []
        self._unreached = {(n, piece) for n, each in enumerate(changes) for piece in each.important}
        self._maps: dict[str, KnownFile] = {}
        self._started: float | None = None
        self._varied = 0
        self.has_pieces = any(each.pieces for each in changes)
        words = words_in(" ".join([*run.options.patterns, *(Path(f).stem for f in self.edited)]))
        self.order = Order(words.union(*(each.words for each in changes)), self._may_reach)
        files = list(self._head.entries)
        if changes and not (self.has_pieces or run.options.patterns) and self.edited <= {*files}:
            files = sorted(self.edited)  # no other test can have begun to fail
        self.order.named.update(named := wanted_by(run.options.patterns, files))
        for file in named or files:
            kept = (not self._is_shard and self._memo(file).read()) or KnownFile("", {})
            self._maps[file] = kept
            is_same = not named and kept.digest == self._head.source.checkout.digests[file]
            names = list(filter(self._head.suite.names, kept.tests)) if is_same else []
            self.order.put(file, dict.fromkeys(names or [file], frozenset()), kept.tests)

    def run(self) -> None:
        try:
            with self._run.progress.showing():
                while batch := self._next_batch():
                    self._run.progress.show([f"Running tests to see their calls: {batch[0]}"])
                    self._survey(batch)
        finally:
            for file in () if self._is_shard else self._maps.keys() & self._head.problems.keys():
                self._memo(file).write(self._maps[file])

    def _next_batch(self) -> list[str]:
        batch: list[str] = []
        # Shards must all make one choice, whichever of them has lacked memory.
        lanes = SHARDS_LANES if self._is_shard else self.crew.lanes
        while len(batch) < lanes and (best := self.order.peek()) and self._has_time(best[0]):
            if (file := best[1].partition("::")[0]) in self._head.problems:
                self.order.take(best[1])
                batch.append(best[1])
                self._varied += best[0] is Need.VARIES
            else:
                self._collect(file)
        return batch

    def _has_time(self, need: Need) -> bool:
        if need is Need.NAMED:
            return True
        spent = time.monotonic() - self._started if self._started else 0.0
        spent = len(self.ran) * _SECONDS_A_TEST if self._is_shard else spent
        if not self.changes:
            return need is Need.UNTRIED and not (self._run.options.quick and spent > _SECONDS[need])
        budget = self._run.options.budget or self._run.config.settings.budget
        # A line of a function that was reached is most often one for another platform.
        lacks_function = any(not line for _, (_, _, line) in self._unreached)
        is_lost = self.has_pieces and not any(each.pieces for each in self.candidates)
        # However slow its tests are, a function that reaches the change gets a few other values.
        is_due = need is Need.VARIES and (self._unreached or self._varied < _FEWEST_VARIED)
        if (lacks_function and need is not Need.ALIKE) or is_lost or is_due:
            return spent < max(_SECONDS[need], budget * _SHARE_OF_BUDGET)
        return spent < (max(_SECONDS.values()) if self._unreached else _SECONDS[need])

    def _collect(self, file: str) -> None:
        having = [side for side in self.sides if file in side.entries]
        # At first all lanes import the project together.
        lanes = range(1 if self.ran or self._head.problems else self.crew.lanes)
        answers = self.crew.ask(
            {(s.source, n): Discover(s.entries[file]) for s in having for n in lanes}
        )
        for side in having:
            reply = answers[side.source, 0][0]
            side.problems[file] = None if isinstance(reply, list) else reply
            side.tests.update({t.node_id: t for t in (() if side.problems[file] else reply)})
        head, kept = self._head, self._maps[file].tests
        every = [name for name, test in head.tests.items() if test.info.entry.name == file]
        digest = "" if head.problems[file] else head.source.checkout.digests[file]
        self._maps[file] = KnownFile(digest, {name: kept.get(name) for name in every})
        names = list(filter(head.suite.names, every))
        self.order.named.update(named := wanted_by(self._run.options.patterns, names))
        names = named or names
        self.order.failing.update(name for name in names if head.tests[name].may_fail)
        self.order.put(file, {name: head.tests[name].values for name in names}, kept)

    def _survey(self, batch: list[str]) -> None:
        self._started = self._started or time.monotonic()
        answers = self.crew.ask(
            {
                (side.source, lane): protocol.Survey(side.tests[name].whole)
                for lane, name in enumerate(batch)
                for side in self.sides
                if name in side.tests
            }
        )
        self.crew.release()
        for lane, name in enumerate(batch):
            seen = []
            for side in self.sides:
                problem, reports = answers.get((side.source, lane), (None, []))
                side.problems.update({name: problem} if name in side.tests else {})
                seen.append(reports[0] if reports else Surveyed())
            self._note(name, seen)

    def _note(self, name: str, seen: Sequence[Surveyed]) -> None:
        tests = [side.tests.get(name) for side in self.sides]
        found = candidates_of(tests, seen, self.changes)
        self.candidates += found
        self.ran.append(name)
        self._unreached.difference_update(*(each.pieces for each in found))
        is_skipped = isinstance(self._head.problems[name], Skipped)
        self.order.learn(name, None if is_skipped else any(each.pieces for each in found))
        # Later pull requests start from base. What stopped early may do more another time.
        file, keeper = name.partition("::")[0], -1 if name in self.sides[-1].tests else 0
        if self.sides[keeper].passed(name):
            own, digests = [file, *conftests_of([file])], self.sides[keeper].source.checkout.digests
            self._maps[file].tests[name] = Known.of(seen[keeper], own, digests)

    def _may_reach(self, known: Known) -> bool | None:
        """None if the map cannot say, as for a test whose own files have changed."""
        sides = zip(self.sides, self.changes, strict=False)
        holding = [c for side, c in sides if known.holds_for(side.source.checkout.digests)]
        if not (holding and self.edited.isdisjoint(known.digests)):
            return None
        if any(map(known.reaches, holding)):
            return True
        is_sure = all(each.lies_in_functions for each in self.changes)
        return False if is_sure and not self._run.options.patterns else None

    def _memo(self, file: str) -> Memo[KnownFile]:
        run = self._run
        return Memo("tests", KnownFile, run.config.asv.project, run.device.model, file)
