"""A worker's own copy of the revision, in which a script may write whatever it likes."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from kernelwatch.revisions.linked_copy import copy_on_write, link_tree
from kernelwatch.suites.script.calls import Script
from kernelwatch.tracing.tracer import TRACER
from kernelwatch.worker.import_guard import allow_imports_from
from kernelwatch.worker.leftovers import modules_below
from kernelwatch.worker.protocol import ImportRules


class ScriptTree:
    """The project's packages and submodules are only linked, so they keep their bytecode."""

    def __init__(self, script: Script, rules: ImportRules, scratch: Path) -> None:
        self._script, self._rules = script, rules
        self._home = Path(tempfile.mkdtemp(prefix="script-", dir=scratch))
        self._shared, self.root = Path(rules.root), self._home / "tree"
        self.file = str(self.root / script.path)
        self._folder = self.root / (script.folder or script.path)
        self._kind_of, self.name_of = cache(self._find_kind), cache(self._find_name)

    def enter(self) -> None:
        """Makes this process what the command would make it in the repository's root."""
        with TRACER.paused():
            files = link_tree(self._shared, self.root, self._linked())
            copy_on_write(self.root, files, Path(self.file).parent)
        allow_imports_from(str(self.root))
        sys.meta_path.insert(0, self)
        script, variables = self._script, dict(self._script.variables)
        start = self.root if script.module or script.tests else Path(self.file).parent
        more = filter(None, variables.pop("PYTHONPATH", "").split(os.pathsep))
        sys.path[:0] = [str(start), *(os.path.normpath(self.root / folder) for folder in more)]
        sys.path.append(str(self._stand_in_metadata()))
        sys.argv = [self.file, *self._script.arguments]
        os.environ.update(variables, MPLBACKEND="Agg", TMPDIR=str(self._home))
        tempfile.tempdir = None
        os.chdir(self.root)

    def _find_name(self, file: str) -> str | None:
        """Its path from the root, if it is the revision's. A relative one starts at the root."""
        path = Path(os.path.normpath(self.root / file))
        root = next((r for r in (self.root, self._shared) if path.is_relative_to(r)), None)
        is_file = root and not file.startswith("<") and path.suffix
        return path.relative_to(str(root)).as_posix() if is_file else None

    def is_benchmark(self, file: str) -> bool:
        """Whether a file is the script or one of its helpers."""
        return self._kind_of(file) == "benchmark"

    def is_project(self, file: str) -> bool:
        return self._kind_of(file) == "project"

    def is_other_file(self, file: str) -> bool:
        """Of the revision's. If a script imports no project, its kernels are in one of these."""
        return file != self.file and self._kind_of(file) is not None

    def has_imported_project(self) -> bool:
        modules = modules_below([str(self.root), *self._rules.own_code])
        return any(self.is_project(str(module.__file__)) for module in modules)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """`import benchmarks.utils` gets this copy's, which may write beside itself."""
        if self._script.folder and name == self._folder.name:
            return PathFinder.find_spec(name, [str(self._folder.parent)])
        return None

    def _find_kind(self, file: str) -> str | None:
        path = Path(os.path.normpath(file))
        root = next((r for r in (self.root, self._shared) if path.is_relative_to(r)), None)
        if root is None:
            return "project" if any(map(path.is_relative_to, self._rules.import_path)) else None
        name = path.relative_to(root)
        is_near = (self.root / name).is_relative_to(self._folder) or str(name) in self._script.files
        return "benchmark" if is_near else "project"

    def _linked(self) -> set[Path]:
        rules, script = self._rules, self._shared / self._script.path
        folders = [
            Path(folder, name) for folder in rules.import_path for name in rules.project_names
        ]
        folders += [self._shared / name for name in self._script.submodules]
        return {folder for folder in folders if not script.is_relative_to(folder)}

    def _stand_in_metadata(self) -> Path:
        """Scripts ask for the project's version, which a checkout that is not installed lacks."""
        site = self._home / "site"
        for name, version in self._rules.versions.items():
            folder = site / (re.sub(r"\W", "_", name) + "-0.dist-info")
            folder.mkdir(parents=True, exist_ok=True)
            facts = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            (folder / "METADATA").write_text(facts, encoding="utf-8")
        return site
