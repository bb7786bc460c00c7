"""`kernelwatch merge`."""

from contextlib import nullcontext
from os.path import realpath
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
    from kernelwatch.merging import comparison_files, merge_files
    from kernelwatch.output import show_report, write_reports

    report = out / "comparison.json"
    given = [realpath(file) for path in files for file in comparison_files(path) if file.exists()]
    # The cause of a refusal replaces an earlier report, but never one of the files to be merged.
    leaves_cause = (given or report.exists()) and realpath(report) not in given
    with options.reporting_failure(out) if leaves_cause else nullcontext():
        comparison = merge_files(files)
    options.check_writable(out)
    write_reports(comparison, out)
    show_report(comparison, out)
    raise typer.Exit(comparison.exit_status)
