"""The one ladder from what became of a case's two sides to its verdict."""

from __future__ import annotations

from kernelwatch.config.rules import Rules
from kernelwatch.config.settings import SOURCE_DIRS_REMEDY
from kernelwatch.records.result import Result
from kernelwatch.records.units import may_be_speed
from kernelwatch.verdicts.failures import is_same_failure
from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Case, Comparison, Notice, Side, Verdict

_MAX_SHOWN_SAMPLES = 200  # of one process; pytest-benchmark keeps hundreds of thousands

NOTHING_MEASURED = (
    "Nothing was measured: every case was skipped, removed or already broken on base. "
    "Their reasons say why; `kernelwatch doctor` checks the runner."
)
NO_PROJECT_CODE = Notice(
    message="No case imported the checkout's code, so both sides may have run the same.",
    remedy=SOURCE_DIRS_REMEDY,
)


def case_of(base: Result | None, head: Result | None, rules: Rules) -> Case:
    """If both sides have a figure, the case is `inconclusive` with no reason: see `is_open`."""
    results = [result for result in (head, base) if result is not None]
    verdict, reason = _verdict(base, head)
    unit = next((result.unit for result in results if result.unit), None)
    return Case(
        name=results[0].name,
        params=results[0].params,
        verdict=verdict,
        reason=reason,
        unit=unit,
        is_speed=may_be_speed(unit),
        higher_is_better=rules.higher_is_better,
        timer=next((result.timer for result in results if result.timer), None),
        advisory=rules.advisory,
        preexisting=bool(base and head and is_same_failure(base, head)),
        work=next((result.work for result in results if result.work), None),
        base=_side(base) if base else None,
        head=_side(head) if head else None,
    )


def is_open(case: Case) -> bool:
    """Whether it is left to the statistics to decide the case."""
    return case.verdict == "inconclusive" and case.reason is None


def refuse_unmeasured(comparison: Comparison) -> None:
    """Gives a comparison an error if it would pass although no case ran on head."""
    ran = (case.verdict not in ("skipped", "removed", "broken") for case in comparison.cases)
    if comparison.cases and findings.exit_status(comparison) == 0 and not any(ran):
        comparison.error = NOTHING_MEASURED


def refuse_empty_scripts(comparison: Comparison, labels: list[str]) -> None:
    """A script that was named and gave no case is an error, even if it gave none on base."""
    for case in comparison.cases:
        if case.name in labels and not (findings.blocks(case) or comparison.error):
            comparison.error = f"{case.name} gave no case. {case.reason}"


def _verdict(base: Result | None, head: Result | None) -> tuple[Verdict, str | None]:
    if head is None:
        return "removed", None
    if head.failure:
        reason = head.failure.message
        if base and base.failure and not is_same_failure(base, head):
            reason = f"{reason.rstrip('.')}. Base fails too, but otherwise: {base.failure.message}"
        return "wrong" if head.wrong else "broken", reason
    if head.skipped is not None:
        if base is None or base.value is None:
            return "skipped", head.skipped
        return "skipped", f"{head.skipped.rstrip('.')}. It ran on base."
    if head.value is None:
        return "inconclusive", "The run was stopped before it was measured."
    if base is None:
        return "added", None
    if base.failure:
        return "fixed", f"On base: {base.failure.message}"
    if base.skipped is not None:
        return "added", f"Base skips it: {base.skipped}"
    if base.value is None:
        return "inconclusive", "The run was stopped before base was measured."
    return "inconclusive", None


def _side(result: Result) -> Side:
    return Side(
        value=result.value,
        samples=[p[:: -(-len(p) // _MAX_SHOWN_SAMPLES)] for p in result.samples if p],
        failure=result.failure,
        speedups=result.speedups,
        speedup_intervals=result.speedup_intervals,
        fingerprint=result.fingerprint,
    )
