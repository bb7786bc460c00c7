"""What a change touched that no case reached: Python, native sources, data and pins."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from msgspec.structs import replace

from kernelwatch.reach.pins import moved_pins, unmeasured_pin
from kernelwatch.reach.python_changes import Miss, PythonChanges
from kernelwatch.reach.reached import Reached, native_kernels
from kernelwatch.revisions.builds.recipe import NATIVE_ENDINGS
from kernelwatch_reports.comparison import Unmeasured

_DATA_SUFFIXES = (
    *(".json", ".jsonl", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".csv", ".tsv", ".txt"),
    *(".npy", ".npz", ".pt", ".pkl", ".bin", ".safetensors", ".jinja", ".j2", ".cubin", ".so"),
)
_DESCRIBES_THE_PACKAGE = re.compile(
    r"(?i)pyproject\.toml|setup\.cfg|(tox|pytest)\.ini|asv\.conf\.json"
    r"|(.*[\W_])?(version|requirements|licen[cs]e|readme|notice).*"
)
_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)

Versions = Callable[[], tuple[Mapping[str, str], ...]]  # of base's packages, and of head's


def missed_changes(
    changed: Sequence[str], base: Reached, head: Reached, versions: Versions, *, is_built: bool
) -> tuple[list[Unmeasured], list[Unmeasured]]:
    """Those that are worth naming, and the rest, which another shard may find worth it.

    `is_built` says whether native sources can have come into what ran, without being opened.
    """
    found = list(PythonChanges([f for f in changed if f.endswith(".py")], base, head).missed())
    deleted = {file: base.project.text(file) for file in changed if not head.project.read(file)}
    for file in changed:
        old, new = base.project.text(file), head.project.text(file)
        pins = (
            unmeasured_pin(file, *pin, versions()) for pin in moved_pins(file, old, new, deleted)
        )
        found += [(pin, True) for pin in pins if pin]
        if file.endswith(NATIVE_ENDINGS):
            found += _of_native(file, _code(old), _code(new), head, is_built=is_built)
        elif not file.endswith(".py"):
            found += _of_data(file, base, head)
    named = _distinct([each for each, matters in found if matters])
    return named, _distinct([each for each, matters in found if not matters])


def _distinct(found: Sequence[Unmeasured]) -> list[Unmeasured]:
    distinct: dict[tuple[str, str | None, str], Unmeasured] = {}
    for each in found:
        earlier = distinct.get(key := (each.file, each.name, each.kind), each)
        distinct[key] = replace(each, lines=sorted({*earlier.lines, *each.lines}))
    return sorted(distinct.values(), key=lambda each: (each.file, each.lines))


def _of_native(file: str, old: str, new: str, head: Reached, *, is_built: bool) -> Iterator[Miss]:
    if not new or old.split() == new.split():
        return
    matters = head.opened(file) or not head.project.is_beside_the_library(file)
    moved = head.with_other_work
    is_used = moved.opened(file) or (is_built and bool(moved.imported))
    before, after = _native_bodies(old), _native_bodies(new)
    edited = [name for name in after if before.get(name) != after[name]]
    if not is_used or (after and not edited and not moved.may_launch(list(after))):
        yield Unmeasured(file=file, kind="native"), matters
    for name in edited:
        if not (is_used and moved.may_launch([name])):
            yield Unmeasured(file=file, name=name, kind="native"), matters and is_used


def _code(text: str) -> str:
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or " ", text).strip()


def _native_bodies(code: str) -> dict[str, list[str]]:
    """Each kernel's words, up to the first brace that closes at the start of a line."""
    parts = (f"__global__{part}".partition("\n}")[0] for part in code.split("__global__")[1:])
    return {name: part.split() for part in parts for name in native_kernels(part)[:1]}


def _of_data(file: str, base: Reached, head: Reached) -> Iterator[Miss]:
    project, sides = head.project, (base, head)
    if _DESCRIBES_THE_PACKAGE.fullmatch(PurePosixPath(file).name):
        return
    if project.is_test(file) or project.is_benchmark(file):
        return
    if b"".join(base.project.read(file).split()) == b"".join(project.read(file).split()):
        return
    vouching = [side.compared if file in base.project.files else side for side in sides]
    if not any(side.with_other_work.opened(file) for side in vouching):
        is_read = any(side.library_read(file) for side in sides)
        may_be_read = project.is_own(file) or any(side.opened(file) for side in sides)
        is_data = file.endswith(_DATA_SUFFIXES) and not project.is_beside_the_library(file)
        yield Unmeasured(file=file, kind="data"), is_read or (is_data and may_be_read)
