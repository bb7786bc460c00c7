"""The commands that measure one revision or two."""

import re
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.cli import options
from kernelwatch.errors import UserError
from kernelwatch.files import DEFAULT_OUT
from kernelwatch.runner.options import RunOptions


@options.of_the_run(*options.RUN_OPTIONS)
def continuous(
    run: RunOptions,
    base: options.Base = None,
    head: options.Head = None,
    out: options.Out = DEFAULT_OUT,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Measure only the I-th of N shares.")
    ] = None,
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
    watch: Annotated[
        bool, typer.Option("--watch", help="On each save, measure the cases that the edit reaches.")
    ] = False,
    as_json: options.Json = False,
    machine: options.IgnoredMachine = None,
    config: options.ConfigPath = None,
) -> None:
    """Measure HEAD against its merge base with BASE, side by side.

    \b
    Examples:
      kernelwatch continuous                    the working tree against the main branch
      kernelwatch continuous main...my-branch -b Nvfp4
      kernelwatch continuous --watch -b Nvfp4
      kernelwatch continuous --script 'benchmarks/bench_softmax.py --dtype bf16'
      kernelwatch continuous v1.0 v1.1 --exact
      kernelwatch continuous --pytest tests/speed
      kernelwatch continuous --head-with triton==3.9
      kernelwatch continuous --head-python ~/venvs/new-torch
    """
    from kernelwatch.cli.output import finish, print_json, show_report
    from kernelwatch.commands.continuous import compare_named
    from kernelwatch.formats.reports import reporting_failure
    from kernelwatch.revisions.interpreters import find_python

    run = replace(
        run,
        use_paths=not (run.patterns or base_env or head_env),
        environments=(_variables(base_env, "--base-env"), _variables(head_env, "--head-env")),
        gate=True,
        shard=_parse_shard(shard),
    )
    if watch:
        from kernelwatch.commands.watch import watch as watch_tree

        elsewhere = base_python, head_python, run.base_with, run.head_with
        if any([head, ".." in (base or ""), shard, run.gpus, run.slurm, *elsewhere]):
            cause = "--watch measures the working tree, on one GPU and under this interpreter."
            raise UserError(cause, "Give it only BASE.")
        show = print_json if as_json else partial(show_report, out=out)
        raise typer.Exit(watch_tree(partial(options.load, config, run), base, run, out, show))
    with reporting_failure(out) as on_failure:
        if base_python or head_python:
            old, new = (find_python(name or sys.executable) for name in (base_python, head_python))
            run = replace(run, pythons=(old, new), named_pythons=(old, new), use_paths=False)
        comparison = compare_named(options.load(config, run), base, head, run, out, on_failure)
    finish(comparison, out, as_json=as_json)


@options.of_the_run("patterns", "scripts", "tests", "factor", "budget", "show_stderr")
def calibrate(
    run: RunOptions,
    revision: Annotated[
        str | None, typer.Argument(help="The commit to measure. [default: the working tree]")
    ] = None,
    out: options.Out = DEFAULT_OUT,
    config: options.ConfigPath = None,
) -> None:
    """Measure one commit against itself: each case's noise and smallest detectable change.

    \b
    Example:
      kernelwatch calibrate -b casts
    """
    from kernelwatch.cli.output import finish
    from kernelwatch.commands.calibrate import calibrate_revision

    finish(calibrate_revision(options.load(config, run), revision, run, out), out)


@options.of_the_run("patterns", "scripts", "tests", "show_stderr")
def table(
    run: RunOptions,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write table.md and table.json there.")
    ] = None,
    processes: Annotated[int, typer.Option(min=1, max=32, help="How many time each case.")] = 2,
    config: options.ConfigPath = None,
) -> None:
    """Print the working tree's kernels beside their baselines and peers, in Markdown.

    \b
    Example:
      kernelwatch table -b casts
    """
    from kernelwatch.commands.table import print_table

    raise typer.Exit(print_table(options.load(config, run), run, processes, out))


@options.of_the_run("patterns", "scripts", "tests", "pytest", "show_stderr")
def coverage(
    run: RunOptions,
    every_case: Annotated[
        bool, typer.Option("--all", help="Name all of a kernel's cases, and not only three.")
    ] = False,
    config: options.ConfigPath = None,
) -> None:
    """List the working tree's kernels, the cases that launch each, and those that have none.

    \b
    Example:
      kernelwatch coverage --script benchmarks/bench_softmax.py
    """
    from kernelwatch.commands.coverage import print_coverage

    print_coverage(options.load(config, run), run, every_case=every_case)


@options.of_the_run("pytest", "scripts", "tests")
def profile(
    run: RunOptions,
    bench: Annotated[
        str, typer.Option("--bench", "-b", metavar="REGEX", help="The one case to run.")
    ],
    revision: Annotated[
        str | None, typer.Argument(help="The revision to run. [default: the working tree]")
    ] = None,
    calls: Annotated[
        int, typer.Option(metavar="N", min=1, help="How many calls the profiler's range holds.")
    ] = 1,
    pdb: Annotated[
        bool, typer.Option("--pdb", help="Stop in the debugger at the call, and at any error.")
    ] = False,
    ncu: Annotated[
        bool, typer.Option("--ncu", help="Run base and REVISION under Nsight Compute, and compare.")
    ] = False,
    base: Annotated[
        str | None,
        typer.Option(
            metavar="REVISION",
            help="With --ncu, the other side. [default: the merge base with the main branch]",
        ),
    ] = None,
    out: options.Out = DEFAULT_OUT,
    config: options.ConfigPath = None,
) -> None:
    """Run one case in the foreground, for a profiler or a debugger.

    \b
    Examples:
      kernelwatch profile -b 'Nvfp4.*4096, 4096' --ncu     the counters that moved
      ncu --profile-from-start off kernelwatch profile -b 'Nvfp4.*4096, 4096'
      nsys profile -c cudaProfilerApi kernelwatch profile -b 'Nvfp4.*4096, 4096' main
    """
    from kernelwatch.commands.profile import Request, profile_both_sides, profile_here

    if ncu and pdb:
        raise typer.BadParameter("it cannot be combined with --ncu.", param_hint="--pdb")
    if base and not ncu:
        raise typer.BadParameter("it needs --ncu, which runs both sides.", param_hint="--base")
    request = Request(options.load(config, run), run, bench, revision, calls)
    if ncu:
        profile_both_sides(request, base, out)
    else:
        profile_here(request, debug=pdb)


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
