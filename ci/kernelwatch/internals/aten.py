"""Running torch's own operators where a project has put its kernels in their place.

A library such as FlagGems registers its kernels over aten's with `torch.library`. A check that ran
through them would ask the code under test whether it is right. The dispatcher cannot call a kernel
that another hides, so each such registration is recorded, and withdrawn while our own code runs.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary

from kernelwatch.internals import refuse_old_libraries

# They only allocate, and the checks put kernels of their own there.
_LEFT_ALONE = ("empty", "empty_strided")


class _Override:
    """One kernel, in a library of its own so that it can be withdrawn alone."""

    def __init__(self, operator: str, library: Any, arguments: tuple[Any, ...]) -> None:
        self.operator, self.library, self._arguments = operator, library, arguments
        self.is_active = False

    def set_active(self, is_active: bool) -> None:
        if is_active and not self.is_active:
            self.library.impl(*self._arguments)
        elif self.is_active and not is_active:
            self.library.reset()
        self.is_active = is_active


# In the order of their registration, since the latest hides the others.
_overrides: WeakKeyDictionary[_Override, None] = WeakKeyDictionary()


class _RecordingLibrary:
    """Stands for the native object inside a `torch.library.Library`."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make, self._native = make, make()
        self._own: list[_Override] = []

    def impl(self, name: str, *arguments: Any) -> None:
        operator = name.removeprefix("aten::").partition(".")[0]
        if operator in _LEFT_ALONE:
            self._native.impl(name, *arguments)
            return
        override = _Override(operator, self._make(), (name, *arguments))
        override.set_active(True)
        self._own.append(override)
        _overrides[override] = None

    def reset(self) -> None:
        while self._own:
            override = self._own.pop()
            _overrides.pop(override, None)
            override.set_active(False)
        self._native.reset()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._native, name)


@cache
def record_overrides() -> None:
    """Those made earlier, or in C++, cannot be withdrawn. It imports torch."""
    refuse_old_libraries()
    native = import_module("torch")._C
    make = native._dispatch_library

    def make_recording(kind: str, namespace: str, *arguments: Any) -> Any:
        own = partial(make, kind, namespace, *arguments)
        return _RecordingLibrary(own) if namespace == "aten" else own()

    native._dispatch_library = make_recording


@contextmanager
def stock_operators(only: str | None = None) -> Iterator[None]:
    """`only` names the one operator that is needed, where withdrawing all would take too long."""
    withdrawn = {override for override in _overrides if not override.is_active}
    try:
        for override in list(_overrides):
            if only in (None, override.operator):
                override.set_active(False)
        yield
    finally:
        for override in list(_overrides):
            override.set_active(override not in withdrawn)


@contextmanager
def project_operators() -> Iterator[None]:
    """For the project's code, inside `stock_operators`."""
    try:
        for override in list(_overrides):
            override.set_active(True)
        yield
    finally:
        for override in list(_overrides):
            override.set_active(False)
