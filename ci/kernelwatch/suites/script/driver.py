"""Running a script in a worker, and pausing it at the timing call that the controller wants.

The script keeps the main thread. At a wanted call the worker answers the controller from inside
that call, so the closure runs with whatever the script has set up around it. A script can only go
forward, so a call that it has passed needs a fresh worker. Importing this module imports torch.
"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

import torch

from kernelwatch.suites.script import callers
from kernelwatch.suites.script.calls import (
    Fact,
    Rank,
    Script,
    ScriptCase,
    TimingCall,
    benchmark_name,
    numbered,
)
from kernelwatch.suites.script.closures import Holdings, holdings_of, runs_project
from kernelwatch.suites.script.reports import Point, Reports
from kernelwatch.suites.script.takeover import Takeover, Timed
from kernelwatch.suites.script.tree import ScriptTree
from kernelwatch.tensors.contents import Copies
from kernelwatch.tensors.walking import named_tensors
from kernelwatch.timing.graph import capture_stream
from kernelwatch.timing.hardware import gpu_available, share_of_gpu_memory
from kernelwatch.timing.workload import Workload, keeping_random_state, seed_everything
from kernelwatch.worker.driver import Driver, NeedsFreshWorker, PlainFailure
from kernelwatch.worker.heap import keep_freed_memory
from kernelwatch.worker.protocol import CaseRef, Discover
from kernelwatch.worker.timed_case import TimedCase

_MOST_CALLS = 20_000
_MOST_CALLS_OF_A_POINT = 8  # that -b is tried against
_MOST_COPIED_BYTES = 512 << 20
_NO_CALL = (
    "The script made no timing call that kernelwatch knows. If it has a timing function of its "
    'own, name that in the setting "timers".'
)


@dataclass
class _Pause:
    """The call at which the script stands. If its point failed, there is only the error."""

    case: ScriptCase
    timed: Timed | Exception
    tree: ScriptTree
    # Of its inputs. Workers call a closure unequally often, and later calls may share its tensors.
    copies: Copies = field(default_factory=Copies)

    @cached_property
    def workload(self) -> Workload:
        if isinstance(timed := self.timed, Exception):
            raise timed

        def forget_gradients(*_: Any) -> None:
            for tensor in timed.grad_to_none:
                tensor.grad = None

        inputs, names = tuple(self.holdings.tensors), self.holdings.names
        workload = Workload(
            lambda: inputs,
            lambda *_: timed.closure(),
            forget_gradients,
            rotate=False,
            fixed_inputs=True,
            input_names=_distinct([names.get(id(tensor)) for tensor in inputs]),
        )
        self.copies = Copies(named_tensors(workload.named(inputs)).values(), _MOST_COPIED_BYTES)
        return workload

    @cached_property
    def holdings(self) -> Holdings:
        assert isinstance(self.timed, Timed)
        return holdings_of(self.timed.closure, self.tree)


class ScriptDriver(Driver):
    needs_own_worker = True

    _script: Script | None = None
    _wanted: ScriptCase | None = None  # None while the calls are being listed
    _pause: _Pause | None = None
    _point: Point | None = None
    _ending: BaseException | None = None
    _is_rerun = False
    _is_busy = False  # a timing function that a closure calls is the real one

    def discover(self, request: Discover) -> list[Any]:
        """Reports each call as it is made, so that those before a crash or a hang still count."""
        self._patterns = [re.compile(pattern) for pattern in request.patterns]
        self._run(request.entry)
        if self._ending is not None:
            raise self._ending
        if not (self._calls or self._passed_points):
            raise PlainFailure(_NO_CALL)
        return []

    def open(self, case: CaseRef) -> TimedCase:
        return TimedCase(self._arrive(case).workload)

    def reach(self, case: CaseRef, *, classify: bool) -> bool:
        pause = self._arrive(case)
        call = pause.workload.call
        is_peer = classify and not runs_project(call, pause.holdings, self._tree)
        pause.copies.put_back()
        return is_peer

    def wants(self, caller: FrameType) -> bool:
        stack = [] if self._is_busy else self._stack(caller)
        return callers.is_scripts_own_call(stack, self._tree.is_benchmark)

    def script_file(self) -> str:
        return self._tree.file

    def timing_call(self, timed: Timed, caller: FrameType) -> None:
        if point := self._point:
            call = TimingCall(point.benchmark, point.facts, is_point=True)
        else:
            call = self._describe(
                timed, holdings_of(timed.closure, self._tree), self._stack(caller)
            )
        self._made(call, timed)

    def run_report(self, mark: Any, options: Mapping[str, Any]) -> None:
        for point in self._reports.points(mark, options):
            if self._is_due(point):
                self._run_point(point)
            self._passed_points.append(TimingCall(point.benchmark, point.facts))

    def _arrive(self, case: CaseRef) -> _Pause:
        """The script that this starts answers from within, and comes back here only at its end."""
        assert isinstance(case, ScriptCase)
        if self._pause is not None and case.place == self._pause.case.place:
            return self._pause
        if self._script is None:
            self._wanted = case
            self._run(case.benchmark.entry)
        elif not self._is_ahead(case):
            raise NeedsFreshWorker
        raise self._ending or PlainFailure("On this revision the script does not make this call.")

    def _run(self, script: Any) -> None:
        if self._script is not None:
            raise NeedsFreshWorker
        self._script, self._runs_closures = script, script.runs_closures
        self._calls: list[TimingCall] = []
        self._passed_points: list[TimingCall] = []
        self._reports = Reports()
        self._tree = tree = ScriptTree(script, self.rules, self.scope.shared_dir)
        try:
            tree.enter()
            keep_freed_memory()
            self.scope.tuning.begin_case(script.name)
            main = sys.modules["__main__"] = ModuleType("__main__")
            main.__file__, syntax = tree.file, ast.parse(Path(tree.file).read_bytes(), tree.file)
            takeover = Takeover(self, script.timers)
            takeover.install()
            takeover.decorate_own_timers(syntax, vars(main))
            seed_everything(0)
            # A backward pass can be captured only if its forward pass ran on the capturing stream.
            if gpu_available() and not script.runs_closures:
                torch.cuda.set_stream(capture_stream())
            exec(compile(syntax, tree.file, "exec", dont_inherit=True), vars(main))
        except SystemExit as stop:
            if stop.code not in (0, None):
                self._ending = PlainFailure(f"The script exited with {stop.code!r}.")
        except BaseException as error:
            self._ending = error

    def _run_point(self, point: Point) -> None:
        """A point that fails is a case that fails, and the points after it still run."""
        self._point, made_before = point, len(self._calls)
        # Each point draws the same numbers, whichever points before it were left out.
        seed_everything(0)
        try:
            point.run()
        except Exception as error:
            # It may only have missed what its closures would have done.
            if len(self._calls) == made_before or not self._passes_with_closures(point):
                self._made(TimingCall(point.benchmark, point.facts, is_point=True), error)
        self._point = None

    def _passes_with_closures(self, point: Point) -> bool:
        self._point, self._is_rerun = None, True
        try:
            point.run()
        except Exception:
            return False
        finally:
            self._is_rerun = False
        return True

    def _made(self, call: TimingCall, timed: Timed | Exception) -> None:
        if self._is_rerun and isinstance(timed, Timed):
            self._run_once(timed)
            return
        if len(self._calls) >= _MOST_CALLS:
            raise SystemExit(f"more than {_MOST_CALLS:,} timing calls")
        wanted = self._wanted
        self._calls.append(call)
        self.controller.report(replace(call, footprint=share_of_gpu_memory()))
        if wanted and call.fits(wanted.group, wanted.facts) and not self._is_ahead(wanted):
            self._pause = _Pause(wanted, timed, self._tree)
            with self._aside():
                self._wanted = self.controller.serve_until(self._is_ahead)
                self._pause.copies.put_back()
            self._pause = None
        if self._runs_closures and isinstance(timed, Timed):
            self._run_once(timed)
        # As between any two cases. Otherwise the calls that were left out would affect the next.
        self.scope.forget_compiles()

    def _run_once(self, timed: Timed) -> None:
        with self._aside(), suppress(Exception):  # the case itself shows a fault in its closure
            timed.closure()

    @contextmanager
    def _aside(self) -> Iterator[None]:
        """Lets kernelwatch run the closure without the script noticing."""
        with ExitStack() as stack:
            stack.enter_context(keeping_random_state())
            if gpu_available():
                torch.cuda.synchronize()
                stack.callback(torch.cuda.synchronize)
                # Native code that knows no streams launches on the default one.
                if torch.cuda.current_stream() == capture_stream():
                    stack.enter_context(torch.cuda.stream(torch.cuda.default_stream()))
            self._is_busy = True
            stack.callback(setattr, self, "_is_busy", False)
            yield

    def _is_ahead(self, case: CaseRef) -> bool:
        if not isinstance(case, ScriptCase) or case.benchmark.entry != self._script:
            return False
        made = sum(call.fits(case.group, case.facts) for call in self._calls)
        passed = any(point.fits(case.group, case.facts) for point in self._passed_points)
        # A point that was run and fell short of this call will not make it in another worker.
        return made <= case.repeat and (made > 0 or not passed)

    def _is_due(self, point: Point) -> bool:
        if wanted := self._wanted:
            return (point.benchmark, point.facts) == (wanted.group, wanted.facts)
        assert self._script is not None
        name = benchmark_name(self._script, point.benchmark)
        variants = [numbered(point.params, n) for n in range(_MOST_CALLS_OF_A_POINT)]
        labels = [f"{name}({', '.join(p.values())})" for p in (point.params, *variants)]
        return not self._patterns or any(p.search(x) for p in self._patterns for x in labels)

    def _stack(self, caller: FrameType) -> list[FrameType]:
        stack = callers.frames_from_script(caller, self._tree.file)
        return [f for f in stack if not str(f.f_globals.get("__name__")).startswith(__package__)]

    def _describe(self, timed: Timed, holdings: Holdings, stack: list[FrameType]) -> TimingCall:
        labels = {Fact(Rank.LABEL, "", k): repr(v) if v else None for k, v in timed.labels.items()}
        facts = {**labels, **callers.facts_of(stack, self._tree.is_benchmark)}
        shapes = ", ".join("x".join(map(str, tensor.shape)) for tensor in holdings.tensors[:3])
        facts[Fact(Rank.CLOSURE, "function", "function")] = callers.describe(timed.closure)
        facts[Fact(Rank.SOURCE, "shapes", "shapes")] = shapes
        own = (f.f_code.co_name for f in stack if f.f_code.co_filename == self._tree.file)
        function = next((name for name in own if name.isidentifier() and name != "main"), "")
        return TimingCall(timed.name or function, facts)


def _distinct(names: list[str | None]) -> tuple[str, ...]:
    return tuple(
        name if name and names.count(name) == 1 else f"{name or 'inputs'}[{index}]"
        for index, name in enumerate(names)
    )
