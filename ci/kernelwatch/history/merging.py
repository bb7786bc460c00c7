"""Making the store and its branch agree, without spreading damage or undoing a removal.

A ledger holds what the store had when it was last looked at, which tells a removed file from a
missing one. Only the files that changed since are read, so the cost is that of listing names.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from filelock import FileLock

from kernelwatch.console import warn
from kernelwatch.files import write_atomically
from kernelwatch.formats.asv_writer import derived_path
from kernelwatch.formats.reading import UnreadableFile, read_bytes
from kernelwatch.history.remote import RemoteBranch
from kernelwatch.history.store import FILE_NAME, Condition, Stamp, Store, condition_of

_LEDGER_FILE = ".ledger.json"
# More files than this do not vanish at once because someone chose them.
_MOST_REMOVED = 20


class Ledger(msgspec.Struct):
    """Files are named from the store's root. Losing it costs only time."""

    stamps: dict[str, Stamp] = {}  # of each file, when it was found sound
    branch: str = ""  # the remote and the branch that the rest is about
    origin: str = ""  # that branch's first commit
    shared: dict[str, str] = {}  # the blob of each file that is both here and on the branch
    unwanted: dict[str, str] = {}  # the blobs that the next push takes off the branch
    indexes: list[str] = []  # the indexes that the next push puts on it

    def note_removals(self, store: Store, present: dict[str, Stamp], results_dir: Path) -> None:
        """Takes the files that someone deleted for removed, and those that were lost for due."""
        missing = self.stamps.keys() - present.keys()
        removed = [name for name in missing if (store.root / name).parent.is_dir()]
        if len(removed) > _MOST_REMOVED and self.shared:
            warn(
                f"{len(removed):,} files are gone from {store.root}, but stay on its branch.",
                f"To remove more than {_MOST_REMOVED} at once, delete them on the branch.",
            )
            removed = []
        for name in removed:
            _drop_derived_file(name, results_dir)
            if name in self.shared:
                self.unwanted[name] = self.shared[name]
        for name in missing:
            self.forget(name)

    def forget(self, name: str) -> None:
        self.stamps.pop(name, None)
        self.shared.pop(name, None)


def has_ledger(store: Store) -> bool:
    return (store.root / _LEDGER_FILE).is_file()


@contextmanager
def open_ledger(store: Store) -> Iterator[Ledger]:
    """Holds it against other processes, and saves it afterwards whatever happened."""
    path = store.root / _LEDGER_FILE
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


def _drop_derived_file(name: str, results_dir: Path) -> None:
    """The dashboard would otherwise read a removed record back from asv's copy of it."""
    if name.startswith("records/"):
        derived_path(results_dir, *name.split("/")[1:]).unlink(missing_ok=True)


class Merge:
    """Making one mends the store. The branch changes only on `push`."""

    def __init__(
        self,
        store: Store,
        ledger: Ledger,
        results_dir: Path,
        remote: RemoteBranch | None,
        *,
        read_all: bool = False,
    ) -> None:
        self.store, self.ledger, self.remote, self._results_dir = store, ledger, remote, results_dir
        self.tip = remote.fetch() if remote else None
        self.on_branch = remote.files(self.tip) if remote else {}
        self.theirs = {n: blob for n, blob in self.on_branch.items() if FILE_NAME.fullmatch(n)}
        self._due: dict[str, str] = {}  # the blob of each file that the branch is to get
        ours = store.stamps()
        ledger.note_removals(store, ours, results_dir)
        if remote:
            for name in self._removed_from(remote, ours.keys() - self.theirs.keys()):
                _drop_derived_file(name, results_dir)
                self._set_aside(name, f"was removed from the branch {remote.name}")
                del ours[name]
            unwanted = ledger.unwanted.items()
            ledger.unwanted = {
                n: b for n, b in unwanted if self.theirs.get(n) == b and n not in ours
            }
            for name in ledger.unwanted:
                del self.theirs[name]
        for name, stamp in ours.items():
            is_known = ledger.stamps.get(name) == stamp and not read_all
            if not is_known or (remote and ledger.shared.get(name, "") != self.theirs.get(name)):
                self._check(name)

    def only_theirs(self) -> list[str]:
        return sorted(self.theirs.keys() - self.ledger.stamps.keys())

    def copy(self, names: Sequence[str]) -> None:
        for name, content in self.read_theirs(names):
            self._keep(name, content, write=True)

    def read_theirs(self, names: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """A damaged file is mended from the branch's past, or else marked to be taken off it."""
        if self.remote is None:
            return
        contents = self.remote.contents([self.theirs[name] for name in names])
        for name, content in zip(names, contents, strict=True):
            if content is not None and condition_of(name, content) is Condition.DAMAGED:
                if content := self._from_the_past(name):
                    self._keep(name, content, write=True)
                else:
                    self._give_up(name)
            if content:
                yield name, content

    def push(self) -> None:
        """Raises GitError if the remote refuses."""
        ledger = self.ledger
        changes: dict[str, Path | None] = dict.fromkeys(ledger.unwanted)
        changes |= {name: self.store.root / name for name in self._due}
        indexes = {name: self.store.index_file(name) for name in ledger.indexes}
        changes |= {name: path for name, path in indexes.items() if path.is_file()}
        if self.remote and changes:
            commit = self.remote.push(self.tip, changes)
            ledger.origin = ledger.origin or commit
        ledger.shared |= self._due
        ledger.unwanted, ledger.indexes = {}, []

    def _removed_from(self, remote: RemoteBranch, only_ours: set[str]) -> list[str]:
        ledger, address = self.ledger, f"{remote.remote} {remote.name}"
        origin, *squashes = remote.origins(self.tip) if self.tip else [""]
        if not self.tip or (ledger.branch, ledger.origin) != (address, origin):
            ledger.unwanted = ledger.unwanted if ledger.branch == address else {}
            ledger.branch, ledger.origin, ledger.shared = address, origin, {}
        elif squashes or not (only_ours := only_ours & ledger.shared.keys()):
            return sorted(only_ours & ledger.shared.keys())
        # The branch may be new, or put back from an old copy, so only its past can tell.
        if self.tip is None:
            return []
        blobs = {name: remote.blob_of(self._read(name) or b"") for name in sorted(only_ours)}
        deleted = remote.deleted(self.tip, set(blobs.values()))
        return [name for name, blob in blobs.items() if blob in deleted]

    def _check(self, name: str) -> None:
        """Leaves the soundest copy of the file in the store, if any is sound."""
        if (content := self._read(name)) is None:
            return
        condition = condition_of(name, content)
        if self.remote and (blob := self.theirs.get(name)):
            is_same = blob == self.remote.blob_of(content)
            theirs = content if is_same else next(self.remote.contents([blob])) or b""
            if condition_of(name, theirs) is Condition.DAMAGED and condition is Condition.DAMAGED:
                theirs = self._from_the_past(name) or theirs
            if theirs != content and condition_of(name, theirs) >= max(condition, Condition.EDITED):
                self._set_aside(name, "differed from the branch's copy, which has replaced it")
                return self._keep(name, theirs, write=True)
        if condition is not Condition.DAMAGED:
            return self._keep(name, content, write=False)
        self._set_aside(name, "is damaged")
        if name in self.theirs:
            self._give_up(name)

    def _keep(self, name: str, content: bytes, *, write: bool) -> None:
        if write:
            self.store.put(name, content)
        self.ledger.stamps[name] = self.store.stamp(name)
        if self.remote is None or not FILE_NAME.fullmatch(name):
            return
        if (blob := self.remote.blob_of(content)) == self.theirs.get(name):
            self.ledger.shared[name] = blob
        else:
            self.ledger.shared.pop(name, None)
            self._due[name] = blob

    def _from_the_past(self, name: str) -> bytes | None:
        assert self.remote and self.tip
        earlier = self.remote.contents(self.remote.earlier_blobs(self.tip, name))
        return next((c for c in earlier if c and condition_of(name, c) > Condition.DAMAGED), None)

    def _give_up(self, name: str) -> None:
        self.ledger.unwanted[name] = self.theirs.pop(name)
        cause = f"{name} is damaged on the history's branch, and no sound copy is at hand."
        warn(cause, "The next push removes it, and `run` measures its commit again.")

    def _set_aside(self, name: str, reason: str) -> None:
        self.ledger.forget(name)
        warn(f"{name} {reason}.", f"It was moved to {self.store.set_aside(name)}.")

    def _read(self, name: str) -> bytes | None:
        """None if it cannot be read at all. Whatever needs the file will say why."""
        try:
            return read_bytes(self.store.root / name)
        except UnreadableFile:
            return None
