"""Triton's private names, from version 3.2 on."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from types import CodeType, FrameType
from typing import Any

from kernelwatch.internals import replacing

AUTOTUNER = "triton.runtime.autotuner"
LAUNCH_FUNCTION = "launch_metadata"  # it is called for each launch
_LOCATION = re.compile(r'"([^"\n]+)":(\d+):\d+')
_COMPILER = "triton.compiler.compiler"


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


def is_compiled_kernel(value: object) -> bool:
    return _COMPILER in sys.modules and isinstance(value, sys.modules[_COMPILER].CompiledKernel)


def kernel_launched_in(frame: FrameType) -> Any:
    """The compiled kernel, if the frame is of Triton's own `LAUNCH_FUNCTION`."""
    return frame.f_locals["self"] if frame.f_globals.get("__name__") == _COMPILER else None


def code_of(kernel: Any) -> CodeType | None:
    """That of the Python function which it was compiled from."""
    return getattr(getattr(getattr(kernel.src, "fn", None), "fn", None), "__code__", None)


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


def build_of(kernel: Any) -> frozenset[tuple[str, str]]:
    """What tells one compiled form of a kernel from another."""
    types = getattr(kernel.src, "signature", {})
    facts = {**types, **constexprs(kernel), "num_warps": kernel.metadata.num_warps}
    return frozenset((str(name), getattr(v, "__name__", str(v))) for name, v in facts.items())


def wrap_autotuner_timing(module: Any, wrap: Callable[[Any], Any]) -> None:
    """Wraps the method that times one config, and sees that it is always asked."""
    module.Autotuner._bench = wrap(module.Autotuner._bench)
    # Triton's own disk cache is keyed like its memory cache, so it leaks between cases too.
    module.Autotuner.check_disk_cache = lambda _, key, configs, tune: bool(tune())


class _Seen(Exception):
    """Ends a trial just before its kernel would run."""


def launches_of_trial(autotuner: Any, bench: Callable[[], Any]) -> tuple[list[Any], Any]:
    """Each kernel, grid and arguments that `bench` would time, after the heuristics and hooks.

    The tuned kernel is compiled, but not run. If it does not compile, the second result is the
    timing that says so.
    """
    tuned = autotuner.fn
    while not hasattr(tuned, "src") and hasattr(tuned, "fn"):
        tuned = tuned.fn
    compiled, launches = sys.modules[_COMPILER].CompiledKernel, []
    launch_metadata = compiled.launch_metadata

    def note(kernel: Any, grid: Any, stream: Any, *values: Any) -> Any:
        launches.append((kernel, tuple(grid), values))
        if getattr(kernel.src, "fn", None) is tuned:
            raise _Seen
        return launch_metadata(kernel, grid, stream, *values)

    def call_once(call: Callable[[], Any], **_: Any) -> None:
        with suppress(_Seen):
            call()

    with replacing(compiled, "launch_metadata", note), replacing(autotuner, "do_bench", call_once):
        return launches, bench()


def has_own_store(autotuner: Any) -> bool:
    """Such as FlagGems's database, which would keep for good any rough time that it was given."""
    return not isinstance(getattr(autotuner, "cache", {}), dict)


def brief_trial(autotuner: Any, bench: Callable[[], Any]) -> Any:
    """In an eighth of the usual time. None if the autotuner has a timer of its own."""
    usual = import_module("triton.testing").do_bench
    if autotuner.do_bench is not usual:
        return None
    with replacing(autotuner, "do_bench", partial(usual, warmup=5, rep=10)):
        return bench()


def configs_from(autotuner: Any, config: Any, options: dict[str, Any]) -> list[Any]:
    """This one, and those that the autotuner is likely to try after it."""
    configs = list(autotuner.prune_configs(options))
    return configs[configs.index(config) :] if config in configs else [config]


def launch_settings(kernel: Any) -> list[Any]:
    """Its warps, shared memory, compiler's options and the like."""
    return sorted(item for item in kernel.metadata._asdict().items() if item[0] != "hash")


def timed_functions(autotuner: Any, config: Any) -> list[Any]:
    """What a trial runs besides the kernel."""
    return [config.pre_hook, autotuner.pre_hook, autotuner.post_hook, autotuner.do_bench]


@contextmanager
def after_each_build(action: Callable[[Any], None]) -> Iterator[None]:
    """`action` gets each kernel that the process lacked, whether or not a cache on disk had it."""
    if _COMPILER not in sys.modules:
        yield
        return
    compiled = sys.modules[_COMPILER].CompiledKernel
    load = compiled.__init__

    def load_then_act(kernel: Any, *args: Any, **kwargs: Any) -> None:
        load(kernel, *args, **kwargs)
        action(kernel)

    with replacing(compiled, "__init__", load_then_act):
        yield


@contextmanager
def without_tuning(action: Callable[[str, dict[str, Any]], None]) -> Iterator[None]:
    """An autotuner that meets a new key keeps an earlier choice, and `action` gets that key."""
    if AUTOTUNER not in sys.modules:
        yield
        return
    autotuner = sys.modules[AUTOTUNER].Autotuner
    prune, bench = autotuner.prune_configs, autotuner._bench

    def pretend(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        return bench(tuner, *args, **kwargs) if has_own_store(tuner) else [0.0] * 3

    def choose(tuner: Any, options: dict[str, Any]) -> list[Any]:
        given, configs = tuner.nargs | options, list(prune(tuner, options))
        if has_own_store(tuner):
            return configs
        restore.enter_context(replacing(tuner, "cache", dict(tuner.cache)))
        action(tuner.base_fn.__name__, {name: given.get(name) for name in tuner.keys})
        return [next((each for each in tuner.cache.values() if each in configs), configs[0])]

    with ExitStack() as restore:
        restore.enter_context(replacing(autotuner, "prune_configs", choose))
        restore.enter_context(replacing(autotuner, "_bench", pretend))
        yield


@contextmanager
def starting_afresh() -> Iterator[list[float]]:
    """Each kernel and autotuner forgets what it has in memory, when it is next launched.

    A tuner compiles and runs each config, but the list gets the seconds for which it would then
    time it. They are fixed, and other processes on the GPU would only stretch them.
    """
    seen, spared = set[int](), list[float]()

    def call_once(call: Callable[[], Any], **_: Any) -> list[float]:
        call()
        spans = inspect.signature(import_module("triton.testing").do_bench).parameters
        spared.append((spans["warmup"].default + spans["rep"].default) / 1e3)
        return [0.0] * 3

    def afresh(run: Callable[..., Any]) -> Callable[..., Any]:
        def forget_then_run(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            if id(kernel) not in seen and not has_own_store(kernel):
                seen.add(id(kernel))
                (getattr(kernel, "device_caches", None) or getattr(kernel, "cache", {})).clear()
                if hasattr(kernel, "configs") and len(kernel.configs) > 1:
                    restore.enter_context(replacing(kernel, "do_bench", call_once))
            return run(kernel, *args, **kwargs)

        return forget_then_run

    with ExitStack() as restore:
        for module, name in (("triton.runtime.jit", "JITFunction"), (AUTOTUNER, "Autotuner")):
            if kind := getattr(sys.modules.get(module), name, None):
                restore.enter_context(replacing(kind, "run", afresh(kind.run)))
        yield spared
