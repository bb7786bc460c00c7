"""One run of the tuner: compile, search each shape, and save the table as it goes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from lowbit.common.device import Gpu
from lowbit.gemm.choice import choose_from, shortlist
from lowbit.gemm.config import Config
from lowbit.gemm.problem import Problem
from lowbit.gemm.table import Table, write_table
from lowbit.tune.bench import GpuBench, Timer
from lowbit.tune.journal import Decision, Journal, Trial
from lowbit.tune.precompile import distinct, precompile
from lowbit.tune.search import SearchError, search


@dataclass(frozen=True)
class Session:
    gpu: Gpu
    device: torch.device
    table: Table
    table_path: Path
    journal: Journal
    tiles: int
    margin: float
    jobs: int
    console: Console
    timer: Timer

    def tune(self, problems: Sequence[Problem]) -> None:
        candidates = {p: self._candidates(p) for p in problems if p not in self.journal.decisions}
        if resumed := len(problems) - len(candidates):
            self.console.print(f"Resuming {self.journal.path}: {resumed} of {len(problems)} done.")
        before = dict(self.table)
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=self.console, transient=True) as progress:
            jobs = distinct(((p, c) for p in candidates for c in candidates[p]), self.gpu)
            self.console.print(f"Compiling {len(jobs)} kernels for the {self.gpu.name}.")
            compiling = progress.add_task("Compiling", total=len(jobs))
            for _ in precompile(jobs, self.gpu, self.jobs):
                progress.advance(compiling)
            progress.add_task("Timing", total=sum(map(len, candidates.values())))
            for number, problem in enumerate(problems, 1):
                decision = self.journal.decisions.get(problem)
                decision = decision or self._search(problem, candidates[problem], progress)
                self.table[problem] = decision.config
                write_table(self.table_path, self.table, self.gpu)
                self.console.print(f"[{number}/{len(problems)}] {_summary(decision)}")
        changed = sum(before.get(problem) != self.table[problem] for problem in problems)
        self.console.print(f"{changed} of {len(problems)} entries changed in {self.table_path}.")

    def _candidates(self, problem: Problem) -> list[Config]:
        """The first is the incumbent: what dispatch chooses today."""
        incumbent = choose_from(self.table, problem, self.gpu)
        return list(dict.fromkeys([incumbent, *shortlist(problem, self.gpu, self.tiles)]))

    def _search(self, problem: Problem, candidates: list[Config], progress: Progress) -> Decision:
        def show(trial: Trial) -> None:
            progress.advance(progress.task_ids[-1])
            if trial.refused:
                self.console.print(f"Refused {trial.config} for {problem}: {trial.refused}.")

        torch.cuda.empty_cache()
        try:
            bench = GpuBench(problem, self.gpu, self.device, self.timer)
            return search(problem, candidates, self.margin, bench, self.journal, show)
        except (torch.OutOfMemoryError, MemoryError):
            raise SearchError(
                f"{problem} does not fit in the GPU's free memory. Free some, or leave it out."
            ) from None


def _summary(decision: Decision) -> str:
    outcome = f"{decision.config}: {decision.seconds * 1e6:.1f} µs"
    if decision.config == decision.incumbent:
        return f"{decision.problem}: kept {outcome}"
    if decision.incumbent_seconds is None:
        return f"{decision.problem}: now {outcome}; {decision.incumbent} was refused"
    speedup = decision.incumbent_seconds / decision.seconds
    return f"{decision.problem}: now {outcome}, {speedup:.2f}× as fast as {decision.incumbent}"
