"""The commands that work on results which were measured before."""

import re
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.cli import options
from kernelwatch.errors import UserError
from kernelwatch.files import DEFAULT_OUT


def compare(
    base: Annotated[str, typer.Argument(metavar="A", help="The older commit or result file.")],
    head: Annotated[str, typer.Argument(metavar="B", help="The newer one.")],
    bench: options.Bench = None,
    factor: Annotated[
        float | None,
        typer.Option(
            "--factor",
            "-f",
            callback=options.above_one,
            help="The smallest change that matters, as a ratio. [default: 1.05]",
        ),
    ] = None,
    machine: Annotated[
        str | None,
        typer.Option("--machine", "-m", help="Only this machine's or GPU model's results."),
    ] = None,
    key: options.Keys = None,
    value: options.Values = None,
    unit: options.Unit = None,
    higher_is_better: options.HigherIsBetter = None,
    out: options.Out = DEFAULT_OUT,
    strict: options.Strict = False,
    config: options.ConfigPath = None,
) -> None:
    """Report on stored results: of two commits, or in two files.

    Commits are looked up in the history and in asv's results_dir. Files may be those of asv,
    pytest-benchmark, nvbench, Google Benchmark, nsys, ncu, torch's profiler, tritonbench,
    FlashInfer, vLLM, PyTorch's benchmark database, pyperf or hyperfine, or tables in CSV or JSON,
    such as perf_report's. Nothing is measured, so the report carries no false-alarm bound.

    \b
    Examples:
      kernelwatch compare main HEAD
      kernelwatch compare before.json after.json --factor 1.1
      kernelwatch compare before.csv after.csv --key M,N,K --value Triton --unit TFLOPS
    """
    from kernelwatch.cli.output import finish
    from kernelwatch.commands.compare import compare_stored
    from kernelwatch.config import Settings
    from kernelwatch.config.loading import nearest_config
    from kernelwatch.formats.reports import reporting_failure
    from kernelwatch.formats.tables.columns import Hints
    from kernelwatch.history.lookup import find_stored

    hints = Hints(key or (), value or (), unit, higher_is_better)
    with reporting_failure(out, inputs=(base, head)):
        loaded = options.load(config) if config or nearest_config() else None
        sides = [find_stored(name, loaded, hints) for name in (base, head)]
        if machine:
            sides = [side.on_machine(machine) for side in sides]
        settings = loaded.settings if loaded else Settings()
        comparison = compare_stored(sides[0], sides[1], settings, bench or (), factor, hints)
    comparison.strict = strict
    finish(comparison, out)


def import_results(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Result files, or folders of them.")
    ],
    commit: Annotated[
        str | None,
        typer.Option(metavar="REF", help="The commit that they measured. [default: each file's]"),
    ] = None,
    machine: Annotated[
        str | None,
        typer.Option("--machine", "-m", help="What they ran on. [default: each file's hardware]"),
    ] = None,
    key: options.Keys = None,
    value: options.Values = None,
    unit: options.Unit = None,
    higher_is_better: options.HigherIsBetter = None,
    config: options.ConfigPath = None,
) -> None:
    """Bring other tools' results into the history.

    Reads the files that `compare` does: those of asv and other tools, and tables in CSV or JSON.
    If a file cannot be read, the others are still imported, and the exit status is 2.

    \b
    Examples:
      kernelwatch import .benchmarks
      kernelwatch import timings.csv --commit HEAD -m "H100 runner"
    """
    from kernelwatch.commands.import_results import import_paths
    from kernelwatch.formats.tables.columns import Hints

    hints = Hints(key or (), value or (), unit, higher_is_better)
    raise typer.Exit(import_paths(options.load(config), paths, commit, machine, hints))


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

    given = [file for path in files for file in comparison_files(path) if file.exists()]
    is_news = given or (out / "comparison.json").exists()
    with reporting_failure(out, inputs=given) if is_news else nullcontext():
        comparison = merge_files(files)
    finish(comparison, out)


def _web_address(url: str | None) -> str | None:
    # A workflow passes an empty value when the step that uploads the report did not run.
    if url and not re.fullmatch(r"https?://[!-;=?-\[\]-~]{1,500}", url):
        raise typer.BadParameter("it must be a percent-encoded http or https address.")
    return url or None


def comment(
    file: Annotated[
        Path | None, typer.Argument(metavar="COMPARISON.json", help="The result to post.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the comment, and send nothing.")
    ] = False,
    pr: Annotated[
        int | None,
        typer.Option(metavar="NUMBER", min=1, help="The pull request. [default: the event's]"),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(
            "--name",
            metavar="NAME",
            help="Names the status, and tells comments apart. [default: the GPU model]",
        ),
    ] = None,
    report_url: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            callback=_web_address,
            help="Where report.html is. [default: the workflow run]",
        ),
    ] = None,
    recheck_label: Annotated[
        bool,
        typer.Option(
            "--recheck-label", help="Read no file: apply the accept label to what is posted."
        ),
    ] = False,
    config: options.ConfigPath = None,
) -> None:
    """Post or update the pull request's comment and commit status.

    Exits 0 once that is done, whatever the verdict: the status carries that.

    \b
    Example:
      kernelwatch comment kernelwatch-report/comparison.json --dry-run
    """
    from kernelwatch.commands import comment as command

    if recheck_label:
        if file or dry_run or name or report_url:
            raise UserError(
                "--recheck-label works on the comments already posted.",
                "Give it no file, --dry-run, --name or --report-url.",
            )
        command.recheck_label(pr, config)
    elif file is None:
        raise UserError("No file was given.", "Name the comparison.json to post.")
    elif dry_run:
        command.preview(file, name, report_url, config)
    else:
        command.post(file, pr, name, report_url, config)
