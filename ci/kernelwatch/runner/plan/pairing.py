"""Planning each case of two revisions: which copies of its benchmark run, and by which rules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from typing import Any

from msgspec import structs

from kernelwatch.config.gate import Gate
from kernelwatch.config.rules import Rules, earlier_name, rules_for
from kernelwatch.records.renames import earlier_names
from kernelwatch.runner.cases import CaseList, CasePlan, Variant
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.plan.loosening import loosens_tolerance
from kernelwatch.runner.plan.sources import Sources
from kernelwatch.worker.protocol import BenchmarkInfo, CaseRef, Failed
from kernelwatch_reports.comparison import Notice, case_label

_Key = tuple[str, frozenset[tuple[str, str]]]


class Pairing:
    def __init__(
        self, gate: Gate, options: RunOptions, sources: Sources, head: CaseList, base: CaseList
    ) -> None:
        self.sources, self._head, self._base = sources, head, base
        self._settings, self._factor = gate.strictest.settings, options.factor
        self._base_settings = gate.base.settings if options.gate else None
        self._by_value: dict[_Key, list[CaseRef]] = defaultdict(list)
        for case in base.cases.values():
            self._by_value[_key(case.benchmark.name, case)].append(case)
        self._on_head = {_key(case.benchmark.name, case) for case in head.cases.values()}
        self._changes_set_up = gate.changes_set_up
        self._has_other_benchmarks = sources.head_old is not sources.head
        self._made: dict[tuple[str, bool], CasePlan] = {}

    def under(self, sources: Sources) -> Pairing:
        """The same cases, with other files shared between the sides."""
        other = copy(self)
        other.sources, other._made = sources, {}
        other.plans()
        return other

    def counterpart(self, plan: CasePlan) -> CasePlan:
        return self._made[plan.label, plan.is_dropped]

    def plans(self) -> list[CasePlan]:
        """Every case of either revision, in an order that all shards agree on."""
        plans = [self._paired(case) for case in self._head.cases.values()]
        kept = {id(plan.original) for plan in plans}
        lost = [case for case in self._base.cases.values() if id(case) not in kept]
        plans += map(self._lost, lost)
        for entry, problem in self._head.unimportable.items():
            if not any(entry.contains(case.benchmark.entry) for case in lost):
                variants = [Variant(self.sources.head, problem=problem)]
                if on_base := self._base.import_problem(entry):
                    variants.append(Variant(self.sources.base_own, None, on_base, is_base=True))
                plans.append(self._plan(entry.label, {}, variants))
        self._made = {(plan.label, plan.is_dropped): plan for plan in plans}
        return sorted(plans, key=lambda plan: plan.name)

    def notices(self) -> Iterator[Notice]:
        yield from self._head.notices
        for entry, problem in self._base.unimportable.items():
            is_news = self._has_other_benchmarks and not self._head.import_problem(entry)
            if is_news and isinstance(problem, Failed):
                yield Notice(
                    message=f"Base's copy of {entry.label} cannot be listed, so the cases and the "
                    f"rules that it holds are unknown: {problem.message}",
                    loosened=problem.kind == "timeout",  # it had one try, so its cases may be sound
                )

    def _paired(self, case: CaseRef) -> CasePlan:
        """Head's benchmark on both sides. If base cannot run it, base falls back to its own."""
        sources, name = self.sources, case.benchmark.name
        names, label = [name], case_label(name, case.params)
        if earlier := earlier_name(self._settings, label, case.benchmark.renamed_from):
            # A name that head still uses belongs to that benchmark.
            candidates = earlier_names(name, earlier)
            names += [n for n in candidates if case_label(n, case.params) not in self._head.cases]
        own = next(filter(None, (self._own(n, case) for n in names)), None)
        problem = self._base.import_problem(case.benchmark.entry)
        head = Variant(sources.head, case)
        base = Variant(sources.base, replace(case, index=None), is_base=True)
        is_missing = earlier and own is None
        plan = self._plan(
            name,
            case.params,
            [head, base],
            own,
            notes=(f"Base has no such case of {earlier}, its renamed_from.",) if is_missing else (),
            is_edited=own.benchmark.version != case.benchmark.version if own else not problem,
        )
        fallback: CasePlan | None = None
        if own is None or not _comparable(own, case):
            # A module that base cannot import is a fault there; a case that it lacks is not.
            failed = [Variant(sources.base_own, None, problem, is_base=True)] if problem else []
            fallback = replace(plan, variants=(head, *failed))
        elif sources.base_own is not sources.base:
            fallback = replace(plan, variants=(head, Variant(sources.base_own, own, is_base=True)))
        is_unlisted = own is None and self._has_other_benchmarks and isinstance(problem, Failed)
        if is_unlisted and self._base_settings:
            # If it runs on base it may not be new, and nothing shows that it had head's attributes.
            rules = rules_for(self._base_settings, label, case.benchmark.unit, self._factor)
            plan = replace(plan, base_rules=rules)
        return replace(plan, fallback=fallback)

    def _own(self, name: str, case: CaseRef) -> CaseRef | None:
        """Base's case with these values. Parameters may have been reordered or renamed."""
        found = self._base.cases.get(case_label(name, case.params))
        if alike := self._by_value.get(_key(name, case)):
            return found if found in alike else alike[0]
        if found is None or _key(case.benchmark.name, found) in self._on_head:
            return None
        # With the same names in another order, the same label is another case.
        is_reordered = found.params != case.params and found.params.keys() == case.params.keys()
        return None if is_reordered else found

    def _lost(self, case: CaseRef) -> CasePlan:
        """A case that only base lists. Head dropped it, unless it cannot import its entry."""
        name, params, variants = case.benchmark.name, case.params, self._bases_copy(case)
        if case_label(name, params) in self._head.cases:  # where it now stands for other values
            params = {**params, "only on": "base"}
        if problem := self._head.import_problem(case.benchmark.entry):
            variants = [Variant(self.sources.head, problem=problem), variants[-1]]
        return self._plan(name, params, variants, case, is_dropped=not problem)

    def _bases_copy(self, case: CaseRef) -> list[Variant]:
        """Base's benchmark on both sides, if there is a way to run it on head."""
        sources, base = self.sources, Variant(self.sources.base_own, case, is_base=True)
        if sources.head_old is sources.head:
            return [base]
        return [Variant(sources.head_old, replace(case, index=None)), base]

    def recheck(self, plan: CasePlan, *, is_edited: bool) -> CasePlan | None:
        """An edit of a benchmark applies to both sides, so it could hide what the old one shows."""
        own, head = plan.original, plan.head
        if not (own and head) or self.sources.head_old is self.sources.head:
            return None
        if plan.is_dropped or isinstance(head.problem, Failed):
            return None
        old, new = own.benchmark, head.case and head.case.benchmark
        is_in_place = new and old.entry.label == new.entry.label
        if is_in_place and not (is_edited or self._changes_set_up):
            return None
        variants = self._bases_copy(own)
        recheck = self._plan(plan.name, plan.params, variants, own, is_recheck=True)
        if not (head.case and new and loosens_tolerance(old, new)):
            return recheck
        # If base's benchmark cannot run on head, head's is held to base's tolerance instead.
        strict = replace(new, tolerance=old.tolerance)
        held = Variant(head.source, replace(head.case, benchmark=strict, imposes_tolerance=True))
        fallback = self._plan(plan.name, plan.params, [held, variants[-1]], own, is_recheck=True)
        return replace(recheck, fallback=fallback)

    def _plan(
        self,
        name: str,
        params: dict[str, str],
        variants: list[Variant],
        own: CaseRef | None = None,
        **fields: Any,
    ) -> CasePlan:
        label = case_label(name, params)
        info = next((variant.case.benchmark for variant in variants if variant.case), None)
        rules = rules_for(self._settings, label, info.unit if info else "", self._factor, info)
        return CasePlan(
            name=name,
            params=params,
            variants=tuple(variants),
            rules=rules,
            base_rules=self._base_rules(label, info, own, rules),
            original=own,
            **fields,
        )

    def _base_rules(
        self, label: str, info: BenchmarkInfo | None, own: CaseRef | None, new: Rules
    ) -> Rules:
        if self._base_settings is None:
            return new
        unit = info.unit if info else ""
        if own is None:
            # A new case brings rules of its own, but the suite's are still base's.
            settings = structs.replace(self._base_settings, benchmarks=self._settings.benchmarks)
            return rules_for(settings, label, unit, self._factor, info)
        was, label = own.benchmark, case_label(own.benchmark.name, own.params)
        old = rules_for(self._base_settings, label, was.unit, self._factor, was)
        if info and was.unit != unit and was.version != info.version:
            # It was rewritten to measure something else, and base's copy is judged beside it.
            return replace(old, higher_is_better=new.higher_is_better)
        return old


def _key(name: str, case: CaseRef) -> _Key:
    """A value that its label only numbers goes by what it holds, if no other holds the same."""
    values = list(case.params.values())
    for axis, alike in case.look_alikes.items():
        if alike.digests.count(digest := alike.digests[alike.position]) == 1:
            values[axis] = digest
    return name, frozenset(zip(case.params, values, strict=True))


def _comparable(one: CaseRef, other: CaseRef) -> bool:
    first, second = one.benchmark, other.benchmark
    return (first.is_kernel, first.unit) == (second.is_kernel, second.unit)
