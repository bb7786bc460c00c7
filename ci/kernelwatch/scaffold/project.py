"""What a repository's own files say about the config that it needs."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Sequence
from pathlib import Path

from kernelwatch.config.loading import usual_source_dirs
from kernelwatch.git import Repository

_BUILDS_AN_EXTENSION = re.compile(r"ext[_-]modules|scikit.build|mesonpy|maturin")
_IMPORTS_TRITON = re.compile(r"^\s*(import|from) +triton\b", re.MULTILINE)
_PROJECT_NAME = re.compile(r"""^\[project\]$[^[]*?^name\s*=\s*["']([\w.-]+)""", re.MULTILINE)


def config_text(
    repository: Repository, scripts: Sequence[str] = (), tests: Sequence[str] = ()
) -> str:
    root = repository.root
    settings: dict[str, object] = {"source_dirs": usual_source_dirs(root)}
    if _BUILDS_AN_EXTENSION.search(_text(root / "setup.py") + _text(root / "pyproject.toml")):
        settings["build"] = "pip"
    named = _PROJECT_NAME.search(_text(root / "pyproject.toml"))
    config = {
        "version": 1,
        "project": named[1] if named else root.name,
        "repo": ".",
        "branches": [repository.default_branch() or repository.git("branch", "--show-current")],
        "benchmark_dir": _free_folder(root),
        "env_dir": ".asv/env",
        "results_dir": ".asv/results",
        "html_dir": ".asv/html",
        "default_benchmark_timeout": 300,
    }
    if scripts or tests:
        settings |= {"scripts": list(scripts)} if scripts else {"tests": list(tests)}
        del config["benchmark_dir"]
    elif "build" not in settings:  # the plugin that lets stock asv use the installed torch
        config |= {"plugins": [".kernelwatch.asv_plugin"], "environment_type": "checkout"}
    lines = [f"    {json.dumps(key)}: {json.dumps(value)}" for key, value in config.items()]
    return "{\n" + ",\n".join([*lines, f'    "kernelwatch": {json.dumps(settings)}']) + "\n}\n"


def _free_folder(root: Path) -> str:
    """Every module of the benchmark folder is imported, which would run the scripts in one."""
    numbered = (f"kernel_benchmarks{number}" for number in itertools.count(2))
    names = itertools.chain(("benchmarks", "kernel_benchmarks"), numbered)
    return next(name for name in names if is_free(root / name))


def is_free(folder: Path) -> bool:
    if folder.is_dir():
        return all(path.name.startswith(".") for path in folder.iterdir())
    return not (folder.exists() or folder.is_symlink())


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""


def has_triton_kernels(repository: Repository) -> bool:
    files = (name for name in repository.working_files() if name.endswith(".py"))
    return any(_IMPORTS_TRITON.search(_text(repository.root / name)) for name in files)
