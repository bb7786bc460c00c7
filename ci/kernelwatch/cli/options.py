"""Options that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kernelwatch.runner.options import RunOptions

if TYPE_CHECKING:
    from kernelwatch.config import Config

_Command = Callable[..., None]


def above_one(factor: float | None) -> float | None:
    if factor is not None and not 1 < factor < float("inf"):
        raise typer.BadParameter("it must be above 1; for a threshold of 2% give 1.02.")
    return factor


def not_negative(seconds: float | None) -> float | None:
    if seconds is not None and not seconds >= 0:
        raise typer.BadParameter("it must be a number of seconds, 0 or more.")
    return seconds


Base = Annotated[
    str | None, typer.Argument(help="The branch to be merged into. [default: the main branch]")
]
Head = Annotated[
    str | None, typer.Argument(help="The revision to judge. [default: the working tree]")
]
Bench = Annotated[
    list[str] | None,
    typer.Option(
        "--bench", "-b", metavar="REGEX", help="Only the cases that match. May be repeated."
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
Strict = Annotated[bool, typer.Option("--strict", help="Exit 1 on an inconclusive case too.")]
Json = Annotated[bool, typer.Option("--json", help="Print only the result, as JSON.")]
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

# By the field of RunOptions that each sets, whose default is the option's.
RUN_OPTIONS = {
    "patterns": Bench,
    "scripts": Annotated[
        list[str],
        typer.Option(
            "--script",
            metavar="COMMAND",
            help="Run this Python command, whose timed calls are the cases. May be repeated.",
        ),
    ],
    "tests": Annotated[
        list[str],
        typer.Option(
            metavar="PATH",
            help="Measure the calls of these pytest tests into the project. May be repeated.",
        ),
    ],
    "pytest": Annotated[
        list[str],
        typer.Option(metavar="PATH", help="Run this pytest-benchmark suite. May be repeated."),
    ],
    "factor": Annotated[
        float | None,
        typer.Option(
            "--factor",
            "-f",
            callback=above_one,
            help="The smallest change that matters, as a ratio. "
            "[default: 1.01 on a GPU, else 1.05]",
        ),
    ],
    "budget": Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            callback=not_negative,
            help="After this long, measure only likely regressions further.",
        ),
    ],
    "base_with": Annotated[
        list[str],
        typer.Option(metavar="REQUIREMENT", help="Like --head-with, for base."),
    ],
    "head_with": Annotated[
        list[str],
        typer.Option(
            metavar="REQUIREMENT",
            help="Give head this version of a package, such as triton==3.9, apart from your own. "
            "@pins stands for its moved pins of torch and kernel compilers. May be repeated.",
        ),
    ],
    "strict": Strict,
    "exact": Annotated[
        bool, typer.Option("--exact", help="Compare with BASE itself, not with the merge base.")
    ],
    "quick": Annotated[
        bool,
        typer.Option(
            "--quick", "-q", help="Run each case once: finds faults, but judges no speed."
        ),
    ],
    "measure_all": Annotated[
        bool,
        typer.Option(
            "--measure-all", help="Time in full even the cases whose GPU work is unchanged."
        ),
    ],
    "baselines": Annotated[bool, typer.Option(help="Time each kernel's baselines too.")],
    "gpus": Annotated[
        str | None,
        typer.Option(metavar="all|LIST", help="Share the cases among these GPUs, as in 0,1,3."),
    ],
    "slurm": Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=256, help="Share the cases among N Slurm jobs."),
    ],
    "show_stderr": Annotated[
        bool, typer.Option("--show-stderr", "-e", help="Show what the benchmarks print.")
    ],
}


def of_the_run(*names: str) -> Callable[[_Command], _Command]:
    """Gives a command these of RUN_OPTIONS. They reach it together, as its first argument."""

    def decorate(command: _Command) -> _Command:
        @wraps(command)
        def gathering(**given: Any) -> None:
            run = RunOptions(**{name: given.pop(name) for name in names})
            command(run, **given)

        _, *own = inspect.signature(command).parameters.values()
        kind = inspect.Parameter.KEYWORD_ONLY
        shared = [
            inspect.Parameter(n, kind, default=getattr(RunOptions, n), annotation=RUN_OPTIONS[n])
            for n in names
        ]
        gathering.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        return gathering

    return decorate


def load(path: Path | None, run: RunOptions | None = None) -> "Config":
    """A run that names its own scripts or tests needs no config."""
    from kernelwatch.config import load_config

    return load_config(path, optional=bool(run and run.names_suites))
