"""A comparison as `report.html`: one file that loads nothing else."""

from __future__ import annotations

import base64
import hashlib
import re
from collections import Counter
from functools import cache
from importlib import resources

import jinja2
from markupsafe import Markup

from kernelwatch_reports.comparison import Case, Comparison
from kernelwatch_reports.findings import slowdown
from kernelwatch_reports.render import conditions, summary, unmeasured
from kernelwatch_reports.render.case_names import case_address, in_natural_order, params_text
from kernelwatch_reports.render.code_diffs import CodeDiffs
from kernelwatch_reports.render.formatting import printable
from kernelwatch_reports.render.kernel_changes import KERNEL_HEADINGS
from kernelwatch_reports.render.leads import Leads
from kernelwatch_reports.render.plots import ChangeAxis, samples_json
from kernelwatch_reports.render.rows import MARK_MEANINGS, case_row, mark_legend
from kernelwatch_reports.render.sweep_plots import picture_of
from kernelwatch_reports.render.sweeps import gathered


def render_html(comparison: Comparison) -> str:
    script = "\n".join(map(_asset, ("samples.js", "theme.js", "report.js")))
    leads = Leads(comparison)
    rows = {id(case): case_row(case, comparison.device) for case in comparison.cases}
    sections = [
        (section, [rows[id(c)] for group in gathered(section.cases, leads.sweeps) for c in group])
        for section in leads.sections
    ]
    by_importance = [rows[id(case)] for section in leads.sections for case in section.cases]
    ranks = {id(case): rank for rank, case in enumerate(in_natural_order(comparison.cases))}
    addresses = _addresses(comparison.cases)
    led = {lead.sweep.name for lead in leads.shown if lead.sweep}
    page = _template().render(
        comparison=comparison,
        headline=summary.headline(comparison),
        tone=summary.tone(comparison),
        leads=leads.shown,
        other_sweeps=[sweep for name, sweep in leads.sweeps.items() if name not in led],
        sections=sections,
        families=[family for family in summary.families(comparison) if family.cases > 1],
        axis=ChangeAxis(comparison.cases),
        code_diffs=CodeDiffs(by_importance),
        row_of=lambda case: rows[id(case)],
        rank_of=lambda case: ranks[id(case)],
        address_of=lambda case: addresses[id(case)],
        said_above={rows[id(lead.case)].cause for lead in leads.shown},
        has_rates=any(row.rate or row.speedups for row in by_importance),
        has_speedups=any(row.speedups for row in by_importance),
        legend=mark_legend(comparison.cases),
        style=Markup(_asset("report.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return printable(page)


def _addresses(cases: list[Case]) -> dict[int, str]:
    """Two cases have one label if base's copy of a benchmark was measured as well as head's."""
    seen = Counter[str]()
    addresses = {}
    for case in cases:
        seen[address := case_address(case)] += 1
        addresses[id(case)] = address + f"-{seen[address]}" * (seen[address] > 1)
    return addresses


def _with_code(sentence: str) -> Markup:
    """Escapes the sentence, and makes code of what stands between backticks."""
    parts = re.split("`([^`]+)`", sentence.replace(" → ", "\N{NO-BREAK SPACE}→\N{NO-BREAK SPACE}"))
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else part
        for index, part in enumerate(parts)
    )


def _asset(name: str) -> str:
    return (resources.files("kernelwatch_reports.render") / "templates" / name).read_text("utf-8")


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["with_code"] = _with_code
    names = {
        "conditions": conditions,
        "kernel_headings": KERNEL_HEADINGS,
        "mark_meanings": MARK_MEANINGS,
        "params_text": params_text,
        "picture_of": picture_of,
        "samples_json": samples_json,
        "slowdown": slowdown,
        "unmeasured": unmeasured,
    }
    parts = ("sweep.html.j2", "case.html.j2", "report.html.j2")
    return environment.from_string("".join(map(_asset, parts)), globals=names)
