"""What the bot says of one result: the comment, the job summary and the commit status."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Literal

import msgspec

from kernelwatch.github.acceptance import Acceptance
from kernelwatch.github.client import Json
from kernelwatch.github.event import Time, Trigger
from kernelwatch.github.shown import sizes_shown
from kernelwatch.github.stamp import Stamp
from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Comparison
from kernelwatch_reports.render import summary
from kernelwatch_reports.render.formatting import clip, one_line
from kernelwatch_reports.render.markdown import render_details, render_heading

INSPECTION = "inspect"  # the name that it is posted under, where a measurement has its GPU's
# GitHub takes 65,536 characters. The rest is for the heading and its remark.
_DETAILS_LIMIT = 63_000
_MAX_DESCRIPTION = 140
_DETAILS_START = "\n\n<!-- details -->\n\n"
_STATES: tuple[Literal["success", "failure", "error"], ...] = ("success", "failure", "error")


@dataclass(frozen=True)
class Message:
    stamp: Stamp
    details: str  # all that follows the heading, and that a label does not change

    @classmethod
    def of(cls, comparison: Comparison, stamp: Stamp, limit: int = _DETAILS_LIMIT) -> Message:
        link = [f"[Full report](<{stamp.url}>)"] if stamp.url else []
        if stamp.url and comparison.error is not None and not comparison.cases:
            link = [f"[Details](<{stamp.url}>)"]
        return cls(stamp, render_details(comparison, limit - len(stamp.marker()), link))

    @classmethod
    def from_comment(cls, stamp: Stamp, body: str) -> Message:
        # An edit in the browser changes the line ends.
        return cls(stamp, body.replace("\r\n", "\n").partition(_DETAILS_START)[2])

    def markdown(self, acceptance: Acceptance) -> str:
        tone = "doubt" if acceptance.by else self.stamp.tone
        heading = render_heading(tone, self._sentence(acceptance))
        top = "\n\n".join(filter(None, (heading, acceptance.remark)))
        return f"{top}{_DETAILS_START}{self.details}"

    def comment(self, acceptance: Acceptance) -> str:
        return f"{self.stamp.marker()}\n{self.markdown(acceptance)}"

    def status(self, acceptance: Acceptance) -> Json:
        description = self._sentence(acceptance)
        if len(description) > _MAX_DESCRIPTION:
            description = description[: _MAX_DESCRIPTION - 1].rpartition(" ")[0] + "…"
        return {
            "state": "success" if acceptance.by else self.stamp.state,
            "context": f"kernelwatch / {self.stamp.name}" if self.stamp.name else "kernelwatch",
            "description": description,
            **({"target_url": self.stamp.url} if self.stamp.url else {}),
        }

    def _sentence(self, acceptance: Acceptance) -> str:
        return summary.accepted(self.stamp.sentence) if acceptance.by else self.stamp.sentence


def stamp_for(comparison: Comparison, trigger: Trigger, name: str | None, url: str | None) -> Stamp:
    name = name or INSPECTION * comparison.is_untimed
    name = name or (comparison.device.name if comparison.device else "")
    status, blocking = findings.exit_status(comparison), findings.blocking(comparison)
    return Stamp(
        # A status takes no character of four bytes.
        name="".join(c for c in clip(one_line(name), 80) if ord(c) <= 0xFFFF).strip(),
        head=trigger.head or clip(comparison.head.commit or "", 64),
        state=_STATES[status],
        tone=summary.tone(comparison),
        sentence=summary.headline(comparison),
        acceptable=status == 1 and all(finding.is_acceptable for finding in blocking),
        never_ran=all(case.verdict == "broken" for case in comparison.cases)
        and not comparison.is_untimed,
        url=url or trigger.run_url,
        head_since=trigger.head_since,
        started=trigger.started or _time(comparison.started_at),
        run=trigger.run,
        shown=sizes_shown(comparison),
    )


def stamp_of_accepted_status(status: Json, head: str) -> Stamp | None:
    """Enough to take back an acceptance whose comment is gone. None for any other status."""
    context = re.fullmatch(r"kernelwatch(?: / (.+))?", status.get("context") or "")
    sentence, opening = status.get("description") or "", summary.accepted("")
    if not (context and status.get("state") == "success" and sentence.startswith(opening)):
        return None
    return Stamp(
        name=context[1] or "",
        head=head,
        state="failure",
        tone="bad",
        sentence=summary.BLOCKED + sentence.removeprefix(opening),
        acceptable=True,
        url=status.get("target_url"),
        head_since=datetime.fromtimestamp(0, timezone.utc),  # the label was in time then
    )


def _time(text: str | None) -> datetime | None:
    try:
        parsed: datetime = msgspec.convert(text, Time)
    except msgspec.ValidationError:
        return None
    return parsed
