"""`kernelwatch table`."""

from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.cli import options


def table(
    bench: options.Bench = None,
    script: options.Scripts = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write table.md and table.json there.")
    ] = None,
    processes: Annotated[int, typer.Option(min=1, max=32, help="How many time each case.")] = 2,
    show_stderr: options.ShowStderr = False,
    config: options.ConfigPath = None,
) -> None:
    """Print the working tree's kernels beside their baselines and peers, in Markdown.

    \b
    Example:
      kernelwatch table -b casts
    """
    from kernelwatch.commands.table import print_table
    from kernelwatch.config import load_config
    from kernelwatch.runner.options import RunOptions

    run = RunOptions(patterns=bench or (), scripts=script or (), show_stderr=show_stderr)
    raise typer.Exit(print_table(load_config(config, optional=bool(script)), run, processes, out))
