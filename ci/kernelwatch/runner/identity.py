"""Setting aside the cases whose GPU work is the same on both sides, before any wave.

A copy of each case is fingerprinted, checked and briefly timed in one process a side. If all of
that agrees, the case takes the copy's readings and is finished. Otherwise they are dropped, so no
reading that helped to choose a case takes part in its verdict, and no fault of the fingerprint's
can break it.
"""

from __future__ import annotations

import filecmp
import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from msgspec.structs import replace as replace_fields

from kernelwatch.fingerprints.fingerprint import NO_GRAPH, OTHER_OUTPUTS, difference
from kernelwatch.metrics import METRICS
from kernelwatch.runner.context import Run
from kernelwatch.runner.footprints import remembered_footprints
from kernelwatch.runner.judge import Judge
from kernelwatch.runner.lanes import run_in_lanes
from kernelwatch.runner.measurement import Measurement
from kernelwatch.runner.outputs import output_difference
from kernelwatch.runner.pacing import differ
from kernelwatch.runner.processes import core_count
from kernelwatch.runner.waves import run_once
from kernelwatch.worker.protocol import Reading
from kernelwatch_reports.comparison import Case
from kernelwatch_reports.render.formatting import count_of

_NO_GPU = "It has no fingerprint, because there is no GPU."
_TROUBLED = "It did not run cleanly on both sides, so their work was not compared."
_SAME_WORK = "The sides give the GPU the same work, but"
_STALL_MARGIN = 0.25
# A wave that can prove a change costs about twice as much as the usual first one.
_SHARE_WORTH_A_LARGER_WAVE = 1 / 3


def set_identical_aside(run: Run, measurements: Sequence[Measurement], judge: Judge) -> Judge:
    """Marks them `is_identical`, and returns the judge for the cases that are left."""
    if run.options.measure_all or run.options.quick:
        return judge
    paired = [measurement for measurement in measurements if len(measurement.live_sides) == 2]
    candidates = list(filter(_may_have_fingerprint, paired)) if run.device.identity else []
    for measurement in set(paired) - set(candidates):
        measurement.measured_because = NO_GRAPH if run.device.identity else _NO_GPU
    if not candidates:
        return judge
    with run.workers.taking_fingerprints():
        title = f"Comparing the GPU work of {count_of(len(candidates), 'case')}"
        moved, edited = _compare(run, candidates, judge, title, checks_base=False)
        if edited:
            title = f"Checking base's {count_of(len(edited), 'case')} against its own reference"
            moved += _compare(run, edited, judge, title, checks_base=True)[0]
    left = sum(map(judge.wants_wave, measurements))
    identical = sum(measurement.is_identical for measurement in candidates)
    run.progress.say(f"  {identical:,} identical, {left:,} left to measure")
    plan = judge.plan.for_share(max(left, 1) / len(measurements))
    if moved >= _SHARE_WORTH_A_LARGER_WAVE * left:
        plan = plan.decisive_at_once(run.config.settings.workers)
    return replace(judge, plan=plan)


def measure_with_fingerprints(
    run: Run, measurements: Sequence[Measurement], size: int
) -> list[Measurement]:
    """Gives one revision's GPU cases their wave. Returns the cases that still need one."""
    copies = {
        m: m.afresh() for m in measurements if run.device.identity and _may_have_fingerprint(m)
    }
    if copies:
        title = f"Measuring {count_of(len(copies), 'case')} on the GPU"
        due = list(copies.values())
        with run.workers.taking_fingerprints(), remembered_footprints(run, due) as footprints:
            # With cores to spare, no worker need go ahead to compile or to show how many fit.
            for copy in due if core_count() >= 2 * size else ():
                copy.footprint = footprints.get(copy.label)
            run_once(run, due, size, title)
    for measurement, copy in copies.items():
        _learn(measurement, copy)
        if not _is_troubled(copy):
            measurement.head = copy.head
    return [m for m in measurements if m.live_sides and not m.waves_done]


def disagreement(base: Reading, head: Reading, threshold: float) -> str | None:
    """A sentence on why one reading a side is not enough, or None if it is."""
    if reason := difference(base.fingerprint, head.fingerprint):
        return reason
    # `unchanged` promises to rule out twice the threshold.
    if _times_differ(base, head, 2 * threshold):
        return f"{_SAME_WORK} their brief timings disagreed."
    if _unevenness(head) > _unevenness(base) * (1 + _STALL_MARGIN):
        return f"{_SAME_WORK} some of head's calls took far longer than the rest."
    if base.inputs != head.inputs:
        return f"{_SAME_WORK} their inputs differ."
    for metric in METRICS:
        if not metric.alike(base.metrics.get(metric.name, 0), head.metrics.get(metric.name, 0)):
            return f"{_SAME_WORK} their {metric.name.replace('_', ' ')} differs."
    return None


def note_identity(case: Case, measurement: Measurement) -> None:
    """Finishes the report's case. One process a side gives figures, but no interval."""
    case.measured_because = measurement.measured_because
    if measurement.is_identical:
        case.identical, case.verdict, case.reason, case.interval = True, "unchanged", None, None
        case.metrics = [replace_fields(m, verdict="unchanged", interval=None) for m in case.metrics]


def _may_have_fingerprint(measurement: Measurement) -> bool:
    infos = [side.case and side.case.benchmark for side in measurement.sides]
    return all(info and (info.is_kernel or info.uses_kernel_fixture) for info in infos)


def _compare(
    run: Run, measurements: list[Measurement], judge: Judge, title: str, *, checks_base: bool
) -> tuple[int, list[Measurement]]:
    """Returns how many cases seem to have changed, and those whose base must be checked too."""
    copies = {measurement: measurement.afresh() for measurement in measurements}
    for measurement, copy in copies.items():
        copy.brief_margin = judge.rules(measurement).threshold("graph")
        copy.checks_base = checks_base
    try:
        run_in_lanes(run, list(copies.values()), title)
    finally:  # an interrupted run reports what it finished
        edited = [m for m, copy in copies.items() if not checks_base and _has_other_reference(copy)]
        moved = sum(_settle(m, copy) for m, copy in copies.items() if m not in edited)
    return moved, edited


def _has_other_reference(copy: Measurement) -> bool:
    """Of a case whose work is the same. Unless it has, head's check speaks for base as well."""
    head, base = copy.sides
    if _is_troubled(copy) or not (head.first and base.first):
        return False
    folders = list(zip(head.source.rules.own_code, base.source.rules.own_code, strict=False))

    def is_same(file: str) -> bool:
        twins = (old + file.removeprefix(new) for new, old in folders if file.startswith(new))
        twin = next(twins, "")
        return Path(twin).is_file() and filecmp.cmp(file, twin, shallow=False)

    is_alike = not difference(base.first.fingerprint, head.first.fingerprint)
    return is_alike and not all(map(is_same, head.first.reference_files))


def _settle(measurement: Measurement, copy: Measurement) -> bool:
    """Returns whether the case is left to measure, and seems to have changed."""
    _learn(measurement, copy)
    if copy.is_spared and not _is_troubled(copy):  # a script's peer gets no more than this anyway
        measurement.is_spared, measurement.is_untimed = True, copy.is_untimed
        measurement.head, measurement.base = copy.head, copy.base
        return False
    head, base = (side.first for side in copy.sides)
    if _is_troubled(copy):
        measurement.measured_because = _TROUBLED if measurement.capture else NO_GRAPH
    elif base and head and (threshold := copy.brief_margin) is not None:
        measurement.measured_because = disagreement(base, head, threshold)
        if output_difference(copy):  # a pytest test's own checks have run
            measurement.measured_because = measurement.measured_because or OTHER_OUTPUTS
        if measurement.measured_because:
            return _times_differ(base, head, threshold)
        measurement.is_identical, measurement.head, measurement.base = True, copy.head, copy.base
    return False


def _learn(measurement: Measurement, copy: Measurement) -> None:
    """Keeps what holds whether or not the copy's readings are kept."""
    if copy.fall_back_to_events():
        measurement.capture, measurement.notes = False, copy.notes
    measurement.is_peer, measurement.seconds_spent = copy.is_peer, copy.seconds_spent
    if not _is_troubled(copy):
        measurement.footprint = copy.footprint
    for side, tried in zip(measurement.sides, copy.sides, strict=True):
        readings = [reading for wave in tried.waves for reading in wave]
        digests = {r.fingerprint.digest if r.fingerprint else None for r in readings}
        side.fingerprint = tried.fingerprint = digests.pop() if len(digests) == 1 else None
        # A race may spoil an output only now and then, so head's wrong output always counts.
        if side is measurement.head and tried.failure and tried.failure.kind == "wrong":
            side.seen_wrong = tried.failure


def _is_troubled(copy: Measurement) -> bool:
    """Whether it failed, could not be captured, or was skipped on one side alone."""
    failed = any(side.failure or side.failures for side in copy.sides)
    return failed or not copy.capture or 0 < len(copy.live_sides) < len(copy.sides)


def _times_differ(base: Reading, head: Reading, margin: float) -> bool:
    return differ(statistics.median(base.samples), statistics.median(head.samples), margin)


def _unevenness(reading: Reading) -> float:
    return reading.mean / statistics.median(reading.samples)
