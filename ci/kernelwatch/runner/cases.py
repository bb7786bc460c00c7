"""From a finished measurement to a result for the history, or a case for the report."""

from __future__ import annotations

import numpy as np

from kernelwatch.config.rules import Rules
from kernelwatch.records.result import Result
from kernelwatch.runner.code_changes import without_builds
from kernelwatch.runner.identity import note_identity
from kernelwatch.runner.judge import Judge, Judgement
from kernelwatch.runner.measurement import Measurement, SideMeasurement
from kernelwatch.runner.outputs import note_outputs
from kernelwatch.verdicts import ladder
from kernelwatch.verdicts.decision import typical
from kernelwatch.worker.protocol import Skipped
from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Case, Failure, Verdict, Work

_SPARED_PEER = "It runs none of the project's code, so it was timed in one process a side."
_UNTIMED_PEER = "It differs only in size from a call that runs none of the project's code."
_BASES = {
    "means": "Some of its calls took far longer than the rest, so these figures are means.",
    "stalls": "On head alone, a few calls took far longer than the rest. These figures are means.",
    "far_out": "One side alone had a process far from its others, so it may be slow only at times.",
}


def result_of(measurement: Measurement, side: SideMeasurement, rules: Rules) -> Result:
    """A module that cannot be imported stands as one failed result, named after the module."""
    result = Result(
        name=measurement.name,
        params=measurement.params,
        higher_is_better=rules.higher_is_better,
        speedups=side.speedups,
        speedup_intervals=side.speedup_intervals,
        notes=[*measurement.notes, *_flaky_notes(measurement), *_check_notes(measurement)],
    )
    if side.case:
        info = side.case.benchmark
        result.unit, result.version = info.unit, info.version
        result.renamed_from = info.renamed_from
        result.threshold = round(info.factor - 1, 12) if info.factor else None
    if reading := side.first:
        result.value, result.timer = typical(side.medians()), reading.timer
        result.samples = [[_shortened(sample) for sample in process] for process in side.samples]
        low, high = np.percentile(np.concatenate(result.samples), [25, 75]).tolist()
        result.quartiles, memory = (low, high), reading.metrics.get("peak_memory")
        result.peak_memory = None if memory is None else int(memory)
        result.fingerprint = side.fingerprint
        result.work = Work(**reading.work) if reading.work else None
    if isinstance(side.outcome, Skipped):
        result.skipped = side.outcome.reason
    elif (failure := side.failure) and failure.kind != "uncapturable":
        result.failure = Failure(message=failure.message, details=failure.details or None)
        result.wrong = failure.kind == "wrong"
    return result


def case_of(measurement: Measurement, judge: Judge, *, edited: bool, reproduce: str) -> Case:
    judgement, rules = judge.judge(measurement), judge.rules(measurement)
    sides = measurement.base, measurement.head
    base, head = (result_of(measurement, side, rules) if side else None for side in sides)
    if base and measurement.base and measurement.base.is_flaky:
        base.failure = None  # only a base that fails every time can excuse head
    if head and measurement.head and not head.failure and judge.fails_too_often(measurement):
        last = measurement.head.failures[-1]
        head.failure = Failure(message=last.message, details=last.details or None)
    case = ladder.case_of(base, head, rules)
    case.peer = measurement.is_peer
    if measurement.is_untimed:
        case.verdict, case.reason = "unchanged", _UNTIMED_PEER
    elif measurement.is_spared and ladder.is_open(case):
        case.verdict, case.reason, judgement = "unchanged", _SPARED_PEER, None
    elif ladder.is_open(case):
        case.verdict, case.reason = _decided(case, judgement, judge)
        if case.verdict == "inconclusive" and len(measurement.live_sides) < 2:
            case.reason = "Base stopped working before it had been measured often enough."
    _mark(case, measurement, judge)
    if judgement is not None:
        case.ratio, case.interval = judgement.decision.ratio, judgement.decision.interval
        case.threshold, case.metrics = judgement.threshold, judgement.metrics
    for shown, side in zip((case.base, case.head), sides, strict=True):
        if shown and side and judgement and judgement.decision.basis in ("means", "stalls"):
            shown.value = typical(side.means())  # the figures that the ratio compares
        if shown and side:
            shown.kernels = list(map(without_builds, side.kernels))
    case.notes = [*measurement.notes, *_flaky_notes(measurement), *_tuning_notes(measurement)]
    case.notes += [*_check_notes(measurement), *_history_notes(case)]
    note_outputs(case, measurement, judge.settings.block_on)
    is_advisory_on_head = judge.rules_before_and_after(measurement)[1].advisory
    case.excused = findings.blocks(case) and (case.dropped or is_advisory_on_head)
    case.edited, case.reproduce = edited, reproduce if head else None
    note_identity(case, measurement)
    return case


def _mark(case: Case, measurement: Measurement, judge: Judge) -> None:
    own = measurement.original
    if own and own.benchmark.name != case.name:
        case.renamed_from = own.benchmark.name
    case.required = "lost" in judge.settings.block_on
    case.dropped = measurement.is_dropped and measurement.head is not None
    if case.dropped and case.verdict in ("broken", "skipped", "added", "fixed"):
        problem = case.reason if case.verdict in ("broken", "skipped") else None
        case.reason = problem and f"Base's copy of it does not run on head: {problem}"
        case.verdict, case.preexisting = "removed", False
    case.flaky = case.verdict != "broken" and any(side.is_flaky for side in measurement.sides)


def _flaky_notes(measurement: Measurement) -> list[str]:
    sides = {"base": measurement.base, "head": measurement.head}
    return [
        f"It is flaky{f' on {name}' if measurement.base else ''}: {len(side.failures)} of "
        f"{len(side.failures) + side.passes} processes failed. {side.failures[-1].message}"
        for name, side in sides.items()
        if side and side.is_flaky
    ]


def _check_notes(measurement: Measurement) -> list[str]:
    sides = measurement.base, measurement.head
    base, head = (side.first.notes if side and side.first else [] for side in sides)
    failures = {side.failure.message for side in measurement.sides if side.failure}
    notes = [*head, *(f"On base: {note}" for note in base if note not in head)]
    return [note for note in notes if note not in failures]


def _history_notes(case: Case) -> list[str]:
    if case.renamed_from:
        return [f"On base it is named {case.renamed_from}."]
    if case.dropped and case.verdict != "removed":
        return [
            "Head no longer has this case, so base's copy of it ran on both sides. If it was "
            "renamed, give its successor `renamed_from`."
        ]
    return []


def _decided(case: Case, judgement: Judgement | None, judge: Judge) -> tuple[Verdict, str | None]:
    if judgement is None or case.head is None:
        return "inconclusive", "The two sides were not measured alike, so they are not compared."
    basis = _BASES.get(judgement.decision.basis)
    if judgement.decision.verdict != "inconclusive" or (basis and not judge.options.quick):
        return judgement.decision.verdict, basis
    if judge.options.quick:
        return "inconclusive", "--quick runs one process a side, which cannot judge speed."
    processes = len(case.head.samples)
    if judgement.decision.settled:
        return "inconclusive", f"Still too noisy to call after {processes} processes a side."
    if judge.was_stopped:
        return "inconclusive", f"The run was stopped after {processes} processes a side."
    return "inconclusive", f"Time ran out after {processes} processes a side; raise --budget."


def _tuning_notes(measurement: Measurement) -> list[str]:
    tuned = [side.first.tuned for side in measurement.sides if side.first]
    head, base = tuned if len(tuned) == 2 else ({}, {})
    return [
        f"The autotuner of {kernel} chose {base[kernel]} on base and {head[kernel]} on head."
        for kernel in sorted(base.keys() & head.keys())
        if base[kernel] != head[kernel]
    ]


def _shortened(sample: float) -> float:
    """Seven digits halve the file. Counts stay whole."""
    return sample if sample.is_integer() else float(f"{sample:.7g}")
