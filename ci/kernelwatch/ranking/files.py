"""Functions that the command line names by their files."""

from __future__ import annotations

import importlib
import importlib.util
import pkgutil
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
        self._modules: dict[Path, ModuleType] = {}

    def has(self, file: Path) -> bool:
        return file in self._modules

    def module(self, file: Path) -> ModuleType:
        if file not in self._modules:
            packages = list(takewhile(lambda p: (p / "__init__.py").is_file(), file.parents))
            self._enter(file.parents[len(packages)])
            name = ".".join([*(package.name for package in reversed(packages)), file.stem])
            self._modules[file] = _imported(name, file, is_in_package=bool(packages))
        return self._modules[file]

    def _enter(self, home: Path) -> None:
        """Two candidates' folders may each hold a module of one name."""
        others = [folder for folder in self._homes if folder != home]
        own = {module.name for module in pkgutil.iter_modules([str(home)])}
        for name in [name for name in sys.modules if name.partition(".")[0] in own]:
            file = Path(getattr(sys.modules[name], "__file__", None) or "")
            places = (folder / name.partition(".")[0] for folder in others)
            if any(file.is_relative_to(p) or file.with_suffix("") == p for p in places):
                del sys.modules[name]
        self._homes.add(home)
        sys.path.insert(0, str(home))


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
