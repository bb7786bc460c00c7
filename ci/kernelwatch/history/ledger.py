"""What a store held when it was last looked at, which tells a removed file from a missing one.

It also spares a run from reading the files that have not changed. Losing it costs only time.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from filelock import FileLock

from kernelwatch.console import warn
from kernelwatch.errors import UserError
from kernelwatch.files import write_atomically
from kernelwatch.formats.asv_writer import derived_path
from kernelwatch.history.store import Stamp, Store

_FILE = ".ledger.json"
# More files than this do not vanish at once because someone chose them.
_MOST_REMOVED = 20


class Ledger(msgspec.Struct):
    """Files are named from the store's root."""

    stamps: dict[str, Stamp] = {}  # of each file, when it was found sound
    branch: str = ""  # the remote and the branch that the rest is about
    shared: dict[str, str] = {}  # the blob of each file that is both here and on the branch
    unwanted: dict[str, str] = {}  # the blobs that the next push takes off the branch
    indexes: list[str] = []  # the indexes that the next push puts on it

    def note_removals(self, store: Store, present: dict[str, Stamp], results_dir: Path) -> None:
        """Takes the files that someone deleted for removed, and those that were lost for due."""
        missing = self.stamps.keys() - present.keys()
        removed = [name for name in missing if (store.root / name).parent.is_dir()]
        if len(removed) > _MOST_REMOVED and self.shared:
            warn(
                UserError(
                    f"{len(removed):,} files are gone from {store.root}, but stay on its branch.",
                    f"To remove more than {_MOST_REMOVED} at once, delete them on the branch.",
                )
            )
            removed = []
        for name in removed:
            drop_derived_file(name, results_dir)
            if name in self.shared:
                self.unwanted[name] = self.shared[name]
        for name in missing:
            self.forget(name)

    def forget(self, name: str) -> None:
        self.stamps.pop(name, None)
        self.shared.pop(name, None)


def has_ledger(store: Store) -> bool:
    return (store.root / _FILE).is_file()


@contextmanager
def open_ledger(store: Store) -> Iterator[Ledger]:
    """Holds it against other processes, and saves it afterwards whatever happened."""
    path = store.root / _FILE
    with store.writing():
        store.root.mkdir(parents=True, exist_ok=True)
        with FileLock(store.root / ".ledger.lock"):
            ledger, saved = Ledger(), b""
            with suppress(FileNotFoundError, ValueError, RecursionError):
                ledger = msgspec.json.decode(saved := path.read_bytes(), type=Ledger)
            try:
                yield ledger
            finally:
                if (content := msgspec.json.encode(ledger)) != saved:
                    write_atomically(path, content)


def drop_derived_file(name: str, results_dir: Path) -> None:
    """The dashboard would otherwise read a removed record back from asv's copy of it."""
    if name.startswith("records/"):
        derived_path(results_dir, *name.split("/")[1:]).unlink(missing_ok=True)
