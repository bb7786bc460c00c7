"""The command that compares compiled kernels, and needs no GPU."""

from dataclasses import replace
from typing import Annotated

import typer

from kernelwatch.cli import options
from kernelwatch.files import DEFAULT_OUT
from kernelwatch.machine_code.architectures import ARCHITECTURES, USUAL_ARCHITECTURES
from kernelwatch.runner.options import RunOptions


def _known(given: list[str] | None) -> list[str]:
    names = [name for each in given or () for name in each.replace(",", " ").split()]
    if unknown := [name for name in names if name not in ARCHITECTURES]:
        raise typer.BadParameter(f"{unknown[0]!r} is none of {', '.join(ARCHITECTURES)}.")
    return names


@options.of_the_run(
    "patterns", "tests", "scripts", "exact", "base_with", "head_with", "show_stderr"
)
def inspect(
    run: RunOptions,
    base: options.Base = None,
    head: options.Head = None,
    arch: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            callback=_known,
            help=f"One of {', '.join(ARCHITECTURES)}. May be repeated. "
            f"[default: the setting architectures, or {', '.join(USUAL_ARCHITECTURES)}]",
        ),
    ] = None,
    budget: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            callback=options.not_negative,
            help="After this long, compile only one build of each kernel. [default: 40]",
        ),
    ] = None,
    every_build: Annotated[
        bool,
        typer.Option("--all", help="Compile the unchanged kernels too, and block if any fails."),
    ] = False,
    out: options.Out = DEFAULT_OUT,
    as_json: options.Json = False,
    config: options.ConfigPath = None,
) -> None:
    """Compare the kernels that HEAD and its merge base compile to. It needs no GPU.

    \b
    Examples:
      kernelwatch inspect --tests tests/test_softmax.py
      kernelwatch inspect main my-branch --tests tests/ --arch sm_90 --arch gfx942
      kernelwatch inspect --script benchmarks/bench_softmax.py
      kernelwatch inspect --tests tests/ --head-with triton==3.9
    """
    from kernelwatch.cli.output import finish
    from kernelwatch.commands.continuous import compare_named
    from kernelwatch.formats.reports import reporting_failure
    from kernelwatch_reports.comparison import Inspection

    run = replace(run, architectures=arch or (), budget=budget, every_build=every_build)
    run = replace(run, gate=True, untimed=True)
    with reporting_failure(out) as on_failure:
        on_failure.inspection = Inspection(architectures=list(run.architectures))
        comparison = compare_named(options.load(config, run), base, head, run, out, on_failure)
    finish(comparison, out, as_json=as_json)
