"""The points of Triton's `perf_report`, whose names are known before they are run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from kernelwatch.suites.script.callers import describe
from kernelwatch.suites.script.calls import Fact, Facts, Rank


class Point(NamedTuple):
    benchmark: str
    facts: Facts
    run: Callable[[], Any]

    @property
    def params(self) -> dict[str, str]:
        return {fact.name: str(value) for fact, value in self.facts.items()}


class Reports:
    def __init__(self) -> None:
        self._named: dict[str, list[dict[str, str | None]]] = {}  # each plot's fixed arguments

    def points(self, mark: Any, options: Mapping[str, Any]) -> Iterator[Point]:
        plots = mark.benchmarks if isinstance(mark.benchmarks, list | tuple) else [mark.benchmarks]
        for plot in plots:
            fixed = {**plot.args, **options}
            name, seen = self._name(plot.plot_name or mark.fn.__name__, fixed), set()
            for row, x in enumerate(plot.x_vals):
                values = x if isinstance(x, list | tuple) else [x] * len(plot.x_names)
                at = dict(zip(plot.x_names, values, strict=True))
                for line, line_name in zip(plot.line_vals, plot.line_names, strict=False):
                    shown = {key: describe(value) or f"#{row + 1}" for key, value in at.items()}
                    shown[plot.line_arg] = describe(line) or repr(line_name)
                    if (key := tuple(shown.values())) not in seen:
                        seen.add(key)
                        facts: Facts = {Fact(Rank.LABEL, "", k): v for k, v in shown.items()}
                        run = partial(mark.fn, **at, **{plot.line_arg: line}, **fixed)
                        yield Point(name, facts, run)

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
