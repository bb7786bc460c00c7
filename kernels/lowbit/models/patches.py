"""Extends other libraries once the program has imported them, so that lowbit itself need not."""

import functools
import sys
import warnings
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Extension = Callable[[Any], object]


def wrap(owner: Any, name: str, wrapper: Callable[..., Any], *first: Any) -> None:
    """Sends calls of `owner.name` to `wrapper(*first, original, ...)`."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(*first, original, *args, **kwargs)

    setattr(owner, name, wrapped)


def after_import(extensions: dict[str, Extension]) -> None:
    """Calls each function with its module: now if that is loaded, or else as soon as it is."""
    sys.meta_path.insert(0, _Watcher(extensions))
    for name in [name for name in extensions if name in sys.modules]:
        _extend(sys.modules[name], extensions[name])


def _extend(module: ModuleType, extension: Extension) -> None:
    try:
        extension(module)
    except (AttributeError, ImportError) as error:
        # That library must still work for whatever does not involve lowbit.
        warnings.warn(
            f"lowbit does not fit this version of {module.__name__}: {error}", stacklevel=1
        )


class _Watcher:
    def __init__(self, extensions: dict[str, Extension]) -> None:
        self.extensions = extensions

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.extensions:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is not None:
            wrap(spec.loader, "exec_module", self._execute, name)
        return spec

    def _execute(self, name: str, original: Callable[[Any], None], module: ModuleType) -> None:
        original(module)
        # A loader may serve many modules.
        if module.__name__ == name:
            _extend(module, self.extensions[name])
