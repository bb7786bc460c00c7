"""Nsight Compute's counters for base and head, side by side, and only those that moved."""

import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from kernelwatch_reports.comparison import LaunchedKernel
from kernelwatch_reports.render.formatting import aligned, format_factor, format_value, one_line
from kernelwatch_reports.render.kernel_names import match_kernels, short_name

_TIME = "gpu__time_duration.sum"
_PEAK = "avg.pct_of_peak_sustained"
# Of the thousands that a full profile holds, those that an engineer looks at first.
_COUNTERS: dict[str, tuple[str, str | None]] = {
    f"gpu__dram_throughput.{_PEAK}_elapsed": ("DRAM throughput, of peak", "%"),
    "dram__bytes_read.sum": ("read from DRAM", "bytes"),
    "dram__bytes_write.sum": ("written to DRAM", "bytes"),
    "dram__bytes_op_read.sum": ("read from DRAM", "bytes"),  # as sm_120 names them
    "dram__bytes_op_write.sum": ("written to DRAM", "bytes"),
    "lts__t_sector_hit_rate.pct": ("L2 hit rate", "%"),
    "l1tex__t_sector_hit_rate.pct": ("L1 hit rate", "%"),
    "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum": ("global load requests", None),
    "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum": ("global load sectors", None),
    "l1tex__t_requests_pipe_lsu_mem_global_op_st.sum": ("global store requests", None),
    "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum": ("global store sectors", None),
    "l1tex__t_sectors_pipe_lsu_mem_local_op_ld.sum": ("local load sectors (spills)", None),
    "l1tex__t_sectors_pipe_lsu_mem_local_op_st.sum": ("local store sectors (spills)", None),
    "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum": ("shared-memory wavefronts", None),
    "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum": ("bank conflicts", None),
    f"sm__throughput.{_PEAK}_elapsed": ("compute throughput, of peak", "%"),
    f"sm__pipe_tensor_cycles_active.{_PEAK}_elapsed": ("tensor cores active", "%"),
    "smsp__inst_executed.sum": ("instructions executed", None),
    f"sm__warps_active.{_PEAK}_active": ("achieved occupancy", "%"),
    "launch__registers_per_thread": ("registers a thread", None),
    "launch__shared_mem_per_block": ("shared memory a block", "bytes"),
    "launch__block_size": ("threads a block", None),
    "launch__grid_size": ("blocks", None),
}
_STALL = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio")
# Less than this is within what two profiles of one kernel differ by.
_LEAST_FACTOR = 1.1
_LEAST_POINTS = 3.0  # of a percentage
_LEAST_CYCLES = 0.5  # of a stall


@dataclass(frozen=True)
class ProfiledKernel:
    name: str
    launches: list[dict[str, float]]  # each one's metrics, in their base units

    def value(self, metric: str) -> float | None:
        """Over all its launches: the total of a count, and the mean of anything else."""
        values = [launch[metric] for launch in self.launches if metric in launch]
        if not values:
            return None
        return sum(values) if metric.endswith(".sum") else statistics.fmean(values)

    @property
    def seconds(self) -> float:
        return (self.value(_TIME) or 0.0) * 1e-9


def render_counters(base: list[ProfiledKernel], head: list[ProfiledKernel]) -> str:
    """A table for the terminal. The kernel whose time moved most comes first."""
    named = ([LaunchedKernel(name=kernel.name) for kernel in side] for side in (base, head))
    nothing = ProfiledKernel("", [])
    pairs = [
        (nothing if old is None else base[old], nothing if new is None else head[new])
        for old, new in match_kernels(*named)
    ]
    pairs.sort(key=lambda pair: -abs(pair[1].seconds - pair[0].seconds))
    rows = [("", "base", "head", ""), *(row for pair in pairs for row in _rows(*pair))]
    return aligned(rows, "<>><")


def _rows(base: ProfiledKernel, head: ProfiledKernel) -> Iterator[tuple[str, str, str, str]]:
    name = one_line(short_name(head.name or base.name))
    times = [format_value(side.seconds or None, "seconds") for side in (base, head)]
    if not (base.launches and head.launches):
        yield name, times[0], times[1], "new" if head.launches else "gone"
        return
    yield name, times[0], times[1], _change(base.seconds, head.seconds, None)
    moved = [
        (f"  {label}", _text(old, unit), _text(new, unit), _change(old, new, unit))
        for label, unit, old, new in _counters(base, head)
        if _has_moved(old, new, unit)
    ]
    yield from moved or [("  no counter moved", "", "", "")]


def _counters(
    base: ProfiledKernel, head: ProfiledKernel
) -> Iterator[tuple[str, str | None, float, float]]:
    yield "launches", None, len(base.launches), len(head.launches)
    stalls = {
        metric: (f"stalled on {stall[1].replace('_', ' ')}", "cycles")
        for metric in head.launches[0]
        if (stall := _STALL.fullmatch(metric))
    }
    for metric, (label, unit) in {**_COUNTERS, **stalls}.items():
        old, new = base.value(metric), head.value(metric)
        if old is not None and new is not None:
            yield label, unit, old, new


def _has_moved(old: float, new: float, unit: str | None) -> bool:
    if unit == "%":
        return abs(new - old) >= _LEAST_POINTS
    is_large = unit != "cycles" or abs(new - old) >= _LEAST_CYCLES
    return is_large and max(old, new) > _LEAST_FACTOR * min(old, new)


def _text(value: float, unit: str | None) -> str:
    if unit == "%":
        return f"{value:.0f}%"
    return f"{value:.1f} cycles" if unit == "cycles" else format_value(round(value), unit)


def _change(old: float, new: float, unit: str | None) -> str:
    if unit in ("%", "cycles"):
        return f"{new - old:+.0f} points" if unit == "%" else f"{new - old:+.1f}"
    return format_factor(new / old) if old > 0 and new > 0 else ""
