"""A script's calls into the project, where no known timer says what to time. It imports torch.

A first run shows where the script reads a clock, which gives a `Search`. Later runs are hooked as
tests are. A timer's loop has no fixed length, so a call goes by its facts and never by a count.
"""

from __future__ import annotations

import inspect
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial, update_wrapper
from types import FrameType
from typing import Any

import torch

from kernelwatch.measuring.calls import Call
from kernelwatch.suites.script import callers
from kernelwatch.suites.script.calls import CALLEE, SIZE, Fact, Facts, Rank, Search, TimingCall
from kernelwatch.suites.script.closures import is_projects
from kernelwatch.suites.script.steps import Position, Steps, calls_a_step
from kernelwatch.suites.script.tree import ScriptTree
from kernelwatch.suites.script.values import spell
from kernelwatch.suites.tests.found import FoundCall, text_of_shape
from kernelwatch.suites.tests.hook import Place, may_be_case, name_of_callee, unwrapped
from kernelwatch.suites.tests.observing import Observer, arrays_in, facts_of_call
from kernelwatch.tensors.resizing import leading
from kernelwatch.timing.hardware import share_of_gpu_memory

_REPEATED = 3  # calls, from which on it is taken to be in a loop
_MOST_SINGLE_CALLS = 8  # from one place, as in a loop whose every turn has another position
_MOST_POSITIONS = 5000
_FROM = Fact(Rank.DETAIL, "call", "from")
_MODULE = Fact(Rank.DETAIL, "module", "call")  # a baseline often has the kernel's name
_KEY = Fact(Rank.LOOP, "timer", "key")  # under which a timer was handed the function


@dataclass
class Kind:
    """The calls from one place that have the same facts."""

    test: str
    facts: Facts
    site: str
    footprint: float
    is_timed: bool  # by a timer, whose loop may have had time for only one call
    found: FoundCall | None = None  # None if it runs none of the project
    positions: list[Position] = field(default_factory=list)


class UntimedCalls:
    """A listener for `hook.listening`. `arrive` is told of each kind's first call, before it."""

    def __init__(
        self, tree: ScriptTree, search: Search, arrive: Callable[[TimingCall, Call], None]
    ) -> None:
        self._tree, self._search, self._arrive = tree, search, arrive
        self.test = ""  # the one that pytest is running
        self.is_busy, self._timers_running = False, 0
        self._kinds: dict[tuple[Any, ...], Kind] = {}
        self._steps, self.is_hooked = Steps(), cache(self._find_hooked)
        self._observer = Observer(self.is_hooked, lenient=True) if search.sites is None else None

    def _find_hooked(self, file: str) -> str | None:
        name = self._tree.name_of(file)
        is_harness = name in self._search.files or self._tree.is_benchmark(
            f"{self._tree.root}/{name}"
        )
        return name if is_harness else None

    def __call__(self, callee: Any, place: Place) -> Any:
        search, site = self._search, place[0]
        if self.is_busy:
            return callee
        if search.timers and callers.name_of_function(unwrapped(callee)) in search.timers:
            return partial(self._run_timer, callee, site)
        is_wanted = search.is_whole or self._timers_running
        if not (is_wanted and may_be_case(callee, self.is_hooked)):
            return callee
        if isinstance(callee, torch.nn.Module) and (parts := self._projects_parts(callee)):
            return partial(self._run_model, callee, parts, site)
        is_known = search.sites is None or site in search.sites
        return partial(self._call, callee, site, None) if is_known else callee

    def cases(self) -> Iterator[TimingCall]:
        kinds = self._kept()
        search = replace(self._search, sites=frozenset(kind.site for kind in kinds))
        for kind in kinds:
            yield TimingCall(
                kind.test,
                kind.facts,
                holds_project=True,
                footprint=kind.footprint,
                search=search,
                has_backward=bool(kind.found and kind.found.has_backward),
                calls_a_step=calls_a_step(kind.positions),
            )

    def _kept(self) -> list[Kind]:
        """A call that shows no result counts only in a loop, and one without tensors only alone."""
        kept: dict[tuple[Any, ...], list[Kind]] = {}
        for kind in (kind for kind in self._kinds.values() if kind.found):
            alike = kept.setdefault((kind.test, *{**kind.facts, _FROM: None}.items()), [])
            # The warm-up and the timed loop make the same call, unless a setting lies between.
            if first := next((each for each in alike if _covers(each, kind)), None):
                first.positions += kind.positions
                first.is_timed |= kind.is_timed
            else:
                alike.append(kind)
        singles, found = Counter[str | None](), []
        for kind in (kind for alike in kept.values() for kind in alike):
            if is_single := len(kind.positions) < _REPEATED and not kind.is_timed:
                singles[kind.facts[_FROM]] += 1
            is_within = singles[kind.facts[_FROM]] <= _MOST_SINGLE_CALLS
            if not is_single or (kind.found and kind.found.has_result and is_within):
                found.append(kind)
        return [kind for kind in found if kind.found and kind.found.has_tensors] or found

    def _call(self, callee: Any, site: str, label: Any, /, *args: Any, **kwargs: Any) -> Any:
        facts, stack = None, callers.frames_of(sys._getframe(), self.is_hooked)
        # A library may call back into the script, as a command line's parser does.
        if not (self.is_busy or any(map(inspect.isroutine, args[:1]))):
            with suppress(Exception):  # an object that is half built must not fail the script
                call = Call.of(callee, args, kwargs)
                if is_projects(unwrapped(callee), self._tree) or arrays_in(call.inputs):
                    facts = self._facts(callee, call, stack) | {_KEY: label}
        if facts is None:
            return callee(*args, **kwargs)
        key = (self.test, *facts.items())
        self.is_busy = True
        try:
            if is_new := key not in self._kinds:
                is_timed = bool(self._timers_running)
                self._kinds[key] = Kind(self.test, facts, site, share_of_gpu_memory(), is_timed)
                self._arrive(TimingCall(self.test, facts), call)
            if not (observer := self._observer):
                return callee(*args, **kwargs)
            if len((kind := self._kinds[key]).positions) < _MOST_POSITIONS:
                kind.positions.append(self._steps.position(stack))
            if not is_new:
                return callee(*args, **kwargs)
            before = len(observer.found)
            returned = observer(callee, (f"{facts[_FROM]} {facts[_MODULE]} {label}", 0))(
                *args, **kwargs
            )
            kind.found = next(iter(observer.found[before:]), None)
            return returned
        finally:
            self.is_busy = False

    def _facts(self, callee: Any, call: Call, stack: list[FrameType]) -> Facts:
        lead = leading(call.inputs)
        size = None if lead is None else repr(text_of_shape(lead.shape))
        facts: Facts = {CALLEE: repr(name_of_callee(callee)), SIZE: size}
        facts |= callers.swept_values(stack)
        facts |= {Fact(Rank.SOURCE, "arguments", k): v for k, v in facts_of_call(call).items()}
        module = getattr(unwrapped(callee), "__module__", None)
        return facts | {_MODULE: repr(module), _FROM: repr(callers.statements_of(stack))}

    def _run_timer(self, timer: Any, site: str, /, *args: Any, **kwargs: Any) -> Any:
        """It is not hooked, so the project's functions that it is handed must show themselves."""
        with ExitStack() as stack:

            def seen(value: Any, key: object = None) -> Any:
                if type(value) in (list, tuple):
                    return type(value)(seen(part, place) for place, part in enumerate(value))
                if type(value) is dict:
                    return {name: seen(part, name) for name, part in value.items()}
                if not (callable(value) and may_be_case(value, self.is_hooked)):
                    return value
                if isinstance(value, torch.nn.Module):
                    stack.enter_context(self._seeing(self._projects_parts(value) or [value], site))
                    return value
                return _Seen(
                    value, partial(self._call, value, site, None if key is None else spell(key))
                )

            def if_handed(value: Any) -> Any:
                return seen(value) if any(map(callable, callers.flattened([value]))) else value

            self._timers_running += 1
            try:
                return timer(*map(if_handed, args), **{k: if_handed(v) for k, v in kwargs.items()})
            finally:
                self._timers_running -= 1

    def _projects_parts(self, model: torch.nn.Module) -> list[torch.nn.Module]:
        """The outermost, if the model itself is a library's."""

        def is_own(module: torch.nn.Module) -> bool:
            return is_projects(getattr(module.forward, "__func__", module.forward), self._tree)

        below = ([c] if is_own(c) else self._projects_parts(c) for c in model.children())
        return [] if is_own(model) else list(dict.fromkeys(p for parts in below for p in parts))

    def _run_model(self, model: Any, parts: Any, site: str, /, *args: Any, **kwargs: Any) -> Any:
        with self._seeing(parts, site):
            return model(*args, **kwargs)

    @contextmanager
    def _seeing(self, modules: list[torch.nn.Module], site: str) -> Iterator[None]:
        """Each is as it was during its own call, in which it may be copied."""

        def forward(module: torch.nn.Module, own: Any, /, *args: Any, **kwargs: Any) -> Any:
            with _with_forward(module, own):
                return self._call(module.forward, site, None, *args, **kwargs)

        with ExitStack() as stack:
            for module in modules:
                seen = partial(forward, module, vars(module).get("forward"))
                stack.enter_context(_with_forward(module, seen))
            yield


class _Seen:
    """Stands for a function, whose attributes a timer may read."""

    def __init__(self, function: Any, call: Callable[..., Any]) -> None:
        self._call = call
        update_wrapper(self, function, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["__wrapped__"], name)


@contextmanager
def _with_forward(module: torch.nn.Module, forward: Any) -> Iterator[None]:
    """With None it has its class's."""
    before = vars(module).pop("forward", None)
    vars(module).update({"forward": forward} if forward else {})
    try:
        yield
    finally:
        vars(module).pop("forward", None)
        vars(module).update({"forward": before} if before else {})


def _covers(first: Kind, later: Kind) -> bool:
    assert first.found and later.found
    ran = first.found.trace.called
    return not any(bits & ~ran.get(file, 0) for file, bits in later.found.trace.called.items())
