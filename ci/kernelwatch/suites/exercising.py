"""Running each case of a file once, on a pretended GPU. Importing this module imports torch."""

from __future__ import annotations

import ast
import os
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain, zip_longest
from pathlib import Path
from types import FrameType
from typing import Any

import torch
import triton
from asv_runner.benchmarks.mark import SkipNotImplemented

from kernelwatch.config.loading import matcher
from kernelwatch.inspecting.evidence import Recording
from kernelwatch.inspecting.recorder import Recorder
from kernelwatch.machine_code.architectures import ARCHITECTURES
from kernelwatch.records.pytest_names import split_node_id
from kernelwatch.suites.asv.driver import AsvDriver
from kernelwatch.suites.script.calls import Script
from kernelwatch.suites.script.driver import ScriptDriver
from kernelwatch.suites.script.reports import Point
from kernelwatch.suites.script.takeover import Timed
from kernelwatch.suites.unchecked import turn_off_checks, without_assertions
from kernelwatch.tracing.trace import PROGRAM
from kernelwatch.tracing.tracer import TRACER
from kernelwatch.worker.driver import Driver
from kernelwatch.worker.protocol import Discover, Exercise

_REWRITE = "--assert=rewrite"
_LONGEST_SKIP = 2.0  # seconds. A later one, such as an xfail's, has used its function's turn


class Exerciser:
    def __init__(self, request: Exercise, *worker: Any) -> None:
        """`worker` is what a driver is made with."""
        kinds = {"ScriptDriver": _UntimedScript, "AsvDriver": AsvDriver}
        self._request = request
        self._driver: Driver = kinds.get(request.entry.driver.partition(":")[2], Driver)(*worker)
        gpu = ARCHITECTURES[request.architecture]
        self.recorder = Recorder(gpu, request.revision, request.failing)
        self._left: set[str] = set()
        turn_off_checks()
        TRACER.spare_libraries()

    def record(self) -> Recording:
        entry, driver, recorder = self._request.entry, self._driver, self.recorder
        with recorder.pretending(), self._case(entry.label, entry.name), TRACER.set_up():
            if isinstance(driver, _UntimedScript):
                self._run_script(driver)
            elif isinstance(driver, AsvDriver):
                self._run_benchmarks(driver)
            else:
                self._run_tests()
        trace = TRACER.take()
        modules = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
        imported = (TRACER.name_of(m["__file__"]) for m in modules if m.get("__file__"))
        files = frozenset({*filter(None, imported), *trace.opened, *trace.set_up, *trace.called})
        return Recording(
            recorder.outcomes,
            trace,
            recorder.sources,
            None if PROGRAM in trace.readers else files,
            {"torch": str(torch.__version__), "triton": triton.__version__},
            frozenset(self._left),
        )

    def _wants(self, name: str) -> bool:
        is_wanted = all(
            matcher(each)(name) for each in (self._request.patterns, self._request.named)
        )
        return is_wanted and name not in self._request.skipped

    @contextmanager
    def _case(self, name: str, file: str) -> Iterator[None]:
        self._driver.controller.report(name)  # so that a crash is known to be its own
        with self.recorder.case(name, file), suppress(SkipNotImplemented):
            yield

    def _run_script(self, driver: _UntimedScript) -> None:
        entry: Any = self._request.entry
        self.recorder.begin(entry.label, entry.path)
        with TRACER.call():
            driver.run_once(self._request, self.recorder)

    def _run_benchmarks(self, driver: AsvDriver) -> None:
        for case in driver.discover(Discover(self._request.entry)):
            params = f"({', '.join(case.params.values())})" if case.params else ""
            if case.benchmark.is_kernel and self._wants(name := case.benchmark.name + params):
                with self._case(name, ""):
                    workload = driver.open(case).workload
                    with TRACER.call():
                        workload.run(workload.first_inputs())
                    driver.scope.tear_down()

    def _run_tests(self) -> None:
        from kernelwatch.suites.pytest.session import IN_THE_WAY, Session

        root, file = Path(self._driver.rules.root), self._request.entry.label
        _prepare_pytest()
        scratch = tempfile.mkdtemp(dir=self._driver.scope.shared_dir)
        session = Session(root, root / file, scratch, _REWRITE, without=IN_THE_WAY)
        functions = defaultdict(list)
        for name in filter(self._wants, session.selected):
            functions[split_node_id(name)[0]].append(name)
        deadline, tried = time.monotonic() + self._request.seconds, set()
        # They take turns, since a reference that loops over tokens can take minutes.
        for name in filter(None, chain(*zip_longest(*functions.values()))):
            if (function := split_node_id(name)[0]) in tried and time.monotonic() > deadline:
                self._left.add(name)
                continue
            os.chdir(root)
            started = time.monotonic()
            with self._case(name, file), TRACER.call():
                session.run(name)
                tried.add(function)  # unless it was skipped
            if self.recorder.outcomes[name].error or time.monotonic() - started > _LONGEST_SKIP:
                tried.add(function)
        session.close()


class _UntimedScript(ScriptDriver):
    """Each timing call runs its closure once. The script need make none."""

    def run_once(self, request: Exercise, recorder: Recorder) -> None:
        self._is_selected, self._recorder = matcher(request.patterns), recorder
        script = request.entry
        assert isinstance(script, Script)
        if script.tests:
            _prepare_pytest()
            script = replace(script, arguments=(*script.arguments, _REWRITE))
        self._run(replace(script, runs_closures=True, is_rehearsal=True))
        if self._ending is not None:
            raise self._ending

    def edit(self, script: ast.Module) -> None:
        without_assertions(script)

    def timing_call(self, timed: Timed, caller: FrameType) -> list[float]:
        self.controller.report(self._script and self._script.label)  # which restarts the timeout
        timed.closure()
        return [1e-3] * 3

    def _run_point(self, point: Point) -> Any:
        try:
            return point.run()
        except Exception as error:
            self._recorder.fail(error)
            return 1.0


def _prepare_pytest() -> None:
    """Other cases need no pytest."""
    from kernelwatch.internals.pytest import rewrite_tests_with
    from kernelwatch.suites.pytest.session import Session

    rewrite_tests_with(without_assertions)
    Session.overrides = {**Session.overrides, "benchmark_disable": True}  # it calls once
