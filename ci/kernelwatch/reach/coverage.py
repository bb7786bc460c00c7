"""The project's kernels, and the cases that launch each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from kernelwatch.reach.project import Project
from kernelwatch.reach.reached import Reached, Seen, imported_by, native_kernels

_MAY_HOLD_KERNELS = (".cu", ".cuh", ".hip", ".h", ".hpp")


@dataclass(frozen=True)
class KernelCoverage:
    file: str
    name: str
    cases: list[str] | None  # their labels; None if that cannot be told


def coverage(project: Project, cases: Mapping[str, Seen]) -> list[KernelCoverage]:
    return sorted([*_in_python(project, cases), *_native(project, cases)], key=lambda k: k.file)


def _in_python(project: Project, cases: Mapping[str, Seen]) -> Iterator[KernelCoverage]:
    reached = {label: Reached(project, [seen]) for label, seen in cases.items()}
    imported = sorted(file for file in imported_by(cases.values()) if file.endswith(".py"))
    for file in dict.fromkeys([*project.own_modules, *imported]):
        for kernel in project.module(file).functions.values():
            if project.is_launchable(file, kernel):
                labels = [label for label, case in reached.items() if case.function(file, kernel)]
                yield KernelCoverage(file, kernel.name.replace("'", ""), labels)


def _native(project: Project, cases: Mapping[str, Seen]) -> Iterator[KernelCoverage]:
    """Only fingerprints show which of these were launched."""
    symbols = {label: " ".join(seen.kernels) for label, seen in cases.items() if seen.kernels}
    for file in project.files:
        if file.endswith(_MAY_HOLD_KERNELS) and not project.is_beside_the_library(file):
            for name in dict.fromkeys(native_kernels(project.text(file))):
                labels = [label for label, launched in symbols.items() if name in launched]
                yield KernelCoverage(file, name, labels if symbols else None)
