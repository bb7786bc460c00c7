"""Handing a comparison over: the files of `--out`, and the table on the terminal."""

from __future__ import annotations

import io
import sys
from pathlib import Path

from rich.console import Console

from kernelwatch.errors import UserError
from kernelwatch.files import write_atomically
from kernelwatch_reports.comparison import Comparison
from kernelwatch_reports.comparison_json import encode_comparison
from kernelwatch_reports.html import render_html
from kernelwatch_reports.markdown import render_markdown
from kernelwatch_reports.terminal import print_comparison


def write_reports(comparison: Comparison, out: Path) -> None:
    """Write comparison.json, comment.md and report.html. The data goes first: it has the rest."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        write_atomically(out / "comparison.json", encode_comparison(comparison))
        write_atomically(out / "comment.md", render_markdown(comparison).encode())
        write_atomically(out / "report.html", render_html(comparison).encode())
    except OSError as error:
        raise UserError(
            f"Cannot write the reports to {out}: {error.strerror}.",
            "Give --out a folder that you can write to.",
        ) from None


def show_report(comparison: Comparison, out: Path) -> None:
    """Print the verdict and the table on stdout, and name the report in `out`."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A legacy encoding has no "µ" or "→".
        sys.stdout.reconfigure(errors="replace")
    console = Console(markup=False, emoji=False, highlight=False)
    print_comparison(comparison, console)
    console.print(f"Report: {out / 'report.html'}", soft_wrap=True)
