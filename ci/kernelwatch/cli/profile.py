"""`kernelwatch profile`."""

from __future__ import annotations

from typing import Annotated

import typer

from kernelwatch.cli import options
from kernelwatch.files import DEFAULT_OUT


def profile(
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
    pytest: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Look for the case in this pytest-benchmark suite."),
    ] = None,
    script: options.Scripts = None,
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
    from kernelwatch.runner.options import RunOptions

    if ncu and pdb:
        raise typer.BadParameter("it cannot be combined with --ncu.", param_hint="--pdb")
    if base and not ncu:
        raise typer.BadParameter("it needs --ncu, which runs both sides.", param_hint="--base")
    run = RunOptions(patterns=[bench], pytest=pytest or (), scripts=script or ())
    request = Request(config, revision, calls, run)
    if ncu:
        profile_both_sides(request, base, out)
    else:
        profile_here(request, debug=pdb)
