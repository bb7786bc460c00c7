"""A comparison for the terminal. A name is never cut or wrapped, so it can be copied and found."""

from __future__ import annotations

import textwrap

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Case, Comparison
from kernelwatch_reports.findings import Kind
from kernelwatch_reports.render import conditions, inspection, summary, unmeasured
from kernelwatch_reports.render.case_names import with_short_scripts
from kernelwatch_reports.render.formatting import one_line, printable
from kernelwatch_reports.render.kernel_changes import KERNEL_HEADINGS
from kernelwatch_reports.render.leads import Leads
from kernelwatch_reports.render.rows import Row, case_row, mark_legend
from kernelwatch_reports.render.sweeps import gathered

_STYLES: dict[summary.Tone, str] = {"bad": "red", "good": "green", "doubt": "yellow", "plain": ""}
# More would scroll the verdict out of sight; report.html has everything.
_MAX_FOLDED_ROWS = 24
_MAX_EXPLAINED_CASES = 8
_MAX_KERNELS = 10
_MAX_TRACEBACK_LINES = 20
_HEADINGS = ("case", "base", "head", "change", "interval", "rate", "share", "speedup")
_NAME, _CHANGE, _RATE, _SPEEDUP = 0, 3, 5, 7
_RIGHT_ALIGNED = (1, 2, 5)
_GAP = "  "


def print_comparison(comparison: Comparison, console: Console) -> None:
    comparison, commands = with_short_scripts(comparison)
    page = _Page(console.width)
    page.say(summary.headline(comparison), f"bold {_STYLES[summary.tone(comparison)]}")
    _add_conditions(page, comparison)
    for command in commands:
        page.line(command.replace("`", ""), "dim")
    leads = Leads(comparison)
    for lead in leads.worth_saying:
        page.line()
        page.say(lead.text.replace("`", ""), _STYLES[lead.tone])
    _add_inspection(page, comparison)
    if comparison.unmeasured:
        _add_unmeasured(page, comparison)
    _add_cases(page, comparison, leads)
    page.line()
    if comparison.left_out:
        page.say(f"{conditions.left_out_title(comparison)}.", "dim")
    for note in mark_legend(comparison.cases):
        page.say(note, "dim")
    page.say(" ".join(inspection.notes(comparison.inspection)).replace("`", ""), "dim")
    page.say(" ".join(conditions.method_notes(comparison)), "dim")
    if comparison.device:
        page.say(" ".join(conditions.device_details(comparison.device)), "dim")
    for line in page.lines:
        line.rstrip()
        console.print(line, soft_wrap=True)


class _Page:
    def __init__(self, width: int) -> None:
        self.width = max(width, 40)
        self.lines: list[Text] = []

    def line(self, text: str = "", style: str = "") -> None:
        self.lines.append(Text(one_line(text), style))

    def say(self, text: str, style: str = "", indent: str = "") -> None:
        for line in textwrap.wrap(
            one_line(text),
            self.width,
            initial_indent=indent,
            subsequent_indent=indent,
            break_long_words=False,
            break_on_hyphens=False,
        ):
            self.line(line, style)


def _add_conditions(page: _Page, comparison: Comparison) -> None:
    head, base = conditions.head_name(comparison), conditions.base_name(comparison)
    where = f", on {comparison.device.name}" if comparison.device else ""
    page.say(f"Head {head} against {conditions.base_role(comparison)} {base}{where}.")
    if conditions.timed_the_cpu(comparison):
        page.say(conditions.CPU_NOTICE, "yellow")
    if comparison.error is not None:
        page.say(f"Error: {comparison.error}", "red")
    for warning in comparison.warnings:
        page.say(f"Warning: {warning.message} {warning.remedy or ''}", "yellow")


def _add_inspection(page: _Page, comparison: Comparison) -> None:
    for group in inspection.groups(comparison.inspection):
        page.line()
        page.line(group.title, f"bold {_STYLES[group.tone]}")
        for entry in group.entries[:_MAX_FOLDED_ROWS]:
            page.say(entry.sentence.replace("`", ""), indent=_GAP)
        if unlisted := len(group.entries[_MAX_FOLDED_ROWS:]):
            page.say(f"{unlisted:,} more are listed in report.html.", "dim", _GAP)


def _add_unmeasured(page: _Page, comparison: Comparison) -> None:
    page.line()
    page.line(unmeasured.title(comparison), "bold yellow")
    for change in comparison.unmeasured[:_MAX_FOLDED_ROWS]:
        where = " ".join(filter(None, [unmeasured.place(change), change.name]))
        page.say(f"{where}: {unmeasured.reason(change)}", indent=_GAP)
    if unlisted := len(comparison.unmeasured[_MAX_FOLDED_ROWS:]):
        page.say(f"{unlisted:,} more are listed in report.html.", "dim", _GAP)
    page.say(unmeasured.REMEDY, "dim", _GAP)


def _add_cases(page: _Page, comparison: Comparison, leads: Leads) -> None:
    sections = leads.sections
    shown = {
        section.key: [
            case_row(case, comparison.device)
            for case in _listed(section.cases, leads)
            if not _is_merely_unfinished(case, comparison)
        ]
        for section in sections
        if not section.folded or len(section.cases) <= _MAX_FOLDED_ROWS
    }
    table = _Table(page, [row for rows in shown.values() for row in rows])
    explained = 0
    for section in sections:
        style = _STYLES[section.tone]
        title = f"{section.title} ({len(section.cases):,})"
        page.line()
        if not shown.get(section.key):
            page.line(f"{title}: listed in report.html", "bold")
            continue
        page.line(title, f"bold {style}")
        table.add_headings()
        for row in shown[section.key]:
            table.add(row, style)
            cause = "" if leads.explains(row.case) else row.cause.replace("`", "")
            for remark in filter(None, [cause, *row.remarks]):
                page.say(remark, indent=" " * 6)
            if not section.folded and (row.failures or not leads.stands_for(row.case)):
                explained += bool(row.failures or row.kernels.changes or row.case.reproduce)
                if explained <= _MAX_EXPLAINED_CASES:
                    _add_explanation(page, row)
        if unlisted := len(section.cases) - len(shown[section.key]):
            page.say(f"{unlisted:,} more are listed in report.html.", "dim", _GAP)
    if explained > _MAX_EXPLAINED_CASES:
        page.line()
        page.say("report.html has the other cases' kernels, tracebacks and commands.", "dim")


def _listed(cases: list[Case], leads: Leads) -> list[Case]:
    """Of a long sweep, only the case that its opening sentence names."""
    _, long = gathered(cases, leads.sweeps, _MAX_FOLDED_ROWS)
    unlisted = {id(case) for group in long for case in group if not leads.is_led_by(case)}
    return [case for case in cases if id(case) not in unlisted]


def _is_merely_unfinished(case: Case, comparison: Comparison) -> bool:
    """A run that ends early leaves most of its cases undecided, which the error has explained."""
    return comparison.error is not None and findings.of_case(case)[0].kind is Kind.INCONCLUSIVE


class _Table:
    """One line a case where that fits; else the name, with the figures on the lines below."""

    def __init__(self, page: _Page, rows: list[Row]) -> None:
        self.page = page
        cells = [_cells(row) for row in rows]
        self.widths = {
            column: max(cell_len(heading), *(cell_len(row[column]) for row in cells))
            for column, heading in enumerate(_HEADINGS)
            if any(row[column] for row in cells)
        }
        self.lines = [(_GAP, list(self.widths))]
        self.speedups_apart = False
        if self._fits(*self.lines[0]):
            return
        figures = [column for column in self.widths if column != _NAME]
        self.lines = [(_GAP, [_NAME]), (_GAP * 2, figures)]
        if self._fits(*self.lines[1]):
            return
        rates = [column for column in figures if column >= _RATE]
        if _SPEEDUP in rates and not self._fits(_GAP * 3, rates):
            rates.remove(_SPEEDUP)
            self.speedups_apart = True
        self.lines[1:] = [(_GAP * 2, [c for c in figures if c < _RATE]), (_GAP * 3, rates)]

    def _fits(self, indent: str, columns: list[int]) -> bool:
        used = sum(self.widths[column] + len(_GAP) for column in columns) - len(_GAP)
        return len(indent) + used <= self.page.width

    def add_headings(self) -> None:
        indent, columns = self.lines[min(1, len(self.lines) - 1)]
        headings = (self._pad(_HEADINGS[column], column) for column in columns)
        self.page.line(indent + _GAP.join(headings), "dim")

    def add(self, row: Row, style: str) -> None:
        cells = _cells(row)
        for indent, columns in self.lines:
            if any(cells[column] for column in columns):
                line = Text(indent)
                for column in columns:
                    colour = f"bold {style}" if column == _CHANGE and style else ""
                    line.append(self._pad(cells[column], column) + _GAP, colour)
                self.page.lines.append(line)
        if self.speedups_apart:
            self.page.say(cells[_SPEEDUP], indent=_GAP * 3)

    def _pad(self, cell: str, column: int) -> str:
        padding = " " * (self.widths[column] - cell_len(cell))
        return padding + cell if column in _RIGHT_ALIGNED else cell + padding


def _cells(row: Row) -> list[str]:
    name = row.title + "".join(f" [{mark}]" for mark in row.marks)
    figures = (row.base, row.head, row.change, row.interval, row.rate, row.share)
    return [one_line(cell) for cell in (name, *figures, ", ".join(row.speedups))]


def _add_kernels(page: _Page, row: Row, indent: str) -> None:
    kernels = row.kernels.rows(_MAX_KERNELS)
    lines = [(one_line(each.name), *each.figures) for each in kernels]
    headings = ("kernel", *map(str.lower, KERNEL_HEADINGS))
    widths = [max(map(len, column)) for column in zip(headings, *lines, strict=False)]

    def aligned(name: str, *figures: str) -> str:
        return indent + _GAP.join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])])

    if kernels and row.kernels.shows_times:
        page.line(aligned(*headings), "dim")
    for kernel, line in zip(kernels, lines, strict=True):
        start = aligned(*line) + _GAP
        words = "; ".join(kernel.differences).replace("`", "")
        if len(start) + len(words) <= page.width:
            page.line(start + words, "dim")
        else:
            page.line(start, "dim")
            page.say(words, "dim", indent + _GAP)


def _add_explanation(page: _Page, row: Row) -> None:
    indent = " " * 6
    _add_kernels(page, row, indent)
    for side, failure in row.failures:
        if failure.message not in row.reason:
            page.say(f"on {side}: {failure.message}", indent=indent)
        lines = printable(failure.details or "").splitlines()
        if len(lines) > _MAX_TRACEBACK_LINES:
            lines = ["…", *lines[-_MAX_TRACEBACK_LINES:]]
        for line in lines:
            page.line(f"{indent}{side}| {line}", "dim")
    if row.case.reproduce:
        page.line(f"{indent}$ {row.case.reproduce}", "dim")
