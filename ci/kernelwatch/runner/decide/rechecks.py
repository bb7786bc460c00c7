"""What head has relaxed for a case: in its rules, or by an edit that base's copy of it shows up."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from kernelwatch.config.gate import loosening
from kernelwatch.runner.decide.conclusion import final_state
from kernelwatch.runner.decide.state import CaseState
from kernelwatch.runner.plan.late_checks import LateCheck
from kernelwatch.runner.plan.loosening import loosened_check, some_of
from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Case, Notice
from kernelwatch_reports.findings import Harm, Kind, slowdown

_MUCH_WORSE = 1.25
_BASES_COPY = "Base's copy of it judged this comparison."


def loosened_rules(states: Sequence[CaseState]) -> Iterator[Notice]:
    benchmarks: dict[str, list[str]] = defaultdict(list)
    for state in states:
        for change in () if state.plan.is_dropped else _looser_rules(state):
            benchmarks[change].append(state.plan.name)
    for change, names in benchmarks.items():
        yield loosening(f"{change} for {some_of(names)}")


def _looser_rules(state: CaseState) -> Iterator[str]:
    old, new = state.plan.base_rules, state.plan.rules
    if (now := state.threshold(new)) > (was := state.threshold(old)):
        yield f"raises the threshold (factor) from {was * 100:g}% to {now * 100:g}%"
    if new.advisory and not old.advisory:
        yield "sets advisory"
    if new.higher_is_better != old.higher_is_better:
        yield "reverses the direction (higher_is_better)"
    if change := _loosened_check(state):
        yield change


def _loosened_check(state: CaseState) -> str | None:
    readings = (side.first for side in final_state(state).sides if side.first)
    return loosened_check(state.plan, [t for each in readings for t in each.default_tolerances])


def with_recheck(
    case: Case, old: Case, state: CaseState, recheck: CaseState, *, strict: bool
) -> tuple[Case, Notice | None]:
    """`old` is the case under base's benchmark. It stands if it is the worse of the two."""
    if not state.plan.trusts_recheck and old.verdict != "slower":
        return case, None
    # Base's copy knows nothing of a tightening.
    old = replace(old, edited=True, advisory=old.advisory and case.advisory)
    if case.verdict == "skipped" and case.base is None:
        case = replace(case, base=old.base)  # so that it is lost, if it ran there
    ran_on_base_alone = old.is_lost or (old.verdict == "broken" and not old.preexisting)
    if case.verdict == "added" and ran_on_base_alone:
        change = f"rewrites {case.name} to measure something else"
        return case, loosening(change, "Neither copy runs on both sides, so it was not compared.")
    if not _is_worse(old, case):
        return _in_place_of(case, old) if _is_less_sure(old, case, strict) else case, None
    if old.verdict in ("wrong", "broken", "skipped") and not old.preexisting:
        return _with_failed_recheck(case, old, state, recheck)
    change = f"edits {case.name} or its set-up in a way that hides a change"
    if _is_less_sure(case, old, strict):
        return case, loosening(change, "Head's copy of it is inconclusive.")
    return _in_place_of(case, old), loosening(change, _BASES_COPY)


def with_late_check(case: Case, check: LateCheck) -> tuple[Case, Notice]:
    reason = check.failure.message
    if check.failure.is_assertion and not check.was_forced:
        old = replace(case, verdict="broken", reason=reason, edited=True)
        return _in_place_of(case, old), loosening(f"relaxes what {case.name} checks", _BASES_COPY)
    note = f"Base's copy of the script fails on head, after this call. {reason}"
    change = f"changes what {case.name} expects"
    return replace(case, notes=[*case.notes, note]), loosening(change, note)


def with_own_wrappers(case: Case, own: Case, state: CaseState) -> Case:
    """`own` stands if both sides' wrappers did the same task, as they are then under test."""
    shapes = (
        {name: each.shape for outputs in seen.outputs for name, each in outputs.items()}
        for seen in state.observations or ()
    )
    is_rewritten = state.plan.rewrites_wrapper and len({frozenset(s.items()) for s in shapes}) < 2
    is_peer = own.peer or state.plan.is_baseline
    is_compared = len(state.live) == 2 and not (own.inputs_differ or is_peer)
    if is_compared and (is_rewritten or own.output_differs is False):
        is_news = _is_worse(own, case) or findings.harm(case) is Harm.NONE
        return own if is_news else case
    case = with_own_copies(case, own)
    if own.output_differs and not case.slower_by_edit:
        note = "With each side under its own benchmark and wrappers, the outputs differ."
        return replace(case, output_unchecked=True, notes=[*case.notes, note])
    return case


def with_own_copies(case: Case, own: Case) -> Case:
    """`own` is the case with each side under its own copy of everything."""
    doubt = "whether the edit asks for more work or slows the code under test"
    return _with_doubt(case, own, "With each side under its own benchmark and wrappers", doubt)


def with_undone(case: Case, undone: Case) -> Case:
    how = "With base's copy of the changed wrappers and data"
    if undone.verdict in ("broken", "skipped") and case.verdict in ("unchanged", "faster"):
        note = f"{how}, head does not run. No output shows that its own asks for as much work."
        return replace(case, output_unchecked=True, notes=[*case.notes, note])
    return _with_doubt(case, undone, how, "whether head's copy asks for less work")


def _with_doubt(case: Case, other: Case, how: str, doubt: str) -> Case:
    if not {f.kind for f in findings.of_case(other)} & {Kind.SLOWER, Kind.MAYBE_SLOWER}:
        return case
    if case.slower_by_edit or case.verdict == "slower":
        return case
    note = f"{how}, head is {slowdown(other) or 0:.2f}x slower. Nothing shows {doubt}."
    return replace(case, edited=True, slower_by_edit=True, notes=[*case.notes, note])


def _with_failed_recheck(
    case: Case, old: Case, state: CaseState, recheck: CaseState
) -> tuple[Case, Notice | None]:
    tried, was_forced = recheck.head, not _passes_on_base(state)
    if old.verdict == "wrong" and _loosened_check(state):
        return _in_place_of(case, old), None  # the looser check has been named already
    if old.verdict == "wrong" or (tried and tried.failure and tried.failure.is_assertion):
        # A check that passes both revisions, where the old one passed only base, is a looser one.
        if not was_forced:
            return _in_place_of(case, old), loosening(
                f"relaxes what {case.name} checks", _BASES_COPY
            )
        change, effect = f"changes what {case.name} expects", "rejects head's output"
    elif was_forced:
        return case, None
    else:
        change, effect = f"edits {case.name}", "no longer runs on head"
    case = replace(
        case, notes=[*case.notes, f"Base's copy of the benchmark {effect}. {old.reason}"]
    )
    return case, loosening(change, f"Base's copy of that benchmark {effect}.")


def _passes_on_base(state: CaseState) -> bool:
    """Whether head's benchmark passed on base. If not, a change of interface forced the edit."""
    base, plan = final_state(state).base, state.plan
    if not (base and base.first) or base.outcome:
        return False
    return base.variant.case is not plan.original


def _in_place_of(case: Case, old: Case) -> Case:
    note = f"This is under base's copy of the benchmark. Head's gives {case.verdict}."
    return replace(old, excused=findings.is_acceptable(case), notes=[*old.notes, note])


def _is_worse(old: Case, case: Case) -> bool:
    if _severity(old) != _severity(case):
        return _severity(old) > _severity(case)
    # A slight slowdown, which a maintainer would accept, must not stand for a large one.
    is_much_slower = (slowdown(old) or 0) >= _MUCH_WORSE * (slowdown(case) or 1)
    return is_much_slower and _severity(old) in (Harm.WARNING, Harm.REGRESSION)


def _is_less_sure(one: Case, other: Case, strict: bool) -> bool:
    """A doubt outweighs a clean result. With `strict` it outweighs all that does not block."""
    if other.verdict == "inconclusive":
        return False
    if one.verdict == "inconclusive":
        return _severity(other) < (Harm.REGRESSION if strict else Harm.WARNING)
    return one.flaky and not other.flaky and _severity(other) < Harm.WARNING


def _severity(case: Case) -> Harm:
    """Doubts are weighed apart."""
    return max(findings.harm(case), Harm.DOUBT)
