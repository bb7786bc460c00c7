"""`kernelwatch continuous`."""

from __future__ import annotations

import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernelwatch.cli import options
from kernelwatch.errors import UserError

if TYPE_CHECKING:
    from kernelwatch.measuring.options import RunOptions
    from kernelwatch_reports.comparison import Comparison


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
    out: options.Out = options.DEFAULT_OUT,
    strict: options.Strict = False,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Measure only the I-th of N shares.")
    ] = None,
    baselines: Annotated[bool, typer.Option(help="Time each kernel's baselines too.")] = True,
    pytest: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Run this pytest-benchmark suite. May be repeated."),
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
    quick: options.Quick = False,
    show_stderr: options.ShowStderr = False,
    machine: options.IgnoredMachine = None,
    config: options.ConfigPath = None,
) -> None:
    """Measure HEAD against its merge base with BASE, side by side.

    \b
    Examples:
      kernelwatch continuous                    the working tree against the main branch
      kernelwatch continuous main...my-branch -b Nvfp4
      kernelwatch continuous --pytest tests/speed
      kernelwatch continuous --head-python ~/venvs/new-torch
    """
    from kernelwatch.measuring.options import RunOptions
    from kernelwatch.output import show_report, write_reports
    from kernelwatch.revisions.interpreters import find_python

    run = RunOptions(
        patterns=bench or (),
        factor=factor,
        budget=budget,
        strict=strict,
        quick=quick,
        show_stderr=show_stderr,
        baselines=baselines,
        use_paths=not bench,
        shard=_parse_shard(shard),
        pytest=pytest or (),
    )
    with options.reporting_failure(out):
        if base_python or head_python:
            pythons = [find_python(name or sys.executable) for name in (base_python, head_python)]
            run = replace(run, pythons=(pythons[0], pythons[1]), use_paths=False)
        comparison = _compare(config, *_split_range(base, head), run, out)
    write_reports(comparison, out)
    show_report(comparison, out)
    raise typer.Exit(comparison.exit_status)


def _compare(
    config_path: Path | None, base: str | None, head: str | None, run: RunOptions, out: Path
) -> Comparison:
    from kernelwatch.config import load_config
    from kernelwatch.config.loading import default_config, nearest_config
    from kernelwatch.jobs.comparing import Interrupted, compare_revisions

    needs_config = config_path or not run.pytest or nearest_config()
    config = load_config(config_path) if needs_config else default_config()
    base_commit: str | None
    if run.pythons and head is None:
        head = base
        base_commit = head_commit = config.repository.resolve(base) if base else None
    else:
        base = base or config.main_branch
        base_commit = config.repository.merge_base(base, head or "HEAD")
        head_commit = config.repository.resolve(head) if head else None
    options.check_writable(out)
    try:
        comparison = compare_revisions(config, base_commit, head_commit, run)
    except Interrupted as interruption:
        comparison = interruption.comparison
    comparison.base.label = base or comparison.base.label
    comparison.head.label = head or comparison.head.label
    for revision, python in zip(
        (comparison.base, comparison.head), run.pythons or (), strict=False
    ):
        revision.label = f"{revision.label} under {python}"
    return comparison


def _split_range(base: str | None, head: str | None) -> tuple[str | None, str | None]:
    parts = re.split(r"\.{2,3}", base or "")
    if len(parts) == 1:
        return base, head
    if len(parts) > 2 or head is not None:
        raise UserError(
            f"{base!r} is a range, so it already names both revisions.",
            "Give either BASE HEAD or BASE...HEAD.",
        )
    return parts[0] or "HEAD", parts[1] or "HEAD"


def _parse_shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UserError(
            f"--shard {text} names no shard.", "Give I/N with I from 1 to N, as in 2/4."
        )
    return int(match[1]), int(match[2])
