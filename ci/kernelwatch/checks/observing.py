"""Sketching all that a call produces, for a comparison with the other side's."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import hypot

import torch

from kernelwatch.checks.agreement import LATER_TOLERANCES, tolerance_between_revisions
from kernelwatch.checks.guards import POISON
from kernelwatch.checks.sketches import as_comparable, distance, sketch, with_repeat, with_variation
from kernelwatch.checks.trials import (
    Change,
    Trials,
    halved,
    repeats,
    rounded_otherwise,
    unless_refused,
)
from kernelwatch.internals.aten import stock_operators
from kernelwatch.observations import GROSS_NOISE, OUTPUT, Sketch, TensorPath
from kernelwatch.tensors.walking import Named, named_tensors
from kernelwatch.timing.workload import Workload

_FEWEST_VARIATIONS, _MOST_VARIATIONS, _ENOUGH_SECONDS = 3, 7, 2.0
# Another order of a sum flips far fewer integers than another rounding of every input does.
_SHARE_FOR_INTEGERS = 0.1


def observe_outputs(trials: Trials, *, thorough: bool) -> None:
    """Adds them to `trials.seen`. With a reference, the repeated calls have been made already."""
    workload, seen = trials.workload, trials.seen
    is_alone = workload.reference is None
    with trials.calling(0, 0) as trial:
        dtypes = {tensor.dtype for tensor in trial.given.tensors.values()}
    del trial
    # This goes before the sketches, as it shows a buffer that already held the right values.
    of_halves: Named = {}
    if is_alone:
        with unless_refused():
            of_halves = results_of(trials, 0, change=halved)

    def tolerance(output: torch.Tensor) -> float:
        given = workload.tolerance
        own = tolerance_between_revisions(output, dtypes) if given is None else given
        return own if is_alone else LATER_TOLERANCES * own

    firsts = []
    for number in range(2 if is_alone and not workload.fixed_inputs else 1):
        first, second = results_of(trials, number), results_of(trials, number, POISON)
        common = [name for name in first if name in second]
        seen.outputs.append({n: sketch(first[n], second[n], tolerance(first[n])) for n in common})
        firsts.append(first)
        del second
    if is_alone:
        for number in repeats(len(firsts), trials):
            later, sketches = results_of(trials, number), seen.outputs[number]
            for name in sketches.keys() & later.keys():
                sketches[name] = with_repeat(sketches[name], firsts[number][name], later[name])
        seen.follows_inputs = _follows_inputs(seen.outputs[0], firsts[0], of_halves)
    for number, first in enumerate(firsts if thorough else ()):
        with unless_refused():
            _vary(trials, number, first, None)
            if workload.tolerance is None:
                _vary(trials, number, first, rounded_otherwise)


def _vary(trials: Trials, number: int, first: Named, change: Change | None) -> None:
    """Finds how far the outputs move with other random numbers, and with `change`.

    A head that draws its numbers otherwise, or adds in another order, may be as far from base.
    """
    started, sketches = time.perf_counter(), trials.seen.outputs[number]
    for seed in range(1, _MOST_VARIATIONS + 1):
        varied = results_of(trials, number, change=change, seed=seed)
        for name in sketches.keys() & varied.keys():
            share = _SHARE_FOR_INTEGERS if change and not first[name].is_floating_point() else 1
            sketches[name] = with_variation(sketches[name], first[name], varied[name], share)
        if seed >= _FEWEST_VARIATIONS and time.perf_counter() - started > _ENOUGH_SECONDS:
            break


@contextmanager
def probing_trials(workload: Workload) -> Iterator[Trials]:
    """With new memory zeroed, so that padding is the same in each call, if the call allows that."""
    workload = replace(workload, objects=dict)  # their tensors move on from call to call
    trials = Trials(workload.for_checks(), watch_memory=True, guards=False)
    with stock_operators(), trials.keeping_fixed_inputs():
        try:
            results_of(trials, 0)
        except RuntimeError:  # as from a call that allocates pinned memory
            trials.watch_memory = False
        yield trials


def results_of(
    trials: Trials,
    number: int,
    fill: int = 0,
    *,
    change: Change | None = None,
    then: Change | None = None,
    seed: int = 0,
) -> Named:
    """What a call returns, the inputs that it writes, and the gradients that it leaves."""
    with trials.calling(number, fill, change=change, then=then, seed=seed) as trial:
        found = named_tensors({OUTPUT: trial.returned}, results=True)
        tensors, written = trial.given.tensors | trial.written, trials.seen.written
        if trials.workload.reference is not None and trial.returned is not None:
            # The reference has said what the result is, so an input of zeros is a workspace.
            written = {n for n, sums in trial.given.state.items() if n in written and sums.any()}
        found |= {name: tensor for name, tensor in tensors.items() if name in written}
        return {name: as_comparable(tensor) for name, tensor in (found | trial.others).items()}


def _follows_inputs(sketches: dict[TensorPath, Sketch], first: Named, other: Named) -> bool | None:
    gaps = [(s, distance(first[n], other[n])) for n, s in sketches.items() if n in other]
    if any(gap > GROSS_NOISE * (s.noise + s.tolerance * hypot(*s.norms)) for s, gap in gaps):
        return True
    # A result that varies from call to call may have come out the same by chance.
    return False if gaps and not any(gap or s.noise for s, gap in gaps) else None
