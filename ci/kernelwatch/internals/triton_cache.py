"""The private names around Triton's compiler and its cache, from version 3.2 on."""

import copy
import os
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial, wraps
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from kernelwatch.forks import in_forks

COMPILER_PACKAGE = "triton.compiler"
FRONT_END = "triton.compiler.code_generator"
_LONGEST_NAME = 150  # Triton cuts the names of an entry's files there
# Among the listings of a kernel that came from a cache: the processor's time that it once took.
SECONDS = "seconds"
_HAND_MADE = ("TRITON_KERNEL_OVERRIDE", "TRITON_KERNEL_DUMP")

_deferred: ContextVar[list[Callable[[], object]] | None] = ContextVar("deferred", default=None)


class Store(Protocol):
    """Compiled kernels, by the facts that the back end is given."""

    def salt(self, file: str) -> str: ...
    def fetch(self, facts: list[Any], entry: Path) -> list[Path]: ...
    def keep(self, facts: list[Any], files: list[Path]) -> None: ...


class _Deferred(Exception):
    """Ends a launch that would have had to compile."""


class _Fetched(Exception):
    """Ends a compile after the front end, since the cache now holds its result."""


def cache_dir() -> str:
    knobs = sys.modules.get("triton.knobs")
    return str(knobs.cache.dir) if knobs else os.environ.get("TRITON_CACHE_DIR", "")


def own_library_key() -> str:
    """Triton works this out, and keeps it, before a process's first launch."""
    key = getattr(import_module("triton.runtime.cache"), "triton_key", None)
    return str((key or import_module("triton.compiler.compiler").triton_key)())


def compile_through(package: Any, store: Store) -> None:
    """When Triton's cache misses, `store` is asked between the front end and the back end."""
    compiler, latest = package.compiler, threading.local()
    real, get_manager = compiler.compile, compiler.get_cache_manager

    def note_manager(key: str) -> Any:
        latest.manager = get_manager(key)
        return latest.manager

    @wraps(real)
    def compile(src: Any, target: Any = None, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(src, compiler.ASTSource) or _is_on(_HAND_MADE):
            return real(src, target, *args, **kwargs)
        target = target or compiler.driver.active.get_current_target()
        if (waiting := _deferred.get()) is not None:
            waiting.append(partial(compile, src, target, *args, **kwargs))
            raise _Deferred
        salted, salt = copy.copy(src), store.salt(_file_of(src.fn))
        salted.hash = lambda: src.hash() + salt
        facts: list[Any] = []
        group = f"{src.name[:_LONGEST_NAME]}.json"

        def make_ir(*given: Any) -> Any:
            manager, options, latest.is_missing = latest.manager, given[-4], True
            module = src.make_ir(*given)
            if not hasattr(manager, "cache_dir") or _has_own_stages(options):
                return module
            variables = kwargs.get("_env_vars") or compiler.get_cache_invalidating_env_vars()
            back_end = own_library_key(), compiler.make_backend(target).hash(), options.hash()
            facts.extend([*back_end, sorted(variables.items()), group, src.ext, str(module)])
            facts.extend([_is_on(["TRITON_STORE_BINARY_ONLY"]), SECONDS])
            if files := store.fetch(facts, Path(manager.cache_dir)):
                manager.put_group(group, {file.name: str(file) for file in files})
                # As Triton 3.2 does: a process that forks with these threads alive may hang.
                getattr(given[-1], "disable_multithreading", lambda: None)()
                raise _Fetched
            return module

        salted.make_ir, latest.is_missing, started = make_ir, False, sum(os.times()[:4])
        try:
            kernel = real(salted, target, *args, **kwargs)
        except _Fetched:
            del salted.make_ir
            kernel = real(salted, target, *args, **kwargs)
        else:
            if latest.is_missing and (files := latest.manager.get_group(group)):
                name = f"{src.name[:_LONGEST_NAME]}.{SECONDS}"
                files[name] = latest.manager.put(str(sum(os.times()[:4]) - started), name)
                latest.manager.put_group(group, files)
                if facts:
                    store.keep(facts, list(map(Path, files.values())))
        kernel.src = src
        return kernel

    compiler.get_cache_manager = note_manager
    wrap_compile(package, lambda _: compile)


def wrap_compile(package: Any, wrap: Callable[[Any], Any]) -> None:
    wrapped = wrap(real := package.compiler.compile)
    for module in (package.compiler, package, sys.modules["triton"]):
        if getattr(module, "compile", None) is real:
            vars(module)["compile"] = wrapped


def compiles_for(launches: Iterable[Callable[[], object]]) -> list[Callable[[], object]]:
    """Stops each launch where it would compile. A failure will show again."""
    compiles: list[Callable[[], object]] = []
    token = _deferred.set(compiles)
    for launch in launches:
        with suppress(Exception):
            launch()
    _deferred.reset(token)
    return compiles


def side_by_side(compiles: Sequence[Callable[[], object]], processes: int) -> None:
    """Fills the cache on disk. Each process takes the next of up to 256 compiles from a pipe."""
    waiting, writing = os.pipe()
    os.write(writing, bytes(range(len(compiles))))
    os.close(writing)

    def take_compiles(_: int) -> None:
        while number := os.read(waiting, 1):
            with suppress(Exception):
                compiles[ord(number)]()

    with in_forks(take_compiles, min(processes, len(compiles))):
        os.close(waiting)


def _is_on(variables: Any) -> bool:
    return any(os.environ.get(name, "0").lower() not in ("0", "", "false") for name in variables)


def _has_own_stages(options: Any) -> bool:
    """Then the project has a hand in what follows the front end."""
    runtime = getattr(sys.modules.get("triton.knobs"), "runtime", None)
    hook = getattr(runtime, "add_stages_inspection_hook", None)
    return bool(hook or getattr(options, "ir_override", None))


def _file_of(function: Any) -> str:
    while not hasattr(function, "__code__") and hasattr(function, "fn"):
        function = function.fn
    return str(getattr(getattr(function, "__code__", None), "co_filename", ""))


def rename_files(front_end: Any, rename: Callable[[str], str]) -> None:
    """In the locations that the front end writes."""
    start = front_end.CodeGenerator.__init__

    @wraps(start)
    def start_renamed(generator: Any, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("file_name"):
            kwargs["file_name"] = rename(kwargs["file_name"])
        start(generator, *args, **kwargs)

    front_end.CodeGenerator.__init__ = start_renamed


def edit_listings(package: Any, edit: Callable[[str], str]) -> None:
    """The texts in each compiled kernel's `asm`, as it is read from the cache."""
    read = package.CompiledKernel.__init__

    @wraps(read)
    def read_and_edit(kernel: Any, *args: Any, **kwargs: Any) -> None:
        read(kernel, *args, **kwargs)
        kernel.asm.update({k: edit(v) for k, v in kernel.asm.items() if isinstance(v, str)})

    package.CompiledKernel.__init__ = read_and_edit


def move_launchers(folder: Callable[[], Path]) -> None:
    """Triton builds a C module for each signature, and keys it by the whole of its source."""
    backends = import_module("triton.backends").backends.values()
    # Until Triton 3.4 each driver builds them itself, in a module that has no importable name.
    drivers = [getattr(backend.driver.__init__, "__globals__", {}) for backend in backends]
    get_manager = import_module("triton.runtime.cache").get_cache_manager

    def moved_manager(key: str) -> Any:
        manager = get_manager(key)
        if hasattr(manager, "cache_dir"):
            with suppress(OSError):
                (entry := folder() / manager.key).mkdir(parents=True, exist_ok=True)
                manager.cache_dir = str(entry)
        return manager

    for scope in (vars(import_module("triton.runtime.build")), *drivers):
        if scope.get("get_cache_manager") is get_manager:
            scope["get_cache_manager"] = moved_manager
