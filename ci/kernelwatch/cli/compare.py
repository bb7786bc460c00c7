"""`kernelwatch compare`."""

from __future__ import annotations

from contextlib import nullcontext
from os.path import realpath
from typing import TYPE_CHECKING, Annotated

import typer

from kernelwatch.cli import options
from kernelwatch.files import DEFAULT_OUT

if TYPE_CHECKING:
    from kernelwatch.formats.reading import UnreadableFile


def compare(
    base: Annotated[str, typer.Argument(metavar="A", help="The older commit or result file.")],
    head: Annotated[str, typer.Argument(metavar="B", help="The newer one.")],
    bench: options.Bench = None,
    factor: Annotated[
        float | None,
        typer.Option(
            "--factor",
            "-f",
            callback=options.above_one,
            help="The smallest change that matters, as a ratio. [default: 1.05]",
        ),
    ] = None,
    machine: Annotated[
        str | None,
        typer.Option("--machine", "-m", help="Only this machine's or GPU model's results."),
    ] = None,
    key: options.Keys = None,
    value: options.Values = None,
    unit: options.Unit = None,
    higher_is_better: options.HigherIsBetter = None,
    out: options.Out = DEFAULT_OUT,
    strict: options.Strict = False,
    config: options.ConfigPath = None,
) -> None:
    """Report on stored results: of two commits, or in two files.

    Commits are looked up in the history and in asv's results_dir. Files may be asv,
    pytest-benchmark, nvbench or Google Benchmark JSON, or tables in CSV or JSON, such as
    those of Triton's perf_report. Nothing is measured, so the report carries no false-alarm bound.

    \b
    Examples:
      kernelwatch compare main HEAD
      kernelwatch compare before.json after.json --factor 1.1
      kernelwatch compare before.csv after.csv --key M,N,K --value Triton --unit TFLOPS
    """
    from kernelwatch.cli.output import finish
    from kernelwatch.commands.compare import compare_stored
    from kernelwatch.config import Settings, load_config
    from kernelwatch.config.loading import nearest_config
    from kernelwatch.formats.reports import reporting_failure
    from kernelwatch.formats.tables.columns import Hints
    from kernelwatch.history.lookup import find_stored

    def refuse(error: UnreadableFile) -> None:
        raise error

    hints = Hints(key or (), value or (), unit, higher_is_better)
    # A report that was named by mistake must outlive its refusal.
    names_report = realpath(out / "comparison.json") in map(realpath, (base, head))
    with nullcontext() if names_report else reporting_failure(out):
        loaded = load_config(config) if config or nearest_config() else None
        sides = [find_stored(name, loaded, refuse, hints) for name in (base, head)]
        if machine:
            sides = [side.on_machine(machine) for side in sides]
        settings = loaded.settings if loaded else Settings()
        comparison = compare_stored(sides[0], sides[1], settings, bench or (), factor, hints)
    comparison.strict = strict
    finish(comparison, out)
