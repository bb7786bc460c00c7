"""The slow imports that the fork server does once, so that no worker has to.

None may initialise CUDA, which rules out torch's compiler.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from kernelwatch.suites.source import Source

_HEAVY_MODULES = ["torch", "triton"]
# A process's first backward pass imports this, and with it sympy, which takes seconds.
_FOR_BACKWARD = "torch.fx.experimental.symbolic_shapes"
_USES_TORCH = re.compile(rb"^\s*(import|from) +(torch|triton)\b|\bKernelBenchmark\b", re.MULTILINE)
_RUNS_BACKWARD = re.compile(rb"\bautograd\.grad\(|\.backward\(")


def modules_to_preload(source: Source) -> list[str]:
    project, benchmarks = source.rules.project_names, source.benchmark_paths()
    if not {"numpy", *_HEAVY_MODULES}.isdisjoint(project):
        return []
    if not _mentions(_USES_TORCH, [*benchmarks, *map(Path, source.rules.import_path)]):
        return []
    if {"sympy", "mpmath"}.isdisjoint(project) and _mentions(_RUNS_BACKWARD, benchmarks):
        return [*_HEAVY_MODULES, _FOR_BACKWARD]
    return _HEAVY_MODULES


def _mentions(pattern: re.Pattern[bytes], paths: Iterable[Path]) -> bool:
    files = (file for path in paths for file in (path, *path.rglob("*.py")) if file.is_file())
    return any(pattern.search(path.read_bytes()) for path in files)
