"""One case from two measurements: under head's benchmark, and under base's copy of it."""

from __future__ import annotations

from kernelwatch.config.gate import loosening
from kernelwatch.runner.loosening import loosened_check
from kernelwatch.runner.measurement import Measurement
from kernelwatch_reports.comparison import Case, Notice
from kernelwatch_reports.render.summary import may_be_worse


def with_recheck(case: Case, old: Case, measurement: Measurement) -> tuple[Case, Notice | None]:
    """`old` is the case under base's benchmark. It stands if it is the worse of the two."""
    if old.verdict in ("broken", "skipped") or _severity(old) <= _severity(case):
        return case, None
    if old.verdict == "wrong" and not loosened_check(measurement):
        # The kernel may rightly return something new, which only head's benchmark expects.
        case.notes.append(f"Base's copy of the benchmark rejects head's output. {old.reason}")
        change = f"changes what {case.name} expects"
        return case, loosening(change, "Base's copy of that benchmark rejects head's output.")
    old.edited, old.excused = True, not case.blocks or case.is_acceptable
    old.notes.append(f"This is under base's copy of the benchmark. Head's gives {case.verdict}.")
    if old.verdict == "wrong":
        return old, None  # the looser check has been named already
    change = f"edits {case.name} or its set-up in a way that hides a change"
    return old, loosening(change, "Base's copy of it judged this comparison.")


def _severity(case: Case) -> int:
    if case.verdict in ("wrong", "broken") and not case.preexisting:
        return 3
    if case.verdict == "slower" or case.blocks:
        return 2
    return case.is_lost or may_be_worse(case)
