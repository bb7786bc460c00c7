"""The commands that keep a history, and search it."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.cli import options
from kernelwatch.runner.options import RunOptions

SeriesName = Annotated[
    str | None,
    typer.Option("--machine", "-m", help="The name of the series. [default: the GPU model]"),
]


@options.of_the_run("patterns", "tests", "baselines", "gpus", "slurm", "show_stderr")
def record(
    run: RunOptions,
    commits: Annotated[
        str | None,
        typer.Argument(
            metavar="[RANGE]",
            help="OLD..NEW, COMMIT^! or ALL. [default: the main branch's missed commits]",
        ),
    ] = None,
    every: Annotated[
        int, typer.Option(metavar="N", min=1, help="Only every N-th commit, and the newest.")
    ] = 1,
    budget: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            min=0,
            help="Start no commit that would end later. [default: the config's; with RANGE, none]",
        ),
    ] = None,
    again: Annotated[bool, typer.Option("--again", help="Also measure what is done.")] = False,
    quick: Annotated[
        bool, typer.Option("--quick", "-q", help="Run each case once, and store nothing.")
    ] = False,
    machine: SeriesName = None,
    config: options.ConfigPath = None,
) -> None:
    """Measure first-parent commits into the history, newest first.

    \b
    Examples:
      kernelwatch run                          catch up with the main branch
      kernelwatch run v1.0..main --every 10    backfill
    """
    from kernelwatch.commands.run import Request, record_commits

    request = Request(
        range=None if commits in ("", "NEW") else commits,
        every=every,
        budget=budget,
        again=again,
        machine=machine,
        options=replace(run, quick=quick),
    )
    raise typer.Exit(record_commits(options.load(config), request))


@options.of_the_run(
    "patterns", "scripts", "tests", "factor", "budget", "measure_all", "show_stderr"
)
def find(
    run: RunOptions,
    commits: Annotated[str, typer.Argument(metavar="RANGE", help="OLD..NEW")],
    machine: options.IgnoredMachine = None,
    config: options.ConfigPath = None,
) -> None:
    """Bisect to the commit that made a case slower, faster, wrong or broken.

    \b
    Example:
      kernelwatch find v1.0..main -b Nvfp4
    """
    from kernelwatch.commands.find import find_culprits

    raise typer.Exit(find_culprits(options.load(config, run), commits, run))


@options.of_the_run("measure_all", "show_stderr")
def confirm(
    run: RunOptions,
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
    machine: SeriesName = None,
    config: options.ConfigPath = None,
) -> None:
    """Check the history's new regressions with paired runs, and find their commits.

    \b
    Example:
      kernelwatch run; kernelwatch confirm
    """
    from kernelwatch.commands.confirm import confirm_steps

    raise typer.Exit(confirm_steps(options.load(config), machine, budget, run, again=again))


def alert(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the issues, and open none.")
    ] = False,
    config: options.ConfigPath = None,
) -> None:
    """Open one GitHub issue for each commit with a confirmed regression.

    \b
    Example:
      kernelwatch alert --dry-run
    """
    from kernelwatch.commands.alert import open_issues, preview_issues

    (preview_issues if dry_run else open_issues)(options.load(config))


def publish(
    out: Annotated[
        Path, typer.Option("--out", "--html-dir", "-o", metavar="DIR", help="Where the site goes.")
    ] = Path("kernelwatch-dashboard"),
    asv_files: Annotated[
        bool,
        typer.Option("--asv-files", help="Also write every record to results_dir, for asv."),
    ] = False,
    config: options.ConfigPath = None,
) -> None:
    """Build the dashboard from the history and from asv's results.

    \b
    Example:
      kernelwatch publish --out site
    """
    from kernelwatch.commands.publish import publish_dashboard

    publish_dashboard(options.load(config), out, asv_files=asv_files)
