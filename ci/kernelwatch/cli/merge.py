"""`kernelwatch merge`."""

from contextlib import nullcontext
from os.path import realpath
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.cli import options
from kernelwatch.files import DEFAULT_OUT


def merge(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...", help="Each shard's comparison.json, or folders that hold them."
        ),
    ],
    out: options.Out = DEFAULT_OUT,
) -> None:
    """Make one report from the shards of a comparison. A missing shard exits 2.

    \b
    Example:
      kernelwatch merge shards/1 shards/2 --out report
    """
    from kernelwatch.cli.output import finish
    from kernelwatch.commands.merge import comparison_files, merge_files
    from kernelwatch.formats.reports import reporting_failure

    report = out / "comparison.json"
    given = [realpath(file) for path in files for file in comparison_files(path) if file.exists()]
    # The cause of a refusal replaces an earlier report, but never one of the files to be merged.
    leaves_cause = (given or report.exists()) and realpath(report) not in given
    with reporting_failure(out) if leaves_cause else nullcontext():
        comparison = merge_files(files)
    finish(comparison, out)
