"""The verdict on two stored results of one case.

They were not measured side by side, so whatever changed on the machine in between reads as a
change in the code. Hence the wider threshold, and no claim about false alarms.
"""

import math
import re

import numpy as np
from msgspec.structs import replace

from kernelwatch.config import Settings
from kernelwatch.config.rules import Rules
from kernelwatch.records.result import NOISE_OF_AN_ERROR, OWN_SOURCE, Record, Result
from kernelwatch.records.units import has_direction
from kernelwatch.verdicts import ladder
from kernelwatch.verdicts.estimate import estimate_shift
from kernelwatch_reports.comparison import Case, Notice, Side
from kernelwatch_reports.render.formatting import clip, count_of

_ROUNDING = 1e-12  # a change of exactly the threshold passes it
_MORE_CALLS = 1.25  # a timer that fills a fixed time varies their number by less
_WORTH_A_LOOK = 1.25  # the growth of an error
_FEWEST_PROCESSES = 3  # for an interval


def case_of(base: Result | None, head: Result | None, rules: Rules, *, from_table: bool) -> Case:
    """asv keeps units in a file apart, but a table that gives none may mean any."""
    shared = [name for name in base.centres if name in head.centres] if base and head else []
    if base and head and shared and base.value and head.value:  # mean with mean
        base, head = (replace(result, value=result.centres[shared[0]]) for result in (base, head))
    case = ladder.case_of(base, head, rules)
    if base and head:
        case.edited = bool(base.version and head.version and base.version != head.version)
    if not (base and head and ladder.is_open(case)):
        return case
    if base.unit != head.unit and (from_table or (base.unit and head.unit)):
        was, now = (result.unit or "not given" for result in (base, head))
        case.reason = f"Its unit is {was} on base and {now} on head."
        case.unit, case.base = head.unit, Side()  # a case shows both values in one unit
    elif base.timer and head.timer and base.timer != head.timer:
        case.reason = f"Its timer is {base.timer} on base and {head.timer} on head."
    elif base.centres and head.centres and not shared:
        was, now = (next(iter(result.centres)) for result in (base, head))
        case.reason = f"Its value is the {was} on base and the {now} on head."
    else:
        _judge(case, base, head, rules.threshold("host"))
        if case.unit in ("error", "dB", "accuracy", "loss") and head.higher_is_better is not None:
            _judge_accuracy(case, base.value or 0.0, head.value or 0.0)
        if base.calls and (head.calls or 0) / base.calls * min(case.ratio or 1, 1) > _MORE_CALLS:
            doubt(case, f"It ran {base.calls:,} times on base and {head.calls:,} on head.")
        for heading, before in base.beside.items():
            if _has_moved(before, after := head.beside.get(heading, before), case.ratio or 1):
                moved = f"went from {before:.6g} to {after:.6g}"
                doubt(case, f"Its {clip(heading, 60)!r} {moved}, which may be better or worse.")
    return case


def doubt(case: Case, reason: str) -> None:
    """What got worse still blocks, but nothing else is cleared."""
    if case.verdict in ("unchanged", "faster"):
        case.verdict, case.reason = "inconclusive", reason
    elif case.verdict == "slower":
        case.notes.append(reason)


def lacks_direction(record: Record, result: Result, settings: Settings) -> bool:
    """Whether nothing says which way is better. Our own benchmarks are costs unless they say so."""
    if record.source == OWN_SOURCE or result.value is None or result.higher_is_better is not None:
        return False
    entries = (s for pattern, s in settings.benchmarks.items() if re.search(pattern, result.label))
    return not has_direction(result.unit or "") and all(s.higher_is_better is None for s in entries)


def doubt_direction(case: Case) -> None:
    """A rise still blocks, as that of a time must. But a fall may be a rate's, and is no gain."""
    why = "Its unit does not say whether higher or lower is better."
    if case.verdict == "faster":
        case.verdict, case.reason = "inconclusive", f"It fell. {why}"
    elif case.verdict == "slower":
        case.notes.append(f"It rose. {why}")


def direction_notices(undirected: list[tuple[str, str | None]]) -> list[Notice]:
    """For the label and unit of each case that lacks a direction."""
    if not undirected:
        return []
    label, unit = undirected[0]
    example = f"{clip(label, 80)} has " + (f"the unit {clip(unit, 40)!r}" if unit else "no unit")
    return [
        Notice(
            message=f"For {count_of(len(undirected), 'case')}, the unit does not say whether "
            f"higher or lower is better, so a rise counts as worse: {example}.",
            remedy="Give --unit, such as ms or GB/s, or --higher-is-better or --lower-is-better.",
        )
    ]


def _judge(case: Case, base: Result, head: Result, threshold: float) -> None:
    assert base.value is not None and head.value is not None
    was, now = base.value, head.value
    case.threshold = threshold
    if was == now:
        case.ratio, size = 1.0, 0.0
    elif min(was, now) > 0:
        case.ratio, size = now / was, max(now / was, was / now) - 1
    else:
        size = abs(now - was) / abs(was) if was else math.inf
    case.interval = _interval(base, head, case.ratio)
    if size < threshold - _ROUNDING:
        widest = 1 + 2 * threshold
        if case.interval is None or 1 / widest < case.interval[0] <= case.interval[1] < widest:
            case.verdict = "unchanged"
        else:
            case.reason = "Its processes vary too much to rule out a change."
    elif case.interval and case.interval[0] <= 1 <= case.interval[1]:
        case.reason = "Its processes vary by more than the change."
    elif case.interval is None and _overlap(base, head):
        case.reason = "The middle halves of the two sides' samples overlap."
    else:
        case.verdict = "faster" if (now > was) == case.higher_is_better else "slower"


def _judge_accuracy(case: Case, was: float, now: float) -> None:
    """By the growth of the error: a cosine that falls from 0.9999 to 0.99 is much worse."""
    top = 100 if max(was, now) > 1.001 else 1
    growth = {  # what is added to both sides is rounding
        "error": (abs(now) + 1e-6 * (not was)) / (abs(was) or 1e-6),
        "dB": 10 ** min((was - now) / 20, 99),
        "accuracy": (max(top - now, 0) + top / 1e4) / (max(top - was, 0) + top / 1e4),
    }.get(case.unit or "", 1)
    most = 1 + (case.threshold or 0 if case.unit == "error" else NOISE_OF_AN_ERROR)
    is_score = case.unit in ("accuracy", "loss")  # a model's, of which a few percent count too
    if growth >= most and case.verdict != "inconclusive":
        case.verdict = "slower"
        case.notes += [f"Its error grew {growth:.3g} times."] * (case.unit != "error")
    elif growth < most and not is_score:
        case.verdict, case.reason = "faster" if growth * most <= 1 else "unchanged", None
    fall = (was - now if case.higher_is_better else now - was) / (abs(was) or 1)
    if case.verdict == "unchanged" and (growth >= _WORTH_A_LOOK or (is_score and fall >= 0.01)):
        doubt(case, "It is less exact, but by no more than other inputs might make it.")


def _has_moved(was: float, now: float, own_ratio: float) -> bool:
    """For a number of unknown meaning, which may be an error, a score, or follow the time."""
    if not (math.isfinite(was) and math.isfinite(now)):
        return math.isfinite(was)
    pairs = [(abs(was), abs(now))]
    if 0.99 < was <= 1:
        pairs.append((1.0001 - was, max(1 - now, 0) + 0.0001))
    most = _WORTH_A_LOOK * max(own_ratio, 1 / own_ratio)
    return any(max(pair) > most * (min(pair) or 1e-6) for pair in pairs)


def _interval(base: Result, head: Result, ratio: float | None) -> tuple[float, float] | None:
    """Only from several processes a side: one process's samples share its bias."""
    sides = [np.array([np.median(p) for p in r.samples if p]) for r in (base, head)]
    if ratio is None or any(len(side) < _FEWEST_PROCESSES or side.min() <= 0 for side in sides):
        return None
    shift = estimate_shift([np.log(sides[0])], [np.log(sides[1])])
    margin = math.exp(min(shift.high - shift.estimate, 100))
    return ratio / margin, ratio * margin


def _overlap(base: Result, head: Result) -> bool:
    (base_low, base_high), (head_low, head_high) = _middle_half(base), _middle_half(head)
    return base_low <= head_high and head_low <= base_high


def _middle_half(result: Result) -> tuple[float, float]:
    if result.quartiles:
        return result.quartiles
    pooled = [sample for process in result.samples for sample in process]
    low, high = np.quantile(pooled or [result.value or 0.0], [0.25, 0.75])
    return float(low), float(high)
