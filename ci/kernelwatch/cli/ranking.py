"""The command that ranks variants of one kernel."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from kernelwatch.cli import options

_FUNCTION = "FILE:FUNCTION"


def rank(
    candidates: Annotated[
        list[str],
        typer.Argument(
            metavar=f"{_FUNCTION}...", help="A file alone stands for its ModelNew, or its Model."
        ),
    ],
    inputs: Annotated[
        str | None,
        typer.Option(
            metavar=_FUNCTION, help="Makes one input set. [default: the reference's get_inputs]"
        ),
    ] = None,
    reference: Annotated[
        str | None,
        typer.Option(
            metavar=_FUNCTION, help="Gives the right result. [default: the first that works]"
        ),
    ] = None,
    size: Annotated[
        list[str] | None,
        typer.Option(
            metavar="VALUE", help="Arguments for --inputs, as in 64,4096. May be repeated."
        ),
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="The relative error allowed. [default: by dtype]"),
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            min=1,
            help="For one to compile and be checked. [default: 60, or 600 with cpp_extension]",
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Check and time variants of one kernel, and name the fastest that is right.

    It needs no git and no config, and is no sandbox. Exit status 1 means that none is right.

    \b
    Examples:
      kernelwatch rank old.py:softmax new.py:softmax --inputs old.py:make_inputs
      kernelwatch rank 19_ReLU.py samples/*.py      KernelBench's Model, and each ModelNew
    """
    from kernelwatch.commands.rank import rank_files
    from kernelwatch.console import say

    ranking = rank_files(candidates, inputs, reference, size or [], tolerance, timeout)
    say(json.dumps(asdict(ranking), indent=2) if as_json else str(ranking))
    raise typer.Exit(int(ranking.best is None))
