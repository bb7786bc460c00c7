"""The Markdown table of kernels beside their baselines and peers."""

from collections.abc import Sequence
from itertools import groupby

from msgspec import Struct

from kernelwatch_reports.comparison import Device, Work
from kernelwatch_reports.formatting import NO_VALUE, format_value
from kernelwatch_reports.markdown_text import code_span, prose, table_row
from kernelwatch_reports.rates import ceiling_share, format_per_second, format_rate


class KernelRow(Struct, kw_only=True):
    name: str
    params: dict[str, str]
    seconds: float | None
    work: Work | None
    speedups: dict[str, float]
    peak_memory: float | None = None
    remarks: list[str] = []


def render_kernel_table(rows: Sequence[KernelRow], device: Device | None) -> str:
    """One table for each benchmark module, since each has peers of its own."""
    modules = groupby(rows, lambda row: row.name.rsplit(".", 2)[0])
    parts = [_table(list(group), device) for _, group in modules]
    remarks = [
        f"- {code_span(' '.join([_kernel(row), *row.params.values()]), in_table=False)}: "
        f"{prose(remark, in_table=False)}"
        for row in rows
        for remark in row.remarks
    ]
    return "\n\n".join(filter(None, [*parts, "\n".join(remarks), _conditions(device)])) + "\n"


def _table(rows: list[KernelRow], device: Device | None) -> str:
    rivals = list(dict.fromkeys(name for row in rows for name in row.speedups))
    # Training steps are judged by their memory too; a kernel's is only its output.
    with_memory = any(row.work and row.work.tokens for row in rows)
    heads = ["Time", "Rate", "Of ceiling", *(f"vs {code_span(name)}" for name in rivals)]
    heads += ["Peak memory"] * with_memory
    lines = [table_row("Kernel", "Case", *heads), table_row("---", "---", *["---:"] * len(heads))]
    for row in rows:
        share = ceiling_share(row.work, row.seconds, device)
        lines.append(
            table_row(
                code_span(_kernel(row)),
                code_span(", ".join(row.params.values())) if row.params else "",
                format_value(row.seconds, "seconds"),
                format_rate(row.work, row.seconds) or NO_VALUE,
                NO_VALUE if share is None else f"{share:.0%}",
                *(f"{row.speedups[n]:.2f}x" if n in row.speedups else NO_VALUE for n in rivals),
                *[format_value(row.peak_memory, "bytes")] * with_memory,
            )
        )
    return "\n".join(lines)


def _kernel(row: KernelRow) -> str:
    return row.name.removesuffix(".track_time").rpartition(".")[2]


def _conditions(device: Device | None) -> str:
    if device is None:
        return ""
    name = code_span(device.name, in_table=False)
    versions = ", ".join(f"{library} {version}" for library, version in device.versions.items())
    where = f"the CPU, {name}, not a GPU" if device.kind == "cpu" else name
    ceilings = [f"{format_per_second(v, 'FLOP')} {k}" for k, v in device.flops_ceilings.items()]
    if device.bandwidth_ceiling:
        ceilings.insert(0, format_per_second(device.bandwidth_ceiling, "B"))
    measured = f" Measured ceilings: {', '.join(ceilings)}." if ceilings else ""
    return f"Timed on {where} ({versions}).{measured}"
