"""`kernelwatch calibrate`."""

from typing import Annotated

import typer

from kernelwatch.cli import options
from kernelwatch.files import DEFAULT_OUT


def calibrate(
    revision: Annotated[
        str | None, typer.Argument(help="The commit to measure. [default: the working tree]")
    ] = None,
    bench: options.Bench = None,
    script: options.Scripts = None,
    factor: options.Factor = None,
    budget: options.Budget = None,
    out: options.Out = DEFAULT_OUT,
    show_stderr: options.ShowStderr = False,
    config: options.ConfigPath = None,
) -> None:
    """Measure one commit against itself: each case's noise and smallest detectable change.

    \b
    Example:
      kernelwatch calibrate -b casts
    """
    from kernelwatch.cli.output import finish
    from kernelwatch.commands.calibrate import calibrate_revision
    from kernelwatch.config import load_config
    from kernelwatch.formats.reports import check_writable
    from kernelwatch.runner.comparison import Interrupted
    from kernelwatch.runner.options import RunOptions
    from kernelwatch_reports.render.calibration import render_calibration

    loaded = load_config(config, optional=bool(script))
    commit = loaded.repository.resolve(revision) if revision else None
    check_writable(out)
    run = RunOptions(
        patterns=bench or (),
        scripts=script or (),
        factor=factor,
        budget=budget,
        show_stderr=show_stderr,
    )
    try:
        comparison, noises = calibrate_revision(loaded, commit, run)
    except Interrupted as interruption:
        comparison, noises = interruption.comparison, []
    if noises:
        print(render_calibration(noises))
    finish(comparison, out)
