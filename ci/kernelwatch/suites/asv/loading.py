"""Finding benchmarks as asv does, one module at a time, and building one case again."""

from __future__ import annotations

import ast
import importlib
import inspect
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from types import ModuleType
from typing import Any

from asv_runner.benchmarks.mark import SkipNotImplemented

from kernelwatch.benchmark import KernelBenchmark
from kernelwatch.internals.asv import attribute_of, build_benchmark, for_one_case, parameter_values
from kernelwatch.worker.leftovers import modules_below
from kernelwatch.worker.look_alikes import LookAlikes
from kernelwatch.worker.protocol import BenchmarkInfo, CaseRef, Entry

_NUMBER = re.compile(r" \(\d+\)$")
_SPELLING = "Check the method's spelling. If it is only a base class, start its name with `_`."


def discover(entry: Entry, roots: Sequence[str]) -> list[CaseRef]:
    module, cases = importlib.import_module(entry.name), []
    functions: dict[str, object] = {}
    for member in _candidates(module):
        if (benchmark := _build(module, *member)) is None:
            continue
        info, axes = _describe(benchmark, entry, member), _stable_params(benchmark, roots)
        function = getattr(benchmark.func, "__func__", benchmark.func)
        if functions.setdefault(info.name, function) is not function:
            # Functions from one factory share a name, and asv would run only one of them.
            info = replace(info, name=f"{info.name} ({member[1]})")
        if not all(axes):
            cases.append(CaseRef(info, {}, None))  # so that it is reported as skipped
        names = _numbered(benchmark.param_names)
        alike = [each.by_label for each in _look_alikes(benchmark, axes)]
        for index, values in enumerate(itertools.product(*axes)):
            own = {n: alike[n][value] for n, value in enumerate(values) if value in alike[n]}
            params = dict(zip(names, values, strict=True))
            cases.append(CaseRef(info, params, index, look_alikes=own))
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
    benchmark, axes, alike = _with_axes(info.entry.name, info.member, tuple(roots))
    if case.has_own_params:  # the other parameters keep their values, which may have no text
        given = zip(values, axes, parameter_values(benchmark), strict=True)
        made = [
            [own[at[text]] if text in at else ast.literal_eval(text)] for text, at, own in given
        ]
        return for_one_case(benchmark, info.member[1], [0] * len(made), made)
    if len(values) == len(axes):
        wanted = map(case.look_alikes.get, range(len(axes)))
        values = tuple(map(LookAlikes.as_named_here, alike, values, wanted))
    positions: list[int] = []
    if len(values) == len(axes) and all(map(dict.__contains__, axes, values)):
        positions = [axis[value] for axis, value in zip(axes, values, strict=True)]
    elif (index := case.index) is not None:
        for axis in reversed(axes):
            index, position = divmod(index, len(axis))
            positions.insert(0, position)
    else:
        raise LookupError(f"This revision has no case with the parameters {case.params}.")
    return for_one_case(benchmark, info.member[1], positions)


@cache
def _with_axes(
    module: str, member: tuple[str | None, str], roots: tuple[str, ...]
) -> tuple[Any, list[dict[str, int]], list[LookAlikes]]:
    """The benchmark, and for each parameter the position of each value. All cases share them."""
    benchmark = _build(importlib.import_module(module), *member)
    if benchmark is None:
        raise SkipNotImplemented("It is marked as skipped.")
    if not all(axes := _stable_params(benchmark, roots)):
        raise SkipNotImplemented("One of its `params` has no values.")
    positions = [{value: at for at, value in enumerate(axis)} for axis in axes]
    return benchmark, positions, _look_alikes(benchmark, axes)


def _look_alikes(benchmark: Any, axes: list[list[str]]) -> list[LookAlikes]:
    return [
        LookAlikes(dict(zip(texts, values, strict=True)), partial(_NUMBER.sub, ""))
        for texts, values in zip(axes, parameter_values(benchmark), strict=True)
    ]


def kernel_benchmark_of(benchmark: Any) -> KernelBenchmark | None:
    instance = getattr(benchmark.func, "__self__", None)
    is_ours = getattr(benchmark.func, "__func__", None) is KernelBenchmark.track_time
    return instance if is_ours else None


def _stable_params(benchmark: Any, roots: Sequence[str]) -> list[list[str]]:
    """asv's reprs, less the addresses and checkout paths that differ between processes."""
    folders = (f"{re.escape(root)}/" for root in roots if root)
    passing = re.compile("|".join([r" at 0x[0-9a-f]+(?=[>,])", *folders]))
    return [_numbered([passing.sub("", value) for value in axis]) for axis in benchmark.params]


def _numbered(texts: list[str]) -> list[str]:
    """Those that are alike get a number, as asv numbers values that are."""
    alike = {text: itertools.count() for text, n in Counter(texts).items() if n > 1}
    return [f"{text} ({next(alike[text])})" if text in alike else text for text in texts]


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

    def number(value: Any) -> float | None:
        with suppress(TypeError):
            return float(value)
        return None

    kernel, earlier = kernel_benchmark_of(benchmark), attribute_of(benchmark, "renamed_from")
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
        timeout=number(benchmark.timeout),
        setup_cache_key=benchmark.setup_cache_key,
        setup_cache_timeout=number(benchmark.setup_cache_timeout),
        factor=factor,
        advisory=switch("advisory"),
        higher_is_better=switch("higher_is_better"),
        renamed_from=earlier if isinstance(earlier, str) else None,
        has_reference=getattr(kernel, "reference", None) is not None,
        tolerance=number(getattr(kernel, "tolerance", None)),
    )
