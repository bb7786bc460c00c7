import math
import re

import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from kernelwatch_reports.comparison import Device, Work
from kernelwatch_reports.render.formatting import (
    clip,
    format_change,
    format_interval,
    format_value,
    shorten,
)
from kernelwatch_reports.render.rates import ceiling_share, format_rate
from support.comparisons import GPU


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (18e-6, "seconds", "18.0 µs"),
        (999.7e-6, "seconds", "1.00 ms"),
        (9.996e-6, "seconds", "10.0 µs"),
        (2.0, "seconds", "2.00 s"),
        (0.0, "seconds", "0 s"),
        (1536, "bytes", "1.50 KiB"),
        (512, "bytes", "512 B"),
        (1, "results", "1 result"),
        (412.34, "TFLOP/s", "412 TFLOP/s"),
        (412.34e12, "FLOP/s", "412 TFLOP/s"),
        (2.75e12, "B/s", "2.75 TB/s"),
        (1_000_001, "unit", "1,000,001"),
        (-0.25, None, "-0.250"),
        (None, "seconds", "–"),
        (math.nan, "seconds", "–"),
    ],
)
def test_a_value_is_written_in_its_handiest_unit(value, unit, text):
    assert format_value(value, unit) == text


@given(st.floats(1e-9, 1e5))
def test_a_time_reads_back_to_three_digits(seconds):
    number, symbol = format_value(seconds, "seconds").split()
    scale = {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}[symbol]
    assert float(number.replace(",", "")) * scale == pytest.approx(seconds, rel=0.0051)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ((1.043, False), "1.04x slower"),
        ((0.8, False), "1.25x faster"),
        ((0.8, True), "1.25x slower"),
        ((1.25, True), "1.25x faster"),
        ((1.004, False), "1.004x slower"),
        ((1.0, False), "1.00x"),
        ((250.0, False), "250x slower"),
        ((2.0, False, "bytes"), "2.00x larger"),
        ((0.0, False), "–"),
        ((math.inf, False), "–"),
        ((None, False), "–"),
    ],
)
def test_a_change_is_a_factor_and_a_direction(arguments, text):
    assert format_change(*arguments) == text


def test_the_interval_of_a_speedup_is_turned_round_with_it():
    assert format_interval(0.5, (0.4, 0.625)) == "[1.600, 2.500]"


def test_a_counted_change_has_no_interval():
    assert format_interval(2.0, (2.0, 2.0)) == ""


@given(st.floats(1.001, 30), st.floats(0, 0.01), st.floats(0, 0.01), st.booleans())
@example(1.0146, 0.0004, 0.0004, False)
def test_a_factor_lies_within_its_own_interval(ratio, below, above, inverted):
    ratio, *interval = (x**-1 if inverted else x for x in (ratio, ratio - below, ratio + above))
    assume(interval[0] != interval[1])
    low, high = map(float, format_interval(ratio, interval).strip("[]").split(", "))
    assert low <= float(format_change(ratio).partition("x")[0]) <= high


def test_clipping_keeps_both_ends():
    assert clip("abcdefghij", 7) == "abc…hij"


FIGURES = st.integers(0, 10**12).map("{:,}".format) | st.floats(0, 1e30).map("{:.4g}".format)


@pytest.mark.parametrize("cut", [clip, shorten])
@given(st.lists(FIGURES | st.sampled_from(["of", "it. The"]), min_size=3), st.integers(3, 60))
def test_no_cut_leaves_part_of_a_figure(cut, words, length):
    text = cut(" ".join(words), length)
    assert len(text) <= length and set(re.findall(r"[\d.,e+-]*\d", text)) <= set(words)


@pytest.mark.parametrize(
    ("work", "text"),
    [
        (Work(bytes=2.5e9), "2.50 TB/s"),
        (Work(bytes=2.5e7), "25.0 GB/s"),
        (Work(bytes=1e8, flops=1.2e12), "1,200 TFLOP/s"),
        (Work(bytes=2e9, flops=6e10), "2.00 TB/s"),
        (Work(bytes=2e9, tokens=16), "16,000 tokens/s"),
        (Work(), ""),
    ],
)
def test_the_rate_is_that_of_what_bounds_the_work(work, text):
    assert format_rate(work, 1e-3) == text


def test_the_share_is_of_the_roofline():
    assert ceiling_share(Work(bytes=1.5e9), 1e-3, GPU) == pytest.approx(0.5)
    assert ceiling_share(Work(bytes=1.5e9, flops=7e9), 1e-3, GPU) == pytest.approx(0.5)
    assert ceiling_share(Work(bytes=1.5e9, flops=5.6e11), 1e-3, GPU) == pytest.approx(0.8)
    assert ceiling_share(Work(flops=5.6e11, math="fp8"), 1e-3, GPU) == pytest.approx(0.4)


def test_there_is_no_share_without_the_ceiling_that_the_work_needs():
    assert ceiling_share(Work(bytes=1e9), 1e-3, Device(kind="cpu", name="x")) is None
    assert ceiling_share(Work(bytes=1e9, flops=1e9, math="fp4"), 1e-3, GPU) is None
    assert ceiling_share(Work(bytes=1e9), 0.0, GPU) is None
