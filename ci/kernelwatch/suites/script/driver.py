"""Running a script in a worker, and pausing it at the timing call that the controller wants.

The script keeps the main thread. At a wanted call the worker answers the controller from inside
that call, so the closure runs with whatever the script has set up around it. A script can only go
forward, so a call that it has passed needs a fresh worker. Importing this module imports torch.
"""

from __future__ import annotations

import ast
import math
import os
import pickle
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from types import FrameType
from typing import Any

import torch

from kernelwatch.config.loading import matcher
from kernelwatch.files import write_atomically
from kernelwatch.internals import replacing
from kernelwatch.internals.torch import DYNAMO_COMPILER
from kernelwatch.measuring.calls import Call
from kernelwatch.suites.script import callers
from kernelwatch.suites.script.calls import (
    STEP,
    Fact,
    Rank,
    Script,
    ScriptCase,
    Search,
    TimingCall,
    benchmark_name,
    digest,
    tuners_among,
)
from kernelwatch.suites.script.closures import (
    Holdings,
    functions_run,
    runs_project,
    scripts_kernels,
)
from kernelwatch.suites.script.command import ONE_PROCESS
from kernelwatch.suites.script.current import CurrentCall
from kernelwatch.suites.script.figures import Figure, Figures, time_calls
from kernelwatch.suites.script.reports import AFTER_TIMING, Point, Reports
from kernelwatch.suites.script.running import run_file, run_tests
from kernelwatch.suites.script.takeover import Takeover, Timed
from kernelwatch.suites.script.tree import ScriptTree
from kernelwatch.suites.script.untimed import UntimedCalls
from kernelwatch.suites.script.watching import Watcher, unwatched
from kernelwatch.suites.tests.hook import hook_imports, hooked, listening
from kernelwatch.timing.errors import first_line
from kernelwatch.timing.graph import capture_stream
from kernelwatch.timing.hardware import gpu_available, share_of_gpu_memory
from kernelwatch.timing.host import as_timed, on_threads
from kernelwatch.timing.workload import keeping_random_state, seed_everything
from kernelwatch.tracing.tracer import TRACER
from kernelwatch.worker.driver import Driver, NeedsFreshWorker, PlainFailure
from kernelwatch.worker.heap import keep_freed_memory
from kernelwatch.worker.import_hooks import when_imported
from kernelwatch.worker.protocol import CaseRef, Discover
from kernelwatch.worker.timed_case import TimedCase

_MOST_CALLS = 20_000
_NAME_IT = 'If it has a timing function of its own, name that in the setting "timers".'
_NO_CALL = "The script made no timing call, and no call into the project that gives a tensor."
_IN_CHILD = f"The script does its work in other processes, and {ONE_PROCESS}"
_NEEDS_LAUNCHER = re.compile(r"\b((LOCAL_)?RANK|WORLD_SIZE|MASTER_ADDR)\b")
_ELSEWHERE = "It makes a timing call in another thread or process, which cannot be measured."


class ScriptDriver(Driver):
    needs_own_worker = True

    _script: Script | None = None
    _wanted: ScriptCase | None = None  # None while the calls are being listed
    _pause: CurrentCall | None = None
    _point: Point | None = None
    _watcher: Watcher | None = None
    _search: Search | None = None
    _untimed: UntimedCalls | None = None
    _test = ""  # the one that pytest is running
    _ending: BaseException | None = None
    _is_listing = _is_rerun = False
    _is_busy = False  # a timing function that a closure calls is the real one
    _nested_calls = 0

    def discover(self, request: Discover) -> list[Any]:
        """Reports each call as it is made, so that those before a crash or a hang still count."""
        self._is_selected, self._is_listing = matcher(request.patterns), True
        assert isinstance(request.entry, Script)
        self._run(request.entry)
        tuners, watcher, untimed = tuners_among(self._calls), self._watcher, self._untimed
        has_known = self._left_out_points or any(tuners.isdisjoint(c.through) for c in self._calls)
        if watcher and not untimed and (watcher.has_read_clock or self._ending is None):
            search = watcher.search(is_whole=not has_known)
            if search.is_whole or search.timers:
                write_atomically(self._search_file, pickle.dumps(search))
                if not request.entry.is_rehearsal:
                    raise NeedsFreshWorker
        if has_known and self._search and self._search.is_whole:
            # The run that wrote that ended before its first timing call.
            write_atomically(self._search_file, pickle.dumps(Search(is_whole=False)))
            raise NeedsFreshWorker
        for call in (found := list(untimed.cases()) if untimed else []):
            self.controller.report(call)
        if self._ending is not None:
            is_distributed = _NEEDS_LAUNCHER.search(str(self._ending))
            raise PlainFailure(f"{_IN_CHILD} {self._ending!r}") if is_distributed else self._ending
        if self._unseen.exists():
            raise PlainFailure(self._unseen.read_text(encoding="utf-8"))
        # Whatever it calls itself may only prepare what the others time.
        if not has_known and self._search and self._search.has_started_python:
            raise PlainFailure(_IN_CHILD)
        if not (has_known or found):
            raise PlainFailure(_NO_CALL)
        return []

    def warnings(self) -> list[tuple[str, str]]:
        tuners = tuners_among(self._calls)
        outermost = (next((f for f in call.through if f in tuners), None) for call in self._calls)
        return [
            (
                f"The timing calls of {name} are no cases, as they tune what a script times.",
                "If they should be, have the script make them itself.",
            )
            for name in sorted(set(filter(None, outermost)))
        ]

    def imported_copy_of_project(self) -> bool:
        return self._tree.has_imported_project()

    def open(self, case: CaseRef) -> TimedCase:
        assert isinstance(case, ScriptCase)
        pause = self._arrive(case)
        workload = pause.workload_of(case.call)
        TRACER.note_kernels(scripts_kernels(pause.holdings, self._tree))
        return TimedCase(workload)

    def reach(self, case: CaseRef, *, classify: bool) -> bool:
        assert isinstance(case, ScriptCase)
        pause = self._arrive(case)
        call = pause.workload_of(case.call).call
        may_be_peer = classify and not case.call.holds_project
        is_peer = may_be_peer and not runs_project(call, pause.holdings, self._tree)
        pause.copies.put_back()
        return is_peer

    def wants(self, caller: FrameType) -> bool:
        self._nested_calls += self._is_busy
        if self._is_busy or callers.is_in_librarys_tuner(caller):
            return False
        if self._stack(caller) and os.getpid() == self._pid:
            return True
        # A thread that Python did not start is autograd's, where only a tuner times anything.
        if os.getpid() != self._pid or callers.is_in_thread_of_pythons(caller):
            self._unseen.write_text(_ELSEWHERE, encoding="utf-8")
        return False

    def edit(self, script: ast.Module) -> None:
        """A measurement runs it as it is."""

    def script_file(self) -> str:
        return self._tree.file

    def timing_call(self, timed: Timed, caller: FrameType) -> list[float]:
        with unwatched(), on_threads(timed.threads):
            current, stack = CurrentCall(timed, self._tree), self._stack(caller)
            with TRACER.paused():
                call = self._describe(timed, current.holdings, stack)
            is_shared = callers.is_scripts_choice(stack, self._tree.is_benchmark)
            figure, error = self._figures.of(call, partial(self._measure, timed), is_shared)
            uses = figure.runs & self._leading_to_timers
            if watcher := self._watcher:
                watcher.note_known_timer(stack)
                uses |= watcher.tuners_behind(current.holdings)
                watcher.choosing.update(() if is_shared else call.through)
            if not self._is_rerun:
                self._made(replace(call, uses=uses), current)
            # The case itself shows a fault in its closure.
            if self._is_rerun or (self._runs_closures and figure.seconds):
                with self._aside(), suppress(Exception):
                    timed.closure()
            # As between any two cases, or the calls that were left out would affect the next.
            self.scope.forget_compiles()
        if self._script and self._script.is_rehearsal:
            self._watcher = None  # the listing will watch the rest
            sys.setprofile(None)
        if error:
            raise error
        return figure.samples

    def run_report(self, mark: Any, options: Mapping[str, Any], *, is_whole: bool) -> list[Any]:
        results = []
        for point in self._reports.points(mark, options):
            if is_whole or self._is_due(point):
                results.append(self._run_point(point))
            else:
                self._left_out_points += 1
            self._passed_points.append(point.call)
        return results

    def _arrive(self, case: CaseRef) -> CurrentCall:
        """The script that this starts answers from within, and comes back here only at its end."""
        assert isinstance(case, ScriptCase)
        if (
            self._pause
            and self._wanted
            and self._is_ours(case)
            and case.place == self._wanted.place
        ):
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
        self._script, self._runs_closures, self._pid = script, script.runs_closures, os.getpid()
        self._calls: list[TimingCall] = []
        self._leading_to_timers: set[str] = set()
        self._passed_points: list[TimingCall] = []
        self._left_out_points = 0
        self._reports = Reports()
        self._figures = Figures(script.name, self.rules.root, self.scope)
        self._tree = tree = ScriptTree(script, self.rules, self.scope.shared_dir)
        # It says which calls were not seen. Being a file, it is within reach of a forked child.
        self._unseen = tree.root.with_name("unseen")
        try:
            self._begin_search(script)
            if self._is_listing and not (self._search and self._search.is_whole):
                self._watcher = Watcher(tree)
            tree.enter()
            keep_freed_memory()
            self.scope.tuning.begin_case(script.name)
            takeover = Takeover(self, script.timers)
            takeover.install()
            seed_everything(0)
            # A backward pass can be captured only if its forward pass ran on the capturing stream.
            if gpu_available() and not script.runs_closures:
                torch.cuda.set_stream(capture_stream())
            with ExitStack() as stack:
                stack.enter_context(self._watcher.watching() if self._watcher else nullcontext())
                stack.enter_context(listening(self._untimed) if self._untimed else nullcontext())
                if script.tests:
                    run_tests(script, tree, self._run_test)
                else:
                    run_file(script, tree, partial(self._edited, takeover))
        except SystemExit as stop:
            if stop.code not in (0, None):
                self._ending = PlainFailure(f"The script exited with {stop.code!r}.")
        except BaseException as error:
            self._ending = error
        self.has_ended = True

    def _edited(self, takeover: Takeover, syntax: ast.Module, names: dict[str, Any]) -> ast.Module:
        assert self._script is not None
        self.edit(syntax)
        takeover.decorate_own_timers(syntax, names)
        return hooked(syntax, self._script.path) if self._untimed else syntax

    def _begin_search(self, script: Script) -> None:
        """If an earlier run has shown that the script has a timer of its own."""
        file = self.scope.shared_dir / f"search-{digest(script.name, script.version)}"
        self._search_file, self._search = file, self._wanted.call.search if self._wanted else None
        if self._is_listing and file.exists():
            self._search = pickle.loads(file.read_bytes())
            TRACER.start(self.rules.root, self.rules.import_path)
            when_imported(DYNAMO_COMPILER, TRACER.watch_dynamo)
        if self._search:
            self._untimed = UntimedCalls(self._tree, self._search, self._arrive_at_call)
            hook_imports(self._untimed.is_hooked)

    def _arrive_at_call(self, described: TimingCall, call: Call) -> None:
        if self._wanted:
            self._made(described, CurrentCall(call, self._tree))
        else:
            self.controller.report(None)  # it has not hung

    def _run_test(self, name: str, run: Callable[[], None]) -> None:
        self._test, place = name, self._wanted and self._wanted.place
        if self._untimed:
            self._untimed.test = name
        try:
            if not place or place.is_point or place.benchmark == name:
                seed_everything(0)  # whichever tests before it were left out
                run()
        finally:
            self._passed_points.append(TimingCall(name, {}))

    def _run_point(self, point: Point) -> Any:
        """A point that fails is a case that fails, and the points after it still run."""
        self._point, made_before, watcher = point, len(self._calls), self._watcher
        if watcher:
            watcher.has_read_clock = False
        # Each point draws the same numbers, whichever points before it were left out.
        seed_everything(0)
        self._figures.begin_point()
        try:
            result = point.run()
            is_silent = len(self._calls) == made_before and not self._untimed
            if watcher and watcher.has_read_clock and is_silent:
                said = f"A point of {point.call.benchmark} reads a clock, but makes no timing call"
                self._unseen.write_text(f"{said} that kernelwatch knows. {_NAME_IT}", "utf-8")
        except Exception as error:
            is_after = len(self._calls) > made_before
            # It may only have missed what its closures would have done.
            result = self._rerun(point) if is_after else error
            if isinstance(result, Exception):
                step = {STEP: AFTER_TIMING} if is_after else {}
                is_check = is_after and isinstance(result, AssertionError)
                check = first_line(result) if is_check else None
                failed = replace(point.call, facts=point.call.facts | step, failed_check=check)
                self._made(failed, CurrentCall(result, self._tree))
                result = math.nan
        self._point = None
        return result

    def _rerun(self, point: Point) -> Any:
        self._is_rerun = True
        seed_everything(0)
        self._figures.begin_point()
        try:
            return point.run()
        except Exception as error:
            return error
        finally:
            self._is_rerun = False

    def _made(self, call: TimingCall, current: CurrentCall) -> None:
        if len(self._calls) >= _MOST_CALLS:
            raise SystemExit(f"more than {_MOST_CALLS:,} timing calls")
        wanted = self._wanted
        self._calls.append(call)
        self._leading_to_timers.update(call.through)
        self.controller.report(replace(call, footprint=share_of_gpu_memory()))
        if wanted and wanted.place.fits(call) and not self._is_ahead(wanted):
            self._pause = current
            with self._aside():
                self._wanted = self.controller.serve_until(self._is_ahead)
                current.copies.put_back()
            self._pause = None

    def _measure(self, timed: Timed) -> Figure:
        with self._aside(), TRACER.paused():
            current = CurrentCall(timed, self._tree)
            try:
                with as_timed():
                    current.workload.run(())
                    nested_before, runs = (
                        self._nested_calls,
                        functions_run(timed.closure, self._tree),
                    )
                # What tunes on every call does not show which of its functions is the tuner's.
                is_tuned = self._nested_calls == nested_before
                return Figure(time_calls(timed), runs if is_tuned else frozenset())
            finally:
                current.copies.put_back()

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
            if self._untimed:
                stack.enter_context(replacing(self._untimed, "is_busy", True))
            yield

    def _is_ours(self, case: ScriptCase) -> bool:
        return case.benchmark.entry == self._script and case.call.search == self._search

    def _is_ahead(self, case: CaseRef) -> bool:
        if not (isinstance(case, ScriptCase) and self._is_ours(case)):
            return False
        made = sum(map(case.place.fits, self._calls))
        passed = any(map(case.place.may_lie_in, self._passed_points))
        # A point that was run and fell short of this call will not make it in another worker.
        return made <= case.place.repeat and (made > 0 or not passed)

    def _is_due(self, point: Point) -> bool:
        if self._untimed:  # such calls are not named after their points
            return True
        if self._wanted:
            return self._wanted.place.may_lie_in(point.call)
        assert self._script is not None
        name = benchmark_name(self._script, point.call.benchmark)
        labels = [f"{name}({', '.join(params.values())})" for params in point.likely_params()]
        return any(map(self._is_selected, labels))

    def _stack(self, caller: FrameType) -> list[FrameType]:
        stack = callers.frames_from_script(caller, self._tree.is_benchmark)
        return [frame for frame in stack if not callers.module_of(frame).startswith(__package__)]

    def _describe(self, timed: Timed, holdings: Holdings, stack: list[FrameType]) -> TimingCall:
        tree, point = self._tree, self._point
        rank = Rank.DETAIL if point else Rank.LABEL
        facts = {Fact(rank, "", k): repr(v) if v else None for k, v in timed.labels.items()}
        facts |= callers.facts_of(stack, tree.is_benchmark, tree.is_project)
        facts |= callers.facts_of_closure(timed.closure, holdings.tensors)
        if timed.threads:
            facts[Fact(Rank.DETAIL, "Timer", "num_threads")] = str(timed.threads)
        own = (f.f_code.co_name for f in stack if f.f_code.co_filename == tree.file)
        function = next((name for name in own if name.isidentifier() and name != "main"), "")
        return TimingCall(
            point.call.benchmark if point else self._test or timed.name or function,
            point.call.facts | facts if point else facts,
            is_point=bool(point),
            through=callers.projects_functions(stack, tree.is_project),
            holds_project=bool(self._watcher and self._watcher.has_made_any(holdings)),
        )
