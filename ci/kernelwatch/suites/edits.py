"""Which of base's benchmarks head has edited, directly or through a helper that they use.

It reads the files and follows names, so it errs towards yes: the cost is one more measurement.
"""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from kernelwatch.source_hashes import NOT_MEASURED, name_of_member
from kernelwatch.suites.pytest.files import CONFIG_FILES
from kernelwatch.suites.source import Source
from kernelwatch.worker.protocol import BenchmarkInfo

_WHOLE_FILE = ""  # stands for the statements that may affect anything in their file
# asv and pytest use these without any benchmark naming them.
_IMPLICIT = re.compile(r"(setup|teardown|pytest)\w*", re.IGNORECASE)
_SHARED_FILES = ("__init__.py", "conftest.py", *CONFIG_FILES)
# A label such as `<function large>` stays the same when its value is edited.
_OPAQUE = re.compile(r"<[^:<>]*>")


@dataclass(frozen=True)
class Edits:
    names: frozenset[str]  # of the definitions and files that changed, or that use one that did
    touches_all: bool = False
    names_with_params: frozenset[str] = frozenset()  # the same, if `params` count too

    @classmethod
    def between(cls, base: Source, head: Source) -> Edits:
        """Compares base's benchmark files with the files that head has in their places."""
        names = list(_benchmark_files(base))
        return cls.of(*({n: _read(side.root / n) for n in names} for side in (base, head)))

    @classmethod
    def not_lent(cls, base: Source, lent: Source, head: Source) -> Edits:
        """Those of head's edits that `lent`, which is base under head's benchmarks, lacks."""
        names = [name for name in _benchmark_files(base) if (head.root / name).exists()]
        return cls.of(*({n: _read(side.root / n) for n in names} for side in (lent, head)))

    @classmethod
    def of(cls, old: Mapping[str, bytes], new: Mapping[str, bytes]) -> Edits:
        if old == new:
            return cls(frozenset())
        with_params = cls._of(old, new, NOT_MEASURED - {"params"})
        return replace(cls._of(old, new, NOT_MEASURED), names_with_params=with_params.names)

    @classmethod
    def _of(cls, old: Mapping[str, bytes], new: Mapping[str, bytes], ignored: Set[str]) -> Edits:
        files = {name: _definitions(name, content, ignored) for name, content in old.items()}
        changed: set[tuple[str, str]] = set()
        for file, before in files.items():
            if old[file] != new[file]:
                after = _definitions(file, new[file], ignored)
                changed |= {(file, name) for name, _ in before.items() ^ after.items()}
        uses = {
            (file, name): _words(text)
            for file, definitions in files.items()
            for name, text in definitions.items()
        }
        names: set[str] = set()
        while found := {n for pair in changed for n in _names(*pair, files)} - names:
            names |= found
            changed |= {pair for pair, words in uses.items() if not words.isdisjoint(found)}
        shared = (PurePosixPath(f).name in _SHARED_FILES for f, n in changed if n == _WHOLE_FILE)
        return cls(frozenset(names), any(shared))

    def touch(self, benchmark: BenchmarkInfo, params: Mapping[str, str]) -> bool:
        is_opaque = any(map(_OPAQUE.search, params.values()))
        names = self.names_with_params if is_opaque else self.names
        own = " ".join(filter(None, (benchmark.name, benchmark.entry.label, *benchmark.member)))
        return self.touches_all or not names.isdisjoint(_words(own))


def _benchmark_files(source: Source) -> Iterator[str]:
    """One that only head has, such as a new conftest.py, may be among them."""
    for path in filter(lambda path: path.is_relative_to(source.root), source.benchmark_paths()):
        for file in (path, *path.rglob("*")):
            name = file.relative_to(source.root)
            if not file.is_dir() and "__pycache__" not in name.parts:
                yield name.as_posix()


def _read(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def _names(file: str, name: str, files: Mapping[str, dict[str, str]]) -> set[str]:
    if name != _WHOLE_FILE:
        return {name}
    return _words(PurePosixPath(file).stem) | (files[file].keys() - {_WHOLE_FILE})


def _definitions(file: str, content: bytes, ignored: Set[str]) -> dict[str, str]:
    """The source of each top-level name, without comments or layout."""
    try:
        statements = ast.parse(content).body if file.endswith(".py") else None
    except (SyntaxError, ValueError, RecursionError):
        statements = None
    if statements is None:
        return {_WHOLE_FILE: f"0x{hash(content):x}"}
    texts: dict[str, str] = defaultdict(str)
    for statement in statements:
        for name, text in _defined(statement, texts, ignored):
            is_implicit = _IMPLICIT.fullmatch(name) or "autouse" in text
            texts[_WHOLE_FILE if is_implicit else name] += f"{text}\n"
    return dict(texts)


def _defined(
    statement: ast.stmt, earlier: Mapping[str, str], ignored: Set[str]
) -> Iterator[tuple[str, str]]:
    match statement:
        case ast.Expr(value=ast.Constant()):
            pass
        case ast.Import(names) | ast.ImportFrom(names=names):
            origin = getattr(statement, "module", "")
            for alias in names:
                name = (alias.asname or alias.name).partition(".")[0]
                yield name.strip("*"), f"import {origin} {alias.name}"
        case ast.FunctionDef(name) | ast.ClassDef(name):
            body = statement.body[ast.get_docstring(statement) is not None :]
            if isinstance(statement, ast.ClassDef):
                body = [member for member in body if name_of_member(member) not in ignored]
            statement.body = body or [ast.Pass()]
            yield name, ast.unparse(statement)
        case ast.Assign(targets, value):
            for target in targets:
                if not (isinstance(target, ast.Attribute) and target.attr in ignored):
                    text = f"{ast.unparse(target)} = {ast.unparse(value)}"
                    yield _owner(target, earlier), text
        case ast.AnnAssign(target):
            yield _owner(target, earlier), ast.unparse(statement)
        case _:
            yield _WHOLE_FILE, ast.unparse(statement)


def _owner(target: ast.expr, earlier: Mapping[str, str]) -> str:
    """The name that an assignment changes. One that patches an imported module may change any."""
    if isinstance(target, ast.Name):
        return target.id
    while isinstance(target, ast.Attribute | ast.Subscript):
        target = target.value
    if isinstance(target, ast.Name) and not earlier.get(target.id, "import ").startswith("import "):
        return target.id
    return _WHOLE_FILE
