"""`kernelwatch confirm`."""

from typing import Annotated

import typer

from kernelwatch.cli import options
from kernelwatch.cli.run import SeriesName


def confirm(
    budget: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            min=0,
            help="Start no search after this long. [default: the config's]",
        ),
    ] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Also the steps that an earlier search left open.")
    ] = False,
    measure_all: options.MeasureAll = False,
    show_stderr: options.ShowStderr = False,
    machine: SeriesName = None,
    config: options.ConfigPath = None,
) -> None:
    """Check the history's new regressions with paired runs, and find their commits.

    \b
    Example:
      kernelwatch run; kernelwatch confirm
    """
    from kernelwatch.commands.confirm import confirm_steps
    from kernelwatch.config import load_config
    from kernelwatch.runner.options import RunOptions

    run = RunOptions(measure_all=measure_all, show_stderr=show_stderr)
    raise typer.Exit(confirm_steps(load_config(config), machine, budget, run, again=again))
