"""The slow imports that the fork server does once, so that no worker has to.

torch and triton are imported at once, if the project's text mentions them. Other libraries are
learnt from the workers that list the benchmarks, and remembered until an import statement changes.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import msgspec

from kernelwatch.caches import Memo
from kernelwatch.suites.source import Source

_HEAVY_MODULES = ["torch", "triton"]
# A process's first backward pass imports this, and with it sympy, which takes seconds.
_FOR_BACKWARD = "torch.fx.experimental.symbolic_shapes"
_USES_TORCH = re.compile(rb"^\s*(import|from) +(torch|triton)\b|\bKernelBenchmark\b", re.MULTILINE)
_RUNS_BACKWARD = re.compile(rb"\bautograd\.grad\(|\.backward\(")
_BEARS_ON_IMPORTS = (b"import", b"environ", b"putenv")

_Log = tuple[list[str], set[str] | None]  # and all that was imported when a variable was first set


def modules_to_preload(source: Source) -> list[str]:
    project = source.rules.project_names
    if not {"numpy", *_HEAVY_MODULES}.isdisjoint(project):
        return []
    is_needed = any(suite.needs_torch for suite in source.suites)
    if not (is_needed or any(map(_USES_TORCH.search, _texts(_code_of(source))))):
        return []
    benchmarks = _texts(source.benchmark_paths())
    if {"sympy", "mpmath"}.isdisjoint(project) and any(map(_RUNS_BACKWARD.search, benchmarks)):
        return [*_HEAVY_MODULES, _FOR_BACKWARD]
    return _HEAVY_MODULES


def learn_libraries(source: Source, logs: Iterable[Path], unfit: Sequence[str] = ()) -> None:
    """Adds the modules that some worker imported, less any that another had set a variable for."""
    modules, barred = _memo(source).read() or ([], [])
    limits, barred = [], [*barred, *unfit]
    for log in logs:
        with suppress(OSError, msgspec.DecodeError):  # its worker was killed, or listed nothing
            more, limit = msgspec.json.decode(log.read_bytes(), type=_Log)
            modules += more
            limits += [limit] if limit else []
    fit = (name for name in dict.fromkeys(modules) if name.partition(".")[0] not in barred)
    _memo(source).write(([name for name in fit if all(name in each for each in limits)], barred))


def common_libraries(sources: Sequence[Source]) -> list[str]:
    """The modules that all of these sources are known to import."""
    lists = [(_memo(source).read() or [[]])[0] for source in sources] or [[]]
    common = set(lists[0]).intersection(*lists[1:])
    return [name for name in lists[0] if name in common]


@lru_cache(maxsize=8)
def _memo(source: Source) -> Memo[tuple[list[str], list[str]]]:
    """The modules, and the packages that leave a server unfit to fork."""
    digest = hashlib.sha256()
    for text in _texts(_code_of(source)):
        lines = text.splitlines()
        digest.update(b"\n".join(x for x in lines if any(w in x for w in _BEARS_ON_IMPORTS)))
    names = [entry.name for entry in source.entries()]
    return Memo("libraries", tuple[list[str], list[str]], source.python, names, digest.hexdigest())


def _code_of(source: Source) -> list[Path]:
    return [*source.benchmark_paths(), *map(Path, source.rules.import_path)]


def _texts(paths: Iterable[Path]) -> Iterable[bytes]:
    files = (file for path in paths for file in (path, *sorted(path.rglob("*.py"))))
    return (file.read_bytes() for file in files if file.is_file())
