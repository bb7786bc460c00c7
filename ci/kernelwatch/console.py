"""Lines for the terminal: results on standard output, and warnings on standard error."""

from __future__ import annotations

import sys

from kernelwatch_reports.render.formatting import printable


def say(text: str) -> None:
    """A line of the result, on stdout, in whatever encoding that has."""
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(text).encode(encoding, "replace").decode(encoding), flush=True)


def warn(problem: object, remedy: str | None = None) -> None:
    """A UserError brings its own remedy."""
    text = f"kernelwatch: warning: {problem} {remedy or ''}".rstrip()
    print(printable(text), file=sys.stderr, flush=True)
