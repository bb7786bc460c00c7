"""`kernelwatch calibrate`."""

from typing import Annotated

import typer

from kernelwatch.cli import options


def calibrate(
    revision: Annotated[
        str | None, typer.Argument(help="The commit to measure. [default: the working tree]")
    ] = None,
    bench: options.Bench = None,
    factor: options.Factor = None,
    budget: options.Budget = None,
    out: options.Out = options.DEFAULT_OUT,
    show_stderr: options.ShowStderr = False,
    config: options.ConfigPath = None,
) -> None:
    """Measure one commit against itself: each case's noise and smallest detectable change.

    \b
    Example:
      kernelwatch calibrate -b casts
    """
    from kernelwatch.config import load_config
    from kernelwatch.jobs.calibrating import calibrate_revision
    from kernelwatch.jobs.comparing import Interrupted
    from kernelwatch.measuring.options import RunOptions
    from kernelwatch.output import show_report, write_reports
    from kernelwatch_reports.calibration import render_calibration

    loaded = load_config(config)
    commit = loaded.repository.resolve(revision) if revision else None
    options.check_writable(out)
    run = RunOptions(patterns=bench or (), factor=factor, budget=budget, show_stderr=show_stderr)
    try:
        comparison, noises = calibrate_revision(loaded, commit, run)
    except Interrupted as interruption:
        comparison, noises = interruption.comparison, []
    write_reports(comparison, out)
    if noises:
        print(render_calibration(noises))
    show_report(comparison, out)
    raise typer.Exit(comparison.exit_status)
