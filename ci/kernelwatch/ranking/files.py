"""Functions that the command line names by their files."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import sys
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

from kernelwatch.errors import UserError
from kernelwatch.worker.protocol import Entry


@dataclass(frozen=True)
class Named:
    file: Path
    names: tuple[str, ...]  # the first that the file has is meant

    @classmethod
    def parse(cls, text: str, *usual: str) -> Named:
        """FILE:FUNCTION, or a file alone, which stands for one of KernelBench's `usual` names."""
        file, colon, name = (text, "", "") if Path(text).is_file() else text.rpartition(":")
        if not Path(file).is_file():
            raise UserError(f"There is no file {file or text}.", "Give FILE:FUNCTION.")
        if not file.endswith(".py") or (colon and not name):
            raise UserError(f"{text} names no Python function.", "Give one as in kernels.py:tiled.")
        return cls(Path(file).resolve(), (name,) if colon else usual)


@dataclass(frozen=True)
class Job:
    inputs: Named
    reference: Named | None
    size: tuple[Any, ...]
    tolerance: float | None


@dataclass(frozen=True, kw_only=True)
class Candidate(Entry):
    job: Job
    call: Named
    stand_in: Named | None  # the candidate that serves as the reference
    on_gpu: bool  # whether an earlier heat has shown that


class Loader:
    """Imports files as `python FILE` would, or as parts of the packages in which they lie."""

    def __init__(self) -> None:
        self._homes: set[Path] = set()
        self.modules: dict[Path, ModuleType] = {}

    def load(self, file: Path) -> ModuleType:
        """From now on, imports find its neighbours first."""
        packages = list(takewhile(lambda p: (p / "__init__.py").is_file(), file.parents))
        self._enter(file.parents[len(packages)])
        if file not in self.modules:
            sys.path.append(str(file.parent))
            name = ".".join([*(package.name for package in reversed(packages)), file.stem])
            self.modules[file] = _imported(name, file, is_in_package=bool(packages))
        return self.modules[file]

    def _enter(self, home: Path) -> None:
        """Two candidates' folders may each hold a module of one name, at any depth."""
        others = [folder for folder in self._homes if folder != home]

        def has_twin(place: object) -> bool:
            path = Path(str(place)).resolve()
            below = (path.relative_to(other) for other in others if other in path.parents)
            twins = (t for p in below for t in (p, p.with_suffix(""), f"{p.parts[0]}.py"))
            return any((home / twin).exists() for twin in twins)

        if others:
            roots = tuple(map(str, others))
            files = {name: _file_of(module) for name, module in list(sys.modules.items())}
            near = {name: file for name, file in files.items() if file.startswith(roots)}
            tops = {name.partition(".")[0] for name, file in near.items() if has_twin(file)}
            for name in [name for name in files if name.partition(".")[0] in tops]:
                del sys.modules[name]
            sys.path[:] = [folder for folder in sys.path if not has_twin(folder)]
        self._homes.add(home)
        sys.path.insert(0, str(home))


def _file_of(module: object) -> str:
    """Without a lookup, which would make a lazy module import something."""
    return str(inspect.getattr_static(module, "__file__", ""))


def _imported(name: str, file: Path, *, is_in_package: bool) -> ModuleType:
    if is_in_package:
        return importlib.import_module(name.removesuffix(".__init__"))
    if getattr(sys.modules.get(name), "__file__", None) == str(file):
        return sys.modules[name]
    # Its name may be a library's, or hold a dot.
    name = name if name.isidentifier() and name not in sys.modules else f"file_{len(sys.modules)}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
