"""What a file says about how native sources are compiled."""

from __future__ import annotations

import ast
import re
from contextlib import suppress
from pathlib import PurePosixPath

_RECIPE = re.compile(r"CMake(Lists\.txt|Presets\.json)|.*\.(cmake|mk|bazel|bzl)|meson\.build|BUILD")
_MAKEFILE = re.compile(r"(GNU)?[Mm]akefile")
_COMPILES = re.compile(r"(?i)nvcc|hipcc|clang\+*\s|g\+\+|\bg?cc\b|flags|\bcxx\b|cmake|Extension")
_BUILD_TABLE = re.compile(r"\[+tool\.(scikit-build|meson-python|maturin|setuptools\.ext-modules)")
_BUILD_ARGUMENTS = ("ext_modules", "cmdclass", "options", "cmake_args", "rust_extensions")
_GROWS = ("append", "extend", "insert", "update")


def build_settings(file: str, text: str) -> list[str]:
    """Its words, without comments or what only describes the package. Other files have none."""
    name, code = PurePosixPath(file).name, re.sub(r"(?m)(^|\s)#.*", "", text)
    if name == "pyproject.toml":
        code = " ".join(filter(_BUILD_TABLE.match, re.split(r"(?m)^(?=\[)", code)))
    elif name == "setup.py":
        code = _for_extensions(text) if _COMPILES.search(code) else ""
    elif _MAKEFILE.fullmatch(name):  # its other targets lint, test and publish
        lines = code.replace("\\\n", " ").splitlines()
        code = " ".join(x for x in lines if _COMPILES.search(x) or re.match(r"[\w ]+[:?+]?=", x))
        code = code if _COMPILES.search(code) else ""
    elif not _RECIPE.fullmatch(name):
        return []
    return re.sub(r"(?i)\bproject\s*\([^)]*\)", "", code).split()


def _for_extensions(text: str) -> str:
    """The arguments of `setup` that build, and all statements that share a name with those."""
    found: list[ast.AST] = []
    with suppress(SyntaxError, ValueError, RecursionError):
        module = ast.parse(text)
        found += [n for n in ast.walk(module) if getattr(n, "arg", None) in _BUILD_ARGUMENTS]
        rest = [s for s in module.body if not any(n in found for n in ast.walk(s))]
        found += [
            s for s in rest if "environ" in _names(s) and isinstance(s, ast.Assign | ast.Expr)
        ]
        for node in found:
            found += [s for s in rest if s not in found and _bound(s) & _names(node)]
    return " ".join(map(ast.unparse, sorted(found, key=lambda node: getattr(node, "lineno", 0))))


def _names(node: ast.AST) -> set[str]:
    return {getattr(n, "id", None) or getattr(n, "attr", "") for n in ast.walk(node)} - {""}


def _bound(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    nodes = list(ast.walk(statement))
    grown = (n.value for n in nodes if isinstance(n, ast.Attribute) and n.attr in _GROWS)
    stored = (n for n in nodes if isinstance(getattr(n, "ctx", None), ast.Store))
    return set().union(*map(_names, (*grown, *stored))) - {"os"}
