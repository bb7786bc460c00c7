"""From a finished trial to the case in the report."""

from __future__ import annotations

from kernelwatch.jobs.judging import Judge, Judgement
from kernelwatch.measuring.trial import Arm, Trial
from kernelwatch.stats.decision import typical
from kernelwatch.worker.protocol import Skipped
from kernelwatch_reports.comparison import Case, Failure, LaunchedKernel, Side, Verdict, Work


def case_of(trial: Trial, judge: Judge, *, edited: bool, reproduce: str) -> Case:
    judgement, rules = judge.judge(trial), judge.rules(trial)
    verdict, reason = _verdict(trial, judgement, judge)
    reading = next((arm.first for arm in trial.arms if arm.first), None)
    case = Case(
        name=trial.name,
        params=trial.params,
        verdict=verdict,
        reason=reason,
        unit=next((arm.case.benchmark.unit for arm in trial.arms if arm.case), None),
        higher_is_better=rules.higher_is_better,
        timer=reading.timer if reading else None,
        notes=[*trial.notes, *_tuning_notes(trial)],
        edited=edited,
        preexisting=bool(trial.head and trial.head.failure and trial.base and trial.base.failure),
        advisory=rules.advisory,
        base=side_of(trial.base) if trial.base else None,
        head=side_of(trial.head) if trial.head else None,
        work=Work(**reading.work) if reading and reading.work else None,
        reproduce=reproduce if trial.head else None,
    )
    if judgement is not None:
        case.ratio, case.interval = judgement.decision.ratio, judgement.decision.interval
        case.threshold, case.metrics = judgement.threshold, judgement.metrics
    return case


def side_of(arm: Arm) -> Side:
    failure = arm.failure
    return Side(
        value=typical(arm.medians()) if arm.waves else None,
        samples=[[_shortened(sample) for sample in process] for process in arm.samples],
        failure=Failure(message=failure.message, details=failure.details or None)
        if failure
        else None,
        kernels=[LaunchedKernel(**kernel) for kernel in arm.kernels],
        speedups=arm.speedups,
    )


def _verdict(trial: Trial, judgement: Judgement | None, judge: Judge) -> tuple[Verdict, str | None]:
    head, base = trial.head, trial.base
    if head is None:
        return "removed", None
    if isinstance(head.outcome, Skipped):
        ran_before = base is not None and base.first is not None
        return "skipped", head.outcome.reason + (" It ran on base." if ran_before else "")
    if head.failure and head.failure.kind != "uncapturable":
        return "wrong" if head.failure.kind == "wrong" else "broken", head.failure.message
    if head.first is None or (base and base.failure and base.failure.kind == "uncapturable"):
        return "inconclusive", "The run was stopped before it was measured."
    if base is None:
        return "added", None
    if isinstance(base.outcome, Skipped):
        return "added", f"Base skips it: {base.outcome.reason}"
    if base.failure:
        return "fixed", f"On base: {base.failure.message}"
    if judgement is None:
        return "inconclusive", "The two sides were not measured alike, so they are not compared."
    if judgement.decision.verdict != "inconclusive":
        return judgement.decision.verdict, None
    if judge.options.quick:
        return "inconclusive", "--quick runs one process a side, which cannot judge speed."
    processes = len(head.samples)
    if judgement.decision.settled:
        return "inconclusive", f"Still too noisy to call after {processes} processes a side."
    return "inconclusive", f"Time ran out after {processes} processes a side; raise --budget."


def _tuning_notes(trial: Trial) -> list[str]:
    if not (trial.base and trial.base.first and trial.head and trial.head.first):
        return []
    base, head = trial.base.first.tuned, trial.head.first.tuned
    return [
        f"The autotuner of {kernel} chose {base[kernel]} on base and {head[kernel]} on head."
        for kernel in sorted(base.keys() & head.keys())
        if base[kernel] != head[kernel]
    ]


def _shortened(sample: float) -> float:
    """Seven digits halve the file. Counts stay whole."""
    return sample if sample.is_integer() else float(f"{sample:.7g}")
