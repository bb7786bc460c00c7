"""The hidden first line of our comment: which result it shows, and enough to restate its status."""

from __future__ import annotations

import base64
import re
from typing import Literal

import msgspec

from kernelwatch.github.event import Time
from kernelwatch_reports.render.summary import Tone

# Base64, so that no name can end the HTML comment.
_MARKER = re.compile(r"<!-- kernelwatch ([A-Za-z0-9+/=]+) -->")


class Stamp(msgspec.Struct, kw_only=True, frozen=True, omit_defaults=True):
    """Old comments outlive upgrades, so fields are only added, with a default."""

    name: str  # the GPU model or --name; empty if unknown
    head: str
    state: Literal["success", "failure", "error"]  # before any acceptance
    tone: Tone
    sentence: str
    acceptable: bool = False  # it fails, but nothing is wrong or broken
    never_ran: bool = False  # it has no case, or only broken ones, as after a failed build
    url: str | None = None
    head_since: Time | None = None
    started: Time | None = None
    run: str | None = None
    shown: dict[str, float] = {}  # what a label accepts; see shown.py
    worse_since: Time | None = None  # when the comment came to show this head worse than before

    def marker(self) -> str:
        return f"<!-- kernelwatch {base64.b64encode(msgspec.json.encode(self)).decode()} -->"

    def is_newer_than(self, other: Stamp) -> bool:
        """Whether both measured one head, and this did so later."""
        if self.head != other.head or self.started is None or other.started is None:
            return False
        return self.started > other.started

    def is_from_the_run_of(self, other: Stamp) -> bool:
        return self.run is not None and (self.run, self.head) == (other.run, other.head)


def read_stamp(body: str) -> Stamp | None:
    """Only the very start counts: a quoted marker further down does not make a comment ours."""
    match = _MARKER.match(body)
    try:
        return msgspec.json.decode(base64.b64decode(match[1]), type=Stamp) if match else None
    except (ValueError, msgspec.DecodeError):
        return None
