"""`kernelwatch publish`."""

from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.cli import options


def publish(
    out: Annotated[
        Path, typer.Option("--out", "--html-dir", "-o", metavar="DIR", help="Where the site goes.")
    ] = Path("kernelwatch-dashboard"),
    asv_files: Annotated[
        bool,
        typer.Option("--asv-files", help="Also write every record to results_dir, for asv."),
    ] = False,
    config_path: options.ConfigPath = None,
) -> None:
    """Build the dashboard from the history and from asv's results.

    \b
    Example:
      kernelwatch publish --out site
    """
    from kernelwatch.commands.publish import publish_dashboard
    from kernelwatch.config import load_config

    publish_dashboard(load_config(config_path), out, asv_files=asv_files)
