"""Which commits have been measured on some hardware, found without reading every record.

An index holds what each record says of its run. It is kept in the store, and now and then on the
branch for machines that are new. Any part of it may be missing: those records are then read.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import msgspec

from kernelwatch.config import Config
from kernelwatch.console import warn
from kernelwatch.files import slug, write_atomically
from kernelwatch.formats.reading import UnreadableFile, parse_document, read_bytes
from kernelwatch.history.branch import merged
from kernelwatch.history.merging import Merge
from kernelwatch.records.result import OWN_SOURCE
from kernelwatch_reports.comparison import Device

# The branch gets a new index once this many records are missing from the one that it has.
_MOST_UNINDEXED = 100


class RecordedRun(msgspec.Struct, array_like=True, gc=False):
    source: str
    hardware: str
    commit: str | None
    committed_at: float | None
    selection: list[str]
    ran: bool  # whether any case did


class _Header(msgspec.Struct):
    """As much of a record as says what was done."""

    source: str
    hardware: str
    commit: str | None = None
    committed_at: float | None = None
    selection: list[str] = []
    device: Device | None = None  # None if nothing ran


def recorded_runs(config: Config, hardware: Sequence[str]) -> list[RecordedRun]:
    """kernelwatch's own runs under any of these names, in the store or on its branch."""
    with merged(config) as merge:
        return [
            run
            for name in hardware
            for run in _runs(merge, slug(name))
            if run.source == OWN_SOURCE and run.hardware == name
        ]


def _runs(merge: Merge, folder: str) -> list[RecordedRun]:
    index_name, prefix = f"indexes/{folder}.json", f"records/{folder}/"
    path = merge.store.index_file(index_name)
    # A key changes with the record's content, so an entry can never be out of date.
    keys = {
        n: f"{n} {size}" for n, (size, _) in merge.ledger.stamps.items() if n.startswith(prefix)
    }
    theirs = {name: blob for name, blob in merge.theirs.items() if name.startswith(prefix)}
    keys |= theirs
    on_branch = {}
    if merge.remote and (blob := merge.on_branch.get(index_name)):
        on_branch = _decoded(next(merge.remote.contents([blob])))
    saved = _decoded(path.read_bytes() if path.is_file() else None)
    index = {key: run for key in keys.values() if (run := saved.get(key) or on_branch.get(key))}
    for name, content in _contents(merge, [n for n, key in keys.items() if key not in index]):
        try:
            header = parse_document(merge.store.root / name, content, _Header)
        except UnreadableFile as error:
            warn(error)
            continue
        *fields, device = msgspec.structs.astuple(header)
        index[keys[name]] = msgspec.convert([*fields, device is not None], RecordedRun)
    if index.keys() != saved.keys():
        write_atomically(path, msgspec.json.encode(index))
    if len(set(theirs.values()) & index.keys() - on_branch.keys()) >= _MOST_UNINDEXED:
        merge.ledger.indexes = sorted({*merge.ledger.indexes, index_name})
    return list(index.values())


def _contents(merge: Merge, names: list[str]) -> Iterator[tuple[str, bytes]]:
    here = set(merge.ledger.stamps)
    yield from ((name, read_bytes(merge.store.root / name)) for name in names if name in here)
    yield from merge.read_theirs([name for name in names if name not in here])


def _decoded(content: bytes | None) -> dict[str, RecordedRun]:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(content or b"{}", type=dict[str, RecordedRun])
    return {}
