"""`publish`: writing the dashboard into a folder that may hold other things."""

from pathlib import Path

from kernelwatch.config import Config
from kernelwatch.console import say, warn
from kernelwatch.errors import UserError, explaining_os_errors
from kernelwatch.files import OUT_REMEDY, write_atomically
from kernelwatch.formats.asv_writer import derive_asv_files
from kernelwatch.history.branch import pull_or_warn
from kernelwatch.history.loading import load_history
from kernelwatch.history.store import Store
from kernelwatch_reports.dashboard.site import FOLDER, PAGE, render_site
from kernelwatch_reports.history import History
from kernelwatch_reports.render.formatting import count_of


def publish_dashboard(config: Config, out: Path, *, asv_files: bool = False) -> None:
    pull_or_warn(config)
    if asv_files:
        derive_asv_files(Store.of(config).root, config.results_dir, warn)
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


def write_site(history: History, out: Path) -> Path:
    """Returns the page to open."""
    page = out / PAGE
    with explaining_os_errors(f"Cannot write the dashboard to {out}", OUT_REMEDY):
        if page.exists() and f"{FOLDER}/".encode() not in page.read_bytes():
            raise UserError(
                f"{page} is not a kernelwatch dashboard, so it was left as it is.",
                "Delete it, or give --out another folder.",
            )
        (out / FOLDER).mkdir(parents=True, exist_ok=True)
        stale = set((out / FOLDER).glob("*.js"))
        for name, content in render_site(history):
            stale.discard(out / name)
            if name == PAGE:
                write_atomically(page, content)
            else:
                (out / name).write_bytes(content)
        for path in stale:
            path.unlink()
    return page
