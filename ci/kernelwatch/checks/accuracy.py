"""A call's results beside the truest that can be had, on its own values and on harder ones."""

import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from math import dist, hypot, inf

import torch

from kernelwatch.checks.agreement import LATER_TOLERANCES, tolerance_between_revisions
from kernelwatch.checks.observing import probing_trials, results_of
from kernelwatch.checks.sketches import summed
from kernelwatch.checks.trials import CALL_SEED, Change, Trials, unless_refused
from kernelwatch.internals import dynamo
from kernelwatch.internals.triton import without_tuning
from kernelwatch.observations import CONTROL_VALUES, OWN_VALUES, Accuracy
from kernelwatch.tensors.contents import checksum
from kernelwatch.tensors.walking import Named, named_tensors, reached_from
from kernelwatch.timing.workload import Workload

_HALVES = (torch.float16, torch.bfloat16)
_NUDGE = 2**-12  # enough to change many a rounding to TF32, and too little to show a curve
_LEAST_GAIN = 0.01  # a truth that follows its inputs less has rounded them
_REORDERING = 2**-16, 2**-36  # what many roundings add up to, in float32 and in float64
_FEW, _NUDGES, _LIKE = 16, 4, 4
_MOST_OUTPUTS = 32
_LARGE, _TINY = 100.0, 1e-3
_LEVEL = 16  # of nearly constant values, so that no norm's epsilon hides their variance
_CONFIDENCE = 6.0  # a logit this far above all others together has a probability of 0.9975

Found = dict[tuple[str, str], Accuracy]  # by the kind of values, and the output


def accuracies(workload: Workload, enough_seconds: float) -> Iterator[Found]:
    """Those of its own values come first, since harder ones may make a kernel fault."""
    with probing_trials(workload) as trials, without_tuning(lambda *_: None):
        workload, started = trials.workload, time.perf_counter()
        given = list(named_tensors(workload.named(workload.first_inputs())).values())
        dtypes, varieties = {tensor.dtype for tensor in given}, _varieties(given)
        del given
        for truth in _truths(trials):
            with unless_refused():
                if found := _compared(trials, truth, dtypes, OWN_VALUES, None):
                    break
        else:
            return
        if _follows_the_seed(trials):
            found = {key: replace(each, is_random=True) for key, each in found.items()}
        yield found
        # The control is first, straight after a call that a cache of an input would remember.
        for name, change in varieties.items():
            with unless_refused():
                found = found | _compared(trials, truth, dtypes, name, change)
            is_controlled = any(values == CONTROL_VALUES for values, _ in found)
            if is_controlled:
                yield found
            if not is_controlled or time.perf_counter() - started > enough_seconds:
                return


def _follows_the_seed(trials: Trials) -> bool:
    sums = (checksum(results_of(trials, 0, seed=seed).values()) for seed in (0, 1, 0))
    return (first := next(sums)) != next(sums) and first == next(sums)


def _truths(trials: Trials) -> Iterator[Trials]:
    """The best first. The last is the call itself, which still shows NaN and coarse roundings."""
    call, reference = trials.workload.call, list(filter(None, [trials.workload.reference]))
    widening = partial(_wider, reached_from(call))
    yield from (trials.through(function, widening) for function in (*reference, call))
    yield from map(trials.through, reference)
    yield trials


def _wider(held: list[torch.Tensor], given: Named) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """The narrowest type among a call's tensors is the one that limits it."""
    tensors = {id(tensor): tensor for tensor in (*given.values(), *held)}.values()
    narrow = [t for t in tensors if t.dtype in _HALVES] or [
        t for t in tensors if t.dtype == torch.float32
    ]
    if not narrow or any(tensor.grad_fn for tensor in narrow):
        raise TypeError("It has nothing to widen, or a forward pass has saved narrow tensors.")
    pairs = []
    for tensor in narrow:
        dtype = torch.float32 if tensor.dtype in _HALVES else torch.float64
        span = 1 + sum(
            (n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
        )
        whole = tensor.detach().as_strided((span if tensor.numel() else 0,), (1,)).to(dtype)
        pairs.append((tensor, whole.as_strided(tensor.shape, tensor.stride())))
    return pairs


def _compared(
    trials: Trials, truth: Trials, dtypes: set[torch.dtype], values: str, change: Change | None
) -> Found:
    actual = results_of(trials, 0, change=change)
    with nullcontext() if truth is trials else dynamo.running_eagerly():
        true = results_of(truth, 0, change=change)
        # A few numbers may hardly move by chance.
        seeds = range(_NUDGES if any(tensor.numel() < _FEW for tensor in actual.values()) else 1)
        nudges = [partial(_nudged, seed=0, sign=-1), *(partial(_nudged, seed=n) for n in seeds)]
        redrawn = true if change else results_of(truth, 0, seed=1)
        nudged = [results_of(truth, 0, change=change, then=nudge) for nudge in nudges]
    found: Found = {}
    for name, got in actual.items():
        others = [each[name] for each in (true, *nudged) if name in each]
        if [t.shape for t in others] != [got.shape] * (1 + len(nudged)) or name.is_private:
            continue
        if len(found) < _MOST_OUTPUTS and got.is_floating_point() and got.numel():
            tolerance = LATER_TOLERANCES * tolerance_between_revisions(got, dtypes)
            found[values, str(name)] = each = _accuracy(got, others, tolerance, truth is not trials)
            if not change and _is_another_draw(each, redrawn.get(name)):
                found[values, str(name)] = replace(each, is_another_draw=True)
    return found


def _is_another_draw(found: Accuracy, redrawn: torch.Tensor | None) -> bool:
    """Whether the truth lies as far from the result as from its own next random numbers."""
    if redrawn is None or len(sums := summed(redrawn)[0]) != len(found.true_sums):
        return False
    scatter, error = (dist(each, found.true_sums) / found.norm for each in (sums, found.sums))
    return scatter > found.least and 1 / _LIKE < error / scatter < _LIKE


def _accuracy(
    got: torch.Tensor, others: list[torch.Tensor], tolerance: float, has_truth: bool
) -> Accuracy:
    """`others` are the truth, and the same with the inputs moved back and then forth."""
    (sums, _, specials), (true_sums, norms, true_specials) = summed(got), summed(others[0])
    back, *forth = (summed(each)[0] for each in others[1:])
    norm, middle = hypot(*norms) or 1.0, [(a + b) / 2 for a, b in zip(back, forth[0], strict=True)]
    gain = max(dist(true_sums, each) for each in forth) / norm / _NUDGE
    roughness = dist(middle, true_sums) / norm
    # A long sum follows its inputs little too, but smoothly.
    is_stuck = gain <= _LEAST_GAIN and roughness >= _LEAST_GAIN * gain * _NUDGE
    # One rounding errs by a fifth of a step. A truth of the same type hides base's own.
    is_wider = others[0].element_size() > got.element_size()
    rounding = torch.finfo(got.dtype).eps * (0.3 if is_wider else 0.55)
    return Accuracy(
        sums=sums,
        true_sums=true_sums,
        norm=norm,
        is_finite=not any(specials) or specials == true_specials,
        has_specials=any(specials),
        has_truth=has_truth,
        roughness=inf if is_stuck else roughness,
        least=max(rounding, _REORDERING[got.dtype == torch.float64] * max(gain, 1)),
        tolerance=tolerance,
    )


def _nudged(values: torch.Tensor, seed: int, sign: int = 1) -> torch.Tensor:
    source = torch.Generator(values.device).manual_seed(CALL_SEED + values.numel() + seed)
    steps = torch.empty_like(values).uniform_(-_NUDGE, _NUDGE, generator=source)
    return values.addcmul(values, steps, value=sign)


def _varieties(given: list[torch.Tensor]) -> dict[str, Change]:
    """Lone numbers, such as a scale or a loss's gradient, stay as they are."""
    integers = [tensor.clone() for tensor in given if tensor.dtype in (torch.int32, torch.int64)]
    changes: dict[str, Change] = {
        CONTROL_VALUES: _without_structure,
        "large values": lambda values: values * (_LARGE / min(2 * _magnitude(values), 1)),
        "tiny values": lambda values: values * _TINY,
        "nearly constant values": _nearly_constant,
        "rows with one dominant value": _with_dominant,
    }
    for labels in integers[:1]:
        changes["rows whose label's value is dominant"] = partial(_with_dominant, labels=labels)

    def of_many(change: Callable[[torch.Tensor], torch.Tensor]) -> Change:
        return lambda values: change(values) if values.numel() > 1 else values

    return {name: of_many(change) for name, change in changes.items()}


def _magnitude(values: torch.Tensor) -> float:
    """Between 0.01 and 1, so that neither zeros nor a mask's huge values set it."""
    return max(float(values.nan_to_num().abs().clamp(max=1).mean()), 1 / _LARGE)


def _without_structure(values: torch.Tensor) -> torch.Tensor:
    """Easy values, but not for a side that relies on zeros, signs or symmetry among them."""
    source = torch.Generator(values.device).manual_seed(CALL_SEED + values.numel())
    return values / 2 + torch.empty_like(values).uniform_(0, _magnitude(values), generator=source)


def _nearly_constant(values: torch.Tensor) -> torch.Tensor:
    spread = max(8 * torch.finfo(values.dtype).eps, 2**-10)
    return _LEVEL * (1 + values * (spread / values.float().std().clamp(min=1e-30)).to(values.dtype))


def _with_dominant(values: torch.Tensor, labels: torch.Tensor | None = None) -> torch.Tensor:
    rows = values.reshape(-1, values.shape[-1])
    if labels is None:
        places = rows.argmax(1)
    elif labels.numel() == len(rows):
        places = labels.to(rows.device).long().reshape(-1).clamp(0, rows.shape[1] - 1)
    else:
        return values
    top = rows.float().logsumexp(1, keepdim=True) + _CONFIDENCE
    return rows.scatter(1, places[:, None], top.to(rows.dtype)).view(values.shape)
