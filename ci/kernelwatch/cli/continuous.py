"""`kernelwatch continuous`."""

from __future__ import annotations

import re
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
    quick: options.Quick = False,
    show_stderr: options.ShowStderr = False,
    machine: Annotated[
        str | None, typer.Option("--machine", "-m", help="Accepted as in asv; nothing is stored.")
    ] = None,
    config: options.ConfigPath = None,
) -> None:
    """Measure HEAD against its merge base with BASE, side by side.

    \b
    Examples:
      kernelwatch continuous                    the working tree against the main branch
      kernelwatch continuous main...my-branch -b Nvfp4
    """
    from kernelwatch.measuring.options import RunOptions
    from kernelwatch.output import show_report, write_reports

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
    )
    with options.reporting_failure(out):
        comparison = _compare(config, *_split_range(base, head), run, out)
    write_reports(comparison, out)
    show_report(comparison, out)
    raise typer.Exit(comparison.exit_status)


def _compare(
    config_path: Path | None, base: str | None, head: str | None, run: RunOptions, out: Path
) -> Comparison:
    from kernelwatch.config import load_config
    from kernelwatch.jobs.comparing import Interrupted, compare_revisions

    config = load_config(config_path)
    base = base or config.main_branch
    merge_base = config.repository.merge_base(base, head or "HEAD")
    head_commit = config.repository.resolve(head) if head else None
    options.check_writable(out)
    try:
        comparison = compare_revisions(config, merge_base, head_commit, run)
    except Interrupted as interruption:
        comparison = interruption.comparison
    comparison.base.label = base
    comparison.head.label = head or comparison.head.label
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
