"""Which of a revision's files are the project's own code, and which of that bears on the GPU."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path, PurePosixPath

from kernelwatch.reach.python_code import Function, Module
from kernelwatch.records.pytest_names import is_test_file

_GPU_LIBRARIES = frozenset(
    {"torch", "triton", "jax", "cupy", "cuda", "cutlass", "helion", "tilelang", "numba", "warp"}
)
# Of these libraries' names, those that do no work and choose none.
_IDLE = re.compile(r"torch\.(Tensor|Size|dtype|device|version\S*|__version__|b?float\w*|u?int\w*)")
_TENSOR_METHODS = frozenset(
    {".contiguous", ".view", ".reshape", ".stride", ".transpose", ".permute", ".data_ptr", ".to"}
)
_PLAIN_METHODS = frozenset(name for kind in (str, dict, list, set) for name in dir(kind))
_DESCRIBES_ITSELF = ("__repr__", "__str__", "extra_repr")
_TESTS = re.compile(r"def test|pytest|unittest")
_TEST_FOLDER = re.compile(r"(^|[_-])(unit)?test")
# A package that no case imports is taken for the project's, unless it has one of these names.
_BESIDE_THE_LIBRARY = re.compile(
    r"(bench\w*|examples?|docs?|scripts?|tools?|tutorials?|setup)(\.py)?"
)
_HOLDS_KERNEL = re.compile(r"@[\w.]*\b(jit|kernel|prim_func)\b")
_DEFINES = re.compile(r"^(?:def |class |(?=\w+(?::.*)? = ))(\w+)", re.MULTILINE)
_WRITES_KERNEL = re.compile(r"\btl\.\w+\(|triton\.jit|__(global|device)__|\bnvcc\b")

_Unit = tuple[str, str]  # a file, and a function, a class or a value at its top level


class Project:
    """One revision. Files are named by their paths from its root."""

    def __init__(
        self,
        root: Path,
        files: Collection[str],
        source_folders: Sequence[str],
        benchmarks: Sequence[str],
        imported: Collection[str],
    ) -> None:
        """`benchmarks` are the suites' files and folders, and `imported` what the cases ran."""
        self._root, self.files, self._benchmarks = root, files, benchmarks
        self._folders = sorted(source_folders, key=len, reverse=True)
        tops = {self.top_of(file) for file in imported}
        # A suite's folder holds other benchmarks and their helpers, unless it is all there is.
        self._imported_tops = (tops - set(map(self.top_of, benchmarks))) or tops
        self._imported = imported
        self._is_namespace = cache(self._find_namespace)
        self._uses, self._works = cache(self._find_uses), cache(self._find_work)
        self._mentions = cache(self.mentioning)
        self._gives_work = cache(lambda unit: any(map(self._works, _closure(unit, self._uses))))
        self.module = cache(lambda file: Module(self.read(file)))
        self.text = cache(lambda file: self.read(file).decode(errors="replace"))

    def read(self, file: str) -> bytes:
        path = self._root / file
        return path.read_bytes() if path.is_file() else b""

    def is_benchmark(self, file: str) -> bool:
        return any(PurePosixPath(file).is_relative_to(path) for path in self._benchmarks)

    def is_test(self, file: str) -> bool:
        """By pytest's own rule, and whatever lies in a folder of such files and no library."""
        path = PurePosixPath(file)
        is_among_tests = any(folder in self._test_folders for folder in path.parents)
        if is_among_tests or not is_test_file(path.name):
            return is_among_tests
        # A library's own module may have such a name.
        return not self._is_package(self.top_of(file)) or bool(
            _TESTS.search(self.text(file) or "pytest")
        )

    def is_own(self, file: str) -> bool:
        """Whether it is part of the library, as tests, benchmarks and examples are not."""
        if self.is_benchmark(file) or self.is_test(file) or not (top := self.top_of(file)):
            return False
        if top in self._imported_tops:
            return True
        is_module = top.endswith(".py") and not re.search("__main__|argparse", self.text(top))
        is_beside = _BESIDE_THE_LIBRARY.fullmatch(PurePosixPath(top).name)
        return (is_module or self._is_package(top)) and not is_beside

    def may_ship(self, file: str) -> bool:
        """Whether the build names its package, finds packages itself, or has it under `src`."""
        top, builds = str(self.top_of(file)), ("pyproject.toml", "setup.py", "setup.cfg")
        words = set(re.findall(r"\w+", " ".join(map(self.text, builds))))
        is_found = self._is_package(top) and any(word.startswith("find") for word in words)
        return is_found or "/" in top or top.removesuffix(".py") in words

    def is_beside_the_library(self, file: str) -> bool:
        return self._is_named_as_beside(file) or self.is_test(file) or self.is_benchmark(file)

    def _is_named_as_beside(self, file: str) -> bool:
        top = PurePosixPath(file).parts[0]
        return top not in self._imported_tops and bool(_BESIDE_THE_LIBRARY.fullmatch(top))

    @cached_property
    def own_modules(self) -> list[str]:
        return [file for file in self.files if file.endswith(".py") and self.is_own(file)]

    def mentioning(self, name: str, files: Iterable[str] | None = None) -> list[str]:
        word = re.compile(rf"\b{re.escape(name)}\b")
        texts = ((f, self.text(f)) for f in (self.own_modules if files is None else files))
        return [file for file, text in texts if name in text and word.search(text)]

    def users(self, file: str, name: str) -> Iterator[tuple[str, Function]]:
        """The functions that use what this file defines under that name."""
        for other in dict.fromkeys([file, *self._mentions(name)]):
            module = self.module(other)
            is_imported = name in module.bindings and module.bindings[name].origin
            spellings = {f".{name}", name} if other == file or is_imported else {f".{name}"}
            yield from ((other, f) for f in module.functions.values() if f.names & spellings)

    def is_launchable(self, file: str, function: Function) -> bool:
        """A function that only other kernels call is part of those."""
        if not function.is_kernel:
            return False
        callers = [caller for _, caller in self.users(file, function.node.name)]
        return not callers or not all(caller.is_kernel for caller in callers)

    def bears_on_gpu(self, file: str, function: Function) -> bool:
        """Whether it leads to the GPU's work, or serves code that does, however indirectly.

        A class counts as a whole, since any method may set what another goes by.
        """
        served = _closure((file, _top_name(function)), self._users)
        return function.node.name not in _DESCRIBES_ITSELF and any(map(self._gives_work, served))

    def uses_gpu_library(self, file: str, text: str) -> bool:
        bindings = self.module(file).bindings
        for dotted in re.findall(r"(?<![\w.'\"])[A-Za-z_][\w.]*", text):
            found = bindings.get(dotted.partition(".")[0])
            if found and _is_gpu_library(found.origin) and not _IDLE.fullmatch(dotted):
                return True
        return False

    def _find_work(self, unit: _Unit) -> bool:
        file, name = unit
        module, functions = self.module(file), self._functions(unit)
        texts = [statement.text for each in functions for statement in each.statements]
        texts += [made.text] if (made := module.bindings.get(name)) and not made.origin else []
        if self.uses_gpu_library(file, text := "\n".join(texts)) or _WRITES_KERNEL.search(text):
            return True
        has_library = any(_is_gpu_library(each.origin) for each in module.bindings.values())
        return any(
            each.is_kernel
            or each.is_constexpr
            or each.names & _TENSOR_METHODS
            or "Tensor" in ast.unparse(each.node.args)
            or (has_library and _computes_with_unknowns(each))
            for each in functions
        )

    def _functions(self, unit: _Unit) -> list[Function]:
        functions = self.module(unit[0]).functions.values()
        own = (each for each in functions if _top_name(each) == unit[1])
        return [each for each in own if each.node.name not in _DESCRIBES_ITSELF]

    def _find_uses(self, unit: _Unit) -> list[_Unit]:
        file, module = unit[0], self.module(unit[0])
        names = set[str]().union(*(each.names for each in self._functions(unit)))
        if made := module.bindings.get(unit[1]):
            is_class = unit[1] in made.names  # and then its text is its bases
            names.update(re.findall(r"\.?\w+", made.text) if is_class else made.names)
        own = {n for n in names if n in module.bindings or n in module.functions}
        others = (n for n in sorted(names - own) if n[0] == "." or "*" in module.bindings)
        far = [(home, n.lstrip(".")) for n in others for home in self.homes(n.lstrip("."))]
        return [(file, name) for name in sorted(own)] + far

    def _users(self, unit: _Unit) -> Iterator[_Unit]:
        for file in dict.fromkeys([unit[0], *self._mentions(unit[1])]):
            module = self.module(file)
            names = (*map(_top_name, module.functions.values()), *module.bindings)
            yield from ((file, name) for name in names if unit in self._uses((file, name)))

    def definitions(self, file: str, name: str) -> Iterator[tuple[str, Function]]:
        """The project's function of that name, or the methods of its class."""
        module, bare = self.module(file), name.removeprefix(".")
        is_elsewhere = name != bare or (bare in module.bindings and module.bindings[bare].origin)
        for home in self.homes(bare) if is_elsewhere else [file]:
            functions = self.module(home).functions.items()
            yield from ((home, f) for key, f in functions if key.partition(".")[0] == bare)

    def homes(self, name: str) -> list[str]:
        return self._homes.get(name, [])

    @cached_property
    def _homes(self) -> Mapping[str, list[str]]:
        """By name, the files that define it. Finding that needs none of them parsed."""
        homes: dict[str, list[str]] = {}
        for file in self.own_modules:
            for name in _DEFINES.findall(self.text(file)):
                homes.setdefault(name, []).append(file)
        return homes

    def _find_namespace(self, top: str) -> bool:
        """A package needs no `__init__.py` if it lies in a folder for sources, or has kernels."""
        code = [file for file in self.files if file.startswith(f"{top}/") and file.endswith(".py")]
        is_among_sources = "/" in top and not self._is_named_as_beside(top)
        return any(is_among_sources or _HOLDS_KERNEL.search(self.text(file)) for file in code)

    @cached_property
    def _test_folders(self) -> set[PurePosixPath]:
        """Tests may also lie beside the code that they test."""
        paths = [path for path in map(PurePosixPath, self.files) if is_test_file(path.name)]
        folders = {path.parent for path in paths if path.name != "conftest.py"}
        named = {up for f in folders for up in (f, *f.parents) if _TEST_FOLDER.search(up.name)}
        tops = {self.top_of(file) for file in self._imported}
        homes = {folder: self.top_of(f"{folder}/_") for folder in folders if folder.name}
        return named | {f for f, top in homes.items() if not (top in tops or self._is_package(top))}

    def _is_package(self, top: str | None) -> bool:
        return bool(top) and (f"{top}/__init__.py" in self.files or self._is_namespace(top))

    def top_of(self, file: str) -> str | None:
        """The package or module of a source folder that holds the file."""
        path = PurePosixPath(file)
        folder = next((f for f in self._folders if path.parent.is_relative_to(f)), None)
        return folder and str(PurePosixPath(folder, path.relative_to(folder).parts[0]))


def _closure(start: _Unit, following: Callable[[_Unit], Iterable[_Unit]]) -> Iterator[_Unit]:
    """The nearest first, so that a search seldom reads far."""
    yield start
    seen = set(waiting := [start])
    for unit in (new for each in waiting for new in following(each) if new not in seen):
        seen.add(unit)
        waiting.append(unit)
        yield unit


def _top_name(function: Function) -> str:
    return function.name.partition(".")[0].rstrip("'")


def _is_gpu_library(origin: str | None) -> bool:
    return str(origin).partition(".")[0] in _GPU_LIBRARIES


def _computes_with_unknowns(function: Function) -> bool:
    """Whether it treats a parameter that has no annotation as it might a tensor."""
    parameters = [*function.node.args.posonlyargs, *function.node.args.args]
    unknown = {each.arg for each in parameters if not each.annotation} - {"self", "cls"}
    operands = []
    for node in (part for statement in function.node.body for part in ast.walk(statement)):
        match node:
            case ast.BinOp(left, _, right):
                operands += [left, right]
            case ast.Call(ast.Attribute(value, name)) if name not in _PLAIN_METHODS:
                operands.append(value)
    return any(isinstance(each, ast.Name) and each.id in unknown for each in operands)
