"""Which test to run next. Of a suite's thousands, most are alike or reach no change."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from enum import IntEnum

from kernelwatch.reach.changes import likeness, words_in
from kernelwatch.records.pytest_names import split_node_id
from kernelwatch.runner.execute.tests.known import Known

Values = Set[tuple[str, str]]  # a test's parameters


class Need(IntEnum):
    """The most urgent first."""

    NAMED = 0  # -b spells it out
    VARIES = 1  # its function reaches the change, and it may do so in another way
    UNTRIED = 2  # nothing is known of its function
    REST = 3  # it is probably like another, but may still fail, or take another branch
    ALIKE = 4  # each of its values has been tried, or it is expected to fail
    NONE = 5  # it is known not to reach the change


class Order:
    def __init__(self, words: Set[str], reaches: Callable[[Known], bool | None]) -> None:
        """`reaches` gives None for what no longer holds. Tests named with `words` go first."""
        self._words, self._reaches = words, reaches
        self._waiting: dict[str, dict[str, Values]] = {}  # by function
        self._known: dict[str, tuple[bool, str]] = {}  # whether each reaches it, and its kind
        self._reaching: dict[str, bool] = {}  # by function, once any of its tests is known
        self.named: set[str] = set()
        self.failing: set[str] = set()  # by their marks
        self._turns: Counter[str] = Counter()
        self._seen: dict[str, set[object]] = defaultdict(set)  # by function: values and kinds
        self._best: dict[str, tuple[tuple[int, ...], str]] = {}

    def put(
        self, file: str, tests: Mapping[str, Values], known: Mapping[str, Known | None]
    ) -> None:
        """Replaces what was assumed of a file. One that was never collected is its own function."""
        for function in [f for f in self._waiting if f.partition("::")[0] == file]:
            del self._waiting[function]
            self._best.pop(function, None)
        for test, values in tests.items():
            function = split_node_id(test)[0]
            self._waiting.setdefault(function, {})[test] = values
            if (record := known.get(test)) and (reaches := self._reaches(record)) is not None:
                self._known[test] = reaches, record.kind
                self._reaching[function] = reaches or self._reaching.get(function, False)

    def peek(self) -> tuple[Need, str] | None:
        for function in self._waiting.keys() - self._best.keys():
            if tests := self._waiting[function]:
                self._best[function] = min(self._ranked(function, tests))
        rank, test = min(self._best.values(), default=((Need.NONE,), ""))
        return None if rank[0] == Need.NONE else (Need(rank[0]), test)

    def take(self, test: str) -> None:
        function = split_node_id(test)[0]
        values, known = self._waiting[function].pop(test), self._known.get(test)
        self._seen[function].update([*values, *([known[1]] if known else [])])
        self._turns[function] += 1
        del self._best[function]

    def learn(self, test: str, reaches: bool | None) -> None:
        """None if it was skipped, which says nothing of its function."""
        function = split_node_id(test)[0]
        if reaches is None:
            self._turns[function] -= 1
        else:
            self._reaching[function] = reaches or self._reaching.get(function, False)
        self._best.pop(function, None)

    def left(self) -> tuple[int, int, int]:
        """How many tests are known not to reach the change, how many others wait, and files."""
        waiting = [test for some in self._waiting.values() for test in some]
        files = sum("::" not in test for test in waiting)
        spared = sum(not self._known.get(test, [True])[0] for test in waiting)
        return spared, len(waiting) - spared - files, files

    def _ranked(
        self, function: str, tests: Mapping[str, Values]
    ) -> Iterator[tuple[tuple[int, ...], str]]:
        seen, turns = self._seen[function], self._turns[function]
        file, _, name = function.partition("::")
        alike = *likeness(file, self._words), len(words_in(name) & self._words)
        for place, (test, values) in enumerate(tests.items()):
            new = len(set(values) - seen)
            if test in self.named:
                need = Need.NAMED
            elif known := self._known.get(test):
                need = Need.NONE if not known[0] else Need.REST if known[1] in seen else Need.VARIES
            elif function not in self._reaching:
                need = Need.REST if turns else Need.UNTRIED
            else:
                need = Need.VARIES if self._reaching[function] and new else Need.REST
            is_alike = need is Need.REST and bool(values) and not new
            if is_alike or (test in self.failing and Need.NAMED < need < Need.ALIKE):
                need = Need.ALIKE
            is_cold = not self._reaching.get(function, True)
            yield (need, is_cold, turns, *(-n for n in alike), -new, place), test


def wanted_by(patterns: Sequence[str], names: Sequence[str]) -> list[str]:
    """Of files or tests, those that -b spells out. If it spells out none, any may match it."""

    def plain(text: str) -> str:
        return text.replace("\\", "").replace("'", ".")

    def is_named(name: str, pattern: str) -> bool:
        function, given = split_node_id(plain(name))
        _, is_found, rest = plain(pattern).partition(function)
        if given is None:
            return bool(is_found) and not re.match(r"\w", rest)
        forms = (f"({given}, ", f"({given})", f" id={given}, ", f"[{given}]")
        return f"{rest}, ".startswith(forms)

    found = [{name for name in names if is_named(name, pattern)} for pattern in patterns]
    has_alternatives = any(re.search(r"(?<!\\)\|", pattern) for pattern in patterns)
    is_spelt = all(found) and not has_alternatives
    return [name for name in names if is_spelt and any(name in each for each in found)]
