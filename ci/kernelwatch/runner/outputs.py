"""Whether a case's two sides were given the same task, and did the same with it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

from kernelwatch.observations import Observation
from kernelwatch.runner.measurement import Measurement, SideMeasurement
from kernelwatch.verdicts import outputs
from kernelwatch.worker.protocol import Failed, Reading
from kernelwatch_reports.comparison import Case

CONFIRMING_PROCESSES = 4  # a side


def input_difference(measurement: Measurement) -> str | None:
    """A sentence, if none of head's processes had inputs of the shapes and dtypes of base's."""
    base, head = measurement.base, measurement.head
    if not (base and head and base.case and head.case):
        return None
    same = base.case.benchmark.version == head.case.benchmark.version
    found = None
    for old, new in product(_readings(base), _readings(head)):
        if old.inputs is None or new.inputs is None:
            return None
        if not (found := outputs.input_difference(old.inputs, new.inputs, same_benchmark=same)):
            return None
    return found and f"The inputs differ, so the times are not compared: {found}"


def new_fault(measurement: Measurement) -> Failed | None:
    """Head's failure, if it does something that is a fault only because base does not."""
    if (pair := _first_observations(measurement)) is None:
        return None
    base, head = pair
    if head.stray_write and not base.stray_write:
        return Failed("wrong", head.stray_write)
    if head.stale and base.follows_inputs:
        return Failed("wrong", head.stale)
    # A script's closure can have no `reset`, so there it counts only as a differing output.
    if head.fixed_inputs or not (problem := outputs.overwritten_input(base, head)):
        return None
    return Failed("wrong", f"{problem} If that is meant, give the benchmark a `reset` for it.")


def output_difference(measurement: Measurement) -> str | None:
    """What one process a side suggests. It is reported only once others have confirmed it."""
    pair = _first_observations(measurement)
    return outputs.output_difference(*pair) if pair else None


def confirmations_for(measurements: Sequence[Measurement]) -> list[Measurement]:
    """For each case whose outputs seem to differ, a copy in which every process checks them."""
    for measurement in measurements:
        if len(measurement.live_sides) == 2 and output_difference(measurement):
            head, base = (SideMeasurement(side.source, side.case) for side in measurement.sides)
            copy = Measurement(measurement.name, measurement.params, head, base)
            copy.capture, copy.at_once = measurement.capture, measurement.at_once
            copy.checks_every_process, copy.is_peer = True, False
            measurement.confirmation = copy
    return [measurement.confirmation for measurement in measurements if measurement.confirmation]


def note_outputs(case: Case, measurement: Measurement, block_on: Sequence[str]) -> None:
    if case.verdict in ("wrong", "broken", "fixed", "removed"):
        return
    if reason := input_difference(measurement):
        case.verdict, case.reason, case.inputs_differ = "inconclusive", reason, True
    elif measurement.confirmation:
        head, base = map(_observations, measurement.confirmation.sides)
        if min(len(base), len(head)) < 2:
            # Nothing has cleared what the first processes showed, so that stands.
            case.output_differs = True
            case.notes.append(
                "Its output differs from base's in one process a side, and checking again "
                f"failed: {output_difference(measurement)}"
            )
            case.flaky |= any(side.outcome for side in measurement.confirmation.sides)
        elif not (difference := outputs.lasting_difference(base, head)):
            pass
        elif name := outputs.input_with_other_values(base, head):
            case.notes.append(f"The outputs are not compared, as {name} has other values on head.")
        else:
            case.output_differs = True
            case.notes.append(f"Its output differs from base's: {difference}")
    elif (pair := _first_observations(measurement)) and outputs.are_comparable(*pair):
        case.output_differs = None if outputs.output_difference(*pair) else False
    case.output_required = "output" in block_on


def _first_observations(measurement: Measurement) -> tuple[Observation, Observation] | None:
    seen = [side.first.seen for side in measurement.sides if side.first and side.first.seen]
    return (seen[1], seen[0]) if len(seen) == 2 and not input_difference(measurement) else None


def _observations(side: SideMeasurement) -> list[Observation]:
    return [reading.seen for reading in _readings(side) if reading.seen]


def _readings(side: SideMeasurement) -> list[Reading]:
    return side.waves[0] if side.waves else []
