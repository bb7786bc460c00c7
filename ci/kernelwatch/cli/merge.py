"""`kernelwatch merge`."""

from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.cli import options


def merge(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...", help="Each shard's comparison.json, or folders that hold them."
        ),
    ],
    out: options.Out = options.DEFAULT_OUT,
) -> None:
    """Make one report from the shards of a comparison. A missing shard exits 2.

    \b
    Example:
      kernelwatch merge shards/1 shards/2 --out report
    """
    from kernelwatch.merging import merge_files
    from kernelwatch.output import show_report, write_reports

    comparison = merge_files(files)
    write_reports(comparison, out)
    show_report(comparison, out)
    raise typer.Exit(comparison.exit_status)
