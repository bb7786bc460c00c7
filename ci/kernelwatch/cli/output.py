"""How a command that makes a comparison ends."""

import io
import sys
from pathlib import Path
from typing import NoReturn

import msgspec
import typer
from rich.console import Console

from kernelwatch.formats.comparison import encode_comparison
from kernelwatch.formats.reports import check_writable, write_reports
from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Comparison
from kernelwatch_reports.render.terminal import print_comparison


def show_report(comparison: Comparison, out: Path) -> None:
    """Print the verdict and the table on stdout, and name the report in `out`."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A legacy encoding has no "µ" or "→".
        sys.stdout.reconfigure(errors="replace")
    console = Console(markup=False, emoji=False, highlight=False)
    print_comparison(comparison, console)
    console.print(f"Report: {out / 'report.html'}", soft_wrap=True)


def print_json(comparison: Comparison) -> None:
    """On one line, so that a watch's can be read one by one."""
    sys.stdout.buffer.write(msgspec.json.format(encode_comparison(comparison), indent=-1) + b"\n")
    sys.stdout.buffer.flush()


def finish(comparison: Comparison, out: Path, *, as_json: bool = False) -> NoReturn:
    check_writable(out)
    write_reports(comparison, out)
    if as_json:
        print_json(comparison)
    else:
        show_report(comparison, out)
    raise typer.Exit(findings.exit_status(comparison))
