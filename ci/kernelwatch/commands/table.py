"""`table`: the working tree's kernels beside their baselines and peers."""

from dataclasses import replace
from pathlib import Path

from kernelwatch.caches import Memo
from kernelwatch.config import Config
from kernelwatch.console import warn
from kernelwatch.errors import UserError
from kernelwatch.files import write_atomically
from kernelwatch.formats.kernel_table import encode_kernel_table, render_kernel_table
from kernelwatch.formats.reports import check_writable
from kernelwatch.history.lookup import CallNames, names_of, recorded_names
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.recording import measure_revision


def print_table(config: Config, options: RunOptions, processes: int, out: Path | None) -> int:
    """Returns the exit status."""
    if out is not None:
        check_writable(out)
    shown = Memo("names", CallNames, str(config.repository.root))  # by earlier tables
    options = replace(options, recorded_names=(shown.read() or {}) | recorded_names(config))
    measured = measure_revision(config, None, options, processes=processes, kernels_only=True)
    shown.update(names_of(measured.results))
    if not measured.results:
        raise UserError(
            "The table holds KernelBenchmarks and scripts, and none of those is selected.",
            "For plain asv benchmarks use `kernelwatch run`.",
        )
    rows = [result.without_failed_figures() for result in measured.results if not result.skipped]
    markdown = render_kernel_table(rows, measured.device)
    print(markdown, end="")
    for notice in measured.warnings:
        warn(notice.message, notice.remedy)
    if out is not None:
        write_atomically(out / "table.md", markdown.encode())
        write_atomically(out / "table.json", encode_kernel_table(rows, measured.device))
    if not rows:
        raise UserError(
            f"Every case was skipped, the first with: {measured.results[0].skipped}",
            "Run it on a machine that they support.",
        )
    return int(any(row.failure for row in rows))
