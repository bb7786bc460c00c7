"""Options that several commands share."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.errors import UserError

DEFAULT_OUT = Path("kernelwatch-report")


def check_writable(out: Path) -> None:
    """Finds a bad --out before the measuring, not after it."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
        if out == DEFAULT_OUT:
            (out / ".gitignore").write_text("*\n")
    except OSError as error:
        raise UserError(
            f"Cannot write to {out}: {error.strerror}.",
            "Give --out a folder that you can write to.",
        ) from None


@contextmanager
def reporting_failure(out: Path) -> Iterator[None]:
    """Whoever reads that folder next must not find an earlier run's verdict, or none."""
    from kernelwatch.output import write_reports
    from kernelwatch_reports.comparison import Comparison, Revision

    try:
        yield
    except UserError as error:
        failed = Comparison(schema=1, base=Revision(), head=Revision(), cases=[], error=str(error))
        if out != DEFAULT_OUT or out.exists():
            with suppress(UserError):
                write_reports(failed, out)
        raise


def above_one(factor: float | None) -> float | None:
    if factor is not None and not 1 < factor < float("inf"):
        raise typer.BadParameter("it must be above 1; for a threshold of 2% give 1.02.")
    return factor


def _not_negative(seconds: float | None) -> float | None:
    if seconds is not None and not seconds >= 0:
        raise typer.BadParameter("it must be a number of seconds, 0 or more.")
    return seconds


Bench = Annotated[
    list[str] | None,
    typer.Option(
        "--bench", "-b", metavar="REGEX", help="Only the cases that match. May be repeated."
    ),
]
Factor = Annotated[
    float | None,
    typer.Option(
        "--factor",
        "-f",
        callback=above_one,
        help="The smallest change that matters, as a ratio. [default: 1.01 on a GPU, else 1.05]",
    ),
]
Budget = Annotated[
    float | None,
    typer.Option(
        metavar="SECONDS",
        callback=_not_negative,
        help="Stop measuring doubtful cases again after this long.",
    ),
]
Out = Annotated[Path, typer.Option(metavar="DIR", help="Where the reports go.")]
ConfigPath = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="The config. [default: nearest asv.conf.json]"),
]
IgnoredMachine = Annotated[
    str | None, typer.Option("--machine", "-m", help="Accepted as in asv; nothing is stored.")
]
Quick = Annotated[
    bool,
    typer.Option("--quick", "-q", help="Run each case once: finds faults, but judges no speed."),
]
ShowStderr = Annotated[
    bool, typer.Option("--show-stderr", "-e", help="Show what the benchmarks print.")
]
Strict = Annotated[bool, typer.Option("--strict", help="Exit 1 on an inconclusive case too.")]
