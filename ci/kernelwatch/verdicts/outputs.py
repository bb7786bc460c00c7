"""Comparing what two sides' processes saw of a case's inputs and outputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import permutations, product
from math import inf, prod
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelwatch.observations import (
    GROSS_NOISE,
    OUTPUT,
    WORST_PART,
    Layouts,
    Observation,
    Sketch,
    TensorPath,
    describe_blocks,
)

_SUMMING_ERROR = 1e-12  # of the sketches themselves, relative
_SCATTERS = 3  # head may lie this many times as far from base as base's own variations do
_FEWEST_SIZES = 4
_GROSS = ("form", "lost", "finite")

_Outputs = dict[TensorPath, Sketch]
_Marks = NDArray[np.bool_]  # one for each block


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


def output_difference(base: Observation, head: Observation, *, gross: bool = False) -> str | None:
    """A sentence on how head's output differs from base's in these two processes, or None.

    A `gross` difference is one that other values in the inputs would not explain.
    """
    return _first(_differences(base, head), gross)


def lasting_difference(
    base: Sequence[Observation],
    head: Sequence[Observation],
    *,
    gross: bool = False,
    sure: bool = False,
) -> str | None:
    """One that every pair of processes shows, and that base's do not show among themselves.

    Unseeded weights, or memory that nothing has written, differ between any two processes. They
    excuse only the outputs that they reach, and only their values. A `sure` one is not
    explained by another way to keep an object's state, or by a move to or from native code.
    """
    first, *others = (_differences(*pair) for pair in product(base, head))
    own = {key for pair in permutations(base, 2) for key in _differences(*pair)}
    lasting = {
        key: sentence
        for key, sentence in first.items()
        if key not in own and all(key in other for other in others)
        if not (own and key.is_by_chance)
    }
    for name in base[0].outputs[0] if own and base[0].outputs else ():
        old, new = ([s.outputs[0].get(name) for s in side if s.outputs] for side in (base, head))
        problem = _difference_in_size(name, [*filter(None, old)], [*filter(None, new)])
        if problem and name.is_result:
            lasting[_Aspect(name, "size")] = problem
    if sure:
        lasting = {k: v for k, v in lasting.items() if _is_sure(k, base[0], head[0])}
    return _first(lasting, gross)


def passing_difference(base: Sequence[Observation], head: Sequence[Observation]) -> str | None:
    """One in only some of head's processes, while all of base's agree, as from a race."""
    if any(_differences(*pair) for pair in permutations(base, 2)):
        return None
    return next(filter(None, (lasting_difference(base, [seen]) for seen in head)), None)


def input_with_other_values(base: Sequence[Observation], head: Sequence[Observation]) -> str | None:
    """An input that is only read, whose values are alike within each side but not between them."""
    written = {name for seen in (*base, *head) for name in seen.written}
    for name in head[0].values:
        old, new = ({seen.values.get(name) for seen in side} for side in (base, head))
        if len(old) == len(new) == 1 and old not in (new, {None}) and name not in written:
            return str(name)
    return None


class _Aspect(NamedTuple):
    """What differs, by which the differences that several processes show are matched."""

    name: TensorPath | None
    kind: Literal["form", "lost", "finite", "values", "size", "behaviour"]
    is_by_chance: bool = False  # a lone number, on which unseeded processes may happen to agree


def _is_sure(key: _Aspect, base: Observation, head: Observation) -> bool:
    if key.name is None or key.kind == "finite":
        return True
    if key.name in base.in_objects:
        return base.in_objects[key.name] and key.kind != "form"
    has_others = base.outputs[0].keys() != head.outputs[0].keys()
    return not (key.name[0] == OUTPUT and has_others and base.unclear_calls != head.unclear_calls)


def _first(differences: dict[_Aspect, str], gross: bool) -> str | None:
    return next((s for key, s in differences.items() if key.kind in _GROSS or not gross), None)


def _differences(base: Observation, head: Observation) -> dict[_Aspect, str]:
    found: dict[_Aspect, str] = {}
    if head.fixed_inputs and (overwritten := overwritten_input(base, head)):
        found[_Aspect(None, "form")] = overwritten
    for number, (old, new) in enumerate(zip(base.outputs, head.outputs, strict=False)):
        for name in new | old:
            if name in old and name in new:
                is_state = name in base.in_objects
                problems = list(_of_one_output(name, old[name], new[name], is_state))
            else:
                problems = list(_of_missing_output(name, old, new, head))
            if problems and name in old and _has_moved(name, old, new):
                continue
            for key, problem in problems:
                found.setdefault(key, f"On a second input set, {problem}" if number else problem)
    if base.follows_inputs and head.follows_inputs is False:
        stale = "it stays the same when the inputs' values change, and base's does not."
        found[_Aspect(None, "behaviour")] = stale
    elif head.timed_problem and are_comparable(base, head) and not base.timed_problem:
        found[_Aspect(None, "behaviour")] = head.timed_problem
    return found


def _of_missing_output(
    name: TensorPath, old: _Outputs, new: _Outputs, head: Observation
) -> Iterator[tuple[_Aspect, str]]:
    key = _Aspect(name, "form")
    if name not in old:
        # Head may use a workspace that base does not, or give its own objects more fields.
        if name[0] == OUTPUT and not name.is_attribute:
            yield key, f"{name} is missing on base."
    elif not name.is_result:
        if not name.is_attribute or (name in head.values and not name.is_private):
            yield key, f"base writes its input {name}, and head does not."
    elif not (name.is_private and any(other[: len(name.owner)] == name.owner for other in new)):
        # A weight that head still has under that name has not been renamed or fused.
        key = _Aspect(name, "lost") if name in head.in_objects else key
        yield key, f"{name} is missing on head."


def _has_moved(name: TensorPath, old: _Outputs, new: _Outputs) -> bool:
    """Whether head has these values under another name, where the name is the project's affair."""
    if name.is_numbered:
        others = [sketch for other, sketch in new.items() if other.is_numbered]
    elif name.is_attribute and name not in new:
        others = [sketch for other, sketch in new.items() if other not in old]
    else:
        return False
    return any(not any(_of_one_output(name, old[name], other)) for other in others)


def _of_one_output(
    name: TensorPath, old: Sketch, new: Sketch, is_state: bool = False
) -> Iterator[tuple[_Aspect, str]]:
    # Its shape or its NaNs change from call to call, or it is a workspace that holds anything.
    is_result = name.is_result or is_state
    if old.noise == inf or (old.unsteady and not is_result):
        return
    if (old.shape, old.dtype) != (new.shape, new.dtype):
        layouts = [f"{sketch.dtype}{list(sketch.shape)}" for sketch in (old, new)]
        yield _Aspect(name, "form"), f"{name} is {layouts[0]} on base and {layouts[1]} on head."
        return
    values = _Aspect(name, "values", is_by_chance=prod(old.shape) == 1)
    if new.unsteady and not old.unsteady and new.noise > _SCATTERS * old.scatter:
        yield values, f"{name} changes from call to call, and base's does not. {new.unsteady}"
    more_unwritten = np.subtract(new.unwritten, old.unwritten)
    is_defined = more_unwritten == 0  # head may write what it likes where base wrote nothing
    specials = ~np.isclose(old.specials, new.specials) & is_defined
    if (more_unwritten > 0).any() and not old.unsteady:
        places = _places(more_unwritten > 0, old)
        yield _Aspect(name, "lost"), f"{name} is left unwritten where base writes it, in {places}."
    # Where base has some of its own, their places may follow the values.
    if specials.any() and not (old.unsteady and any(old.specials)):
        key = values if any(old.specials) else _Aspect(name, "finite")
        yield key, f"{name} has NaN or infinity in other places, in {_places(specials, old)}."
    # If base's own calls disagree, only the size of its values is left to hold head to.
    if not old.unsteady and (problem := _difference_in_values(old, new, is_defined)):
        yield values, f"{name} {problem}."
    if (
        is_result
        and (old.unsteady or old.scatter)
        and (problem := _difference_in_size(name, [old], [new]))
    ):
        yield _Aspect(name, "size"), problem


def _difference_in_values(old: Sketch, new: Sketch, is_defined: _Marks) -> str | None:
    # The norms show an offset of all elements, which the weights of a short block may cancel.
    both = np.abs([np.subtract(old.sums, new.sums), np.subtract(old.norms, new.norms)])
    both = np.where(is_defined, both, 0)
    gaps, gap = both.max(axis=0, initial=0), np.linalg.norm(both, axis=1).max()
    tolerance = max(old.tolerance, _SUMMING_ERROR)
    noise, norm = old.noise + new.noise, np.linalg.norm(old.norms)
    # Each side may be a whole tolerance from the exact result.
    allowed = max(2 * tolerance * norm + GROSS_NOISE * noise, _SCATTERS * old.scatter)
    in_a_block = WORST_PART * tolerance * max(old.norms, default=0) + GROSS_NOISE * noise
    far_off = gaps > max(in_a_block, _SCATTERS * old.block_scatter)
    if not (gap > allowed or far_off.any()):
        return None
    # Some block is at least this far off. Rounding errors pass that too, so look higher first.
    bound = min(allowed / np.sqrt(len(gaps)), gaps.max())
    off = next(m for m in (gaps > WORST_PART * bound, gaps > bound, far_off) if m.any())
    error = f"by a relative error of about {gap / norm:.2g}, " if norm else ""
    return f"is off {error}in {_places(off, old)}"


def _difference_in_size(name: TensorPath, base: list[Sketch], head: list[Sketch]) -> str | None:
    """Values that are random still have a norm, which varies little from one draw to the next."""
    old, new = ([size for sketch in side for size in sketch.sizes] for side in (base, head))
    if len(old) < _FEWEST_SIZES or not new or prod(base[0].shape) == 1:
        return None
    if sum(base[0].unwritten) != sum(head[0].unwritten):
        return None
    gap = max(min(new) - max(old), min(old) - max(new))
    spread = np.ptp(old) + min(np.ptp(new), np.ptp(old))
    if gap <= _SCATTERS * spread + 2 * max(base[0].tolerance, _SUMMING_ERROR) * max(old):
        return None
    return f"{name} has a norm of about {new[0]:.4g} on head, and of {old[0]:.4g} on base."


def _places(marked: _Marks, sketch: Sketch) -> str:
    return describe_blocks(np.flatnonzero(marked).tolist(), sketch.block, sketch.shape)
