"""From a case's evidence to a result for the history, or its one verdict for the report."""

from __future__ import annotations

import numpy as np
from msgspec.structs import replace

from kernelwatch.metrics import SAMPLED
from kernelwatch.records.result import Result
from kernelwatch.runner.decide.failures import chance_of_only_head_failing, flaky_notes
from kernelwatch.runner.decide.fingerprints import digests, settled_by_fingerprints, why_measured
from kernelwatch.runner.decide.judge import Judgement, judge
from kernelwatch.runner.decide.next_step import is_needless
from kernelwatch.runner.decide.outputs import OutputVerdict, compare_outputs, worse_than_wrong_base
from kernelwatch.runner.decide.policy import Policy
from kernelwatch.runner.decide.probes import (
    ProbeVerdict,
    probe_notes,
    probe_verdicts,
    recorded_figures,
)
from kernelwatch.runner.decide.state import CaseState, SideState, timer_note
from kernelwatch.verdicts import ladder
from kernelwatch.verdicts.decision import typical
from kernelwatch.worker.protocol import Failed, Skipped
from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Case, Failure, Metric, Side, Verdict, Work

_SPARED_PEER = "It runs none of the project's code, so it was timed in one process a side."
_BASES = {
    "means": "Some of its calls took far longer than the rest, so these figures are means.",
    "stalls": "On head alone, a few calls took far longer than the rest. These figures are means.",
    "far_out": "One side alone had a process far from its others, so it may be slow only at times.",
}
_NOT_COMPARED = ("wrong", "broken", "fixed", "removed")


def final_state(state: CaseState) -> CaseState:
    """The state whose readings give the case its figures."""
    return settled_by_fingerprints(state) or state


def result_of(state: CaseState, side: SideState) -> Result:
    """A module that cannot be imported stands as one failed result, named after the module."""
    plan = state.plan
    speedups = {name: bounds for found in state.extras for name, bounds in found.speedups.items()}
    result = Result(
        name=plan.name,
        params=plan.params,
        higher_is_better=state.rules.higher_is_better,
        notes=_notes(state),
        peer=bool(state.is_peer),
    )
    if side is state.head:
        result.speedups = {name: estimate for name, (estimate, _, _) in speedups.items()}
        result.speedup_intervals = {name: (low, high) for name, (_, low, high) in speedups.items()}
    if side.variant.case:
        info = side.variant.case.benchmark
        result.unit, result.version = info.unit, info.version
        result.renamed_from, result.identity = info.renamed_from, side.variant.case.identity
        result.threshold = round(info.factor - 1, 12) if info.factor else None
    if reading := side.first:
        result.value, result.timer = typical(side.medians()), reading.timer
        result.samples = [list(map(_shortened, each.samples)) for each in side.readings]
        low, high = np.percentile(np.concatenate(result.samples), [25, 75]).tolist()
        result.quartiles, memory = (low, high), reading.metrics.get("peak_memory")
        result.peak_memory = None if memory is None else int(memory)
        if len(state.sides) == 1:
            sampled = {k: [[r.metrics[k] for r in side.readings]] for k in reading.metrics}
            sampled.pop("peak_memory", None)
            result.metrics = {k: _shortened(typical(values)) for k, values in sampled.items()}
            result.metrics |= recorded_figures(state)
        result.fingerprint = digests(state)[state.sides.index(side)]
        result.work = Work(**reading.work) if reading.work else None
    if isinstance(side.outcome, Skipped):
        result.skipped = side.outcome.reason
    elif side.failure:
        result.failure, result.wrong = _failure(side.failure), side.failure.kind == "wrong"
    return result


def conclude(state: CaseState, policy: Policy, *, was_stopped: bool = False) -> Case:
    """`was_stopped` says that a signal ended the run before the case was done."""
    settled = settled_by_fingerprints(state)
    measured_because = None if settled else why_measured(state, policy)
    state = settled or state
    plan, is_identical = state.plan, bool(settled) and not state.is_spared
    judgement = None if state.is_spared else judge(state, policy)
    if is_identical and judgement:
        judgement = judgement.as_identical()
    by_outcomes = ladder.case_of(*_results(state, policy), state.rules)
    verdict, reason = _verdict(state, by_outcomes, judgement, policy, was_stopped)
    is_compared = verdict not in _NOT_COMPARED
    is_faster = verdict == "faster"
    output = compare_outputs(state, is_faster=is_faster) if is_compared else OutputVerdict()
    worse = worse_than_wrong_base(state) if verdict == "wrong" and by_outcomes.preexisting else None
    own = plan.original.benchmark.name if plan.original else None
    renamed_from = own if own != plan.name else None
    is_dropped = plan.is_dropped and plan.head is not None
    is_flaky = verdict != "broken" and any(side.tries.is_flaky for side in state.sides)
    notes = [*_notes(state), _history_note(renamed_from, is_dropped, verdict), output.note, worse]
    probed, lacks = list(probe_verdicts(state, policy)), probe_notes(state, policy)
    case = replace(
        by_outcomes,
        verdict=verdict,
        reason=reason,
        preexisting=by_outcomes.preexisting and verdict != "removed" and not worse,
        stopped=bool(state.head and state.head.failure and state.head.failure.is_unreached),
        ratio=judgement and judgement.decision.ratio,
        interval=judgement and judgement.decision.interval,
        threshold=judgement and judgement.threshold,
        metrics=_metrics(judgement.metrics if judgement else [], probed),
        unprobed=any(lacks.values()),
        base=_shown(state, state.base, by_outcomes.base, judgement),
        head=_shown(state, state.head, by_outcomes.head, judgement),
        notes=[*filter(None, notes), *lacks],
        edited=_is_edited(state),
        peer=state.is_peer,
        calls_a_step=plan.case.calls_a_step if plan.case and plan.case.calls_a_step > 1 else None,
        identical=is_identical and all(each.metric.verdict != "slower" for each in probed),
        measured_because=measured_because,
        renamed_from=renamed_from,
        dropped=is_dropped,
        resized=bool(plan.case and (plan.case.size or plan.case.has_own_params)),
        required=policy.settings.blocks("lost"),
        flaky=is_flaky or output.is_flaky,
        inputs_differ=is_compared and bool(state.input_difference),
        output_differs=output.differs,
        output_unchecked=output.is_unchecked,
        output_required=is_compared and policy.settings.blocks("output"),
    )
    return replace(case, excused=findings.blocks(case) and (is_dropped or plan.rules.advisory))


def _metrics(sampled: list[Metric], probed: list[ProbeVerdict]) -> list[Metric]:
    quiet = {each.kind.name: each.cause for each in probed if not each.metric.cause}
    causes = {kind.name: quiet.get(kind.told_by or "") for kind in SAMPLED}
    told = [replace(m, cause=causes[m.name]) if m.verdict == "slower" else m for m in sampled]
    return [*told, *(each.metric for each in probed)]


def _results(state: CaseState, policy: Policy) -> tuple[Result | None, Result | None]:
    base, head = (result_of(state, side) if side else None for side in (state.base, state.head))
    if not (base and head and state.base and state.head):
        return base, head
    if state.base.tries.is_flaky:
        base.failure = None  # only a base that fails every time can excuse head
    chance = chance_of_only_head_failing(state.base.tries, state.head.tries)
    if not head.failure and chance is not None and chance <= policy.plan.significance:
        head.failure = _failure(state.head.tries.failures[-1])
    return base, head


def _verdict(
    state: CaseState, case: Case, judgement: Judgement | None, policy: Policy, was_stopped: bool
) -> tuple[Verdict, str | None]:
    """`case` has the verdict that the sides' outcomes alone give."""
    if state.plan.is_dropped and case.verdict in ("broken", "skipped"):
        return "removed", f"Base's copy of it does not run on head: {case.reason}"
    if state.plan.is_dropped and case.verdict in ("added", "fixed"):
        return "removed", None
    if case.verdict not in _NOT_COMPARED and (difference := state.input_difference):
        return "inconclusive", f"The inputs differ, so the times are not compared: {difference}"
    has_lost_base = case.verdict == "inconclusive" and state.base and state.base.outcome
    if not (ladder.is_open(case) or (has_lost_base and state.head and state.head.first)):
        return case.verdict, case.reason
    if state.is_spared:
        return "unchanged", _SPARED_PEER
    if judgement and judgement.decision.verdict != "inconclusive":
        return judgement.decision.verdict, _BASES.get(judgement.decision.basis)
    return "inconclusive", _why_undecided(state, judgement, policy, was_stopped)


def _why_undecided(
    state: CaseState, judgement: Judgement | None, policy: Policy, was_stopped: bool
) -> str:
    if len(state.live) < 2:
        return "Base stopped working before it had been measured often enough."
    if judgement is None:
        return "The two sides were not measured alike, so they are not compared."
    if policy.options.quick:
        return "--quick runs one process a side, which cannot judge speed."
    if basis := _BASES.get(judgement.decision.basis):
        return basis
    processes = len(state.sides[0].readings)
    if judgement.decision.settled:
        return f"Still too noisy to call after {processes} processes a side."
    if was_stopped:
        return f"The run was stopped after {processes} processes a side."
    if is_needless(state, policy):
        return f"It was left after {processes} processes a side, since another call blocks."
    return f"Time ran out after {processes} processes a side; raise --budget."


def _shown(
    state: CaseState, side: SideState | None, shown: Side | None, judgement: Judgement | None
) -> Side | None:
    if not (side and shown):
        return None
    kernels = [kernel for found in state.extras for kernel in found.kernels.get(side.variant, ())]
    by_means = judgement and judgement.decision.basis in ("means", "stalls")
    value = typical(side.means()) if by_means else shown.value  # the figure that the ratio compares
    return replace(shown, value=value, kernels=kernels)


def _is_edited(state: CaseState) -> bool:
    base, head = state.base, state.head
    if not (base and head and head.variant.case) or state.plan.is_dropped:
        return False
    references = {side.first.reference_hash for side in state.sides if side.first} - {None}
    runs_own_copy = base.first is not None and base.variant.case is state.plan.original
    return state.plan.is_edited or runs_own_copy or len(references) > 1


def _notes(state: CaseState) -> list[str]:
    named = {"base": state.base, "head": state.head}
    tries = {name: side.tries for name, side in named.items() if side}
    base, head = (side and side.first for side in named.values())
    old, new = (reading.notes if reading else [] for reading in (base, head))
    failures = {side.failure.message for side in state.sides if side.failure}
    of_checks = [*new, *(f"On base: {note}" for note in old if note not in new)]
    return [
        *state.plan.notes,
        *filter(None, [timer_note(state)]),
        *(note for found in state.extras for note in found.notes),
        *flaky_notes(tries),
        *(_tuning_notes(base.tuned, head.tuned) if base and head else ()),
        *(note for note in of_checks if note not in failures),
    ]


def _tuning_notes(base: dict[str, str], head: dict[str, str]) -> list[str]:
    return [
        f"The autotuner of {kernel} chose {base[kernel]} on base and {head[kernel]} on head."
        for kernel in sorted(base.keys() & head.keys())
        if base[kernel] != head[kernel]
    ]


def _history_note(renamed_from: str | None, is_dropped: bool, verdict: Verdict) -> str | None:
    if renamed_from:
        return f"On base it is named {renamed_from}."
    if is_dropped and verdict != "removed":
        return (
            "Head no longer has this case, so base's copy of it ran on both sides. If it was "
            "renamed, give its successor `renamed_from`."
        )
    return None


def _failure(failed: Failed) -> Failure:
    return Failure(message=failed.message, details=failed.details or None)


def _shortened(sample: float) -> float:
    """Seven digits halve the file. Counts stay whole."""
    return sample if sample.is_integer() else float(f"{sample:.7g}")
