"""The files of `--out`."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from os.path import realpath
from pathlib import Path

from kernelwatch.errors import UserError, explaining_os_errors
from kernelwatch.files import DEFAULT_OUT, OUT_REMEDY, remove_reports, write_atomically
from kernelwatch.formats.comparison import encode_comparison
from kernelwatch_reports.comparison import Comparison, Revision
from kernelwatch_reports.render.html import render_html
from kernelwatch_reports.render.markdown import render_markdown


def write_reports(comparison: Comparison, out: Path) -> None:
    """Write comparison.json, comment.md and report.html. The data goes first: it has the rest."""
    with explaining_os_errors(f"Cannot write the reports to {out}", OUT_REMEDY):
        out.mkdir(parents=True, exist_ok=True)
        write_atomically(out / "comparison.json", encode_comparison(comparison))
        write_atomically(out / "comment.md", render_markdown(comparison).encode())
        write_atomically(out / "report.html", render_html(comparison).encode())


def check_writable(out: Path) -> None:
    """Finds a bad --out before the measuring, not after it."""
    with explaining_os_errors(f"Cannot write to {out}", OUT_REMEDY):
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
        if out == DEFAULT_OUT:
            (out / ".gitignore").write_text("*\n")


@contextmanager
def reporting_failure(out: Path, inputs: Iterable[Path | str] = ()) -> Iterator[Comparison]:
    """Whoever reads that folder next finds the cause of a failure, and never an earlier verdict.

    It gives the report that a failure would leave, so that the revisions can be named once known.
    """
    failed = Comparison(schema=1, base=Revision(), head=Revision(), cases=[])
    if realpath(out / "comparison.json") in map(realpath, inputs):
        yield failed  # a report that is one of the inputs must outlive its refusal
        return
    remove_reports(out)
    try:
        yield failed
    except Exception as error:
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        failed.error = cause
        if out != DEFAULT_OUT or out.exists():
            with suppress(UserError):
                write_reports(failed, out)
        raise
