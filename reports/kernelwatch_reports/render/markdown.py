"""A comparison as GitHub's Markdown: `comment.md`, the pull-request comment and the job summary."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from kernelwatch_reports.comparison import Case, Comparison, Device, Notice
from kernelwatch_reports.render import conditions, inspection, summary, unmeasured
from kernelwatch_reports.render.case_names import benchmark_name, params_text, with_short_scripts
from kernelwatch_reports.render.formatting import clip, count_of, join_words, one_line
from kernelwatch_reports.render.kernel_changes import KERNEL_HEADINGS
from kernelwatch_reports.render.leads import Lead, Leads
from kernelwatch_reports.render.markdown_fitting import Listing, fill, size_of
from kernelwatch_reports.render.markdown_text import (
    code_block,
    code_span,
    inline_code,
    prose,
    table_row,
)
from kernelwatch_reports.render.rows import Row, case_row, mark_legend
from kernelwatch_reports.render.sweeps import Sweep, gathered

# GitHub refuses a comment over 65,536 characters. The rest is for the heading.
_DETAILS_LIMIT = 64_000
_ROOM_FOR_OMISSIONS = 800
_OPEN_ROWS = 10
_OPEN_ROWS_OF_A_SWEEP = 5
_MAX_VALUES = 40  # of one parameter
_MAX_SIGNATURE = 400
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
    comparison, commands = with_short_scripts(comparison)
    top = [*_conditions(comparison, links), *map(_text, commands)]
    bottom = _footnote(comparison)
    leads = Leads(comparison)
    sections, said = leads.sections, leads.worth_saying
    tables = {section.key: _tables(section, comparison.device, leads) for section in sections}
    first = (_lead(lead, comparison.device, lead is said[0]) for lead in said)
    listings = [
        Listing("causes", len(said), first, ""),
        _warnings(comparison.warnings),
        *_inspection(comparison),
        _unmeasured(comparison),
        *(table for section in sections if not section.folded for table in tables[section.key]),
        _families(comparison),
        _explanations(comparison, leads),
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


def _inspection(comparison: Comparison) -> Iterator[Listing]:
    for group in inspection.groups(comparison.inspection):
        folds = group.folded or (group.tone != "bad" and len(group.entries) > 2 * _OPEN_ROWS)
        items = (f"- {_text(entry.sentence)}" for entry in group.entries)
        opening = _fold(group.title) if folds else f"**{group.title}**\n"
        what = f"entries under “{group.title}”"
        yield Listing(what, len(group.entries), items, opening, _END_FOLD * folds)
    notes = inspection.notes(comparison.inspection)
    yield Listing("notes", bool(notes), iter([_text(" ".join(notes))]), "")


def _unmeasured(comparison: Comparison) -> Listing:
    rows = (
        table_row(
            code_span(clip(unmeasured.place(each), _MAX_SIGNATURE)),
            code_span(clip(each.name, _MAX_SIGNATURE)) if each.name else "",
            unmeasured.reason(each),
        )
        for each in comparison.unmeasured
    )
    is_long = len(comparison.unmeasured) > _OPEN_ROWS
    heading = (
        _fold(unmeasured.title(comparison)) if is_long else f"**{unmeasured.title(comparison)}**\n"
    )
    opening = f"{heading}\n| Where | What | Why |\n| :-- | :-- | :-- |"
    closing = f"\n{unmeasured.REMEDY}{_END_FOLD * is_long}"
    return Listing(
        "changes that were not measured", len(comparison.unmeasured), rows, opening, closing
    )


def _lead(lead: Lead, device: Device | None, with_kernels: bool) -> str:
    parts = [" ".join(map(_text, lead.sentences))]
    if lead.sweep and len(lead.sweep.axes) > 1:
        parts.append(_by_parameter(lead.sweep))
    if (
        with_kernels
        and not lead.finding.metric
        and (row := case_row(lead.case, device)).kernels.shows_times
    ):
        parts += _kernels(row)
    return "\n\n".join(parts) + "\n"


def _by_parameter(sweep: Sweep) -> str:
    lines = [_fold("By parameter"), "| Value | Geometric mean | Cases |\n| :-- | :-- | --: |"]
    for axis in sweep.axes:
        if len(axis.values) <= _MAX_VALUES:
            lines += [
                table_row(code_span(f"{axis.name}={each.name}"), each.change, f"{each.cases:,}")
                for each in sweep.by_value(axis)
            ]
    return "\n".join([*lines, _END_FOLD]) if lines[2:] else ""


def _tables(section: summary.Section, device: Device | None, leads: Leads) -> list[Listing]:
    title = f"{section.title} ({len(section.cases):,})"
    what = f"cases under “{section.title}”"

    def table(cases: list[Case], opening: str, closing: str = _END_FOLD) -> Listing:
        return _table(what, [case_row(case, device) for case in cases], leads, opening, closing)

    if section.folded:
        return [table(section.cases, _fold(title))]
    loose, groups = gathered(section.cases, leads.sweeps, _OPEN_ROWS_OF_A_SWEEP)
    first, rest = loose[:_OPEN_ROWS], loose[_OPEN_ROWS:]
    listings = [
        table(first, f"**{title}**\n", ""),
        table(rest, _fold(f"{section.title}: {len(rest):,} more")),
    ]
    for group in groups:
        # Inside <summary>, Markdown is read only between blank lines.
        name = inline_code(benchmark_name(group[0].name))
        summed = f"\n\n{section.title}: {count_of(len(group), 'case')} of {name}\n\n"
        rows = [case_row(case, device) for case in group]
        listings.append(_table(what, rows, None, _fold(summed), _END_FOLD))
    return listings


def _table(what: str, rows: list[Row], leads: Leads | None, opening: str, closing: str) -> Listing:
    """Without `leads`, the rows are one sweep's, whose name and cause have been given."""

    def why(row: Row) -> list[str]:
        is_new = row.cause and leads and not leads.explains(row.case)
        return [row.cause, *row.remarks] if is_new else row.remarks

    columns: list[tuple[str, str, Callable[[Row], str]]] = [
        ("Case", ":--", lambda row: _name_cell(row, whole=leads is not None)),
        ("Change", ":--", _change_cell),
    ]
    if any(row.case.base or row.case.head for row in rows):
        columns.append(("Base", "--:", lambda row: _unbroken(prose(row.base))))
        columns.append(("Head", "--:", lambda row: _unbroken(prose(row.head))))
    if any(row.rate for row in rows):
        columns.append(("Rate", "--:", lambda row: _lines([_unbroken(row.rate), row.share])))
    if any(row.speedups for row in rows):
        columns.append(("Speedup", ":--", lambda row: _foreign_lines(row.speedups)))
    if any(map(why, rows)):
        columns.append(("Why", ":--", lambda row: _foreign_lines(why(row))))
    titles, alignments, cells = zip(*columns, strict=True)
    header = f"{opening}\n{table_row(*titles)}\n{table_row(*alignments)}"
    items = (table_row(*(cell(row) for cell in cells)) for row in rows)
    return Listing(what, len(rows), items, header, closing)


def _name_cell(row: Row, whole: bool) -> str:
    names = [benchmark_name(row.case.name)] * whole + [params_text(row.case.params)]
    spans = [code_span(name) for name in names if name]
    return " ".join([*spans, *(f"_{mark}_" for mark in row.marks)])


def _change_cell(row: Row) -> str:
    change = " ".join(filter(None, map(_unbroken, (row.metric, row.amount))))
    return _lines([f"**{change}**" if row.is_decided else change, _unbroken(row.interval)])


def _unbroken(markdown: str) -> str:
    return markdown if "`" in markdown else markdown.replace(" ", "\N{NO-BREAK SPACE}")


def _lines(lines: list[str]) -> str:
    return "<br>".join(filter(None, lines))


def _foreign_lines(lines: list[str]) -> str:
    more = [f"and {len(lines) - _MAX_PER_CASE:,} more"] if len(lines) > _MAX_PER_CASE else []
    return _lines([*map(prose, lines[:_MAX_PER_CASE]), *more])


def _families(comparison: Comparison) -> Listing:
    families = [family for family in summary.families(comparison) if family.cases > 1]
    items = (
        table_row(code_span(family.name), family.change, f"{family.cases:,}") for family in families
    )
    header = "| Family | Geometric mean | Cases |\n| :-- | :-- | --: |"
    if len(families) <= _OPEN_ROWS:
        return Listing("families", len(families), items, header)
    return Listing("families", len(families), items, f"{_fold('By family')}\n{header}", _END_FOLD)


def _explanations(comparison: Comparison, leads: Leads) -> Listing:
    cases = [
        case
        for section in leads.sections
        if not section.folded
        for case in section.cases
        if any(side and side.failure for side in (case.base, case.head))
        or not leads.stands_for(case)
        if case.reproduce or any(s and (s.failure or s.kernels) for s in (case.base, case.head))
    ]
    shown = next((lead.case for lead in leads.worth_saying[:1] if not lead.finding.metric), None)
    rows = (case_row(case, comparison.device) for case in cases)
    items = ("\n\n".join(_explain(row, row.case is shown)) + "\n" for row in rows)
    opening = _fold("Launched kernels, tracebacks and commands to reproduce")
    return Listing("explanations", len(cases), items, opening, "</details>")


def _explain(row: Row, leads_the_report: bool) -> Iterator[str]:
    yield f"#### {inline_code(row.title)}: {row.change}"
    for side, failure in row.failures:
        yield f"On {side}: {_text(failure.message)}"
        if failure.details:
            yield code_block(failure.details)
    if not (leads_the_report and row.kernels.shows_times):
        yield from _kernels(row)
    if row.case.reproduce:
        yield code_block(row.case.reproduce)


def _kernels(row: Row) -> Iterator[str]:
    if not (kernels := row.kernels.rows(_MAX_PER_CASE)):
        return
    figures = KERNEL_HEADINGS if row.kernels.shows_times else ()
    lines = [table_row("Kernel", *figures, "What differs")]
    lines.append(table_row(":--", *("--:" for _ in figures), ":--"))
    for kernel in kernels:
        name = code_span(kernel.name) if kernel.change else kernel.name
        cells = map(_unbroken, kernel.figures)
        lines.append(table_row(name, *cells, _foreign_lines(kernel.differences)))
    yield "\n".join(lines)
    if row.kernels.caveat:
        yield row.kernels.caveat
    signatures = [
        f"{kernel.name}:\n    {clip(one_line(signature), _MAX_SIGNATURE)}"
        for kernel in kernels
        if kernel.change
        for signature in kernel.change.signatures
    ]
    if signatures:
        block = code_block("\n".join(signatures), 2 * _MAX_PER_CASE * _MAX_SIGNATURE)
        yield f"{_fold('Full names of the kernels')}\n{block}\n{_END_FOLD}"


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
