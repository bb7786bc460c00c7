"""Whether a case's two sides gave the same output."""

from __future__ import annotations

from dataclasses import dataclass

from kernelwatch.observations import Observation
from kernelwatch.runner.cases import Variant
from kernelwatch.runner.decide.failures import Tries, tries_of
from kernelwatch.runner.decide.fingerprints import has_same_work
from kernelwatch.runner.decide.state import CaseState
from kernelwatch.runner.steps import Confirm
from kernelwatch.verdicts import outputs

CONFIRMING_PROCESSES = 4  # a side
_FEWEST_TO_CONFIRM = 2
_MOST_ROUNDS = 3
_NO_OUTPUT = "Its work differs, and its output was not seen. Let the timed function return it."


@dataclass(frozen=True)
class OutputVerdict:
    differs: bool | None = None  # None: not compared
    note: str | None = None
    is_flaky: bool = False
    is_unchecked: bool = False  # base has an output that head's could not be held to


def wants_confirming(state: CaseState) -> dict[Variant, int]:
    """Each variant's patience, if their outputs seem to differ and more processes can tell."""
    if len(state.live) < 2 or not state.output_difference:
        return {}
    rounds, tries, seen = _confirmation(state)
    is_enough = min(map(len, seen)) >= _FEWEST_TO_CONFIRM
    if is_enough or rounds >= _MOST_ROUNDS or any(each.outcome for each in tries.values()):
        return {}
    return {variant: each.patience for variant, each in tries.items()}


def compare_outputs(state: CaseState, *, is_faster: bool = False) -> OutputVerdict:
    rounds, tries, seen = _confirmation(state)
    if not rounds:
        if _is_seen_on_base_alone(state):
            return OutputVerdict(is_unchecked=True)  # the check's own note says why
        if _has_other_work(state, is_faster=is_faster) and _is_unseen(state):
            return OutputVerdict(note=_NO_OUTPUT, is_unchecked=True)
        is_clear = (pair := state.observations) and outputs.are_comparable(*pair)
        return OutputVerdict(False if is_clear and not state.output_difference else None)
    head, base = seen
    if min(len(base), len(head)) < _FEWEST_TO_CONFIRM:
        # Nothing has cleared what the first processes showed, so that stands.
        note = "Its output differs from base's in one process a side, and checking again failed"
        has_failed = any(each.outcome or each.failures for each in tries.values())
        return OutputVerdict(True, f"{note}: {state.output_difference}", has_failed)
    if not (difference := outputs.lasting_difference(base, head)):
        if passing := outputs.passing_difference(base, head):
            note = f"Its output differs from base's in some processes only: {passing}"
            return OutputVerdict(None, note, is_flaky=True)
        return OutputVerdict()
    unsure, difference = difference, outputs.lasting_difference(base, head, sure=True)
    if not difference:
        note = f"What it leaves behind differs from base's, which may be meant: {unsure}"
        return OutputVerdict(None, note, is_unchecked=True)
    name = outputs.input_with_other_values(base, head)
    if name and not (difference := outputs.lasting_difference(base, head, gross=True, sure=True)):
        note = f"The outputs are not compared, as {name} has other values on head."
        return OutputVerdict(None, note, is_unchecked=True)
    return OutputVerdict(True, f"Its output differs from base's: {difference}")


def worse_than_wrong_base(state: CaseState) -> str | None:
    """A base that fails its reference does not excuse a head that loses an output or gives NaN."""
    difference = (pair := state.observations) and outputs.output_difference(*pair, gross=True)
    return f"Base is wrong too, but not in this way: {difference}" if difference else None


def _is_seen_on_base_alone(state: CaseState) -> bool:
    base, head = (side and side.first for side in (state.base, state.head))
    if not (base and base.seen and any(base.seen.outputs) and head) or state.input_difference:
        return False
    return not (head.seen and head.seen.outputs)


def _has_other_work(state: CaseState, *, is_faster: bool) -> bool:
    """Without fingerprints, only the time of a call on tensors can show that."""
    if (is_same := has_same_work(state)) is not None:
        return not is_same
    pair = state.observations
    return is_faster and (not pair or bool(pair[0].values or pair[0].in_objects))


def _is_unseen(state: CaseState) -> bool:
    if state.is_peer or state.input_difference:
        return False
    if pair := state.observations:
        return not any(pair[0].outputs) or any(seen.is_partial for seen in pair)
    # Only checks that could not finish leave a note and nothing seen.
    head = state.head and state.head.first
    return bool(head and head.notes and not (head.seen or head.default_tolerances))


def _confirmation(state: CaseState) -> tuple[int, dict[Variant, Tries], list[list[Observation]]]:
    rounds = [samples for samples in state.samples if isinstance(samples.step, Confirm)]
    variants = state.plan.variants
    seen = [[r.seen for s in rounds for r in s.readings(variant) if r.seen] for variant in variants]
    return len(rounds), tries_of(variants, rounds), seen
