"""table.md and table.json: kernels beside their baselines and peers."""

from collections.abc import Iterable, Sequence

import msgspec

from kernelwatch.records.result import Result
from kernelwatch_reports.comparison import Device
from kernelwatch_reports.render.case_names import benchmark_name, value_text
from kernelwatch_reports.render.conditions import ceilings_note
from kernelwatch_reports.render.formatting import NO_VALUE, format_margin, format_value
from kernelwatch_reports.render.markdown_text import code_span, inline_code, prose, table_row
from kernelwatch_reports.render.rates import ceiling_share, format_rate


def render_kernel_table(rows: Sequence[Result], device: Device | None) -> str:
    """One table for each benchmark module, since each has peers of its own.

    A benchmark that counts tokens is a whole step, and gets a table to itself.
    """
    steps = {row.name for row in rows if row.work and row.work.tokens}
    tables: dict[str, list[Result]] = {}
    for row in rows:
        title = row.name if row.name in steps or ".py" in row.name else row.name.rsplit(".", 2)[0]
        tables.setdefault(title, []).append(row)
    parts = [
        _steps_table(group) if title in steps else _kernels_table(group, device)
        for title, group in tables.items()
    ]
    remarks = [
        f"- {inline_code(' '.join([_kernel(row), *row.params.values()]))}: "
        f"{prose(remark, in_table=False)}"
        for row in rows
        for remark in _remarks(row)
    ]
    return "\n\n".join(filter(None, [*parts, "\n".join(remarks), _conditions(device)])) + "\n"


def encode_kernel_table(rows: Sequence[Result], device: Device | None) -> bytes:
    copied = ("name", "params", "work", "speedups", "speedup_intervals", "peak_memory")
    encoded = [
        {name: getattr(row, name) for name in copied}
        | {"seconds": row.value, "remarks": _remarks(row)}
        for row in rows
    ]
    return msgspec.json.format(msgspec.json.encode({"device": device, "rows": encoded}))


def _remarks(row: Result) -> list[str]:
    return [row.failure.message] if row.failure else row.notes


def _kernels_table(rows: list[Result], device: Device | None) -> str:
    rivals = _rivals(rows)
    lines = _head(["Kernel", "Case"], ["Time", "Rate", "Of ceiling", *rivals.values()])
    for row in rows:
        share = ceiling_share(row.work, row.value, device)
        lines.append(
            table_row(
                code_span(_kernel(row)),
                code_span(", ".join(row.params.values())) if row.params else "",
                format_value(row.value, "seconds"),
                format_rate(row.work, row.value) or NO_VALUE,
                NO_VALUE if share is None else f"{share:.0%}",
                *_speedups(row, rivals),
            )
        )
    return "\n".join(lines)


def _steps_table(rows: list[Result]) -> str:
    rivals = _rivals(rows)
    names = [prose(name.capitalize()) for name in rows[0].params]
    lines = _head(names, ["Step", "Tokens/s", *rivals.values(), "Peak memory"])
    for row in rows:
        lines.append(
            table_row(
                *(code_span(value_text(value)) for value in row.params.values()),
                format_value(row.value, "seconds"),
                format_rate(row.work, row.value).removesuffix(" tokens/s") or NO_VALUE,
                *_speedups(row, rivals),
                format_value(row.peak_memory, "bytes"),
            )
        )
    caption = (
        f"{inline_code(_kernel(rows[0]))}: one step on one device. Peak memory is "
        "what the step allocates: weights, optimiser state and other inputs are not counted."
    )
    return "\n".join([caption, "", *lines])


def _head(labels: list[str], figures: list[str]) -> list[str]:
    rule = ["---"] * len(labels) + ["---:"] * len(figures)
    return [table_row(*labels, *figures), table_row(*rule)]


def _rivals(rows: list[Result]) -> dict[str, str]:
    """Each baseline and peer, and the head of its column."""
    return {name: f"vs {code_span(name)}" for row in rows for name in row.speedups}


def _speedups(row: Result, rivals: Iterable[str]) -> list[str]:
    cells = {
        name: f"{x:.2f}x{format_margin(x, row.speedup_intervals.get(name))}"
        for name, x in row.speedups.items()
    }
    return [cells.get(name, NO_VALUE) for name in rivals]


def _kernel(row: Result) -> str:
    if ".py" in row.name:
        return row.name.rpartition("/")[2]
    return benchmark_name(row.name).rpartition(".")[2]


def _conditions(device: Device | None) -> str:
    if device is None:
        return ""
    name = inline_code(device.name)
    versions = ", ".join(f"{library} {version}" for library, version in device.versions.items())
    where = f"the CPU, {name}, not a GPU" if device.kind == "cpu" else name
    return " ".join([f"Timed on {where} ({versions}).", *ceilings_note(device)])
