"""`kernelwatch alert`."""

from typing import Annotated

import typer

from kernelwatch.cli import options


def alert(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the issues, and open none.")
    ] = False,
    config: options.ConfigPath = None,
) -> None:
    """Open one GitHub issue for each commit with a confirmed regression.

    \b
    Example:
      kernelwatch alert --dry-run
    """
    from kernelwatch.commands.alert import open_issues, preview_issues
    from kernelwatch.config import load_config

    (preview_issues if dry_run else open_issues)(load_config(config))
