"""A comparison as GitHub's Markdown: `comment.md`, the pull-request comment and the job summary."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from kernelwatch_reports.comparison import Case, Comparison, Device, Notice
from kernelwatch_reports.render import conditions, summary
from kernelwatch_reports.render.formatting import count_of, join_words
from kernelwatch_reports.render.markdown_fitting import Listing, fill, size_of
from kernelwatch_reports.render.markdown_text import (
    code_block,
    code_span,
    inline_code,
    prose,
    table_row,
)
from kernelwatch_reports.render.rows import Row, case_row, mark_legend

# GitHub refuses a comment over 65,536 characters. The rest is for the heading.
_DETAILS_LIMIT = 64_000
_ROOM_FOR_OMISSIONS = 800
_OPEN_ROWS = 10
_MAX_PER_CASE = 12  # notes, kernels or baselines
_ICONS: dict[summary.Tone, str] = {"bad": "🔴", "good": "🟢", "doubt": "🟡", "plain": "⚪"}
_END_FOLD = "\n</details>"


def render_markdown(comparison: Comparison) -> str:
    heading = render_heading(summary.tone(comparison), summary.headline(comparison))
    return f"{heading}\n\n{render_details(comparison, _DETAILS_LIMIT)}"


def render_heading(tone: summary.Tone, sentence: str) -> str:
    return f"### {_ICONS[tone]} {sentence}"


def render_details(comparison: Comparison, limit: int, links: Sequence[str] = ()) -> str:
    """All below the heading, in at most `limit` bytes, with a count of what did not fit."""
    top = list(_conditions(comparison, links))
    bottom = _footnote(comparison)
    sections = summary.sections(comparison)
    tables = {section.key: _tables(section, comparison.device) for section in sections}
    listings = [
        _warnings(comparison.warnings),
        *(table for section in sections if not section.folded for table in tables[section.key]),
        _families(comparison),
        _explanations(comparison, sections),
        *(table for section in sections if section.folded for table in tables[section.key]),
        _left_out(comparison),
    ]
    room = limit - size_of("\n\n".join([*top, bottom])) - _ROOM_FOR_OMISSIONS
    omitted = fill(listings, room)
    parts = [*top, *(listing.render() for listing in listings), _omissions(omitted), bottom]
    return "\n\n".join(filter(None, parts)) + "\n"


def _text(text: str) -> str:
    return prose(text, in_table=False)


def _fold(title: str) -> str:
    return f"<details><summary>{title}</summary>\n"


def _conditions(comparison: Comparison, links: Sequence[str]) -> Iterator[str]:
    head, base = conditions.head_name(comparison), conditions.base_name(comparison)
    where = f", on {_text(comparison.device.name)}" if comparison.device else ""
    role = conditions.base_role(comparison)
    yield " ".join([f"Head {inline_code(head)} against {role} {inline_code(base)}{where}.", *links])
    if conditions.timed_the_cpu(comparison):
        yield f"> **{conditions.CPU_NOTICE}**"
    if comparison.error is not None:
        yield f"> **Error:** {_text(comparison.error)}"


def _warnings(warnings: list[Notice]) -> Listing:
    items = (
        f"- **Warning:** {_text(w.message)} {_text(w.remedy or '')}".rstrip() for w in warnings
    )
    return Listing("warnings", len(warnings), items, "")


def _tables(section: summary.Section, device: Device | None) -> list[Listing]:
    title = f"{section.title} ({len(section.cases):,})"
    what = f"cases under “{section.title}”"
    if section.folded:
        return [_table(what, section.cases, device, _fold(title), _END_FOLD)]
    first, rest = section.cases[:_OPEN_ROWS], section.cases[_OPEN_ROWS:]
    return [
        _table(what, first, device, f"**{title}**\n", ""),
        _table(what, rest, device, _fold(f"{section.title}: {len(rest):,} more"), _END_FOLD),
    ]


def _table(
    what: str, cases: list[Case], device: Device | None, opening: str, closing: str
) -> Listing:
    rows = [case_row(case, device) for case in cases]
    columns: list[tuple[str, str, Callable[[Row], str]]] = [
        ("Case", ":--", _name_cell),
        ("Change", ":--", _change_cell),
    ]
    if any(case.base or case.head for case in cases):
        columns.append(("Base", "--:", lambda row: _unbroken(prose(row.base))))
        columns.append(("Head", "--:", lambda row: _unbroken(prose(row.head))))
    if any(row.rate for row in rows):
        columns.append(("Rate", "--:", lambda row: _lines([_unbroken(row.rate), row.share])))
    if any(row.speedups for row in rows):
        columns.append(("Speedup", ":--", lambda row: _foreign_lines(row.speedups)))
    if any(row.remarks for row in rows):
        columns.append(("Why", ":--", lambda row: _foreign_lines(row.remarks)))
    titles, alignments, cells = zip(*columns, strict=True)
    header = f"{opening}\n{table_row(*titles)}\n{table_row(*alignments)}"
    items = (table_row(*(cell(row) for cell in cells)) for row in rows)
    return Listing(what, len(rows), items, header, closing)


def _name_cell(row: Row) -> str:
    return " ".join([code_span(row.case.label), *(f"_{mark}_" for mark in row.marks)])


def _change_cell(row: Row) -> str:
    decided = row.case.verdict in ("slower", "faster", "wrong", "broken", "fixed")
    change = _unbroken(row.change)
    return _lines([f"**{change}**" if decided else change, _unbroken(row.interval)])


def _unbroken(markdown: str) -> str:
    return markdown if "`" in markdown else markdown.replace(" ", "\N{NO-BREAK SPACE}")


def _lines(lines: list[str]) -> str:
    return "<br>".join(filter(None, lines))


def _foreign_lines(lines: list[str]) -> str:
    more = [f"and {len(lines) - _MAX_PER_CASE:,} more"] if len(lines) > _MAX_PER_CASE else []
    return _lines([*map(prose, lines[:_MAX_PER_CASE]), *more])


def _families(comparison: Comparison) -> Listing:
    families = summary.families(comparison)
    if all(family.cases == 1 for family in families):
        families = []
    items = (
        table_row(code_span(family.name), family.change, f"{family.cases:,}") for family in families
    )
    header = "| Family | Geometric mean | Cases |\n| :-- | :-- | --: |"
    if len(families) <= _OPEN_ROWS:
        return Listing("families", len(families), items, header)
    return Listing("families", len(families), items, f"{_fold('By family')}\n{header}", _END_FOLD)


def _explanations(comparison: Comparison, sections: list[summary.Section]) -> Listing:
    cases = [
        case
        for section in sections
        if not section.folded
        for case in section.cases
        if case.reproduce or any(s and (s.failure or s.kernels) for s in (case.base, case.head))
    ]
    items = ("\n\n".join(_explain(case_row(case, comparison.device))) + "\n" for case in cases)
    opening = _fold("Launched kernels, tracebacks and commands to reproduce")
    return Listing("explanations", len(cases), items, opening, "</details>")


def _explain(row: Row) -> Iterator[str]:
    yield f"#### {inline_code(row.case.label)}: {row.change}"
    for side, failure in row.failures:
        yield f"On {side}: {_text(failure.message)}"
        if failure.details:
            yield code_block(failure.details)
    if row.kernels:
        lines = ["| Kernel | Base | Head |", "| :-- | :-- | :-- |"]
        for pair in row.kernels[:_MAX_PER_CASE]:
            status = f" **{pair.status}**" if pair.status else ""
            lines.append(table_row(code_span(pair.name) + status, "", ""))
            for item in pair.properties:
                name = f"**{item.name}**" if item.differs else item.name
                lines.append(table_row(f"&emsp;{name}", prose(item.base), prose(item.head)))
        yield "\n".join(lines)
    if len(row.kernels) > _MAX_PER_CASE:
        yield f"And {count_of(len(row.kernels) - _MAX_PER_CASE, 'more kernel')}."
    if row.case.reproduce:
        yield code_block(row.case.reproduce)


def _left_out(comparison: Comparison) -> Listing:
    items = (f"- {inline_code(name)}" for name in comparison.left_out)
    opening = _fold(conditions.left_out_title(comparison))
    return Listing("unaffected benchmarks", len(comparison.left_out), items, opening, _END_FOLD)


def _omissions(omitted: dict[str, int]) -> str:
    if not omitted:
        return ""
    counts = join_words([f"{count:,} {what}" for what, count in omitted.items()])
    return f"Left out for length: {counts}. The HTML report has everything."


def _footnote(comparison: Comparison) -> str:
    details = conditions.device_details(comparison.device) if comparison.device else []
    notes = " ".join([*conditions.method_notes(comparison), *map(_text, details)])
    return f"<sub>{_lines([*mark_legend(comparison.cases), notes])}</sub>"
