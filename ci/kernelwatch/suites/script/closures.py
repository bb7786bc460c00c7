"""What a timed closure holds, and whether it runs the project's code. This imports torch."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from importlib.machinery import EXTENSION_SUFFIXES
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import torch

from kernelwatch.closures import names_in, variables_of
from kernelwatch.internals.torch import COMPILERS, OPERATORS
from kernelwatch.source_hashes import watching_calls
from kernelwatch.suites.script.callers import function_of
from kernelwatch.suites.script.tree import ScriptTree
from kernelwatch.tensors.walking import ARRAYS, held_by, members_of
from kernelwatch.tracing.names import is_installed

# A closure that holds more is taken to reach the project, which only costs time.
_MOST_OBJECTS = 20_000
# Under these, the work is launched by code that shows nothing of where it came from.
_GENERATED_BY = ("triton.", *COMPILERS)
_TORCHS_OWN_OPERATORS = ("aten", "prims", "inductor", "profiler")
_KNOWN = sys.stdlib_module_names | {"torch", "numpy"}
_FOREIGN_INTERFACES = ("ctypes", "_ctypes", "cffi", "_cffi_backend")
_WRAPPED = ("__wrapped__", "fn", "func", "py_func")  # where compilers keep a kernel's function


@dataclass
class Holdings:
    tensors: list[Any] = field(default_factory=list)  # and arrays, that the script names
    owners: list[Any] = field(default_factory=list)  # likewise layers, optimizers and the like
    names: dict[int, str] = field(default_factory=dict)  # by id, of those that have a variable
    objects: list[Any] = field(default_factory=list)  # all that were met
    globals: list[tuple[str, Any]] = field(default_factory=list)  # that the script's functions name
    reaches_project: bool = False
    is_opaque: bool = False  # it may run the project's work, and no trace would show that


def holdings_of(closure: Callable[[], Any], tree: ScriptTree) -> Holdings:
    """Follows what the closure names, through the script's own functions and through objects."""
    found, seen = Holdings(), set()
    waiting: list[tuple[Any, bool]] = [(closure, True)]
    for value, is_scripts in waiting:
        if id(value) in seen or isinstance(value, str | bytes | int | float | None):
            continue
        seen.add(id(value))
        found.objects.append(value)
        found.is_opaque = found.is_opaque or _is_native(value) or _is_scripts_kernel(value, tree)
        if is_scripts and hasattr(value, "__dict__") and not isinstance(value, ARRAYS):
            found.owners += [] if members_of(value) is None else [value]
        if len(waiting) > _MOST_OBJECTS or is_projects(value, tree):
            found.reaches_project = True
            if len(waiting) > _MOST_OBJECTS or not isinstance(value, torch.Tensor):
                continue
        if isinstance(value, ARRAYS):
            found.tensors += [value] if is_scripts else []
            waiting.append((getattr(value, "grad_fn", None), False))
            continue
        if isinstance(value, FunctionType):
            held = held_by(value, object).items()
            found.names = {id(x): str(name) for name, x in held} | found.names
            found.globals += _globals_of(value, tree)
        waiting += [(part, is_scripts and own) for part, own in _parts(value, tree)]
    return found


def runs_project(closure: Callable[[], Any], holdings: Holdings, tree: ScriptTree) -> bool:
    """Runs the closure to see. Whatever cannot be seen through counts as the project's."""
    ours = generated = False
    is_tested = tree.is_project if tree.has_imported_project() else tree.is_other_file

    def note(frame: FrameType, event: str, function: Any) -> None:
        nonlocal ours, generated
        if event == "call":
            module = str(frame.f_globals.get("__name__"))
            generated = generated or module.startswith(_GENERATED_BY)
            ours = ours or is_tested(frame.f_code.co_filename) or _is_opaque(frame, module)
        elif event == "c_call":
            is_scripts = tree.is_benchmark(frame.f_code.co_filename)
            ours = ours or is_projects(function, tree) or (is_scripts and _is_native(function))

    closure()  # Tracing would slow a first call's compiling severalfold.
    # A backward pass otherwise runs on a thread of its own, which the trace does not see.
    with torch.autograd.set_multithreading_enabled(False), watching_calls(note):
        closure()
    return ours or holdings.is_opaque or (generated and holdings.reaches_project)


def scripts_kernels(holdings: Holdings, tree: ScriptTree) -> list[CodeType]:
    """Their compilers read them without running them, so no trace would show that they are used."""
    return [_wrapped_by(x).__code__ for x in holdings.objects if _is_scripts_kernel(x, tree)]


def functions_run(closure: Callable[[], Any], tree: ScriptTree) -> frozenset[str]:
    """The project's."""
    found = set()

    def note(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and tree.is_project(frame.f_code.co_filename):
            found.add(function_of(frame))

    with torch.autograd.set_multithreading_enabled(False), watching_calls(note):
        closure()
    return frozenset(found)


def _is_native(value: Any) -> bool:
    """Whether it is compiled code, or a library of it, that no installed package answers for."""
    if isinstance(value, torch.jit.ScriptFunction | torch.jit.ScriptModule):
        return True
    if isinstance(value, ModuleType):
        file = str(vars(value).get("__file__"))
        return file.endswith(tuple(EXTENSION_SUFFIXES)) and not is_installed(file)
    if inspect.isbuiltin(value):
        name = value.__module__ or "builtins"
        return not (_package_of(name) in _KNOWN or is_installed(_file_of(name)))
    package = _package_of(type(value).__module__)
    call = inspect.getattr_static(type(value), "__call__", None) if callable(value) else None
    is_compiled = call is not None and not isinstance(call, FunctionType)
    return package in _FOREIGN_INTERFACES or (is_compiled and package not in _KNOWN)


def _is_scripts_kernel(value: Any, tree: ScriptTree) -> bool:
    """Whether a compiler like `triton.jit`, and not torch's, holds a function of the script's."""
    if not isinstance(function := _wrapped_by(value), FunctionType):
        return False
    is_function = isinstance(value, FunctionType)
    module = str(value.__globals__.get("__name__")) if is_function else type(value).__module__
    is_compiler = not (_package_of(module) in _KNOWN or tree.is_benchmark(_file_of(module)))
    return is_compiler and tree.is_benchmark(function.__code__.co_filename)


def _wrapped_by(value: Any) -> Any:
    attributes = {} if isinstance(value, ModuleType) else getattr(value, "__dict__", {})
    return next((attributes[name] for name in _WRAPPED if name in attributes), None)


def _package_of(module: object) -> str:
    return str(module).partition(".")[0]


def _file_of(module: str) -> str:
    return str(getattr(sys.modules.get(module), "__file__", None))


def _globals_of(function: FunctionType, tree: ScriptTree) -> Iterator[tuple[str, Any]]:
    """With those of the project's modules that it names, as in `project.tables.BLOCK`."""
    if not tree.is_benchmark(function.__code__.co_filename):
        return
    names, (cells, _, named) = set(names_in(function.__code__)), variables_of(function)
    yield from (named | cells).items()
    modules = [m for m in (*named.values(), *cells.values()) if isinstance(m, ModuleType)]
    for module in modules:
        for name in names & vars(module).keys() if is_projects(module, tree) else ():
            yield name, (value := vars(module)[name])
            modules += [value] if isinstance(value, ModuleType) and value not in modules else []


def _is_opaque(frame: FrameType, module: str) -> bool:
    """A recorded graph, or an operator that a library has registered."""
    if module == OPERATORS and frame.f_code.co_name == "__call__":
        return str(frame.f_locals.get("self")).partition(".")[0] not in _TORCHS_OWN_OPERATORS
    return module == "torch.cuda.graphs" and frame.f_code.co_name == "replay"


def is_projects(value: Any, tree: ScriptTree) -> bool:
    if isinstance(value, FunctionType):
        return tree.is_project(value.__code__.co_filename)
    owner = value if inspect.isclass(value) or inspect.isbuiltin(value) else type(value)
    module = value if isinstance(value, ModuleType) else sys.modules.get(owner.__module__ or "")
    return module is not None and tree.is_project(str(vars(module).get("__file__")))


def _parts(value: Any, tree: ScriptTree) -> Iterator[tuple[Any, bool]]:
    """Each with whether the script holds it itself, rather than inside a library's object."""
    if isinstance(value, tuple | list | set | dict):
        yield from ((part, True) for part in (value.values() if isinstance(value, dict) else value))
    elif isinstance(value, partial):
        yield from ((part, True) for part in (value.func, value.args, value.keywords))
    elif isinstance(value, MethodType) or inspect.isbuiltin(value):
        yield from ((part, True) for part in (value.__self__, getattr(value, "__func__", None)))
    elif isinstance(value, FunctionType):
        yield from ((part, True) for part in _named_by(value, tree))
    elif hasattr(value, "next_functions"):  # a node of autograd's graph
        yield from ((node, False) for node, _ in value.next_functions)
    elif not isinstance(value, ModuleType):
        kind = value if inspect.isclass(value) else type(value)
        if is_scripts := tree.is_benchmark(_file_of(kind.__module__)):
            yield from ((part, False) for part in (*vars(kind).values(), *kind.__bases__))
        if callable(value) or is_scripts:
            attributes = {} if inspect.isclass(value) else getattr(value, "__dict__", {})
            yield from ((part, not callable(value)) for part in attributes.values())
        yield _wrapped_by(value), False


def _named_by(function: FunctionType, tree: ScriptTree) -> Iterator[Any]:
    if not tree.is_benchmark(function.__code__.co_filename):
        yield getattr(function, "__wrapped__", None)
        return
    cells, defaults, named = variables_of(function)
    yield from (*cells.values(), defaults)
    names = list(dict.fromkeys(names_in(function.__code__)))
    for name in names:
        # A name may also be that of a module which the function imports.
        value = named.get(name, sys.modules.get(name))
        yield value
        if isinstance(value, ModuleType) and tree.is_benchmark(str(vars(value).get("__file__"))):
            yield from map(vars(value).get, names)
