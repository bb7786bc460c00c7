"""The few sentences that open a report: what changed, and why. Each stands for many cases."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import islice

from msgspec.structs import replace

from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Case, Comparison
from kernelwatch_reports.findings import Finding, Harm, Kind
from kernelwatch_reports.render import summary
from kernelwatch_reports.render.case_names import params_text
from kernelwatch_reports.render.causes import Cause, likely_cause
from kernelwatch_reports.render.formatting import code, count_of, shorten, worded
from kernelwatch_reports.render.kernel_changes import kernel_changes
from kernelwatch_reports.render.metric_words import metric_sentence
from kernelwatch_reports.render.rows import Row, case_row, share_of_step
from kernelwatch_reports.render.sweeps import Sweep, sweep_of, sweeps

_MAX_LEADS = 5
_MAX_REASON = 240
_OF_THE_VERDICT = (Kind.WRONG, Kind.BROKEN, Kind.SLOWER, Kind.FASTER)


@dataclass
class Lead:
    finding: Finding  # the worst of those that it stands for
    case: Case
    cause: Cause | None
    sweep: Sweep | None
    others: list[Case] = field(default_factory=list)

    @property
    def tone(self) -> summary.Tone:
        return summary.tone_of(self.finding)

    @property
    def topic(self) -> Hashable:
        return self.finding.metric.name if self.finding.metric else self.finding.kind

    @property
    def sentences(self) -> list[str]:
        """With names between backticks."""
        row = _own_row(self.case)
        if self.sweep:
            # A retile that wins at one end and loses at the other may do so for two reasons.
            opposite = (case for case in self.others if case.verdict != self.case.verdict)
            rows = [row, *map(_own_row, islice(opposite, 1))]
            extremes = [_extreme(each) for each in rows if each is row or each.cause]
            return [self.sweep.sentence, *extremes]
        kind, metric = self.finding.kind, self.finding.metric
        verb = "is" if len(self.others) == 1 else "are"
        if metric:
            maybe = "maybe " * (metric.verdict == "inconclusive")
            loss = f"{maybe}worse: " * (kind is not Kind.TRADE)
            said = f"is {loss}{_whole(metric_sentence(self.finding))}."
            likewise = f"{verb} {maybe}worse in {summary.metric_name(metric)}"
        elif kind in _OF_THE_VERDICT:
            said = f"is {_outcome(row)}"
            likewise = f"{verb} {self.case.verdict}" + " for that reason" * bool(
                row.cause or row.reason
            )
        else:
            said = f"{worded(kind.of_one, self.case.is_speed)}."
            likewise = kind.of_several if self.others[1:] else kind.of_one
        likewise = worded(likewise, all(case.is_speed for case in self.others))
        more = f" {count_of(len(self.others), 'more case')} {likewise}." * bool(self.others)
        weight = share_of_step(self.case) * (kind in _OF_THE_VERDICT)
        return [f"{code(row.title)} {said} {weight}".rstrip() + more]

    @property
    def text(self) -> str:
        return " ".join(self.sentences)


def _own_row(case: Case) -> Row:
    """Its metrics have leads of their own."""
    return case_row(replace(case, metrics=[]), None)


def _whole(text: str) -> str:
    return shorten(text, _MAX_REASON).removesuffix(" …").removesuffix(".")


def _outcome(row: Row) -> str:
    reason = row.cause or _whole(row.reason)
    return f"{row.change}: {reason}." if reason else f"{row.change}."


def _extreme(row: Row) -> str:
    extreme = "worst" if row.case.verdict == "slower" else "best"
    return f"The {extreme} is {code(params_text(row.case.params))}, {_outcome(row)}"


class Leads:
    def __init__(self, comparison: Comparison) -> None:
        self.sections = summary.sections(comparison)
        self.sweeps = sweeps(comparison.cases)
        cases = (case for section in self.sections for case in section.cases)
        every = [finding for case in cases for finding in findings.of_case(case)]
        found: dict[Hashable, Lead] = {}
        for finding in sorted(every, key=lambda finding: finding.order):
            if finding.case and (finding.harm >= Harm.WARNING or finding.kind is Kind.FASTER):
                self._add(found, finding, finding.case)
        ranked = list(found.values())
        # Each kind of harm is named before any is named twice. After that, a change with a known
        # cause says more than one without, whose row will do.
        firsts = {lead.topic: id(lead) for lead in reversed(ranked) if lead.finding.harm}
        needed = {*firsts.values(), *map(id, ranked[:1])}
        wanted = [lead for lead in ranked if id(lead) in needed or lead.cause or lead.sweep]
        kept = {*map(id, sorted(wanted, key=lambda lead: id(lead) not in needed)[:_MAX_LEADS])}
        self.shown = [lead for lead in ranked if id(lead) in kept]
        own = [lead for lead in self.shown if lead.finding.kind in _OF_THE_VERDICT]
        self._followers = {id(case) for lead in own for case in lead.others}
        self._leaders = {id(lead.case) for lead in own}

    @property
    def worth_saying(self) -> list[Lead]:
        """None, if they would only repeat the rows that come next."""
        adds = (lead.cause or lead.sweep or lead.finding.metric for lead in self.shown)
        return self.shown if any(adds) else []

    def stands_for(self, case: Case) -> bool:
        """Whether a lead speaks for this case through another."""
        return id(case) in self._followers and bool(self.worth_saying)

    def is_led_by(self, case: Case) -> bool:
        return id(case) in self._leaders

    def explains(self, case: Case) -> bool:
        return self.is_led_by(case) or id(case) in self._followers

    def _add(self, found: dict[Hashable, Lead], finding: Finding, case: Case) -> None:
        has_moved = finding.kind in (Kind.SLOWER, Kind.FASTER)
        sweep = sweep_of(case, self.sweeps) if has_moved else None
        if sweep and sweep.name in found:
            found[sweep.name].others.append(case)
            return
        cause = likely_cause(case, kernel_changes(case)) if has_moved else None
        key: Hashable = finding.kind
        if finding.metric:
            key = finding.metric.name, finding.metric.verdict
        elif sweep:
            key = sweep.name
        elif finding.kind in _OF_THE_VERDICT:
            key = case.verdict, cause.key if cause else case_row(case, None).reason or id(case)
        if key in found:
            found[key].others.append(case)
        else:
            found[key] = Lead(finding, case, cause, sweep)
