"""How many processes each wave has, and how much evidence a verdict needs after one."""

from __future__ import annotations

from dataclasses import dataclass

from kernelwatch.verdicts.ranks import smallest_chance

# With identical code, the chance that a whole comparison has any `slower`.
FALSE_ALARM_BOUND = 0.01
# The test of a case's means gets this much of the bound for each part that its medians get.
MEAN_WEIGHT = 0.125
# So does each sampled metric that blocks, and all the probes together get twice that.
METRIC_WEIGHT, PROBES_WEIGHT = 0.125, 0.25
_FIRST_PROOF = 0.8

# Four processes a side can show that a case is unchanged, but never that it changed.
_FIRST_WAVE = 4
_LATER_WAVES = (8, 8, 8)
_LOOKS = 1 + len(_LATER_WAVES)  # the waves that can raise an alarm


@dataclass(frozen=True)
class Plan:
    waves: tuple[int, ...]  # the processes a side in each wave
    significance: float  # the p-value that a case must reach after any one wave

    @classmethod
    def for_comparison(cls, cases: float, metrics: float = 0) -> Plan:
        """Each case has its medians and its means tested, and metrics of that weight."""
        return cls.for_cases(max(cases, 1) * (1 + MEAN_WEIGHT + metrics))

    @classmethod
    def for_cases(cls, cases: float) -> Plan:
        """Shares the bound among the cases of all shards, and the waves that can raise an alarm."""
        significance = FALSE_ALARM_BOUND / (max(cases, 1) * _LOOKS)
        second = _FIRST_WAVE
        while smallest_chance((_FIRST_WAVE, second)) > significance:
            second += 1
        return cls((_FIRST_WAVE, second, *_LATER_WAVES), significance)

    def for_share(self, share: float) -> Plan:
        """The plan for when only this share of the cases is measured, and can raise an alarm."""
        return self.for_cases(share * FALSE_ALARM_BOUND / (self.significance * _LOOKS))

    def decisive_at_once(self, most_processes: int) -> Plan:
        """Puts one wave that can prove a change in place of the first two, if it fits."""
        for size in range(_FIRST_WAVE, most_processes + 1):
            if smallest_chance((size,)) <= self.significance:
                return Plan((size, *_LATER_WAVES), self.significance)
        return self

    @property
    def probes_bound(self) -> float:
        """The part of the bound that each case has for its probes."""
        return self.significance * _LOOKS * PROBES_WEIGHT

    @classmethod
    def for_probes(cls, bound: float, suspects: int, *, is_last: bool) -> Plan:
        """One wave that can prove a change. The first is the smaller, so it has most of `bound`."""
        share, size = (1 - _FIRST_PROOF, _LATER_WAVES[0]) if is_last else (_FIRST_PROOF, 1)
        significance = share * bound / suspects
        while smallest_chance((size,)) > significance:
            size += 1
        return cls((size,), significance)

    @classmethod
    def quick(cls) -> Plan:
        return cls((1,), 0.0)
