"""A worker's life: take a request, do it, reply."""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
import textwrap
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from pkgutil import resolve_name
from types import TracebackType
from typing import TYPE_CHECKING, Any

from asv_runner.benchmarks.mark import SkipNotImplemented

from kernelwatch.checks import Checking, WrongCall
from kernelwatch.internals import OldLibrary, refuse_old_libraries
from kernelwatch.internals.torch import DYNAMO_COMPILER, precision_settings
from kernelwatch.measuring.probing import taking_workload
from kernelwatch.metrics.host_time import LAUNCH_TIME
from kernelwatch.metrics.kinds import Figure
from kernelwatch.timing.errors import GraphOutOfMemory, NotCapturable, WaitsForGpu, first_line
from kernelwatch.tracing.tracer import TRACER
from kernelwatch.worker import protocol
from kernelwatch.worker.case_scope import CaseScope
from kernelwatch.worker.driver import CaseEnded, Driver, NeedsFreshWorker, PlainFailure
from kernelwatch.worker.heap import scatter_heap
from kernelwatch.worker.import_guard import OutsideCheckout, apply_import_rules
from kernelwatch.worker.import_hooks import around_imports, when_imported
from kernelwatch.worker.leftovers import modules_below
from kernelwatch.worker.libraries import LibraryLog
from kernelwatch.worker.machine_faults import is_fault_of_machine, refusal_by_gpu
from kernelwatch.worker.own_kernels import keep_to_own_kernels
from kernelwatch.worker.probes import take_probes
from kernelwatch.worker.protocol import CaseRef, Failed, FailureKind, Skipped, WorkerSetup
from kernelwatch.worker.turns import NONE

if TYPE_CHECKING:
    from kernelwatch.worker.timed_case import TimedCase

_START_WATCHING = "kernelwatch.fingerprints.taking:start_watching"  # its module imports torch
_EXERCISER = "kernelwatch.suites.exercising:Exerciser"
_LONGEST_MESSAGE = 200
_HARNESS = ("kernelwatch.", "asv_runner.", "importlib", "pkgutil", "_pytest.", "pluggy.")


def serve(connection: Connection, setup: WorkerSetup) -> None:
    log = os.open(setup.log_file, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, sys.stdout.fileno())
    os.dup2(log, sys.stderr.fileno())
    faulthandler.enable(log)
    faulthandler.register(signal.SIGUSR1, log)  # the controller asks where a hung case is
    scatter_heap()
    os.environ.update(setup.environment)
    apply_import_rules(setup.rules)
    keep_to_own_kernels(setup.rules)
    if setup.takes_fingerprints:
        when_imported("torch", lambda _: resolve_name(_START_WATCHING)())
    if setup.traces:
        TRACER.start(setup.rules.root, setup.rules.import_path)
        when_imported(DYNAMO_COMPILER, TRACER.watch_dynamo)
    _Worker(connection, setup).serve_until(lambda case: False)


class _Worker:
    def __init__(self, connection: Connection, setup: WorkerSetup) -> None:
        self._connection, self._pid = connection, os.getpid()
        self._request = connection.recv()  # the one that awaits its reply
        self._rules = setup.rules
        self._scope = CaseScope(Path(setup.shared_dir), setup.rules.own_code, setup.tuning_dir)
        self._libraries = LibraryLog(setup.rules.own_code, setup.libraries_file)
        around_imports(self._scope.tuning.turns.resting, unless_below=setup.rules.own_code)
        self._drivers: dict[str, Driver] = {}
        self._timed: TimedCase | None = None
        self._has_reported = False
        self._imported_project, self._traces = False, setup.traces

    def serve_until(self, is_next: Callable[[CaseRef], bool]) -> CaseRef:
        self._serve(lambda request: hasattr(request, "case") and is_next(request.case))
        case: CaseRef = self._request.case
        return case

    def serve_case(self) -> None:
        self._serve(lambda request: isinstance(request, protocol.Release))

    def _serve(self, is_last: Callable[[Any], bool]) -> None:
        with self._scope.tuning.turns.holding(NONE), TRACER.paused():
            while True:
                self._send(self.answer(self._request))
                self._request = self._connection.recv()
                if is_last(self._request):
                    return

    def report(self, found: Any) -> None:
        if isinstance(self._request, protocol.Discover) and not self._has_reported:
            self._libraries.write()  # a script has made most of its imports by its first call
        self._has_reported = True
        self._send(protocol.Progress(found))

    def _send(self, message: object) -> None:
        if os.getpid() != self._pid:  # a benchmark forked, and its child came back here
            os._exit(1)
        self._connection.send(message)

    def answer(self, request: object) -> Any:
        turns = self._scope.tuning.turns
        try:
            with turns.fixed() if isinstance(request, protocol.TIMED) else turns.holding():
                try:
                    reply = self._do(request)
                finally:  # the request may have imported them, and failed for that reason
                    refuse_old_libraries()
                    if isinstance(request, protocol.Discover | protocol.Exercise):
                        self._libraries.write()
            return self._noting_imports(reply) if isinstance(reply, protocol.Reading) else reply
        except CaseEnded:  # that request has had its reply, and so have those up to this one
            pass
        except OldLibrary as error:
            return protocol.Refused(error.cause, error.remedy)
        except NeedsFreshWorker:
            return protocol.TooLate()
        except SkipNotImplemented as skip:
            return Skipped(str(skip) or "The benchmark raised NotImplementedError.")
        except BaseException as error:  # the benchmark's own; sys.exit() is one too
            has_ended = any(driver.has_ended for driver in self._drivers.values())
            return refusal_by_gpu(error) or replace(_failure(error), is_unreached=has_ended)
        return self.answer(self._request)

    def _do(self, request: object) -> Any:
        if hasattr(request, "case"):
            self._scope.tuning.favoured = request.case.favoured
        match request:
            case protocol.Discover(entry):
                return self._driver(entry).discover(request)
            case protocol.ListWarnings():
                return [each for driver in self._drivers.values() for each in driver.warnings()]
            case protocol.FillCache(case):
                return self._driver(case.benchmark.entry).fill_cache(case)
            case protocol.RunWhole(case, trace=True) if case.benchmark.is_kernel:
                reading = self._open(case).only_trace(request.check, self._rules.own_code)
                return replace(reading, trace=TRACER.take())
            case protocol.RunWhole(case, trace=True):
                with TRACER.set_up():
                    reply = self._driver(case.benchmark.entry).run(request)
                return reply if isinstance(reply, Failed) else replace(reply, trace=TRACER.take())
            case protocol.RunWhole(case):
                return self._driver(case.benchmark.entry).run(request)
            case protocol.Survey(case):
                return self._driver(case.benchmark.entry).survey(case)
            case protocol.Reach(case, classify):
                with TRACER.set_up():
                    return self._driver(case.benchmark.entry).reach(case, classify=classify)
            case protocol.Prepare(case):
                return self._open(case).prepare(request, self._rules.own_code)
            case protocol.GetFingerprint() if self._timed:
                return self._timed.measurer.fingerprint
            case protocol.Sample() if self._timed:
                return self._timed.sample()
            case protocol.EndSampling() if self._timed:
                return self._timed.measurer.end_sampling()
            case protocol.Collect(rough_time) if self._timed:
                reading = self._timed.reading(self._scope.tuning.choices(), rough_time)
                return replace(reading, trace=TRACER.take() if self._traces else None)
            case protocol.TimeLaunches(rough_time) if self._timed:
                return self._timed.measurer.probe(LAUNCH_TIME, rough_time) or 0.0
            case protocol.PrepareBaselines(case, capture, peers):
                return self._open(case).prepare_baselines(capture=capture, peers=peers)
            case protocol.TimeBaselines(seconds) if self._timed:
                return self._timed.time_baselines(seconds)
            case protocol.ListLaunches(case):
                return self._open(case).launches(self._rules.own_code)
            case protocol.TakeProbes():
                return self._take_probes(request)
            case protocol.StartProfiler():
                from kernelwatch.profiling.launches import start_profiler

                return start_profiler()
            case protocol.MeasureCeilings(maths):
                from kernelwatch.timing import ceilings

                return ceilings.bandwidth(), {m: f for m in maths if (f := ceilings.flops(m))}
            case protocol.Exercise():
                self._exerciser = resolve_name(_EXERCISER)(request, self._rules, self._scope, self)
                return self._exerciser.record()
            case protocol.CompileBuilds(keys):
                return self._exerciser.recorder.compile(keys)
            case protocol.Release():
                return self._release()
        raise AssertionError(f"unexpected request {request!r}")

    def _driver(self, entry: protocol.Entry) -> Driver:
        if entry.driver not in self._drivers:
            kind = resolve_name(entry.driver)
            if self._drivers and any(d.needs_own_worker for d in (kind, *self._drivers.values())):
                raise NeedsFreshWorker
            self._drivers[entry.driver] = kind(self._rules, self._scope, self)
        return self._drivers[entry.driver]

    def _open(self, case: CaseRef) -> TimedCase:
        self._timed, self._scope.tuning.is_hurried = None, case.is_trial
        with TRACER.set_up():
            self._timed = self._driver(case.benchmark.entry).open(case).at(case.size)
        return self._timed

    def _take_probes(self, request: protocol.TakeProbes) -> bool:
        """Whether it changed torch's precision, which a project may do only once in a process."""

        def report(name: str, result: Figure | Exception | None) -> None:
            found = _failure(result) if isinstance(result, Exception) else result
            self.report(protocol.ProbeReport(name, found))

        case, take = request.case, partial(take_probes, request, self._rules, self._scope, report)
        before = "torch" in sys.modules and precision_settings()
        if case.benchmark.is_kernel:
            take(self._open(case).workload)
        else:
            whole = protocol.RunWhole(case, quick=True, capture=False, check=Checking.USUAL)
            with taking_workload(take):
                self._driver(case.benchmark.entry).run(whole)
        return before != ("torch" in sys.modules and precision_settings())

    def _noting_imports(self, reading: protocol.Reading) -> protocol.Reading:
        if not self._imported_project:
            code = set(modules_below(self._rules.import_path))
            self._imported_project = bool(code - set(modules_below([self._rules.benchmark_dir])))
            self._imported_project |= any(
                d.imported_copy_of_project() for d in self._drivers.values()
            )
        return replace(reading, imported_project=True) if self._imported_project else reading

    def _release(self) -> Failed | protocol.Leftovers | None:
        self._timed, self._scope.tuning.is_hurried = None, False
        TRACER.forget_call()
        try:
            self._scope.tear_down()
            failure = None
        except BaseException as error:
            failure = _failure(error)
        try:
            is_clean = self._scope.restore_worker()
        except Exception as error:
            poisoned = _failure(error)
            return Failed("crash", poisoned.message, poisoned.details)
        return failure or (None if is_clean else protocol.Leftovers())


def _failure(error: BaseException) -> Failed:
    summary = "".join(traceback.format_exception_only(error)).strip()
    message = summary.splitlines()[-1] if isinstance(error, SyntaxError) else first_line(error)
    kind: FailureKind = "error"
    if isinstance(error, PlainFailure):
        return Failed(kind, str(error))
    if isinstance(error, WrongCall):
        return Failed("wrong", str(error))
    if isinstance(error, WaitsForGpu):
        return Failed("uncapturable", str(error), is_foreseen=True)
    if isinstance(error, OutsideCheckout):
        kind, message = "outside", str(error)
    elif is_fault_of_machine(error):
        kind = "machine"
    elif isinstance(error, NotCapturable):
        kind, message = "uncapturable", str(error)
    elif isinstance(error, GraphOutOfMemory):
        kind = "graph_memory"
    elif isinstance(error, MemoryError) or _is_out_of_gpu_memory(error):
        kind = "memory"
    details = "".join(traceback.format_exception(type(error), error, _from_users_code(error)))
    if kind != "outside":  # its message holds a path, and stands alone
        message = textwrap.shorten(message.removesuffix(":"), _LONGEST_MESSAGE, placeholder=" …")
    return Failed(kind, message, details, isinstance(error, AssertionError))


def _from_users_code(error: BaseException) -> TracebackType | None:
    """The traceback without the harness at its top, unless the fault lies in the harness."""
    frames = error.__traceback__
    while frames and str(frames.tb_frame.f_globals.get("__name__")).startswith(_HARNESS):
        frames = frames.tb_next
    return frames or error.__traceback__


def _is_out_of_gpu_memory(error: BaseException) -> bool:
    # The driver and cuBLAS report it in words of their own, as plain runtime errors.
    return any(sign in str(error) for sign in ("out of memory", "_ALLOC_FAILED"))
