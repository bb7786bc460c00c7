"""Finding the commit that changed each case, by fingerprints and paired measurements."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from kernelwatch.errors import MachineFault, UserError
from kernelwatch_reports.comparison import Case, is_ratio

# Compares two commits on the cases with these labels, or with None on all that were asked for.
Measure = Callable[[str, str, Sequence[str] | None], list[Case]]
# Gives the fingerprints that a commit has for the cases with these labels.
Identify = Callable[[str, Sequence[str]], Mapping[str, str | None]]

CHANGED = frozenset({"slower", "faster", "wrong", "broken"})
COMPARED = frozenset({"slower", "faster", "unchanged", "inconclusive"})


@dataclass(frozen=True)
class Culprit:
    parent: str
    suspects: list[str]  # several where all but the last do not run
    case: Case  # the last suspect against `parent`

    @property
    def commit(self) -> str:
        return self.suspects[-1]


@dataclass(frozen=True)
class Finding:
    overall: Case  # the last commit against the first
    culprits: list[Culprit] = field(default_factory=list)  # each confirmed against its parent

    @property
    def changed(self) -> bool:
        return self.overall.verdict in CHANGED and not self.overall.preexisting


def bisect(
    commits: list[str],
    measure: Measure,
    identify: Identify | None = None,
    labels: Sequence[str] | None = None,
) -> list[Finding]:
    """`commits` is oldest first. Nothing is blamed unless its two ends differ."""
    findings = {case.label: Finding(case) for case in measure(commits[0], commits[-1], labels)}
    search = _Search(commits, measure, {label: f.overall for label, f in findings.items()})
    sizes = {label: _size(f.overall) for label, f in findings.items() if f.changed}
    culprits = list(search.within(commits, sizes, identify))
    # Fingerprints only say where to look first. What they leave unexplained is sought by timing.
    missed = {
        label: size
        for label, size in sizes.items()
        if not _explains(
            [c.case for c in culprits if c.case.label == label], findings[label].overall
        )
    }
    for culprit in [*culprits, *search.within(commits, missed, None)]:
        if culprit not in (found := findings[culprit.case.label].culprits):
            found.append(culprit)
    return list(findings.values())


class _Search:
    def __init__(self, commits: list[str], measure: Measure, overall: dict[str, Case]) -> None:
        self._commits, self._measure, self._overall = commits, measure, overall
        self._seen: dict[tuple[str, str, str], Case | None] = {
            (commits[0], commits[-1], label): case for label, case in overall.items()
        }
        self._fingerprints: dict[tuple[str, str], str | None] = {}
        for case in overall.values():
            self._note_fingerprints(commits[0], commits[-1], case)

    def within(
        self, line: list[str], sizes: dict[str, float], identify: Identify | None
    ) -> Iterator[Culprit]:
        """`sizes` has the change that each case is expected to show between the line's ends."""
        if not sizes:
            return
        if len(line) == 2:
            yield from self._confirm(line[0], line[1], list(sizes))
            return
        middle = len(line) // 2
        earlier: dict[str, float] = {}
        later: dict[str, float] = {}
        unrunnable = {}
        twins = (
            self._twins(line[0], line[middle], line[-1], list(sizes), identify) if identify else {}
        )
        for label, twin in twins.items():
            (later if twin == line[0] else earlier)[label] = sizes[label]
        unknown = [label for label in sizes if label not in twins]
        for label, case in self._compare(line[0], line[middle], unknown).items():
            sought, whole = self._overall[label], sizes[label]
            if case is None or (case.verdict not in COMPARED and case.verdict != sought.verdict):
                unrunnable[label] = whole
                continue
            part = (
                math.copysign(1, _size(sought)) * _size(case) if sought.verdict in COMPARED else 0
            )
            rest = abs(whole) - part if math.isfinite(part) else 0
            shows = case.verdict == sought.verdict or part > abs(whole) / 2
            if shows:
                earlier[label] = part or whole
            # Two commits may each have added to the change.
            if not shows or (sought.verdict in COMPARED and rest > _least(sought, whole)):
                later[label] = rest if shows else whole
        yield from self.within(line[: middle + 1], earlier, identify)
        yield from self.within(line[middle:], later, identify)
        yield from self.within(line[:middle] + line[middle + 1 :], unrunnable, identify)

    def _twins(
        self, first: str, middle: str, last: str, labels: list[str], identify: Identify
    ) -> dict[str, str]:
        """For the cases whose ends' work differs, the end whose work `middle` has, if either."""
        known = self._fingerprints
        labels = [x for x in labels if known.get((first, x)) != known.get((last, x))]
        if new := [label for label in labels if (middle, label) not in known]:
            found = identify(middle, new)
            known |= {(middle, label): found.get(label) for label in new}
        return {
            label: end
            for label in labels
            for end in (first, last)
            if known[middle, label] and known[middle, label] == known.get((end, label))
        }

    def _note_fingerprints(self, base: str, head: str, case: Case) -> None:
        for commit, side in ((base, case.base), (head, case.head)):
            self._fingerprints.setdefault((commit, case.label), side.fingerprint if side else None)

    def _confirm(self, parent: str, commit: str, labels: list[str]) -> Iterator[Culprit]:
        first, last = self._commits.index(parent) + 1, self._commits.index(commit)
        for label, case in self._compare(parent, commit, labels).items():
            if case and case.verdict == self._overall[label].verdict and not case.preexisting:
                yield Culprit(parent, self._commits[first : last + 1], case)

    def _compare(self, base: str, head: str, labels: list[str]) -> dict[str, Case | None]:
        """None for a case that could not be run at all."""
        if new := [label for label in labels if (base, head, label) not in self._seen]:
            try:
                cases = {case.label: case for case in self._measure(base, head, new)}
            except MachineFault:
                raise
            except UserError:
                cases = {}
            self._seen |= {(base, head, label): cases.get(label) for label in new}
            for case in cases.values():
                self._note_fingerprints(base, head, case)
        return {label: self._seen[base, head, label] for label in labels}


def _explains(parts: list[Case], overall: Case) -> bool:
    whole = _size(overall)
    if not parts or not math.isfinite(whole):
        return bool(parts)
    return abs(whole) - sum(abs(_size(part)) for part in parts) <= _least(overall, whole)


def _size(case: Case) -> float:
    """The logarithm of the ratio. A change that has none, as from zero, is infinite."""
    if case.ratio is not None and is_ratio(case.ratio):
        return math.log(case.ratio)
    if case.verdict not in CHANGED:
        return 0.0
    return math.inf if (case.verdict == "faster") == case.higher_is_better else -math.inf


def _least(sought: Case, whole: float) -> float:
    """The remainder worth a search of its own: more than the error of the whole."""
    low, high = sought.interval or (1.0, 1.0)
    error = math.log(high / low) / 2 if is_ratio(low) and is_ratio(high) else abs(whole)
    return max(math.log1p(sought.threshold or 0), error, 1e-9)
