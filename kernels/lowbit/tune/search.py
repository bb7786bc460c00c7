"""The search for one problem: screen every candidate, then hold a play-off among the best."""

from collections.abc import Callable, Sequence
from statistics import median
from typing import Protocol

import torch
from triton.errors import TritonError

from lowbit.gemm.config import Config
from lowbit.gemm.problem import Problem
from lowbit.tune.journal import Decision, Journal, Trial

# Of the largest output. Rounding and fast accumulation stay under a third of this.
MAX_ERROR = 0.03
_SCREENING_SAMPLES = 2
_FINALISTS = 3
_PLAYOFF_ROUNDS = 6


class Bench(Protocol):
    def error(self, config: Config) -> float: ...

    def seconds(self, config: Config) -> float: ...


class SearchError(ValueError):
    """The search cannot go on; the message says why and what to do."""


def search(
    problem: Problem,
    candidates: Sequence[Config],
    margin: float,
    bench: Bench,
    journal: Journal,
    on_trial: Callable[[Trial], None] = lambda trial: None,
) -> Decision:
    """The first candidate is the incumbent. It stays unless it is refused or clearly beaten."""
    incumbent = candidates[0]
    screened: dict[Config, float] = {}
    for config in candidates:
        trial = journal.trials.get((problem, config)) or _screen(problem, config, bench, journal)
        if trial.seconds is not None:
            screened[config] = trial.seconds
        on_trial(trial)
    if not screened:
        raise SearchError(f"no candidate gave the right result for {problem}; see {journal.path}")

    finalists = sorted(screened, key=screened.__getitem__)[:_FINALISTS]
    if incumbent in screened and incumbent not in finalists:
        finalists.append(incumbent)
    samples = _play_off(finalists, bench)
    defended = samples.get(incumbent)
    winners = [c for c in finalists if not defended or _beats(samples[c], defended, margin)]
    winner = min(winners, key=lambda config: median(samples[config]), default=incumbent)
    before = median(defended) if defended else None
    decision = Decision(problem, winner, median(samples[winner]), incumbent, before)
    journal.record(decision)
    return decision


def _screen(problem: Problem, config: Config, bench: Bench, journal: Journal) -> Trial:
    trial = Trial(problem, config)
    try:
        error = bench.error(config)
        if error <= MAX_ERROR:
            trial.seconds = min(bench.seconds(config) for _ in range(_SCREENING_SAMPLES))
        else:
            trial.refused = f"wrong result (error {error:.2g})"
    except TritonError as failure:
        trial.refused = f"does not build ({type(failure).__name__})"
    except torch.AcceleratorError as failure:
        # A fault ruins this process's CUDA context, so only a new process can go on.
        trial.refused = f"faulted ({str(failure).splitlines()[0]})"
        journal.record(trial)
        raise SearchError(
            f"{config} {trial.refused} on {problem}. Run the command again to go on without it."
        ) from None
    journal.record(trial)
    return trial


def _play_off(finalists: list[Config], bench: Bench) -> dict[Config, list[float]]:
    """Fresh samples, because the best of many screening times is biased low.

    The order reverses each round, so that a GPU that is warming up favours nobody.
    """
    samples: dict[Config, list[float]] = {config: [] for config in finalists}
    for round_ in range(_PLAYOFF_ROUNDS):
        for config in finalists[:: -1 if round_ % 2 else 1]:
            samples[config].append(bench.seconds(config))
    return samples


def _beats(challenger: list[float], incumbent: list[float], margin: float) -> bool:
    """Faster by the margin in the median round, and ahead in all rounds but one."""
    speedups = [old / new for old, new in zip(incumbent, challenger, strict=True)]
    return median(speedups) > 1 + margin and sum(speedup <= 1 for speedup in speedups) <= 1
