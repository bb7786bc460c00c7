"""What a result shows to be worse, and by how much. A label accepts that and no more."""

from __future__ import annotations

import hashlib

from kernelwatch.github.stamp import Stamp
from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Comparison
from kernelwatch_reports.findings import Finding, Kind, slowdown

# They are kept in the comment, which has no room for more rows than this either.
_MOST_KEPT = 500
# A second measurement may find a slowdown this many times as large, and a threshold more.
_GROWTH = 1.25
_LEAST_MARGIN = 0.02
_FROM_ZERO = 1e99  # the size of a change that has no ratio


def sizes_shown(comparison: Comparison) -> dict[str, float]:
    """By a digest of the case and of what is worse in it; if there are too many, of its benchmark.

    An inconclusive case counts, because the next measurement may well decide it.
    """
    if findings.exit_status(comparison) != 1:
        return {}
    found = [each for each in findings.of(comparison) if each.blocks or _is_undecided(each)]
    sizes: dict[str, float] = {}
    for finding in found:
        key = _digests(finding)[len(found) > _MOST_KEPT]
        if key in sizes or len(sizes) < _MOST_KEPT:
            sizes[key] = max(sizes.get(key, 1.0), round(_shown_as(finding)[1], 3))
    return sizes


def worse_than_shown(stamp: Stamp, comparison: Comparison) -> list[Finding]:
    """The blocking findings that the comment with this stamp did not show, or not so bad."""

    def is_covered(finding: Finding) -> bool:
        shown = next(filter(None, map(stamp.shown.get, _digests(finding))), None)
        margin = max((finding.case and finding.case.threshold) or 0, _LEAST_MARGIN)
        return shown is not None and _shown_as(finding)[1] - 1 <= _GROWTH * (shown - 1) + margin

    return [finding for finding in findings.blocking(comparison) if not is_covered(finding)]


def _is_undecided(finding: Finding) -> bool:
    is_open = finding.kind in (Kind.INCONCLUSIVE, Kind.MAYBE_SLOWER)
    return is_open and finding.case is not None and finding.case.verdict == "inconclusive"


def _shown_as(finding: Finding) -> tuple[str, float]:
    """What is worse, and by how much. Stamps store these names, so they must not change."""
    case, size = finding.case, min(finding.factor, _FROM_ZERO)
    if finding.metric:
        return finding.metric.name, size
    if case and _is_undecided(finding) and (ratio := slowdown(case)):
        return "slower", ratio
    if case and finding.kind is Kind.LOST:
        return case.verdict, size
    is_other = finding.kind in (Kind.OUTPUT, Kind.INPUTS)
    return "other" if is_other else finding.kind.name.lower(), size


def _digests(finding: Finding) -> list[str]:
    """With the case's label, and with its benchmark's name."""
    names = (finding.case.label, finding.case.name) if finding.case else ("", "")
    if change := finding.change or finding.kernel:
        names = f"{change.file} {change.name}", change.file
    texts = (f"{_shown_as(finding)[0]} {name}".encode(errors="replace") for name in names)
    return [hashlib.sha256(text).hexdigest()[:10] for text in texts]
