"""What a change touched that no case reached: Python, native sources, data and pins."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from kernelwatch.reach.pins import moved_pins, unmeasured_pin
from kernelwatch.reach.python_changes import unmeasured_python
from kernelwatch.reach.reached import Reached, native_kernels
from kernelwatch.revisions.builds.recipe import INCLUDED_SUFFIXES, NATIVE_SUFFIXES
from kernelwatch_reports.comparison import Unmeasured

_DATA_SUFFIXES = (
    *(".json", ".jsonl", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".csv", ".tsv", ".txt"),
    *(".npy", ".npz", ".pt", ".pkl", ".bin", ".safetensors", ".jinja", ".j2", ".cubin", ".so"),
)
_DESCRIBES_THE_PACKAGE = re.compile(
    r"(?i)pyproject\.toml|setup\.cfg|(tox|pytest)\.ini|asv\.conf\.json"
    r"|.*(version|requirements|licen[cs]e|readme|notice).*"
)
_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)

Versions = Callable[[], tuple[Mapping[str, str], ...]]  # of base's packages, and of head's


def unmeasured_changes(
    changed: Sequence[str], base: Reached, head: Reached, versions: Versions, *, is_built: bool
) -> list[Unmeasured]:
    """`is_built` says whether native sources can have come into what ran, without being opened."""
    found = list(unmeasured_python([f for f in changed if f.endswith(".py")], base, head))
    for file in changed:
        old, new = (side.project.read(file).decode(errors="replace") for side in (base, head))
        suffix = PurePosixPath(file).suffix
        pins = (unmeasured_pin(file, *pin, versions()) for pin in moved_pins(file, old, new))
        found += filter(None, pins)
        if suffix in (*NATIVE_SUFFIXES, *INCLUDED_SUFFIXES):
            found += _of_native(file, _code(old), _code(new), head, is_built=is_built)
        elif suffix in _DATA_SUFFIXES and _is_unmeasured_data(file, base, head):
            found.append(Unmeasured(file=file, kind="data"))
    distinct = {(each.file, each.name, each.kind): each for each in found}
    return sorted(distinct.values(), key=lambda each: (each.file, each.lines))


def _of_native(
    file: str, old: str, new: str, head: Reached, *, is_built: bool
) -> Iterator[Unmeasured]:
    if not new or old.split() == new.split():
        return
    if head.project.is_beside_the_library(file) and not head.opened(file):
        return
    moved = head.with_other_work
    if not (moved.opened(file) or (is_built and moved.imported)):
        yield Unmeasured(file=file, kind="native")
        return
    before, after = _native_bodies(old), _native_bodies(new)
    edited = [name for name in after if before.get(name) != after[name]]
    for names in [[name] for name in edited] or [list(after)] * bool(after):
        if not moved.may_launch(names):
            yield Unmeasured(file=file, name=names[0] if edited else None, kind="native")


def _code(text: str) -> str:
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or " ", text).strip()


def _native_bodies(code: str) -> dict[str, list[str]]:
    """Each kernel's words, up to the first brace that closes at the start of a line."""
    parts = (f"__global__{part}".partition("\n}")[0] for part in code.split("__global__")[1:])
    return {name: part.split() for part in parts for name in native_kernels(part)[:1]}


def _is_unmeasured_data(file: str, base: Reached, head: Reached) -> bool:
    project, sides = head.project, (base, head)
    if _DESCRIBES_THE_PACKAGE.fullmatch(PurePosixPath(file).name):
        return False
    if project.is_beside_the_library(file):
        return False
    if b"".join(base.project.read(file).split()) == b"".join(project.read(file).split()):
        return False
    is_read = project.is_own(file) or any(side.opened(file) for side in sides)
    return is_read and not any(side.with_other_work.opened(file) for side in sides)
