"""The points of Triton's `perf_report`, whose names are known before they are run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from kernelwatch.suites.script.calls import (
    LINE,
    PLOT,
    STEP,
    Fact,
    Facts,
    Rank,
    TimingCall,
    numbered,
)
from kernelwatch.suites.script.values import describe, spell

AFTER_TIMING = repr("after timing")
_MOST_CALLS_OF_A_POINT = 8  # that -b is tried against


class Point(NamedTuple):
    call: TimingCall  # with the facts that all its calls share
    run: Callable[[], Any]

    def likely_params(self) -> Iterator[dict[str, str]]:
        """Those that its calls may be given."""
        facts = self.call.facts
        labels = {fact.name: str(facts[fact]) for fact in facts if fact.rank == Rank.LABEL}
        for params in (labels, {**labels, LINE.name: str(facts[LINE])}):
            yield params
            yield {**params, STEP.name: AFTER_TIMING}
            yield from (numbered(params, n) for n in range(_MOST_CALLS_OF_A_POINT))


class Reports:
    def __init__(self) -> None:
        self._named: dict[str, list[dict[str, str | None]]] = {}  # each plot's fixed arguments

    def points(self, mark: Any, options: Mapping[str, Any]) -> Iterator[Point]:
        plots = mark.benchmarks if isinstance(mark.benchmarks, list | tuple) else [mark.benchmarks]
        for plot in plots:
            fixed, function = {**plot.args, **options}, describe(mark.fn)
            name = self._name(plot.plot_name or mark.fn.__name__, fixed)
            whole = repr([plot.plot_name, function, *map(spell, fixed.values())])
            for x in plot.x_vals:
                values = x if isinstance(x, list | tuple) else [x] * len(plot.x_names)
                at = dict(zip(plot.x_names, values, strict=True))
                for number, line in enumerate(plot.line_vals):
                    line_name = repr(plot.line_names[number]) if plot.line_names[number:] else None
                    shown = {key: spell(value) for key, value in at.items()}
                    shown[plot.line_arg] = describe(line) or line_name or spell(line)
                    facts: Facts = {Fact(Rank.LABEL, "", k): v for k, v in shown.items()}
                    facts |= {LINE: line_name or spell(line), PLOT: whole}
                    run = partial(mark.fn, **at, **{plot.line_arg: line}, **fixed)
                    yield Point(TimingCall(name, facts, is_point=True), run)

    def _name(self, plot_name: str, fixed: Mapping[str, Any]) -> str:
        """A plot that repeats an earlier one's name adds the arguments in which it differs."""
        earlier = self._named.setdefault(plot_name, [])
        shown = {name: describe(value) for name, value in fixed.items()}
        is_repeated = shown in earlier
        earlier.append(shown)
        if len(earlier) == 1:
            return plot_name
        differing = ", ".join(f"{k}={v}" for k, v in shown.items() if v != earlier[0].get(k))
        return f"{plot_name}[{differing if differing and not is_repeated else len(earlier)}]"
