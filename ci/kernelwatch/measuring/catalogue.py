"""The cases that a source offers."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from kernelwatch.config.loading import compile_pattern
from kernelwatch.errors import UserError
from kernelwatch.measuring.lab import Lab
from kernelwatch.measuring.processes import ask, dismiss
from kernelwatch.revisions.source import SOURCE_DIRS_REMEDY, Source
from kernelwatch.worker.protocol import CaseRef, Discover, Failed, ListUnfinished, Skipped
from kernelwatch_reports.comparison import Notice, case_label

# Importing can be slow on a cold disk, however short the benchmarks' own timeout is.
_SHORTEST_IMPORT_TIMEOUT = 60.0


@dataclass
class Catalogue:
    cases: dict[str, CaseRef] = field(default_factory=dict)  # by label
    unimportable: dict[str, Failed | Skipped] = field(default_factory=dict)  # by module
    notices: list[Notice] = field(default_factory=list)

    def import_problem(self, module: str) -> Failed | Skipped | None:
        """Why this module, or a package above it, could not be imported."""
        found = (p for name, p in self.unimportable.items() if f"{module}.".startswith(f"{name}."))
        return next(found, None)


def discover(lab: Lab, source: Source) -> Catalogue:
    """One module at a time, so that a crash on import costs only that module."""
    catalogue = Catalogue()
    worker = lab.start_worker(source)
    for module in source.benchmark_modules():
        if catalogue.import_problem(module):
            continue
        if worker.spent:
            dismiss([worker])
            worker = lab.start_worker(source)
        reply = ask(worker, Discover(module), max(lab.timeout(), _SHORTEST_IMPORT_TIMEOUT))
        if isinstance(reply, Failed | Skipped):
            catalogue.unimportable[module] = reply
            continue
        for info in reply:
            for index, values in enumerate(itertools.product(*info.params)):
                case = CaseRef(info, values, index)
                catalogue.cases[case_label(info.name, params_of(case))] = case
    # A module that did not import may hold the subclasses that finish a class.
    if not catalogue.unimportable:
        unfinished = ask(worker, ListUnfinished(), _SHORTEST_IMPORT_TIMEOUT)
        if isinstance(unfinished, dict):
            catalogue.notices = [_unfinished_notice(*item) for item in unfinished.items()]
    dismiss([worker])
    return catalogue


def _unfinished_notice(name: str, missing: list[str]) -> Notice:
    methods = " or ".join(f"`{method}`" for method in missing)
    return Notice(
        message=f"{module_label(name)} is not measured, because it has no {methods} method.",
        remedy="Check the method's spelling. If it is only a base class, start its name with `_`.",
    )


def params_of(case: CaseRef) -> dict[str, str]:
    return dict(zip(case.benchmark.param_names, case.values, strict=True))


def module_label(module: str) -> str:
    """A module as it stands at the start of its benchmarks' names."""
    return module.partition(".")[2] or module


def matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """asv's -b: any of the patterns, anywhere in the case's label."""
    compiled: list[re.Pattern[str]] = [compile_pattern(pattern, "-b") for pattern in patterns]
    return lambda label: not compiled or any(pattern.search(label) for pattern in compiled)


def refuse_outside_code(outcome: Failed | Skipped | None) -> None:
    """Code from outside the checkout is a fault of the set-up, not of the revision."""
    if isinstance(outcome, Failed) and outcome.kind == "outside":
        raise UserError(outcome.message, SOURCE_DIRS_REMEDY)


def nothing_selected(patterns: Sequence[str], catalogue: Catalogue, source: Source) -> UserError:
    failed = [f"{m} ({p.message})" for m, p in catalogue.unimportable.items() if type(p) is Failed]
    aside = f" These could not be imported: {'; '.join(failed)}." if failed else ""
    aside += "".join(f" {notice.message}" for notice in catalogue.notices)
    if source.test_files and not catalogue.cases:
        return UserError(
            f"No test in {', '.join(source.test_files[:5])} uses a benchmark fixture.{aside}",
            "Give a test the `benchmark` or `kernel_benchmark` argument, and commit it.",
        )
    if not patterns or not catalogue.cases:
        return UserError(
            f"There are no benchmarks in {source.benchmark_dir.name}/.{aside}",
            "Add a KernelBenchmark class or a time_* function there, and commit it.",
        )
    names = sorted({case.benchmark.name for case in catalogue.cases.values()})
    return UserError(
        f"No benchmark matches -b {' or '.join(map(repr, patterns))}.{aside}",
        f"Give a regular expression that matches part of a name, such as: {', '.join(names[:5])}.",
    )
