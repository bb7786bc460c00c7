from pathlib import Path

import pytest

from kernelwatch.github.shown import worse_than_shown
from kernelwatch.github.stamp import read_stamp
from kernelwatch_reports.comparison import Case, Metric
from support.comparisons import comparison

MARKER = (Path(__file__).parent / "stamp.txt").read_text().strip()


def result(slowdown, memory):
    metric = Metric(
        name="peak_memory",
        unit="bytes",
        base=1,
        head=memory,
        ratio=memory,
        verdict="slower",
        blocking=True,
    )
    return comparison(
        Case(name="a", verdict="slower", ratio=slowdown),
        Case(name="b", verdict="removed", required=True),
        Case(name="c", verdict="unchanged", output_differs=True, output_required=True),
        Case(name="d", verdict="unchanged", metrics=[metric]),
    )


def test_a_released_stamp_opens_whole():
    assert read_stamp(MARKER).marker() == MARKER


@pytest.mark.parametrize(("sizes", "worse"), [((1.5, 2), []), ((3, 2), ["a"]), ((1.5, 4), ["d"])])
def test_it_still_accepts_what_it_showed_and_no_more(sizes, worse):
    found = worse_than_shown(read_stamp(MARKER), result(*sizes))
    assert [finding.case.name for finding in found] == worse
