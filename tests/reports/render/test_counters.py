"""The tables are the real ncu's, of a cast that lost its vectorisation, with fewer columns."""

from pathlib import Path

import pytest

from kernelwatch.errors import UserError
from kernelwatch.formats.tools.ncu import read_counters
from kernelwatch_reports.render.counters import ProfiledKernel, render_counters

TABLES = Path(__file__).parent / "h100"
BASE, HEAD = (read_counters((TABLES / f"{side}.ncu.csv").read_text()) for side in ("base", "head"))


def lines(base, head):
    return [" ".join(line.split()) for line in render_counters(base, head).splitlines()[1:]]


def test_the_counters_that_moved_stand_side_by_side_and_no_others():
    shown = lines(BASE, HEAD)
    assert shown[0] == "_nvfp4_kernel 17.4 µs 32.4 µs 1.86x"
    assert "DRAM throughput, of peak 74% 36% -38 points" in shown
    assert "global load requests 65,536 524,288 8.00x" in shown
    assert "stalled on long scoreboard 10.1 cycles 2.0 cycles -8.1" in shown
    assert not any(line.startswith(("read from DRAM", "blocks")) for line in shown)
    assert lines(BASE, BASE)[1:] == ["no counter moved"]


def test_counts_add_up_over_launches_and_a_new_kernel_can_come_first():
    twice = ProfiledKernel(BASE[0].name, BASE[0].launches * 2)
    shown = lines(BASE, [twice, ProfiledKernel("extra", HEAD[0].launches)])
    assert shown[0] == "extra – 32.4 µs new"
    assert {"launches 1 2 2.00x", "global load requests 65,536 131,072 2.00x"} <= set(shown)
    assert not any("%" in line for line in shown)


def test_a_report_without_kernels_is_refused():
    with pytest.raises(UserError, match="lists no kernel"):
        read_counters("==WARNING== No kernels were profiled.\n")


@pytest.mark.parametrize("prefix", ["dram__bytes", "dram__bytes_op"], ids=["sm_90", "sm_120"])
def test_dram_traffic_is_shown_under_either_of_its_names(prefix):
    base, head = (
        [ProfiledKernel("k", [{f"{prefix}_read.sum": size, f"{prefix}_write.sum": size}])]
        for size in (100, 200)
    )
    assert lines(base, head)[1:] == [
        f"{row} DRAM 100 B 200 B 2.00x" for row in ("read from", "written to")
    ]
