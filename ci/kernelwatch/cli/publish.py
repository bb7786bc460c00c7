"""`kernelwatch publish`."""

from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.cli import options
from kernelwatch.errors import UserError


def publish(
    out: Annotated[
        Path, typer.Option("--out", "--html-dir", "-o", metavar="DIR", help="Where the site goes.")
    ] = Path("kernelwatch-dashboard"),
    config_path: options.ConfigPath = None,
) -> None:
    """Build the dashboard from the history and from asv's results.

    \b
    Example:
      kernelwatch publish --out site
    """
    from kernelwatch.config import load_config
    from kernelwatch.history.loading import load_history
    from kernelwatch.history.publishing import write_site
    from kernelwatch.history.session import pull_or_warn, say, warn
    from kernelwatch.history.store import Store
    from kernelwatch_reports.formatting import count_of

    config = load_config(config_path)
    pull_or_warn(config)
    history = load_history(config, warn)
    if not history.tracks:
        raise UserError(
            f"There are no results in {Store.of(config).root} or {config.results_dir}.",
            "Measure some commits with `kernelwatch run`.",
        )
    page = write_site(history, out)
    cases = {series.label for series in history.series}
    measured = {position for track in history.tracks for position in track.positions}
    say(f"{count_of(len(cases), 'case')} over {count_of(len(measured), 'commit')}.")
    for notice in history.notices:
        say(notice)
    say(f"Dashboard: {page}")
