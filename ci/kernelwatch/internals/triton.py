"""Triton's private names, from version 3.2 on."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

AUTOTUNER = "triton.runtime.autotuner"
_COMPILER = "triton.compiler.compiler"


def hash_own_library() -> None:
    """Triton does this, and keeps the result, before a process's first launch."""
    key = getattr(import_module("triton.runtime.cache"), "triton_key", None)
    (key or import_module(_COMPILER).triton_key)()


@contextmanager
def before_each_launch(action: Callable[[Any], None]) -> Iterator[None]:
    """`action` gets the compiled kernel. Nothing happens in a process without Triton."""
    if _COMPILER not in sys.modules:
        yield
        return
    compiled = sys.modules[_COMPILER].CompiledKernel
    launch_metadata = compiled.launch_metadata

    def act_then_describe(kernel: Any, *args: Any) -> Any:
        action(kernel)
        return launch_metadata(kernel, *args)

    compiled.launch_metadata = act_then_describe
    try:
        yield
    finally:
        compiled.launch_metadata = launch_metadata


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


def tuned_source(autotuner: Any) -> list[Any]:
    """The source of the kernel and its callees. Triton's own key also has the line number."""
    kernel, function = autotuner.fn, autotuner.base_fn
    while not hasattr(kernel, "src") and hasattr(kernel, "fn"):
        kernel = kernel.fn
    callees = (function.__globals__.get(name) for name in function.__code__.co_names)
    return [
        getattr(kernel, "src", function.__qualname__),
        [getattr(c, "src", None) for c in callees],
    ]
