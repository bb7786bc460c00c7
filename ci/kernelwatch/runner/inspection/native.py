"""The kernels in the libraries that each side's build made, for the architectures they hold."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from kernelwatch.devices.processor import core_count
from kernelwatch.machine_code import listings
from kernelwatch.machine_code.cubin import Build, machine_code_hash
from kernelwatch.machine_code.libraries import builds_by_architecture
from kernelwatch.machine_code.resources import usage
from kernelwatch.runner.execute.code_changes import CodeChanges
from kernelwatch.runner.inspection.conclusion import diffs_between
from kernelwatch.suites.source import Source
from kernelwatch_reports.comparison import InspectedKernel, LaunchedKernel
from kernelwatch_reports.render.inspection import harms_between


def native_kernels(base: Source, head: Source, diffs: CodeChanges) -> Iterator[InspectedKernel]:
    """No launch is seen, so their blocks and their occupancy are not known."""
    olds, news = _builds(base), _builds(head)
    places = list({**news, **olds})
    with ThreadPoolExecutor(core_count()) as threads:
        read = list(threads.map(lambda p: _read(p[2], olds.get(p), news.get(p)), places))
    names = _demangled({name for *_, name in places})
    for (file, architecture, name), sides in zip(places, read, strict=True):
        kernel = InspectedKernel(
            file=file, name=names[name], architecture=architecture, verdict="same", builds=1
        )
        if sides:
            (kernel.base, old), (kernel.head, new) = sides
            kernel.verdict = "changed" if old and new else "added" if new else "removed"
        if kernel.head:
            kernel.harms = [words for _, words in harms_between(kernel.base, kernel.head)]
        if kernel.head and kernel.base:
            kernel.head.code_diffs = diffs_between(diffs, kernel, [old], [new])
        yield kernel


def _demangled(symbols: set[str]) -> dict[str, str]:
    names = dict(zip(symbols, symbols, strict=True))
    if symbols and (program := shutil.which("c++filt")):
        done = subprocess.run([program], input="\n".join(names), capture_output=True, text=True)
        names.update(zip(list(names), done.stdout.splitlines(), strict=False))
    return names


def _builds(source: Source) -> dict[tuple[str, str, str], Build]:
    """An installed library comes first, since a build may leave a copy in the checkout."""
    builds: dict[tuple[str, str, str], tuple[str, Build]] = {}
    for folder in source.rules.import_path:
        for library in sorted(Path(folder).rglob("*.so")):
            file, module = library.relative_to(folder).as_posix(), library.name.partition(".")[0]
            for architecture, kernels in builds_by_architecture(str(library)).items():
                for name, build in kernels.items():
                    builds.setdefault((module, architecture, name), (file, build))
    return {(file, *place[1:]): build for place, (file, build) in builds.items()}


def _read(name: str, *builds: Build | None) -> list[tuple[LaunchedKernel | None, Build | None]]:
    """Nothing, if they are the same."""
    if len({build and machine_code_hash(build) for build in builds}) == 1:
        return []
    return [_described(name, build) if build else (None, None) for build in builds]


def _described(name: str, build: Build) -> tuple[LaunchedKernel, Build]:
    registers, spills, shared_memory = usage(build)
    sass = tuple(listings.sass(build))
    kernel = LaunchedKernel(
        name=name,
        registers=registers,
        spills=spills,
        shared_memory=shared_memory,
        code_hash=machine_code_hash(build),
        instructions=listings.instruction_counts(sass),
    )
    return kernel, replace(build, sass=sass)
