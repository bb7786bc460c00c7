"""Comparing what two sides' processes saw of a case's inputs and outputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import combinations, product

import numpy as np

from kernelwatch.observations import (
    GROSS_NOISE,
    WORST_PART,
    Layouts,
    Observation,
    Sketch,
    TensorPath,
    describe_blocks,
)

_SUMMING_ERROR = 1e-12  # of the sketches themselves, relative


def input_difference(base: Layouts, head: Layouts, *, same_benchmark: bool) -> str | None:
    """A sentence on how the sides' inputs differ in shape or dtype, or None."""
    # An object of the project's may gain or lose a tensor without its task changing.
    shared = base.keys() & head.keys()
    base, head = (
        {name: layout for name, layout in side.items() if name in shared or not name.is_attribute}
        for side in (base, head)
    )
    old, new = Counter(base.values()), Counter(head.values())
    # Two versions of a benchmark may pass the same data, and a workspace more or less.
    if old == new or (not same_benchmark and (old <= new or new <= old)):
        return None
    name = next(name for name in head | base if base.get(name) != head.get(name))
    return f"{name} is {base.get(name, 'missing')} on base and {head.get(name, 'missing')} on head."


def lasting_input_difference(
    base: Sequence[Layouts | None], head: Sequence[Layouts | None], *, same_benchmark: bool
) -> str | None:
    """One that every pair of processes shows."""
    found = None
    for old, new in product(base, head):
        if old is None or new is None:
            return None
        if not (found := input_difference(old, new, same_benchmark=same_benchmark)):
            return None
    return found


def new_fault(base: Observation, head: Observation) -> str | None:
    """A sentence, if head does something that is a fault only because base does not."""
    if head.stray_write and not base.stray_write:
        return head.stray_write
    if head.stale and base.follows_inputs:
        return head.stale
    # A script's closure can have no `reset`, so there it counts only as a differing output.
    if head.fixed_inputs or not (problem := overwritten_input(base, head)):
        return None
    return f"{problem} If that is meant, give the benchmark a `reset` for it."


def overwritten_input(base: Observation, head: Observation) -> str | None:
    """A sentence on an input that head spoils and base leaves alone, or None."""
    for name, places in head.overwritten.items():
        if name in base.values and name not in base.written and not name.is_private:
            return f"The call overwrites its input {name}, which base leaves alone: {places}."
    return None


def are_comparable(base: Observation, head: Observation) -> bool:
    """Whether they show enough for the lack of a difference to mean something."""
    sketches = [sketch for outputs in base.outputs for sketch in outputs.values()]
    return bool(head.outputs) and any(not sketch.unsteady for sketch in sketches)


def output_difference(base: Observation, head: Observation) -> str | None:
    """A sentence on how head's output differs from base's in these two processes, or None."""
    if head.fixed_inputs and (overwritten := overwritten_input(base, head)):
        return overwritten
    for number, (old, new) in enumerate(zip(base.outputs, head.outputs, strict=False)):
        for name in new | old:
            if problem := _difference(name, old.get(name), new.get(name), base.written):
                return f"On a second input set, {problem}" if number else problem
    if base.follows_inputs and head.follows_inputs is False:
        return "it stays the same when the inputs' values change, and base's does not."
    return head.timed_problem if are_comparable(base, head) and not base.timed_problem else None


def lasting_difference(base: Sequence[Observation], head: Sequence[Observation]) -> str | None:
    """One that every pair of processes shows, while base's processes agree with each other.

    Unseeded weights, or memory that nothing has written, differ between any two processes.
    """
    found = [output_difference(*pair) for pair in product(base, head)]
    if not all(found) or any(output_difference(*pair) for pair in combinations(base, 2)):
        return None
    return found[0]


def input_with_other_values(base: Sequence[Observation], head: Sequence[Observation]) -> str | None:
    """An input that is only read, whose values are alike within each side but not between them."""
    written = {name for seen in (*base, *head) for name in seen.written}
    for name in head[0].values:
        old, new = ({seen.values.get(name) for seen in side} for side in (base, head))
        if len(old) == len(new) == 1 and old not in (new, {None}) and name not in written:
            return str(name)
    return None


def _difference(
    name: TensorPath, old: Sketch | None, new: Sketch | None, written: set[TensorPath]
) -> str | None:
    if old is None or new is None:
        # Head may use a workspace that base does not, or change the fields of its own objects.
        if name.is_attribute or (old is None and name[0] != "output"):
            return None
        if name in written:
            return f"base writes its input {name}, and head does not."
        return f"{name} is missing on {'head' if old else 'base'}."
    if old.unsteady:  # base's own calls disagree, so there is nothing to hold head to
        return None
    if (old.shape, old.dtype) != (new.shape, new.dtype):
        layouts = [f"{sketch.dtype}{list(sketch.shape)}" for sketch in (old, new)]
        return f"{name} is {layouts[0]} on base and {layouts[1]} on head."
    if new.unsteady:
        return f"{name} changes from call to call, and base's does not. {new.unsteady}"
    problem = _difference_in_values(old, new)
    return problem and f"{name} {problem}."


def _difference_in_values(old: Sketch, new: Sketch) -> str | None:
    def places(marked: np.typing.NDArray[np.bool_]) -> str:
        return describe_blocks(np.flatnonzero(marked).tolist(), old.block, old.shape)

    more_unwritten = np.subtract(new.unwritten, old.unwritten)
    if (more_unwritten > 0).any():
        return f"is left unwritten where base writes it, in {places(more_unwritten > 0)}"
    is_defined = more_unwritten == 0  # head may write what it likes where base wrote nothing
    specials = ~np.isclose(old.specials, new.specials) & is_defined
    if specials.any():
        return f"has NaN or infinity in other places, in {places(specials)}"
    # The norms show an offset of all elements, which the weights of a short block may cancel.
    both = np.abs([np.subtract(old.sums, new.sums), np.subtract(old.norms, new.norms)])
    both = np.where(is_defined, both, 0)
    gaps, gap = both.max(axis=0, initial=0), np.linalg.norm(both, axis=1).max()
    tolerance = max(old.tolerance, _SUMMING_ERROR)
    noise, norm = old.noise + new.noise, np.linalg.norm(old.norms)
    # Each side may be a whole tolerance from the exact result.
    allowed = 2 * tolerance * norm + GROSS_NOISE * noise
    far_off = gaps > WORST_PART * tolerance * max(old.norms, default=0) + GROSS_NOISE * noise
    if not (gap > allowed or far_off.any()):
        return None
    # Some block is at least this far off. Rounding errors pass that too, so look higher first.
    bound = min(allowed / np.sqrt(len(gaps)), gaps.max())
    off = next(m for m in (gaps > WORST_PART * bound, gaps > bound, far_off) if m.any())
    error = f"by a relative error of about {gap / norm:.2g}, " if norm else ""
    return f"is off {error}in {places(off)}"
