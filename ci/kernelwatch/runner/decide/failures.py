"""One failure is not a fact: when a variant has failed for good, and when it only seems to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import comb

from kernelwatch.runner.cases import Variant
from kernelwatch.runner.steps import FAILURE_WEIGHTS, Samples
from kernelwatch.worker.protocol import Failed, Reading, Skipped

# A variant has failed for good once the weights of its failures in a row come to this.
_LASTING = 5
# Once a case is known to be flaky, a run of failures proves much less.
_LASTING_IF_FLAKY = 20
_MOST_FAILURES = 60  # in a row or not, so that variants which never pass together come to an end
_CHECKS_OF_A_WRONG_BASE = 3


@dataclass(frozen=True)
class Tries:
    """How one variant's processes have fared."""

    passes: int = 0
    failures: tuple[Failed, ...] = ()  # those that it may outlive
    in_a_row: int = 0  # the weight of those since its last pass
    outcome: Failed | Skipped | None = None  # what has ended it
    patience: int = 1  # the further weight of failures after which it is judged again

    @property
    def wrongs(self) -> list[Failed]:
        return [failure for failure in self.failures if failure.kind == "wrong"]

    @property
    def is_flaky(self) -> bool:
        """Whether it failed in some processes and worked in others."""
        is_wrong = isinstance(self.outcome, Failed) and self.outcome.kind == "wrong"
        return bool(self.failures and self.passes) and not is_wrong


def tries_of(variants: Sequence[Variant], rounds: Sequence[Samples]) -> dict[Variant, Tries]:
    counts = {variant: _count(variant, rounds) for variant in variants}
    limit = _LASTING_IF_FLAKY if any(t.is_flaky for t in counts.values()) else _LASTING
    # A race may spoil an output only now and then, so one wrong output counts. But a wrong base
    # excuses head, so it is checked again, and then so is a wrong head.
    is_base_wrong = any(variant.is_base and tries.wrongs for variant, tries in counts.items())
    checks = _CHECKS_OF_A_WRONG_BASE if is_base_wrong else 1
    return {variant: _judged(tries, limit, checks) for variant, tries in counts.items()}


def wrong_output(readings: Sequence[Reading]) -> Failed | None:
    return Failed("wrong", readings[0].wrong) if readings and readings[0].wrong else None


def chance_of_only_head_failing(base: Tries, head: Tries) -> float | None:
    """By Fisher's exact test. None unless several of head's processes failed and none of base's."""
    failures, tried = len(head.failures), len(head.failures) + head.passes
    if base.failures or not base.passes or failures < 2:
        return None
    return comb(tried, failures) / comb(tried + base.passes, failures)


def flaky_notes(sides: Mapping[str, Tries]) -> list[str]:
    return [
        f"It is flaky{f' on {name}' if len(sides) > 1 else ''}: {len(tries.failures)} of "
        f"{len(tries.failures) + tries.passes} processes failed. {tries.failures[-1].message}"
        for name, tries in sides.items()
        if tries.is_flaky
    ]


def _count(variant: Variant, rounds: Sequence[Samples]) -> Tries:
    passes, in_a_row, outcome = 0, 0, variant.problem
    failures: list[Failed] = []
    for samples in rounds:
        wrong = wrong_output(samples.readings(variant))
        for result in [wrong] if wrong else samples.results.get(variant, ()):
            if isinstance(result, Skipped) and passes:
                result = Failed("error", f"It was skipped: {result.reason}")
            if isinstance(result, Reading):
                passes, in_a_row = passes + 1, 0
            elif isinstance(result, Failed) and result.kind in FAILURE_WEIGHTS:
                failures.append(result)
                in_a_row += FAILURE_WEIGHTS[result.kind]
            elif not (samples.step.capture and is_uncapturable(result)):  # events are still to try
                outcome = outcome or result
    return Tries(passes, tuple(failures), in_a_row, outcome)


def is_uncapturable(result: object) -> bool:
    return isinstance(result, Failed) and result.kind == "uncapturable"


def _judged(tries: Tries, limit: int, checks: int) -> Tries:
    if tries.outcome:
        return tries
    if len(tries.wrongs) >= checks:
        return replace(tries, outcome=tries.wrongs[-1])
    if tries.in_a_row >= limit or len(tries.failures) >= _MOST_FAILURES:
        return replace(tries, outcome=tries.failures[-1])
    # Most failures are lasting, so the very first one spares the rest of its wave.
    return replace(tries, patience=limit - tries.in_a_row) if tries != Tries() else tries
