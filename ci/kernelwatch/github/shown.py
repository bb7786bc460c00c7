"""What a result shows to be worse, and by how much. A label accepts that and no more."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator

from msgspec.structs import replace

from kernelwatch.github.stamp import Stamp
from kernelwatch_reports.comparison import Case, Comparison
from kernelwatch_reports.render.summary import slowdown

# They are kept in the comment, which has no room for more rows than this either.
_MOST_KEPT = 500
# A second measurement may find a slowdown this many times as large, and a threshold more.
_GROWTH = 1.25
_LEAST_MARGIN = 0.02
_FROM_ZERO = 1e99  # the size of a change that has no ratio
_ROW = re.compile(r"^\| `(.+?)`.*?\| \*\*([\d,.]+)x\s(?:slower|larger)", re.MULTILINE)


def sizes_shown(comparison: Comparison) -> dict[str, float]:
    """By a digest of the case and of what is worse in it; if there are too many, of its benchmark.

    An inconclusive case counts, because the next measurement may well decide it.
    """
    if comparison.exit_status != 1:
        return {}
    undecided = [case for case in comparison.cases if case.verdict == "inconclusive"]
    cases = [*comparison.blocking_cases, *undecided]
    found = [(case, kind, size) for case in cases for kind, size in _findings(case)]
    sizes: dict[str, float] = {}
    for case, kind, size in found:
        key = _digest(case.label if len(found) <= _MOST_KEPT else case.name, kind)
        if key in sizes or len(sizes) < _MOST_KEPT:
            sizes[key] = max(sizes.get(key, 1.0), round(size, 3))
    return sizes


def beyond(stamp: Stamp, body: str, comparison: Comparison) -> list[Case]:
    """The blocking cases that the comment with this stamp and body did not show, or not so bad."""
    sizes = stamp.shown or _sizes_in_table(body)

    def is_covered(case: Case, kind: str, size: float) -> bool:
        shown = sizes.get(_digest(case.label, kind)) or sizes.get(_digest(case.name, kind))
        margin = max(case.threshold or 0, _LEAST_MARGIN)
        return shown is not None and size - 1 <= _GROWTH * (shown - 1) + margin

    return [
        case
        for case in comparison.blocking_cases
        if not all(is_covered(case, *finding) for finding in _findings(case))
    ]


def _findings(case: Case) -> Iterator[tuple[str, float]]:
    if case.verdict == "slower":
        yield "slower", slowdown(case) or _FROM_ZERO
    elif case.verdict == "inconclusive" and (size := slowdown(case)):
        yield "slower", size
    elif case.verdict in ("wrong", "broken", "inconclusive") or case.is_lost:
        yield case.verdict, 1.0
    for metric in case.metrics:
        if metric.blocking and metric.verdict == "slower":
            yield metric.name, metric.ratio or _FROM_ZERO
    if replace(case, verdict="unchanged", metrics=[]).blocks:  # as a differing output may
        yield "other", 1.0


def _sizes_in_table(body: str) -> dict[str, float]:
    """The first release's stamps hold no sizes, but its comments' tables do."""
    return {
        _digest(label.replace("\\|", "|"), "slower"): float(size.replace(",", ""))
        for label, size in _ROW.findall(body)
    }


def _digest(name: str, kind: str) -> str:
    return hashlib.sha256(f"{kind} {name}".encode(errors="replace")).hexdigest()[:10]
