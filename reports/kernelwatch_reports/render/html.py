"""A comparison as `report.html`: one file that loads nothing else."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Callable
from functools import cache
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from kernelwatch_reports.comparison import Comparison
from kernelwatch_reports.render import conditions, summary
from kernelwatch_reports.render.formatting import printable
from kernelwatch_reports.render.plots import ChangeAxis, samples_json
from kernelwatch_reports.render.rows import MARK_MEANINGS, case_row, mark_legend


def render_html(comparison: Comparison) -> str:
    script = _asset("report.js")
    sections = [
        (section, [case_row(case, comparison.device) for case in section.cases])
        for section in summary.sections(comparison)
    ]
    rows = [row for _, rows in sections for row in rows]
    page = _template().render(
        comparison=comparison,
        headline=summary.headline(comparison),
        tone=summary.tone(comparison),
        sections=sections,
        families=summary.families(comparison),
        axis=ChangeAxis(comparison.cases),
        has_rates=any(row.rate or row.speedups for row in rows),
        legend=mark_legend(comparison.cases),
        style=Markup(_asset("report.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return printable(page)


def _asset(name: str) -> str:
    return (resources.files("kernelwatch_reports.render") / "templates" / name).read_text("utf-8")


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    helpers: dict[str, Callable[..., Any]] = {
        "samples_json": samples_json,
    }
    return environment.from_string(
        _asset("report.html.j2"),
        globals={**helpers, "conditions": conditions, "mark_meanings": MARK_MEANINGS},
    )
