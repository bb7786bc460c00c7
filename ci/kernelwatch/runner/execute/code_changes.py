"""For each kernel whose machine code differs between the sides: its instructions, and the diffs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from kernelwatch.devices.processor import core_count
from kernelwatch.machine_code import listings
from kernelwatch.machine_code.cubin import Build
from kernelwatch.machine_code.diff import diff_listings
from kernelwatch.machine_code.listings import Line
from kernelwatch.machine_code.tools import Unreadable
from kernelwatch_reports.comparison import LaunchedKernel
from kernelwatch_reports.render.kernel_names import match_kernels

Kernel = dict[str, Any]  # the fields of a LaunchedKernel, as a worker gives them

MAX_DIFF_BYTES = 64 * 2**10
MAX_BYTES_OF_ALL_DIFFS = 4 * 2**20


class CodeChanges:
    """One run's diffs. Cases that share two builds share their diffs, which the first one holds."""

    def __init__(self, shards: int = 1) -> None:
        self._room = MAX_BYTES_OF_ALL_DIFFS // shards
        self._sass: dict[str, list[Line]] = {}
        self._diffed: set[tuple[str, str]] = set()

    def read_ahead(self, cases: Iterable[tuple[list[Kernel], list[Kernel]]]) -> None:
        """Disassembles what `describe` will need, side by side: each build takes half a second."""
        changed = (kernel for case in cases for pair in _changed(*case) for kernel in pair)
        with ThreadPoolExecutor(core_count()) as threads:
            for kernel in {kernel["code_hash"]: kernel for kernel in changed}.values():
                threads.submit(self._disassembled, kernel)

    def describe(self, base: list[Kernel], head: list[Kernel]) -> list[str]:
        """Trades each kernel's "builds" for what a report shows of them. Returns any problems."""
        problems = []
        for old, new in _changed(base, head):
            try:
                self._compare(old, new)
            except Unreadable as problem:
                problems.append(f"Its machine code could not be read: {problem}")
        for kernel in (*base, *head):
            kernel.pop("builds", None)
        return list(dict.fromkeys(problems))

    def _compare(self, old: Kernel, new: Kernel) -> None:
        sass = [self._disassembled(old), self._disassembled(new)]
        old["instructions"], new["instructions"] = map(listings.instruction_counts, sass)
        hashes = old["code_hash"], new["code_hash"]
        if hashes in self._diffed or self._room < 2**10:
            return
        self._diffed.add(hashes)
        languages = {
            "AMDGCN" if new["builds"][0].amdgcn else "SASS": sass,
            "TTGIR": [_listing(side, "ttgir", listings.normalise_ttgir) for side in (old, new)],
            "PTX": [_listing(side, "ptx", listings.normalise_ptx) for side in (old, new)],
        }
        new["code_diffs"] = {}
        for language, (before, after) in languages.items():
            if before and after and (limit := min(MAX_DIFF_BYTES, self._room)) >= 2**10:
                diff = diff_listings(before, after, limit, scheduled=language != "TTGIR")
                new["code_diffs"][language] = diff
                self._room -= len(diff.encode())

    def _disassembled(self, kernel: Kernel) -> list[Line]:
        if (key := kernel["code_hash"]) not in self._sass:
            self._sass[key] = [line for build in kernel["builds"] for line in listings.sass(build)]
        return self._sass[key]


def _changed(base: list[Kernel], head: list[Kernel]) -> Iterator[tuple[Kernel, Kernel]]:
    sides = ([without_builds(kernel) for kernel in side] for side in (base, head))
    for old_index, new_index in match_kernels(*sides):
        if old_index is None or new_index is None:
            continue
        old, new = base[old_index], head[new_index]
        if old.get("builds") and new.get("builds") and old["code_hash"] != new["code_hash"]:
            yield old, new


def without_builds(kernel: Kernel) -> LaunchedKernel:
    return LaunchedKernel(**{name: value for name, value in kernel.items() if name != "builds"})


def _listing(kernel: Kernel, kind: str, normalise: Callable[[str], list[Line]]) -> list[Line]:
    builds: list[Build] = kernel["builds"]
    return [line for build in builds for line in normalise(getattr(build, kind) or "")]
