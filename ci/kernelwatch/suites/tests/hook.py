"""Seeing each call that a test or a script makes, with its very callee and arguments.

Such code is compiled with `f(x)` turned into `hook(f, site)(x)`. Unlike wrapping the project's
functions, that leaves the project as it is, and also sees native functions, custom operators,
compiled functions and aliases. Importing this module imports torch.
"""

from __future__ import annotations

import ast
import builtins
import inspect
import re
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

import torch

from kernelwatch.internals.torch import is_compiled
from kernelwatch.tracing.tracer import TRACER

Place = tuple[str, int]  # a call in the source, and how often it has been made before
# Returns what to call in the callee's place.
Listener = Callable[[Any, Place], Any]

_HOOK = "_kernelwatch_hook"
_READS_ITS_CODE = re.compile(r"jit|kernel|prim_func|script\b")  # as a compiler's decorator does
_HARNESSES = ("_pytest", "pytest", "kernelwatch")
_NEVER_CASES = (torch.autograd.backward, torch.autograd.grad, torch.library.opcheck)
_listening: list[tuple[Listener, Counter[str]]] = []


def hooked(syntax: ast.Module, name: str) -> ast.Module:
    """`name` is the file's, from the revision's root."""
    setattr(builtins, _HOOK, _hook)
    rewritten: ast.Module = ast.fix_missing_locations(_Rewriter(name).visit(syntax))
    return rewritten


def hook_imports(name_of: Callable[[str], str | None]) -> None:
    """From now on, the modules to whose files `name_of` gives a name are hooked."""

    class Loader(SourceFileLoader):
        def get_code(self, _: str) -> CodeType:  # no bytecode is kept, since others would read it
            with TRACER.paused():
                syntax = ast.parse(self.get_data(self.path), self.path)
                syntax = hooked(syntax, str(name_of(self.path)))
            return compile(syntax, self.path, "exec", dont_inherit=True)

    class Finder:
        def find_spec(
            self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
        ) -> ModuleSpec | None:
            spec = PathFinder.find_spec(name, path, target)
            if not (spec and spec.origin and spec.origin.endswith(".py") and name_of(spec.origin)):
                return None
            spec.loader = Loader(name, spec.origin)
            return spec

    sys.meta_path.insert(0, Finder())


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    _listening.append((listener, Counter()))
    try:
        yield
    finally:
        _listening.pop()


def unwrapped(callee: Any) -> Any:
    while isinstance(callee, partial):
        callee = callee.func
    return callee


def may_be_case(callee: Any, is_hooked: Callable[[str], object]) -> bool:
    """False for hooked code, whose own calls are seen, and for what is never a case."""
    callee = unwrapped(callee)
    if isinstance(callee, type | torch.fx.Proxy) or any(callee is each for each in _NEVER_CASES):
        return False
    if re.fullmatch(r"__(?!call)\w+__", str(getattr(callee, "__name__", ""))):
        return False
    package = str(getattr(callee, "__module__", None)).partition(".")[0]
    if package in sys.stdlib_module_names or package.startswith(_HARNESSES):
        return False  # some of these look at their caller's frame
    if is_compiled(callee):
        return True
    code = callee.forward if isinstance(callee, torch.nn.Module) else callee
    code = code if inspect.isroutine(code) else type(code).__call__
    file = getattr(getattr(inspect.unwrap(code), "__code__", None), "co_filename", "")
    return getattr(code, "__func__", None) is not torch.Tensor.backward and not is_hooked(file)


def name_of_callee(callee: Any) -> str:
    callee = unwrapped(callee)
    if isinstance(callee, torch.nn.Module):
        inner = next(callee.children()) if is_compiled(callee) else callee
        return "compiled " * is_compiled(callee) + type(inner).__name__
    name, owner = getattr(callee, "__name__", ""), getattr(callee, "__self__", None)
    if inspect.ismethod(callee):
        return f"{(owner if inspect.isclass(owner) else type(owner)).__name__}.{name}"
    if name == "<lambda>":  # as in `kernel[grid]`
        kernel = inspect.getclosurevars(callee).nonlocals.get("self")
        name = getattr(getattr(kernel, "base_fn", kernel), "__name__", name)
    if not name:  # a custom operator shows its name as its text
        name = next(iter(re.findall(r"\w+::\w+", repr(callee))), type(callee).__name__)
    return "compiled " * is_compiled(callee) + str(name)


def _hook(callee: Any, site: str) -> Any:
    if torch.compiler.is_compiling() or not _listening:
        return callee
    if threading.current_thread() is not threading.main_thread():
        return callee
    listener, counts = _listening[-1]
    counts[site] += 1
    is_check = callee is torch.autograd.gradcheck or callee is torch.autograd.gradgradcheck
    if is_check or type(callee).__name__ == "BenchmarkFixture":
        return partial(_handing_over, callee, site)
    return listener(callee, (site, counts[site] - 1))


def _handing_over(runner: Any, site: str, /, func: Any, *args: Any, **kwargs: Any) -> Any:
    """The case is the function that it is given. Many an autograd function has no other caller."""
    return runner(lambda *a, **k: _hook(func, f"{site}+")(*a, **k), *args, **kwargs)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, name: str) -> None:
        self._name = name

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        names = (d.func if isinstance(d, ast.Call) else d for d in node.decorator_list)
        is_kernel = any(_READS_ITS_CODE.search(ast.unparse(name)) for name in names)
        return node if is_kernel and not node.name.startswith("test") else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        site = ast.Constant(f"{self._name}:{node.end_lineno}:{node.end_col_offset}")
        hook = ast.Call(ast.Name(_HOOK, ast.Load()), [node.func, site], [])
        node.func = ast.copy_location(hook, node.func)
        return node
