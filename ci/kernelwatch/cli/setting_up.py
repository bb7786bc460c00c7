"""The commands that make a repository and a machine ready."""

from typing import Annotated

import typer

from kernelwatch.cli import options


def init(
    workflows: Annotated[bool, typer.Option(help="Write the GitHub workflows too.")] = True,
    gpu: Annotated[
        bool, typer.Option(help="With --no-gpu, the workflows only inspect, on hosted runners.")
    ] = True,
    requirement: Annotated[
        str | None,
        typer.Option(
            metavar="SPEC",
            help="What the workflows give pip to install kernelwatch. [default: as installed here]",
        ),
    ] = None,
    script: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COMMAND",
            help="Put this benchmark script in the config. May be repeated.",
        ),
    ] = None,
    config: options.ConfigPath = None,
) -> None:
    """Write a config and the workflows.

    Without benchmarks, the config names your tests, or else an example. It overwrites nothing.
    An asv project keeps its config and its benchmarks.

    \b
    Example:
      kernelwatch init
    """
    from kernelwatch.commands.init import set_up

    for line in set_up(config, workflows, requirement, script or (), has_gpu=gpu):
        print(line)


def doctor(config: options.ConfigPath = None) -> None:
    """Check that this machine and this repository are fit to measure.

    Exits 2 if something would stop a run; warnings alone exit 0.

    \b
    Example:
      kernelwatch doctor
    """
    from kernelwatch.commands.doctor import print_checks

    raise typer.Exit(print_checks(config))
