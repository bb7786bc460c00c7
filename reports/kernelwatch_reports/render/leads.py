"""The few sentences that open a report: what changed, and why. Each stands for many cases."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import islice

from kernelwatch_reports.comparison import Case, Comparison
from kernelwatch_reports.render import summary
from kernelwatch_reports.render.case_names import params_text
from kernelwatch_reports.render.causes import Cause, likely_cause
from kernelwatch_reports.render.formatting import code, count_of, shorten, worded
from kernelwatch_reports.render.kernel_changes import kernel_changes
from kernelwatch_reports.render.rows import Row, case_row
from kernelwatch_reports.render.sweeps import Sweep, sweep_of, sweeps

_MAX_LEADS = 5
_MAX_REASON = 240


@dataclass
class Lead:
    case: Case  # the most important of those that it stands for
    tone: summary.Tone
    cause: Cause | None
    sweep: Sweep | None
    others: list[Case] = field(default_factory=list)

    @property
    def sentences(self) -> list[str]:
        """With names between backticks."""
        row = case_row(self.case, None)
        if self.sweep:
            # A retile that wins at one end and loses at the other may do so for two reasons.
            opposite = (case for case in self.others if case.verdict != self.case.verdict)
            rows = [row, *(case_row(case, None) for case in islice(opposite, 1))]
            extremes = [_extreme(each) for each in rows if each is row or each.cause]
            return [self.sweep.sentence, *extremes]
        text = f"{code(row.title)} is {_outcome(row)}"
        if self.others:
            count = count_of(len(self.others), "more case")
            has_reason = bool(row.cause or row.reason)
            verb = "is" if len(self.others) == 1 else "are"
            verdict = worded(self.case.verdict, all(case.is_speed for case in self.others))
            text += f" {count} {verb} {verdict}{' for that reason' * has_reason}."
        return [text]

    @property
    def text(self) -> str:
        return " ".join(self.sentences)


def _outcome(row: Row) -> str:
    reason = row.cause or shorten(row.reason, _MAX_REASON).removesuffix(" …").removesuffix(".")
    return f"{row.change}: {reason}." if reason else f"{row.change}."


def _extreme(row: Row) -> str:
    extreme = "worst" if row.case.verdict == "slower" else "best"
    return f"The {extreme} is {code(params_text(row.case.params))}, {_outcome(row)}"


class Leads:
    def __init__(self, comparison: Comparison) -> None:
        self.sections = summary.sections(comparison)
        self.sweeps = sweeps(comparison.cases)
        found: dict[Hashable, Lead] = {}
        for section in self.sections:
            for case in section.cases:
                if case.verdict in ("wrong", "broken", "slower", "faster") and not case.preexisting:
                    self._add(found, case, section.tone)
        # A change with a known cause says more than one without, whose row will do.
        ranked = list(found.values())
        self.shown = ranked[:1] + [lead for lead in ranked[1:] if lead.cause or lead.sweep]
        del self.shown[_MAX_LEADS:]
        self._followers = {id(case) for lead in self.shown for case in lead.others}
        self._leaders = {id(lead.case) for lead in self.shown}

    @property
    def worth_saying(self) -> list[Lead]:
        """None, if they would only repeat the rows that come next."""
        return self.shown if any(lead.cause or lead.sweep for lead in self.shown) else []

    def stands_for(self, case: Case) -> bool:
        """Whether a lead speaks for this case through another."""
        return id(case) in self._followers and bool(self.worth_saying)

    def is_led_by(self, case: Case) -> bool:
        return id(case) in self._leaders

    def explains(self, case: Case) -> bool:
        return self.is_led_by(case) or id(case) in self._followers

    def _add(self, found: dict[Hashable, Lead], case: Case, tone: summary.Tone) -> None:
        sweep = sweep_of(case, self.sweeps)
        if sweep and sweep.name in found:
            found[sweep.name].others.append(case)
            return
        cause = likely_cause(case, kernel_changes(case))
        why = cause.key if cause else case_row(case, None).reason or id(case)
        key = sweep.name if sweep else (case.verdict, why)
        if key in found:
            found[key].others.append(case)
        else:
            found[key] = Lead(case, tone, cause, sweep)
