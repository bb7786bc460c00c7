"""Triton's private names, from version 3.2 on."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import FrameType, ModuleType
from typing import Any

from kernelwatch.closures import variables_of
from kernelwatch.internals import replacing

AUTOTUNER = "triton.runtime.autotuner"
LAUNCH_FUNCTION = "launch_metadata"  # it is called for each launch
_LOCATION = re.compile(r'"([^"\n]+)":(\d+):\d+')
_COMPILER = "triton.compiler.compiler"
_MOST_SCOPES = 16  # modules can name each other in a circle


def hash_own_library() -> None:
    """Triton does this, and keeps the result, before a process's first launch."""
    key = getattr(import_module("triton.runtime.cache"), "triton_key", None)
    (key or import_module(_COMPILER).triton_key)()


@contextmanager
def before_each_launch(action: Callable[[Any, dict[str, Any]], None]) -> Iterator[None]:
    """`action` gets the compiled kernel and its run-time arguments, if Triton is imported."""
    if _COMPILER not in sys.modules:
        yield
        return
    compiled = sys.modules[_COMPILER].CompiledKernel
    launch_metadata = compiled.launch_metadata

    def act_then_describe(kernel: Any, grid: Any, stream: Any, *values: Any) -> Any:
        parameters = getattr(getattr(kernel.src, "fn", None), "params", [])
        if len(values) < len(parameters):  # Triton 3.2 and Inductor pass no constants
            parameters = [p for p in parameters if not p.is_constexpr]
        bound = zip(parameters, values, strict=False)
        given = {p.name: value for p, value in bound if not p.is_constexpr}
        action(kernel, {k: v for k, v in given.items() if not _is_address(kernel, k, v)})
        return launch_metadata(kernel, grid, stream, *values)

    with replacing(compiled, "launch_metadata", act_then_describe):
        yield


def kernel_launched_in(frame: FrameType) -> Any:
    """The compiled kernel, if the frame is of Triton's own `LAUNCH_FUNCTION`."""
    return frame.f_locals["self"] if frame.f_globals.get("__name__") == _COMPILER else None


def source_lines(kernel: Any) -> dict[str, set[int]]:
    """By file, those that the front end made code of. A branch on a constant leaves none."""
    lines: dict[str, set[int]] = {}
    stage = next(filter(kernel.asm.__contains__, ("source", "ttir", "ttgir")), None)
    for file, line in _LOCATION.findall(kernel.asm[stage] if stage else ""):
        lines.setdefault(file, set()).add(int(line))
    return lines


def folder() -> str:
    return os.path.join(sys.modules["triton"].__path__[0], "")  # noqa: PTH118


def _is_address(kernel: Any, name: str, value: Any) -> bool:
    """A compiled kernel takes a bare address in place of a tensor."""
    kind = getattr(kernel.src, "signature", {}).get(name)
    return isinstance(value, int) and isinstance(kind, str) and kind.startswith("*")


def constexprs(kernel: Any) -> dict[str, Any]:
    # `constants` also holds run-time arguments that happened to be 1 or None.
    parameters = getattr(getattr(kernel.src, "fn", None), "params", [])
    constants = getattr(kernel.src, "constants", {})
    # Triton 3.2 keys them by name, and later versions by position.
    keys = ((p.name, key) for p in parameters if p.is_constexpr for key in (p.name, (p.num,)))
    return {name: constants[key] for name, key in keys if key in constants}


def wrap_autotuner_timing(module: Any, wrap: Callable[[Any], Any]) -> None:
    """Wraps the method that times one config, and sees that it is always asked."""
    module.Autotuner._bench = wrap(module.Autotuner._bench)
    # Triton's own disk cache is keyed like its memory cache, so it leaks between cases too.
    module.Autotuner.check_disk_cache = lambda _, key, configs, tune: bool(tune())


def tuned_source(autotuner: Any) -> list[str]:
    """The source of the kernel and all that it calls, and the constants that they name.

    Triton's own key also has the line number, which an edit elsewhere in the file moves.
    """
    kernel = autotuner.fn
    while not hasattr(kernel, "src") and hasattr(kernel, "fn"):
        kernel = kernel.fn
    if not hasattr(kernel, "src"):
        return [autotuner.base_fn.__qualname__]
    parts, functions = [], [kernel]
    for function in functions:
        parts.append(function.src)
        for name, value in _named_by(function.fn):
            if isinstance(value, int | float | str) or type(value).__name__ == "constexpr":
                parts.append(f"{name} = {value!r}")
            elif hasattr(type(value), "cache_key") and all(value is not f for f in functions):
                functions.append(value)
    return parts


def _named_by(function: Any) -> Iterator[tuple[str, Any]]:
    """Its globals and closure, and what it takes from modules other than Triton's."""
    cells, _, named = variables_of(function)
    yield from cells.items()
    names, scopes = function.__code__.co_names, [named]
    for scope in scopes:
        for name in filter(scope.__contains__, names):
            if not isinstance(value := scope[name], ModuleType):
                yield name, value
            elif value.__name__.partition(".")[0] != "triton" and len(scopes) < _MOST_SCOPES:
                scopes.append(vars(value))
