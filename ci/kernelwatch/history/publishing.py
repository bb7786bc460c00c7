"""Writing the dashboard into a folder that may hold other things."""

from __future__ import annotations

from pathlib import Path

from kernelwatch.errors import UserError
from kernelwatch.files import write_atomically
from kernelwatch_reports.dashboard.document import History
from kernelwatch_reports.dashboard.site import FOLDER, PAGE, render_site


def write_site(history: History, out: Path) -> Path:
    """Returns the page to open."""
    page = out / PAGE
    try:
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
    except OSError as error:
        raise UserError(
            f"Cannot write the dashboard to {out}: {error.strerror}.",
            "Give --out a folder that you can write to.",
        ) from None
    return page
