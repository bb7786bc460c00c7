"""What a change touched that no case reached: Python, native sources, data and pins."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from msgspec.structs import replace

from kernelwatch.files import FOR_PEOPLE
from kernelwatch.reach.builds import build_settings
from kernelwatch.reach.pins import moved_pins, unmeasured_pin
from kernelwatch.reach.python_changes import Miss, PythonChanges
from kernelwatch.reach.reached import Reached, native_kernels
from kernelwatch.reach.tables import entries_in
from kernelwatch.revisions.builds.recipe import NATIVE_ENDINGS
from kernelwatch_reports.comparison import Unmeasured

_DATA_SUFFIXES = (
    *(".json", ".jsonl", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".csv", ".tsv", ".txt"),
    *(".npy", ".npz", ".pt", ".pkl", ".bin", ".safetensors", ".jinja", ".j2", ".cubin", ".so"),
)
_NEVER_RUN = (
    *(*FOR_PEOPLE, ".mdx", ".css", ".js", ".jpg", ".jpeg", ".gif", ".webp"),
    *("", ".pyi", ".typed"),
)
_DESCRIBES_THE_PACKAGE = re.compile(
    r"(?i)pyproject\.toml|setup\.cfg|(tox|pytest)\.ini|asv\.conf\.json"
    r"|(.*[\W_])?(version|requirements|licen[cs]e|readme|notice).*"
)
_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)

Versions = Callable[[], tuple[Mapping[str, str], ...]]  # of base's packages, and of head's


def missed_changes(
    changed: Sequence[str],
    base: Reached,
    head: Reached,
    versions: Versions,
    *,
    is_built: bool,
    compiles_itself: bool = False,
) -> tuple[list[Unmeasured], list[Unmeasured]]:
    """Those that are worth naming, and the rest, which another shard may find worth it.

    Native sources can come into what ran without being opened, if the project `is_built` or
    `compiles_itself` on import.
    """
    python = PythonChanges(changed, base, head)
    found = list(python.missed())
    deleted = {file: base.project.text(file) for file in changed if not head.project.read(file)}
    for file in changed:
        old, new = base.project.text(file), head.project.text(file)
        pins = (
            unmeasured_pin(file, *pin, versions()) for pin in moved_pins(file, old, new, deleted)
        )
        found += [(pin, True) for pin in pins if pin]
        if file.endswith(NATIVE_ENDINGS):
            is_compiled = is_built or compiles_itself
            found += _of_native(file, _code(old), _code(new), head, is_built=is_compiled)
        elif build_settings(file, old) != build_settings(file, new):
            found += () if is_built else _of_build(file, head)
        elif not file.endswith(".py"):
            found += _of_data(file, base, head, python)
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
    before, after = _native_bodies(old), _native_bodies(new)
    edited = [name for name in after if before.get(name) != after[name]]
    is_used = moved.opened(file) or (is_built and bool(moved.imported))
    is_used |= moved.has_rebuilt(edited or after)  # a compiler reads it out of a trace's sight
    if not is_used or (after and not edited and not moved.may_launch(list(after))):
        yield Unmeasured(file=file, kind="native"), matters
    for name in edited:
        if not (is_used and moved.may_launch([name])):
            yield Unmeasured(file=file, name=name, kind="native"), matters and is_used


def _of_build(file: str, head: Reached) -> Iterator[Miss]:
    """A program that a case starts may have used it, as `make` would."""
    project = head.project
    if not (head.opened(file) or (head.starts_program and not file.endswith((".py", ".toml")))):
        native = (f for f in project.files if f.endswith(NATIVE_ENDINGS))
        has_native = any(not project.is_beside_the_library(f) for f in native)
        is_beside = "/" in file and project.is_beside_the_library(file)
        yield Unmeasured(file=file, kind="native"), has_native and not is_beside


def _code(text: str) -> str:
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or " ", text).strip()


def _native_bodies(code: str) -> dict[str, list[str]]:
    """Each kernel's words, up to the first brace that closes at the start of a line."""
    parts = (f"__global__{part}".partition("\n}")[0] for part in code.split("__global__")[1:])
    return {name: part.split() for part in parts for name in native_kernels(part)[:1]}


def _of_data(file: str, base: Reached, head: Reached, python: PythonChanges) -> Iterator[Miss]:
    project, sides = head.project, (base, head)
    if _DESCRIBES_THE_PACKAGE.fullmatch(PurePosixPath(file).name):
        return
    if project.is_test(file) or project.is_benchmark(file):
        return
    if b"".join(base.project.read(file).split()) == b"".join(project.read(file).split()):
        return
    vouching = [side.compared if file in base.project.files else side for side in sides]
    is_used = any(side.with_other_work.opened(file) for side in vouching)
    entries = (entries_in(side.project.text(file)) for side in sides)
    if not (is_used and python.are_entries_read((file, ""), *entries)):
        is_read = any(side.library_read(file) for side in sides)
        may_be_read = project.is_own(file) or any(side.opened(file) for side in sides)
        may_be_read = may_be_read or bool(project.mentioning(PurePosixPath(file).name))
        # Within a package, an unknown kind of file may be a template or a kernel in any language.
        is_shipped = project.is_own(file) and PurePosixPath(file).suffix not in _NEVER_RUN
        is_data = is_shipped or file.endswith(_DATA_SUFFIXES)
        is_data = is_data and not project.is_beside_the_library(file)
        yield Unmeasured(file=file, kind="data"), is_read or (is_data and may_be_read)
