"""The slow libraries that a project imports, which the fork server can import once for all.

A worker that has imported the benchmarks says which they are. The server then imports them, and
tells if one did what a parent of workers must not do.
"""

import ctypes
import importlib
import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

# Any other library might keep something from its import that two workers must not share.
_SHAREABLE = frozenset(
    {"torch", "triton", "torchao", "transformers", "peft", "einops"}
    | {"numpy", "scipy", "sympy", "pandas", "matplotlib", "pytest", "_pytest"}
)
_DRIVER_NOT_STARTED = 3


class LibraryLog:
    """Make it before a worker imports anything of the project's."""

    def __init__(self, own_code: Sequence[str], file: str) -> None:
        self._own_code, self._file = tuple(own_code), Path(file)
        self._inherited = set(sys.modules)
        self._before_first_setting: list[str] | None = None
        putenv = os.putenv

        def noting_putenv(name: Any, value: Any) -> None:
            self._note_setting()
            putenv(name, value)

        os.putenv = noting_putenv

    def write(self) -> None:
        """Leaves out those imported after the project set a variable, which they may have read."""
        limit = self._before_first_setting
        names = (name for name in limit or list(sys.modules) if name not in self._inherited)
        self._file.write_text(json.dumps([list(filter(self._is_library, names)), limit]))

    def _note_setting(self) -> None:
        frame = sys._getframe(2)
        while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
            frame = frame.f_back
        if not self._before_first_setting and frame.f_code.co_filename.startswith(self._own_code):
            self._before_first_setting = list(sys.modules)

    def _is_library(self, name: str) -> bool:
        if name.partition(".")[0] not in _SHAREABLE:
            return False
        origin = getattr(getattr(sys.modules.get(name), "__spec__", None), "origin", None)
        return isinstance(origin, str) and not origin.startswith(self._own_code)


def import_for_workers(modules: Sequence[str], project: Sequence[str]) -> str | None:
    """Stops at a module that starts CUDA or looks for the project, and returns its name."""
    lookout = _Lookout(project)
    sys.meta_path.insert(0, lookout)
    variables = dict(os.environ)
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # so that asking for a GPU is harmless
    try:
        for name in modules:
            if name not in sys.modules:
                # A worker that needs the module meets the same error, and reports it for its case.
                with suppress(Exception):
                    importlib.import_module(name)
                if lookout.saw_project or _cuda_is_started():
                    return name
        return None
    finally:
        sys.meta_path.remove(lookout)
        if "PYTORCH_NVML_BASED_CUDA_CHECK" not in variables:
            del os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"]


class _Lookout:
    def __init__(self, project: Sequence[str]) -> None:
        self._project, self.saw_project = set(project), False

    def find_spec(self, name: str, *_: object) -> None:
        self.saw_project |= name in self._project


def _cuda_is_started() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _DRIVER_NOT_STARTED)
