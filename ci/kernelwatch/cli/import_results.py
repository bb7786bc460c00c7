"""`kernelwatch import`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.cli import options


def import_results(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Result files, or folders of them.")
    ],
    commit: Annotated[
        str | None,
        typer.Option(metavar="REF", help="The commit that they measured. [default: each file's]"),
    ] = None,
    machine: Annotated[
        str | None,
        typer.Option("--machine", "-m", help="What they ran on. [default: each file's hardware]"),
    ] = None,
    key: options.Keys = None,
    value: options.Values = None,
    unit: options.Unit = None,
    higher_is_better: options.HigherIsBetter = None,
    config: options.ConfigPath = None,
) -> None:
    """Bring other tools' results into the history.

    Reads asv, pytest-benchmark, nvbench and Google Benchmark JSON, and tables in CSV or JSON.
    If a file cannot be read, the others are still imported, and the exit status is 2.

    \b
    Examples:
      kernelwatch import .benchmarks
      kernelwatch import timings.csv --commit HEAD -m "H100 runner"
    """
    from kernelwatch.commands.import_results import import_paths
    from kernelwatch.config import load_config
    from kernelwatch.formats.tables.columns import Hints
    from kernelwatch_reports.render.formatting import count_of

    hints = Hints(key or (), value or (), unit, higher_is_better)
    outcome = import_paths(load_config(config), paths, commit, machine, hints)
    print(f"Imported {count_of(outcome.runs, 'run')} with {count_of(outcome.results, 'result')}.")
    if outcome.known:
        print(f"The history already had {count_of(outcome.known, 'run')}.")
    if outcome.without_commit:
        runs = count_of(outcome.without_commit, "run")
        print(f"{runs} named no commit and will be placed by date; --commit gives one.")
    for notice in outcome.notices:
        print(f"kernelwatch: {notice.message}\n{notice.remedy}", file=sys.stderr)
    for error in outcome.unreadable:
        print(f"kernelwatch: {error.cause}\n{error.remedy}", file=sys.stderr)
    raise typer.Exit(2 if outcome.unreadable else 0)
