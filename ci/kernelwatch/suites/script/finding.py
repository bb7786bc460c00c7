"""Recognising, by their text, the scripts and tests that will run here as they are."""

from __future__ import annotations

import ast
import importlib.util
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from kernelwatch.records.pytest_names import is_test_file

_TIMES = re.compile(
    rb"\bdo_bench\w*\(|\bperf_report\b|torch\.utils(\.| import )benchmark|\bbenchmarker\.benchmark"
)
_HAS_OWN_TIMER = re.compile(
    rb"\b(perf_counter|timeit)\b|\btime\.time\(|\.elapsed_time\(|\b\w*bench\w*\("
)
_RUNS_BY_ITSELF = re.compile(rb"^if __name__ ==|^[\w.]+\.run\(|^(for .*:|main\(\))\s*$", re.M)
_STARTS_OTHERS = re.compile(
    rb"\binit_process_group\(|\b(mp|multiprocessing)\.(spawn|Process)\(|\bsys\.executable\b"
)
_ASV_BENCHMARK = re.compile(
    rb"\bKernelBenchmark\b|\bdef ((time|timeraw|track|mem|peakmem)_|(Time|Track|Mem|PeakMem)[A-Z])"
)
_MOST_SHOWN = 5


class Finder:
    def __init__(self, root: Path, names: Iterable[str]) -> None:
        files = (name for name in names if name.endswith(".py") and (root / name).is_file())
        self._texts = {PurePosixPath(name): (root / name).read_bytes() for name in sorted(files)}
        self._own = {part.removesuffix(".py") for path in self._texts for part in path.parts}
        self._timing = [path for path, text in self._texts.items() if _TIMES.search(text)]
        self._imports = cache(lambda path: list(_imports_of(self._texts.get(path, b""))))

    def benchmarks(self) -> list[PurePosixPath]:
        """The files that time something, or that import a helper which does."""

        def times(path: PurePosixPath, text: bytes) -> bool:
            if path in self._timing or "bench" not in str(path).lower():
                return path in self._timing
            modules = {module.rpartition(".")[2] for module in self._imports(path)}
            helpers = (h for h in self._timing if h.parent in path.parents[:-1])
            return any(h.stem in modules for h in helpers) or bool(_HAS_OWN_TIMER.search(text))

        return [
            path
            for path, text in self._texts.items()
            if ("bench" in str(path) if _is_test(path) else _RUNS_BY_ITSELF.search(text))
            if times(path, text)
        ]

    def commands(self) -> list[str]:
        return [self._command(path) for path in self.benchmarks() if self._can_run(path)]

    def tests(self) -> list[str]:
        """The outermost folders, or else the files, with a test that can call a kernel."""
        found = {
            str(next((f for f in reversed(path.parents) if "test" in f.name), path))
            for path, text in self._texts.items()
            if _is_test(path) and re.search(rb"\b(torch|triton)\b", text) and self._can_run(path)
        }
        folders = sorted(place for place in found if not place.endswith(".py"))
        return (folders or sorted(found)) if importlib.util.find_spec("pytest") else []

    def _command(self, path: PurePosixPath) -> str:
        if _is_test(path):
            return shlex.join(["pytest", str(path)])
        if not any(module.startswith(".") for module in self._imports(path)):
            return shlex.quote(str(path))
        parts = path.with_suffix("").parts
        return f"-m {'.'.join(parts[parts[0] == 'src' :])}"

    def _can_run(self, path: PurePosixPath) -> bool:
        """In one process, with no argument, and with the packages that are installed."""
        text, used = self._texts[path], [path]
        used += [folder / "conftest.py" for folder in path.parents if _is_test(path)]
        for each in used:  # and the helpers beside it
            beside = (
                each.parent / f"{m.rpartition('.')[2] or '_'}.py" for m in self._imports(each)
            )
            used += [file for file in beside if file in self._texts and file not in used]
        packages = {module.partition(".")[0] for each in used for module in self._imports(each)}
        is_missing = not all(map(importlib.util.find_spec, packages - self._own - {""}))
        return not (is_missing or _STARTS_OTHERS.search(text) or _needs_argument(text))


def scripts_in_place_of_asv(root: Path, folder: Path) -> bool:
    """Whether the folder has scripts, and no benchmark of asv's. Importing them would run them."""
    files = [file for file in folder.rglob("*.py") if file.is_file() and file.is_relative_to(root)]
    scripts = Finder(root, (file.relative_to(root).as_posix() for file in files)).benchmarks()
    others = (file for file in files if PurePosixPath(file.relative_to(root)) not in scripts)
    return bool(scripts) and not any(_ASV_BENCHMARK.search(f.read_bytes()) for f in others)


def what_to_run(finder: Finder) -> str | None:
    if scripts := finder.commands():
        more = f" and {len(scripts) - _MOST_SHOWN} more" * (len(scripts) > _MOST_SHOWN)
        return (
            f"These scripts should run as they are: {', '.join(scripts[:_MOST_SHOWN])}{more}. Try "
            f"`kernelwatch continuous --script {shlex.quote(scripts[0])}`, and list those that you "
            'want under "scripts" in the config.'
        )
    options = shlex.join(word for place in finder.tests() for word in ("--tests", place))
    return f"Your tests can serve: try `kernelwatch continuous {options}`." if options else None


def _is_test(path: PurePosixPath) -> bool:
    return is_test_file(path.name) and path.name != "conftest.py"


def _imports_of(text: bytes) -> Iterator[str]:
    """Those that must succeed. A file that does not parse gets one that cannot."""
    try:
        body = ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError):
        body = [ast.Import([ast.alias("-")])]
    for node in body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield "." * node.level + (node.module or "")


def _needs_argument(text: bytes) -> bool:
    with suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(text)):
            match node:
                case ast.Call(ast.Attribute(attr="add_argument"), [ast.Constant(str(name)), *_]):
                    given = {each.arg: ast.unparse(each.value) for each in node.keywords}
                    is_optional = name.startswith("-") or given.get("nargs") in ("'?'", "'*'")
                    if given.get("required") == "True" or not is_optional:
                        return True
    return False
