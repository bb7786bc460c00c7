"""`kernelwatch table`."""

from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.cli import options
from kernelwatch.errors import UserError


def table(
    bench: options.Bench = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write table.md and table.json there.")
    ] = None,
    processes: Annotated[int, typer.Option(min=1, max=32, help="How many time each case.")] = 2,
    show_stderr: options.ShowStderr = False,
    config: options.ConfigPath = None,
) -> None:
    """Print the working tree's kernels beside their baselines and peers, in Markdown.

    \b
    Example:
      kernelwatch table -b casts
    """
    import msgspec

    from kernelwatch.config import load_config
    from kernelwatch.files import write_atomically
    from kernelwatch.jobs.surveying import survey_revision
    from kernelwatch.measuring.options import RunOptions
    from kernelwatch_reports.kernel_table import KernelRow, render_kernel_table

    loaded = load_config(config)
    if out is not None:
        options.check_writable(out)
    run = RunOptions(patterns=bench or (), show_stderr=show_stderr)
    survey = survey_revision(loaded, None, run, processes=processes, kernels_only=True)
    if not survey.cases:
        raise UserError(
            "None of the selected benchmarks is a KernelBenchmark, and the table holds no others.",
            "For plain asv benchmarks use `kernelwatch run`.",
        )
    rows = [
        KernelRow(
            name=case.name,
            params=case.params,
            seconds=None if case.failure else case.value,
            work=case.work,
            speedups=case.speedups,
            peak_memory=case.peak_memory,
            remarks=[case.failure.message] if case.failure else case.notes,
        )
        for case in survey.cases
        if case.skip_reason is None
    ]
    markdown = render_kernel_table(rows, survey.device)
    print(markdown, end="")
    for warning in survey.warnings:
        typer.echo(f"Warning: {warning.message} {warning.remedy}", err=True)
    if out is not None:
        write_atomically(out / "table.md", markdown.encode())
        data = {"device": survey.device, "rows": rows}
        write_atomically(out / "table.json", msgspec.json.format(msgspec.json.encode(data)))
    if not rows:
        raise UserError(
            f"Every case was skipped, the first with: {survey.cases[0].skip_reason}",
            "Run it on a machine that they support.",
        )
    raise typer.Exit(1 if any(case.failure for case in survey.cases) else 0)
