"""Finding benchmarks as asv does, one module at a time, and building one case again."""

from __future__ import annotations

import importlib
import inspect
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any

from asv_runner.benchmarks.mark import SkipNotImplemented

from kernelwatch.benchmark import KernelBenchmark
from kernelwatch.internals.asv import attribute_of, build_benchmark
from kernelwatch.worker.leftovers import modules_below
from kernelwatch.worker.protocol import BenchmarkInfo, CaseRef, Entry

_SPELLING = "Check the method's spelling. If it is only a base class, start its name with `_`."


def discover(entry: Entry, roots: Sequence[str]) -> list[CaseRef]:
    module, cases = importlib.import_module(entry.name), []
    for member in _candidates(module):
        if (benchmark := _build(module, *member)) is not None:
            info = _describe(benchmark, entry, member)
            for index, values in enumerate(itertools.product(*_stable_params(benchmark, roots))):
                params = dict(zip(benchmark.param_names, values, strict=True))
                cases.append(CaseRef(info, params, index))
    return cases


def unfinished_benchmarks(folder: str) -> Iterator[tuple[str, str]]:
    """Public abstract classes that nothing inherits from. asv passes over them without a word."""
    for module in modules_below([folder]):
        for name, value in list(vars(module).items()):
            if not (inspect.isabstract(value) and issubclass(value, KernelBenchmark)):
                continue
            if (
                value.__module__ == module.__name__
                and name[0] != "_"
                and not value.__subclasses__()
            ):
                label = f"{module.__name__}.{name}".partition(".")[2]
                missing = " or ".join(f"`{m}`" for m in sorted(value.__abstractmethods__))
                yield f"{label} is not measured, because it has no {missing} method.", _SPELLING


def load_case(case: CaseRef, roots: Sequence[str]) -> Any:
    """asv-runner's benchmark object, on a new instance of its class, set to these parameters."""
    info, values = case.benchmark, tuple(case.params.values())
    benchmark = _build(importlib.import_module(info.entry.name), *info.member)
    if benchmark is None:
        raise SkipNotImplemented("It is marked as skipped.")
    combinations = list(itertools.product(*_stable_params(benchmark, roots)))
    if case.index is None and values not in combinations:
        raise LookupError(f"This revision has no case with the parameters {values}.")
    benchmark.set_param_idx(combinations.index(values) if case.index is None else case.index)
    return benchmark


def kernel_benchmark_of(benchmark: Any) -> KernelBenchmark | None:
    instance = getattr(benchmark.func, "__self__", None)
    is_ours = getattr(benchmark.func, "__func__", None) is KernelBenchmark.track_time
    return instance if is_ours else None


def _stable_params(benchmark: Any, roots: Sequence[str]) -> list[list[str]]:
    """asv's reprs, less the addresses and checkout paths that differ between processes."""
    folders = (f"{re.escape(root)}/" for root in roots if root)
    passing = re.compile("|".join([r" at 0x[0-9a-f]+(?=[>,])", *folders]))
    axes = []
    for axis in benchmark.params:
        values = [passing.sub("", value) for value in axis]
        # Values that are now alike are numbered, as asv numbers its own.
        alike = {value: itertools.count() for value, n in Counter(values).items() if n > 1}
        axes.append([f"{v} ({next(alike[v])})" if v in alike else v for v in values])
    return axes


def _candidates(module: ModuleType) -> Iterator[tuple[str | None, str]]:
    for name, value in list(vars(module).items()):
        if name.startswith("_"):
            continue
        if inspect.isfunction(value):
            yield None, name
        elif inspect.isclass(value) and not inspect.isabstract(value):
            for attribute, member in inspect.getmembers(value):
                if inspect.isfunction(member) or inspect.ismethod(member):
                    yield name, attribute


def _build(module: ModuleType, owner: str | None, attribute: str) -> Any:
    holder = getattr(module, owner) if owner else None
    return build_benchmark(attribute, module, holder, getattr(holder or module, attribute))


def _describe(benchmark: Any, entry: Entry, member: tuple[str | None, str]) -> BenchmarkInfo:
    def switch(name: str) -> bool | None:
        # These names are ours, so a suite written for asv may use them for something else.
        value = attribute_of(benchmark, name)
        return value if isinstance(value, bool) else None

    def seconds(value: Any) -> float | None:
        with suppress(TypeError):
            return float(value)
        return None

    kernel = kernel_benchmark_of(benchmark)
    factor = getattr(kernel, "factor", None)
    if factor is not None and not (isinstance(factor, int | float) and factor > 1):
        raise ValueError(f"The factor of {benchmark.name} is {factor!r}; it must be above 1.")
    return BenchmarkInfo(
        name=benchmark.name,
        entry=entry,
        member=member,
        unit=str(benchmark.unit),
        version=benchmark.version,
        is_kernel=kernel is not None,
        is_exact_kind=benchmark.type not in ("time", "peakmemory"),
        # The peak of a process's memory never falls again.
        own_process=benchmark.type == "peakmemory" or bool(switch("own_process")),
        timeout=seconds(benchmark.timeout),
        setup_cache_key=benchmark.setup_cache_key,
        setup_cache_timeout=seconds(benchmark.setup_cache_timeout),
        factor=factor,
        advisory=switch("advisory"),
        higher_is_better=switch("higher_is_better"),
    )
