"""A comparison as `report.html`: one file that loads nothing else."""

from __future__ import annotations

import base64
import hashlib
import re
from collections import Counter, defaultdict
from functools import cache
from importlib import resources

import jinja2
from markupsafe import Markup

from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Case, Comparison
from kernelwatch_reports.render import conditions, inspection, summary, unmeasured
from kernelwatch_reports.render.case_names import (
    case_address,
    in_natural_order,
    params_text,
    with_short_scripts,
)
from kernelwatch_reports.render.code_diffs import CodeDiffs
from kernelwatch_reports.render.formatting import printable, shorten, worded
from kernelwatch_reports.render.kernel_changes import KERNEL_HEADINGS
from kernelwatch_reports.render.leads import Leads
from kernelwatch_reports.render.plots import ChangeAxis, samples_json
from kernelwatch_reports.render.rows import MARK_MEANINGS, case_row, figure_name, mark_legend
from kernelwatch_reports.render.sweep_plots import picture_of

_MAX_REMARK = 300  # in a row; the open case has the rest


def render_html(comparison: Comparison) -> str:
    script = "\n".join(map(_asset, ("samples.js", "theme.js", "report.js")))
    addresses, labels = _addresses(comparison.cases), [case.label for case in comparison.cases]
    comparison, commands = with_short_scripts(comparison)
    places = {id(case): place for place, case in enumerate(comparison.cases)}
    leads = Leads(comparison)
    rows = {id(case): case_row(case, comparison.device) for case in comparison.cases}
    sections = [(section, [rows[id(c)] for c in section.cases]) for section in leads.sections]
    by_importance = [row for _, members in sections for row in members]
    natural = in_natural_order(comparison.cases)
    ranks, harms = (
        {id(c): n for n, c in enumerate(o)} for o in (natural, summary.worst_first(natural))
    )
    topics, topics_of = summary.topics(comparison), defaultdict(list)
    for topic in topics:
        for case in topic.cases:
            topics_of[id(case)].append(topic)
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
        harm_rank_of=lambda case: harms[id(case)],
        address_of=lambda case: addresses[places[id(case)]],
        label_of=lambda case: labels[places[id(case)]],
        blocks=lambda case: findings.of_case(case, strict=comparison.strict)[0].blocks,
        topics=topics,
        topics_of=lambda case: topics_of[id(case)],
        commands=commands,
        metric_names=sorted({summary.metric_name(m) for c in natural for m in c.metrics}),
        said_above={lead.cause.sentence for lead in leads.shown if lead.cause},
        has_rates=any(row.rate or row.speedups for row in by_importance),
        has_speedups=any(row.speedups for row in by_importance),
        legend=mark_legend(comparison.cases),
        style=Markup(_asset("report.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return printable(page)


def _addresses(cases: list[Case]) -> list[str]:
    """Two cases have one label if base's copy of a benchmark was measured as well as head's."""
    seen = Counter[str]()
    addresses = []
    for case in cases:
        seen[address := case_address(case)] += 1
        addresses.append(address + f"-{seen[address]}" * (seen[address] > 1))
    return addresses


def _headline_words(case: Case) -> str:
    """Those with which the headline speaks of it, for the filter to find."""
    kinds = (finding.kind for finding in findings.of_case(case))
    words = dict.fromkeys(each for kind in kinds for each in (kind.of_one, kind.of_several))
    return worded(" ".join(words).format(metrics=""), case.is_speed)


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
    environment.filters["briefly"] = lambda remark: shorten(remark, _MAX_REMARK)
    names = {
        "conditions": conditions,
        "inspection": inspection,
        "kernel_headings": KERNEL_HEADINGS,
        "mark_meanings": MARK_MEANINGS,
        "params_text": params_text,
        "picture_of": picture_of,
        "samples_json": samples_json,
        "figure_name": figure_name,
        "headline_words": _headline_words,
        "tone_of": summary.tone_of,
        "unmeasured": unmeasured,
    }
    parts = ("sweep.html.j2", "case.html.j2", "inspection.html.j2", "report.html.j2")
    return environment.from_string("".join(map(_asset, parts)), globals=names)
