"""`kernelwatch run`."""

from typing import Annotated

import typer

from kernelwatch.cli import options

SeriesName = Annotated[
    str | None,
    typer.Option("--machine", "-m", help="The name of the series. [default: the GPU model]"),
]


def run(
    commits: Annotated[
        str | None,
        typer.Argument(
            metavar="[RANGE]",
            help="OLD..NEW, COMMIT^! or ALL. [default: the main branch's missed commits]",
        ),
    ] = None,
    bench: options.Bench = None,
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
    baselines: options.Baselines = True,
    gpus: options.Gpus = None,
    slurm: options.Slurm = None,
    show_stderr: options.ShowStderr = False,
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
    from kernelwatch.config import load_config
    from kernelwatch.runner.options import RunOptions

    request = Request(
        range=None if commits in ("", "NEW") else commits,
        every=every,
        budget=budget,
        again=again,
        machine=machine,
        options=RunOptions(
            patterns=bench or (),
            quick=quick,
            baselines=baselines,
            show_stderr=show_stderr,
            gpus=gpus,
            slurm=slurm,
        ),
    )
    raise typer.Exit(record_commits(load_config(config), request))
