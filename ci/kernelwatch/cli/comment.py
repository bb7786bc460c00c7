"""`kernelwatch comment`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.cli import options
from kernelwatch.errors import UserError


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
