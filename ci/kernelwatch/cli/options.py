"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer


def above_one(factor: float | None) -> float | None:
    if factor is not None and not 1 < factor < float("inf"):
        raise typer.BadParameter("it must be above 1; for a threshold of 2% give 1.02.")
    return factor


def _not_negative(seconds: float | None) -> float | None:
    if seconds is not None and not seconds >= 0:
        raise typer.BadParameter("it must be a number of seconds, 0 or more.")
    return seconds


Bench = Annotated[
    list[str] | None,
    typer.Option(
        "--bench", "-b", metavar="REGEX", help="Only the cases that match. May be repeated."
    ),
]
Factor = Annotated[
    float | None,
    typer.Option(
        "--factor",
        "-f",
        callback=above_one,
        help="The smallest change that matters, as a ratio. [default: 1.01 on a GPU, else 1.05]",
    ),
]
Budget = Annotated[
    float | None,
    typer.Option(
        metavar="SECONDS",
        callback=_not_negative,
        help="After this long, measure only likely regressions further.",
    ),
]
Scripts = Annotated[
    list[str] | None,
    typer.Option(
        "--script",
        metavar="'PATH [ARG...]'",
        help="Run this benchmark script; each timing call in it is a case. May be repeated.",
    ),
]
Out = Annotated[Path, typer.Option(metavar="DIR", help="Where the reports go.")]
ConfigPath = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="The config. [default: nearest asv.conf.json]"),
]
IgnoredMachine = Annotated[
    str | None, typer.Option("--machine", "-m", help="Accepted as in asv; nothing is stored.")
]
Quick = Annotated[
    bool,
    typer.Option("--quick", "-q", help="Run each case once: finds faults, but judges no speed."),
]
ShowStderr = Annotated[
    bool, typer.Option("--show-stderr", "-e", help="Show what the benchmarks print.")
]
Baselines = Annotated[bool, typer.Option(help="Time each kernel's baselines too.")]
MeasureAll = Annotated[
    bool,
    typer.Option("--measure-all", help="Time in full even the cases whose GPU work is unchanged."),
]
Strict = Annotated[bool, typer.Option("--strict", help="Exit 1 on an inconclusive case too.")]
Gpus = Annotated[
    str | None,
    typer.Option(metavar="all|LIST", help="Share the cases among these GPUs, as in 0,1,3."),
]
Slurm = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, max=256, help="Share the cases among N Slurm jobs."),
]
Keys = Annotated[
    list[str] | None,
    typer.Option(
        "--key", metavar="COLUMN", help="A table's column that tells cases apart. May be repeated."
    ),
]
Values = Annotated[
    list[str] | None,
    typer.Option(
        "--value", metavar="COLUMN", help="A table's column of figures to read. May be repeated."
    ),
]
Unit = Annotated[
    str | None,
    typer.Option("--unit", metavar="UNIT", help="The unit of results that give none: ms, GB/s..."),
]
HigherIsBetter = Annotated[
    bool | None,
    typer.Option(
        "--higher-is-better/--lower-is-better",
        show_default=False,
        help="For results whose unit does not say which way is better.",
    ),
]
