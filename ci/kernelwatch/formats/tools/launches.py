"""What the profilers' readers share. A kernel's figure is the mean time of its launches.

One kernel often runs at several sizes, and their median would hide a change in most of them.
"""

import statistics
from collections.abc import Iterable

from kernelwatch.formats.common import measured, quartiles_from_deviation, told_apart
from kernelwatch.records.pytest_names import condensed
from kernelwatch.records.result import Result

Launch = tuple[str, dict[str, str], float]  # the kernel, what may tell its sizes apart, seconds


def of_launches(launches: Iterable[Launch]) -> list[Result]:
    groups: dict[tuple[str, tuple[tuple[str, str], ...]], list[float]] = {}
    for name, facts, seconds in launches:
        groups.setdefault((name, tuple(facts.items())), []).append(seconds)
    found = []
    for (name, pairs), times in groups.items():
        result = of_summary(name, {}, statistics.fmean(times), len(times))
        if len(times) > 1 and result.value:
            result.samples = [condensed(times)]
        found.append((result, dict(pairs)))
    return told_apart(found)


def by_calls(results: list[Result]) -> list[Result]:
    """Long names are cut alike, and their order by time may change from one run to the next."""
    return sorted(results, key=lambda result: -(result.calls or 0))


def of_summary(
    name: str, params: dict[str, str], mean: float, calls: float, deviation: float | None = None
) -> Result:
    result = measured(name, params, [mean], "seconds")
    result.calls = int(calls)
    if deviation:  # mostly that of its sizes, which says little of a mean of many launches
        deviation /= max(calls / 16, 1) ** 0.5
        result.quartiles = quartiles_from_deviation(result.value, deviation)
    return result
