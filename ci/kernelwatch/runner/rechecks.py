"""One case from two measurements: under head's benchmark, and under base's copy of it."""

from __future__ import annotations

from kernelwatch.config.gate import loosening
from kernelwatch.runner.loosening import loosened_check
from kernelwatch.runner.measurement import Measurement
from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Case, Notice
from kernelwatch_reports.findings import Harm, slowdown

_MUCH_WORSE = 1.25
_BASES_COPY = "Base's copy of it judged this comparison."


def with_recheck(
    case: Case, old: Case, measurement: Measurement, *, was_forced: bool, strict: bool
) -> tuple[Case, Notice | None]:
    """`old` is the case under base's benchmark. It stands if it is the worse of the two.

    An edit `was_forced` if head's benchmark does not pass on base, as after a change of interface.
    """
    old.advisory = old.advisory and case.advisory  # base's copy knows nothing of a tightening
    if case.verdict == "skipped" and case.base is None:
        case.base = old.base  # so that it is lost, if it ran there
    ran_on_base_alone = old.is_lost or (old.verdict == "broken" and not old.preexisting)
    if case.verdict == "added" and ran_on_base_alone:
        change = f"rewrites {case.name} to measure something else"
        return case, loosening(change, "Neither copy runs on both sides, so it was not compared.")
    if not _is_worse(old, case):
        return _in_place_of(case, old) if _is_less_sure(old, case, strict) else case, None
    if old.verdict in ("wrong", "broken", "skipped") and not old.preexisting:
        return _with_failed_recheck(case, old, measurement, was_forced)
    change = f"edits {case.name} or its set-up in a way that hides a change"
    if _is_less_sure(case, old, strict):
        return case, loosening(change, "Head's copy of it is inconclusive.")
    return _in_place_of(case, old), loosening(change, _BASES_COPY)


def _with_failed_recheck(
    case: Case, old: Case, measurement: Measurement, was_forced: bool
) -> tuple[Case, Notice | None]:
    tried = measurement.recheck and measurement.recheck.head
    if old.verdict == "wrong" and loosened_check(measurement):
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
    case.notes.append(f"Base's copy of the benchmark {effect}. {old.reason}")
    return case, loosening(change, f"Base's copy of that benchmark {effect}.")


def _in_place_of(case: Case, old: Case) -> Case:
    old.edited, old.excused = True, findings.is_acceptable(case)
    old.notes.append(f"This is under base's copy of the benchmark. Head's gives {case.verdict}.")
    return old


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
