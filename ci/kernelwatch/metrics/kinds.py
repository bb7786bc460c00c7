"""What a metric is. A cheap one is taken with every sample, and a costly one in a probe."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any

from kernelwatch.metrics.subject import Cause, Subject

if TYPE_CHECKING:
    from kernelwatch.timing.workload import Rotation

_MOST_CAUSES, _LEAST_SHARE = 3, 0.15


@dataclass(frozen=True)
class Figure:
    """What one process found."""

    parts: Mapping[Any, Any]
    causes: Mapping[Cause, float] = field(default_factory=dict)  # each with its amount


@dataclass(frozen=True)
class Focus:
    """The number that figures are compared by. It is chosen before those that are tested exist."""

    value: Callable[[Figure], float | None]
    least: float = 0.0  # the smallest rise in it that matters
    where: str | None = None  # a sentence
    is_minor: bool = False  # a rise is worth a note and no more


def shared_parts(base: Figure, head: Figure) -> Focus | None:
    """The sum of the parts that both sides have."""
    names = base.parts.keys() & head.parts.keys()

    def total(figure: Figure) -> float | None:
        return sum(figure.parts[name] for name in names) if names <= figure.parts.keys() else None

    return Focus(total) if names else None


class Session(Enum):
    """The probes of one session share a set-up of the case. Sessions start in this order."""

    COLD = "the smallest case that runs each changed line, as a worker's first"
    COMPILED = "a large such case with little other work, if the project uses torch.compile"
    WARM = "every case that reaches a change"


@dataclass(frozen=True, kw_only=True)
class MetricKind:
    """More of it is worse."""

    name: str  # in `block_on`, `allow`, comparison.json and the history
    unit: str
    threshold: float  # the smallest relative change that counts
    least: float = 0.0  # the smallest rise that matters, in its unit
    loss: str  # ends the sentence "It is faster, but ..."
    blocks: bool = True  # unless the settings say otherwise


@dataclass(frozen=True, kw_only=True)
class SampledMetric(MetricKind):
    # Takes the warmed-up inputs and a call's rough time, which must be the same on every side.
    # Returns None where the figure does not apply.
    probe: Callable[[Rotation, float], float | None]
    # Whether one brief reading of base's and one of head's are close enough to measure no more.
    alike: Callable[[float, float], bool]
    # Takes base's and head's figures, and the seconds and the bytes of input of head's call.
    matters: Callable[[float, float, float, int], bool]
    told_by: str | None = None  # the probed metric whose cause is this one's too


@dataclass(frozen=True, kw_only=True)
class ProbedMetric(MetricKind):
    # Its last figure stands, so one that may crash the process first yields what it has.
    probe: Callable[[Subject], Iterator[Figure]]
    session: Session = Session.WARM
    turn: int  # within its session. Those that may spoil the process go last
    focus: Callable[[Figure, Figure], Focus | None] = shared_parts
    blame: str = "{}"  # a sentence around its causes
    is_count: bool = False  # of events, which one process shows as well as many
    follows_time: bool = False  # a slower kernel raises it too
    # Whether base's and head's figures, each from a fresh process, show a rise to be harmless.
    excuse: Callable[[Sequence[Figure], Sequence[Figure]], bool] | None = None

    def cause(self, base: Figure, head: Figure) -> str | None:
        """A sentence on those of head's causes that have grown most."""
        gains = dict.fromkeys((key for key, _ in head.causes), 0.0)
        for sign, figure in ((1, head), (-1, base)):
            for (key, _), amount in figure.causes.items():
                gains[key] = gains.get(key, 0.0) + sign * amount
        least = _LEAST_SHARE * sum(gain for gain in gains.values() if gain > 0)
        grown = sorted((c for c in head.causes if gains[c[0]] > least), key=lambda c: -gains[c[0]])
        names = " and ".join(name for _, name in grown[:_MOST_CAUSES])
        return self.blame.format(names) if names else None
