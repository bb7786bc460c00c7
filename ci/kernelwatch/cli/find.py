"""`kernelwatch find`."""

from typing import Annotated

import typer

from kernelwatch.cli import options


def find(
    commits: Annotated[str, typer.Argument(metavar="RANGE", help="OLD..NEW")],
    bench: options.Bench = None,
    script: options.Scripts = None,
    factor: options.Factor = None,
    budget: options.Budget = None,
    measure_all: options.MeasureAll = False,
    show_stderr: options.ShowStderr = False,
    machine: options.IgnoredMachine = None,
    config: options.ConfigPath = None,
) -> None:
    """Bisect to the commit that made a case slower, faster, wrong or broken.

    \b
    Example:
      kernelwatch find v1.0..main -b Nvfp4
    """
    from kernelwatch.commands.find import find_culprits
    from kernelwatch.config import load_config
    from kernelwatch.runner.options import RunOptions

    run = RunOptions(
        patterns=bench or (),
        scripts=script or (),
        factor=factor,
        budget=budget,
        measure_all=measure_all,
        show_stderr=show_stderr,
    )
    raise typer.Exit(find_culprits(load_config(config, optional=bool(script)), commits, run))
