"""`coverage`: the project's kernels, and the cases that launch each."""

from dataclasses import replace
from itertools import groupby

from kernelwatch.config import Config
from kernelwatch.console import say
from kernelwatch.reach.coverage import KernelCoverage
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.recording import measure_revision
from kernelwatch_reports.render.formatting import count_of

_CASES_NAMED = 3


def print_coverage(config: Config, options: RunOptions, *, every_case: bool) -> None:
    options = replace(options, quick=True, baselines=False)
    measured = measure_revision(config, None, options, fingerprints=True, covers=True)
    kernels = measured.kernels
    launched = sum(bool(kernel.cases) for kernel in kernels)
    say(f"Cases launch {launched:,} of {count_of(len(kernels), 'kernel')}.")
    for title, group in (
        ("With a case", [kernel for kernel in kernels if kernel.cases]),
        ("With no case", [kernel for kernel in kernels if kernel.cases == []]),
        ("Not known without fingerprints", [kernel for kernel in kernels if kernel.cases is None]),
    ):
        if group:
            say(f"\n{title} ({len(group):,})")
        for file, members in groupby(group, lambda kernel: kernel.file):
            say(f"  {file}")
            for kernel in members:
                say(f"    {kernel.name}{_cases(kernel, every_case=every_case)}")
    if idle := [result.label for result in measured.results if result.value is None]:
        say(f"\n{count_of(len(idle), 'case')} failed or skipped, such as {idle[0]}.")
    if measured.device and measured.device.kind == "cpu":
        say("\nThese cases ran on the CPU, where they may launch no kernel.")


def _cases(kernel: KernelCoverage, *, every_case: bool) -> str:
    labels = kernel.cases or []
    shown = labels if every_case else labels[:_CASES_NAMED]
    more = [f"and {len(labels) - len(shown):,} more"] if labels != shown else []
    return "".join(f"\n      {line}" for line in (*shown, *more))
