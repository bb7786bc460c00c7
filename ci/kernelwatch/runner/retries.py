"""One failure is not a fact: when a side tries a case again, and when it has failed for good."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path

from kernelwatch.caches import cache_folder
from kernelwatch.errors import MachineFault
from kernelwatch.runner.measurement import Measurement, SideMeasurement
from kernelwatch.worker.protocol import Failed, Reading, Skipped

# A side has failed for good after this many strikes in a row. A slow failure counts for more.
_STRIKES = 5
# Once a case is known to be flaky, a run of failures proves much less.
_STRIKES_IF_FLAKY = 20
_MOST_FAILURES = 60  # in a row or not, so that sides which never pass together come to an end
_WEIGHTS = {"error": 1, "wrong": 1, "memory": 2, "crash": 2, "killed": 2, "timeout": 3}
_CHECKS_OF_A_WRONG_BASE = 3
_FULL_DISK_BYTES = 1 << 20


def note_result(side: SideMeasurement, result: Reading | Failed | Skipped, is_base: bool) -> None:
    """Takes in what one process made of the case."""
    if isinstance(result, Reading):
        side.unfinished_wave.append(result)
        side.passes, side.strikes = side.passes + 1, 0
        return
    if side.outcome is not None:
        return
    if isinstance(result, Skipped) and side.passes:
        result = Failed("error", f"It was skipped: {result.reason}")
    # A race may spoil an output only now and then, so head's wrong output always counts.
    is_final = isinstance(result, Failed) and result.kind == "wrong" and not is_base
    if isinstance(result, Skipped) or result.kind not in _WEIGHTS or is_final:
        side.outcome = result
        return
    side.failures.append(result)
    side.strikes += _WEIGHTS[result.kind]
    # Most failures are lasting, so the first one spares the rest of the wave.
    if _has_struck_out(side) or (len(side.failures) == 1 and not side.passes):
        side.outcome = result


def second_try(measurement: Measurement) -> Measurement | None:
    """The part of the case whose failure is still in doubt, made ready to run again."""
    if not (doubted := _reopen(measurement)):
        return None
    head, base = (s if s in doubted else None for s in (measurement.head, measurement.base))
    return replace(measurement, head=head, base=base, is_urgent=True)


def starts_again(measurement: Measurement, retried: Measurement | None) -> bool:
    """Whether both sides need a new first wave, after `retried` has had its second try."""
    reopened = _reopen(measurement)
    if wrong := _doubtfully_wrong(measurement):
        for side in wrong:
            side.failures += filter(None, [side.failure])
            side.outcome, side.passes = None, 0
    # A side that recovered alone was not measured beside the other.
    recovered = retried and len(retried.sides) == len(retried.live_sides) == 1
    live = measurement.live_sides
    lacks_wave = any(side.failures for side in live) and not measurement.waves_done
    if not (reopened or wrong or lacks_wave or (recovered and len(live) == 2)):
        return False
    for side in live:
        side.waves.clear()
    measurement.is_urgent = True
    return True


def refuse_fault_of_machine(outcome: object, scratch: Path) -> None:
    """Such a failure says nothing about either revision."""
    if not isinstance(outcome, Failed):
        return
    if outcome.kind == "machine":
        raise MachineFault(
            f"The machine failed while a benchmark ran: {outcome.message.rstrip('.')}.",
            "Check its disks and its GPU with `kernelwatch doctor`, and run again.",
        )
    refuse_full_disk(scratch)


def refuse_full_disk(scratch: Path) -> None:
    """A full disk also shows as a crash, or as a compiler's error that does not name it."""
    for folder in (scratch, cache_folder()):
        usage = shutil.disk_usage(folder)
        if usage.total and usage.free < _FULL_DISK_BYTES:
            raise MachineFault(f"The disk that holds {folder} is full.", "Free some space.")


def _has_struck_out(side: SideMeasurement) -> bool:
    limit = _STRIKES_IF_FLAKY if side.is_flaky or side.is_case_flaky else _STRIKES
    return side.strikes >= limit or len(side.failures) >= _MOST_FAILURES


def _reopen(measurement: Measurement) -> list[SideMeasurement]:
    """Takes back the outcome of each side that has not failed often enough."""
    is_flaky, doubted = any(side.is_flaky for side in measurement.sides), []
    for side in measurement.sides:
        side.is_case_flaky = is_flaky
        if side.strikes and side.outcome is side.failures[-1] and not _has_struck_out(side):
            side.outcome = None
            doubted.append(side)
    return doubted


def _doubtfully_wrong(measurement: Measurement) -> list[SideMeasurement]:
    """A wrong base excuses head, so it is checked again, and then so is a wrong head."""
    base = measurement.base
    if base is None or not any(f and f.kind == "wrong" for f in (base.failure, *base.failures)):
        return []
    return [
        side
        for side in measurement.sides
        if side.failure and side.failure.kind == "wrong"
        if sum(f.kind == "wrong" for f in side.failures) < _CHECKS_OF_A_WRONG_BASE - 1
    ]
