"""Which of a revision's files may hold benchmarks. They are read, and never imported.

The other test files are left alone, since they need not even import on a machine for benchmarks.
"""

from __future__ import annotations

import ast
import configparser
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Any

from kernelwatch.suites.toml import read_table

FIXTURES = frozenset({"benchmark", "kernel_benchmark", "codspeed_benchmark"})
_USUAL_NAMES = ("test_*.py", "*_test.py")  # pytest's defaults
# pytest takes the first of these files that has its section.
_SECTIONS = {
    **dict.fromkeys(("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"), "pytest"),
    "pyproject.toml": "tool.pytest",
    "tox.ini": "pytest",
    "setup.cfg": "tool:pytest",
}
CONFIG_FILES = tuple(_SECTIONS)
_EVERY_TEST = "*"  # stands among the names if a fixture or a hook may make any test a benchmark

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def files_with_benchmarks(root: Path, names: Collection[str], wanted: Sequence[str]) -> list[str]:
    """`names` are all the files below `root`. `wanted` has files, folders and globs."""
    sources = {name: (root / name).read_bytes() for name in sorted(names) if name.endswith(".py")}
    timing = _timing_names(sources)

    def may_hold_one(name: str) -> bool:
        source, file = sources[name], PurePosixPath(name)
        is_usual = any(map(file.match, _USUAL_NAMES)) or any(fnmatchcase(name, p) for p in wanted)
        if is_usual and (b"bench" in source.lower() or _EVERY_TEST in timing):
            return True
        # `python_files` may match the code under test, which must not be laid over base's.
        return any(_is_timed(node, timing) for node in _parse(source).body)

    return list(filter(may_hold_one, files_of_tests(root, names, wanted)))


def files_of_tests(root: Path, names: Collection[str], wanted: Sequence[str]) -> list[str]:
    """Those that pytest would collect, if it were given `wanted`."""
    python_files = cache(partial(_setting, root, name="python_files"))

    def is_wanted(file: PurePosixPath, pattern: str) -> bool:
        if not file.is_relative_to(pattern) or str(file) == pattern:
            return str(file) == pattern or fnmatchcase(str(file), pattern)
        return any(map(file.match, [*_USUAL_NAMES, *python_files(file.parent)]))

    files = (PurePosixPath(name) for name in sorted(names) if name.endswith(".py"))
    modules = (file for file in files if file.name not in ("conftest.py", "__init__.py"))
    return [str(file) for file in modules if any(is_wanted(file, pattern) for pattern in wanted)]


def conftests_of(files: Sequence[str]) -> set[str]:
    return {(folder / "conftest.py").as_posix() for file in files for folder in Path(file).parents}


def configs_with_other_options(files: Sequence[str], base: Path, head: Path) -> list[str]:
    """pytest's configs above `files` whose `addopts` differ. An option may choose the sizes."""
    return [
        (folder / name).as_posix()
        for folder in {f for file in files for f in PurePosixPath(file).parents}
        if _setting(base, folder, "addopts") != _setting(head, folder, "addopts")
        for name in CONFIG_FILES
        if (base / folder / name).is_file() or (head / folder / name).is_file()
    ]


def _timing_names(sources: dict[str, bytes]) -> set[str]:
    """The fixtures, and the project's own fixtures and base classes that lead to one of them."""
    definitions = [
        (name.endswith("conftest.py"), node)
        for name, source in sources.items()
        if name.endswith("conftest.py") or re.search(rb"benchmark\s*[,:)]|mark\.benchmark", source)
        for node in _parse(source).body
        if isinstance(node, _Definition) and not node.name.startswith("test")
    ]
    names = set(FIXTURES)
    while found := [(c, n) for c, n in definitions if n.name not in names and _is_timed(n, names)]:
        for is_conftest, node in found:
            names.add(node.name)
            if is_conftest and (node.name.startswith("pytest_") or "autouse" in ast.dump(node)):
                names.add(_EVERY_TEST)
    return names


def _is_timed(statement: ast.stmt, timing: set[str]) -> bool:
    """Whether it has the mark, asks for one of these fixtures, or extends one of these classes."""
    for node in ast.walk(statement):
        match node:
            case ast.Attribute(
                attr="benchmark", value=ast.Attribute(attr="mark") | ast.Name(id="mark")
            ):
                return True
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                # pytest takes an argument that has a default for no fixture.
                required = node.args.args[: len(node.args.args) - len(node.args.defaults)]
                if any(argument.arg in timing for argument in required):
                    return True
            case ast.ClassDef() if timing & set(re.findall(r"\w+", _text(node.bases))):
                return True
            case ast.Call(func=ast.Attribute(attr="usefixtures")):
                if timing & set(re.findall(r"\w+", _text(node.args))):
                    return True
    return False


def _text(nodes: Sequence[ast.expr]) -> str:
    return " ".join(map(ast.unparse, nodes))


def _parse(source: bytes) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def _setting(root: Path, folder: PurePosixPath, name: str) -> list[str]:
    """Its words, from the nearest config of pytest's at or above the folder."""
    settings = next((s for f in (folder, *folder.parents) for s in _settings_in(root / f)), {})
    value = settings.get(name, [])
    with suppress(ValueError, TypeError):
        listed = shlex.split(value) if isinstance(value, str) else value
        return [str(word) for word in listed if word]
    return []


def _settings_in(folder: Path) -> Iterator[dict[str, Any]]:
    for name, section in _SECTIONS.items():
        if name.endswith(".toml"):
            if (table := read_table(folder / name, section)) is not None:
                yield table.get("ini_options", table)
            continue
        # pytest itself will say what is wrong with a file that cannot be read.
        with suppress(OSError, ValueError, LookupError, configparser.Error):
            parser = configparser.ConfigParser(interpolation=None, strict=False)
            parser.read_string((folder / name).read_text(encoding="utf-8-sig"))
            yield dict(parser[section])
