"""A worker's life: take a request, do it, reply."""

from __future__ import annotations

import faulthandler
import importlib.util
import os
import signal
import sys
import textwrap
import traceback
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from asv_runner.benchmarks.mark import SkipNotImplemented

from kernelwatch.worker import protocol
from kernelwatch.worker.discovery import discover, unfinished_benchmarks
from kernelwatch.worker.heap import scatter_heap
from kernelwatch.worker.import_guard import OutsideCheckout, apply_import_rules
from kernelwatch.worker.leftovers import modules_below
from kernelwatch.worker.open_case import CaseHolder, fill_cache
from kernelwatch.worker.plain_case import run_plain
from kernelwatch.worker.protocol import CaseRef, Failed, FailureKind, Skipped, WorkerSetup
from kernelwatch.worker.pytest_names import MODULE_PREFIX

if TYPE_CHECKING:
    from kernelwatch.worker.kernel_case import KernelCase

_LONGEST_MESSAGE = 200
_HARNESS = ("kernelwatch.", "asv_runner.", "importlib")


def serve(connection: Connection, setup: WorkerSetup) -> None:
    log = os.open(setup.log_file, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, sys.stdout.fileno())
    os.dup2(log, sys.stderr.fileno())
    faulthandler.enable(log)
    faulthandler.register(signal.SIGUSR1, log)  # the controller asks where a hung case is
    scatter_heap()
    os.environ.update(setup.environment)
    apply_import_rules(setup.rules)
    worker, pid = _Worker(setup), os.getpid()
    while True:
        reply = worker.answer(connection.recv())
        if os.getpid() != pid:  # a benchmark forked, and its child came back here
            return
        connection.send(reply)


class _Worker:
    def __init__(self, setup: WorkerSetup) -> None:
        self._rules = setup.rules
        self._holder = CaseHolder(Path(setup.shared_dir), setup.rules.own_code)
        self._kernel: KernelCase | None = None
        self._imported_project = False

    def answer(self, request: object) -> Any:
        try:
            with self._holder.tuning.holding_gpu():
                return self._do(request)
        except SkipNotImplemented as skip:
            return Skipped(str(skip) or "The benchmark raised NotImplementedError.")
        except BaseException as error:  # the benchmark's own; sys.exit() is one too
            return _failure(error)

    def _do(self, request: object) -> Any:
        match request:
            case protocol.Discover(module) if module.startswith(MODULE_PREFIX):
                from kernelwatch.worker.pytest_case import discover_tests

                return discover_tests(self._rules.pytest_root, module)
            case protocol.RunPlain(case) if case.benchmark.module.startswith(MODULE_PREFIX):
                from kernelwatch.worker.pytest_case import run_test

                return run_test(self._rules.pytest_root, request, lambda: self._holder.begin(case))
            case protocol.Discover(module):
                return discover(module, self._rules.own_code)
            case protocol.ListUnfinished():
                return unfinished_benchmarks(self._rules.benchmark_dir)
            case protocol.FillCache(case):
                return fill_cache(case, self._rules.own_code)
            case protocol.RunPlain(case, quick):
                return self._run_plain(case, quick)
            case protocol.Prepare(case, capture, check):
                own_code = self._rules.own_code
                return self._open(case).prepare(capture=capture, check=check, own_code=own_code)
            case protocol.Sample() if self._kernel:
                return self._kernel.sample()
            case protocol.Collect() if self._kernel:
                return self._noting_imports(self._kernel.reading(self._holder.tuning.choices()))
            case protocol.PrepareRivals(case, capture, peers):
                return self._open(case).prepare_rivals(capture=capture, peers=peers)
            case protocol.RaceRivals() if self._kernel:
                return self._kernel.race_rivals()
            case protocol.ListLaunches(case):
                return self._open(case).launches()
            case protocol.StartProfiler():
                from kernelwatch.timing.launches import start_profiler

                return start_profiler()
            case protocol.MeasureCeilings(maths):
                from kernelwatch.timing import ceilings

                return ceilings.bandwidth(), {m: f for m in maths if (f := ceilings.flops(m))}
            case protocol.Release():
                return self._release()
        raise AssertionError(f"unexpected request {request!r}")

    def _open(self, case: CaseRef) -> KernelCase:
        benchmark = self._holder.open(case)
        from kernelwatch.worker.kernel_case import KernelCase

        self._kernel = KernelCase(benchmark)
        return self._kernel

    def _run_plain(self, case: CaseRef, quick: bool) -> protocol.Reading:
        benchmark = self._holder.open(case, quick=quick)
        if type(benchmark).__name__ == "TimerawBenchmark":
            # Its interpreter has no guard, so ask ours where the project would come from.
            for name in self._rules.project_names:
                if name not in sys.modules:
                    importlib.util.find_spec(name)
            return run_plain(benchmark)
        return self._noting_imports(run_plain(benchmark))

    def _noting_imports(self, reading: protocol.Reading) -> protocol.Reading:
        if not self._imported_project:
            code = set(modules_below(self._rules.import_path))
            self._imported_project = bool(code - set(modules_below([self._rules.benchmark_dir])))
        return replace(reading, imported_project=self._imported_project)

    def _release(self) -> Failed | protocol.Soiled | None:
        self._kernel = None
        try:
            self._holder.tear_down()
            failure = None
        except BaseException as error:
            failure = _failure(error)
        try:
            is_clean = self._holder.restore_worker()
        except Exception as error:
            spent = _failure(error)
            return Failed("crash", spent.message, spent.details)
        return failure or (None if is_clean else protocol.Soiled())


def _failure(error: BaseException) -> Failed:
    summary = "".join(traceback.format_exception_only(error)).strip()
    first_line = f"{type(error).__name__}: {error}".strip().partition("\n")[0]
    message = summary.splitlines()[-1] if isinstance(error, SyntaxError) else first_line
    kind: FailureKind = "error"
    if isinstance(error, OutsideCheckout):
        kind, message = "outside", str(error)
    elif type(error).__name__ == "NotCapturable":
        kind, message = "uncapturable", str(error)
    elif isinstance(error, MemoryError) or _is_out_of_gpu_memory(error):
        kind = "memory"
    details = "".join(traceback.format_exception(type(error), error, _from_users_code(error)))
    if kind != "outside":  # its message holds a path, and stands alone
        message = textwrap.shorten(message.removesuffix(":"), _LONGEST_MESSAGE, placeholder=" …")
    return Failed(kind, message, details, in_graph=type(error).__name__ == "GraphOutOfMemory")


def _from_users_code(error: BaseException) -> TracebackType | None:
    """The traceback without the harness at its top, unless the fault lies in the harness."""
    frames = error.__traceback__
    while frames and str(frames.tb_frame.f_globals.get("__name__")).startswith(_HARNESS):
        frames = frames.tb_next
    return frames or error.__traceback__


def _is_out_of_gpu_memory(error: BaseException) -> bool:
    # The driver and cuBLAS report it in words of their own, as plain runtime errors.
    return any(sign in str(error) for sign in ("out of memory", "_ALLOC_FAILED"))
