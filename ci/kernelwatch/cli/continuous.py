"""`kernelwatch continuous`."""

from __future__ import annotations

import re
import sys
from dataclasses import replace
from typing import Annotated

import typer

from kernelwatch.cli import options
from kernelwatch.errors import UserError
from kernelwatch.files import DEFAULT_OUT


def continuous(
    base: Annotated[
        str | None, typer.Argument(help="The branch to be merged into. [default: the main branch]")
    ] = None,
    head: Annotated[
        str | None, typer.Argument(help="The revision to judge. [default: the working tree]")
    ] = None,
    bench: options.Bench = None,
    factor: options.Factor = None,
    budget: options.Budget = None,
    out: options.Out = DEFAULT_OUT,
    strict: options.Strict = False,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Measure only the I-th of N shares.")
    ] = None,
    gpus: options.Gpus = None,
    slurm: options.Slurm = None,
    baselines: options.Baselines = True,
    pytest: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Run this pytest-benchmark suite. May be repeated."),
    ] = None,
    script: options.Scripts = None,
    base_python: Annotated[
        str | None, typer.Option(metavar="PYTHON", help="Base's interpreter. [default: this one]")
    ] = None,
    head_python: Annotated[
        str | None,
        typer.Option(
            metavar="PYTHON",
            help="Head's interpreter. With either of these and no HEAD, both sides run one "
            "revision: BASE, or else the working tree.",
        ),
    ] = None,
    base_env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A variable for base alone. May be repeated."),
    ] = None,
    head_env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A variable for head alone. May be repeated."),
    ] = None,
    exact: Annotated[
        bool, typer.Option("--exact", help="Compare with BASE itself, not with the merge base.")
    ] = False,
    quick: options.Quick = False,
    measure_all: options.MeasureAll = False,
    show_stderr: options.ShowStderr = False,
    machine: options.IgnoredMachine = None,
    config: options.ConfigPath = None,
) -> None:
    """Measure HEAD against its merge base with BASE, side by side.

    \b
    Examples:
      kernelwatch continuous                    the working tree against the main branch
      kernelwatch continuous main...my-branch -b Nvfp4
      kernelwatch continuous --script 'benchmarks/bench_softmax.py --dtype bf16'
      kernelwatch continuous v1.0 v1.1 --exact
      kernelwatch continuous --pytest tests/speed
      kernelwatch continuous --head-python ~/venvs/new-torch
    """
    from kernelwatch.cli.output import finish
    from kernelwatch.commands.continuous import compare_named
    from kernelwatch.formats.reports import reporting_failure
    from kernelwatch.revisions.interpreters import find_python
    from kernelwatch.runner.options import RunOptions

    run = RunOptions(
        patterns=bench or (),
        factor=factor,
        budget=budget,
        strict=strict,
        quick=quick,
        measure_all=measure_all,
        show_stderr=show_stderr,
        baselines=baselines,
        use_paths=not (bench or base_env or head_env),
        environments=(_variables(base_env, "--base-env"), _variables(head_env, "--head-env")),
        exact=exact,
        gate=True,
        shard=_parse_shard(shard),
        gpus=gpus,
        slurm=slurm,
        pytest=pytest or (),
        scripts=script or (),
    )
    with reporting_failure(out) as on_failure:
        if base_python or head_python:
            pythons = [find_python(name or sys.executable) for name in (base_python, head_python)]
            run = replace(run, pythons=(pythons[0], pythons[1]), use_paths=False)
        comparison = compare_named(config, base, head, run, out, on_failure)
    finish(comparison, out)


def _variables(assignments: list[str] | None, flag: str) -> dict[str, str]:
    variables = {}
    for assignment in assignments or ():
        name, equals, value = assignment.partition("=")
        if not (name and equals):
            raise UserError(f"{flag} {assignment} sets no variable.", "Give NAME=VALUE.")
        variables[name] = value
    return variables


def _parse_shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UserError(
            f"--shard {text} names no shard.", "Give I/N with I from 1 to N, as in 2/4."
        )
    return int(match[1]), int(match[2])
