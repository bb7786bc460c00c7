"""Running ordinary tests in a worker: to see their calls, or up to the one that is a case.

At that call the worker answers the controller from within the test, so the call is measured under
the test's fixtures, patches and modes. Importing this module imports torch.
"""

from __future__ import annotations

import gc
import os
import signal
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial, wraps
from pathlib import Path, PurePosixPath
from typing import Any
from unittest.mock import Mock

import pytest
import torch

from kernelwatch.internals import replacing
from kernelwatch.measuring.calls import Call
from kernelwatch.records.pytest_names import split_node_id
from kernelwatch.source_hashes import source_hash
from kernelwatch.suites.pytest.session import IN_THE_WAY, Session, is_expected_to_fail, timeout_of
from kernelwatch.suites.tests.counting import counts_of
from kernelwatch.suites.tests.found import Surveyed, Test, TestCase, TestFile
from kernelwatch.suites.tests.hook import Listener, Place, hook_imports, listening
from kernelwatch.suites.tests.observing import Observer
from kernelwatch.timing.hardware import cuda_in_use, describe_device
from kernelwatch.timing.workload import seed_everything
from kernelwatch.tracing.trace import Lines
from kernelwatch.tracing.tracer import TRACER
from kernelwatch.worker.case_scope import CaseScope
from kernelwatch.worker.driver import CaseEnded, Controller, Driver, PlainFailure
from kernelwatch.worker.import_hooks import when_imported
from kernelwatch.worker.protocol import (
    BenchmarkInfo,
    CaseRef,
    Discover,
    Entry,
    ImportRules,
    Reading,
    RunWhole,
)
from kernelwatch.worker.timed_case import TimedCase

_PLAIN = (bool, int, float, str, type(None), tuple, torch.dtype)


class _Session(Session):
    overrides = Session.overrides | {"benchmark_disable": True}  # its fixture then calls once


class TestsDriver(Driver):
    __test__ = False

    def __init__(self, rules: ImportRules, scope: CaseScope, controller: Controller) -> None:
        super().__init__(rules, scope, controller)
        self._sessions: dict[Entry, Session] = {}
        self._test_code: set[str] = set()
        self._paused: Call | None = None
        of_tensors = {
            k: v for kind in reversed(torch.Tensor.__mro__) for k, v in vars(kind).items()
        }
        self._stock = [(torch, dict(vars(torch))), (torch.Tensor, of_tensors)]
        self._hooked = cache(self._name_of_test_code)
        hook_imports(self._hooked)
        TRACER.spare_libraries()
        when_imported("hypothesis", _make_repeatable)

    def discover(self, request: Discover) -> list[Test]:
        tests, infos, entry = [], {}, request.entry
        with TRACER.set_up():
            session = self._session(entry)
        for node_id, item in session.selected.items():
            if (name := split_node_id(node_id)[0]) not in infos:
                infos[name] = BenchmarkInfo(
                    name=name,
                    entry=entry,
                    version=source_hash([item.function], salt="tests"),
                    is_kernel=True,
                    timeout=max(timeout_of(item) or 0, entry.timeout or 0),
                )
            values = frozenset(_parameters_of(item))
            tests.append(Test(infos[name], node_id, values, is_expected_to_fail(item)))
        return tests

    def survey(self, case: CaseRef) -> None:
        assert isinstance(case, TestCase)
        if size := case.size:
            self._at_call(case, lambda call: self.controller.report(counts_of(call, size)))
            return
        observer = Observer(self._hooked)
        with TRACER.set_up():
            self._session(case.benchmark.entry)
        with TRACER.set_up_apart(), self._untuned():
            try:
                with self._within_its_timeout(case):
                    self._run_test(case, observer)
            finally:  # a test that fails has still made these calls
                lines = Lines.union([observer.lines, TRACER.lines_run()])
                self.controller.report(Surveyed(observer.found, lines))

    def run(self, request: RunWhole) -> Reading:
        with self._within_its_timeout(request.case):
            self._run_test(request.case, _unheard)
        return Reading([1.0], "host", describe_device(cuda_in_use()), imported_project=True)

    def open(self, case: CaseRef) -> TimedCase:
        assert isinstance(case, TestCase)
        if self._paused:
            workload = self._paused.workload(backward=case.has_backward)
            return TimedCase(replace(workload, capture=not case.waits))

        def serve(call: Call) -> None:
            self._paused = replace(call, counts=case.counts)
            self.scope.forget_compiles()  # or the test's sizes would have tuned for the case's
            self.controller.serve_case()
            self._paused = None

        self._at_call(case, serve)
        raise CaseEnded

    def _at_call(self, case: TestCase, action: Callable[[Call], object]) -> None:
        """Runs the test up to that call, in whose place the action is taken."""
        paused = []

        def pause(callee: Any, /, *args: Any, **kwargs: Any) -> None:
            paused.append(True)
            with self._for_measuring():
                action(Call.of(callee, args, kwargs))
            pytest.skip("Its call has been measured.")

        def listener(callee: Any, place: Place) -> Any:
            return partial(pause, callee) if place == case.place else callee

        self._session(case.benchmark.entry)
        self.scope.watch_for_leftovers()
        try:
            with self._untuned():
                self._run_test(case, listener)
        except BaseException:
            if not paused:
                raise
        if not paused:
            raise PlainFailure("On this revision the test does not make this call.")

    def _run_test(self, case: CaseRef, listener: Listener) -> None:
        """Raises its first error or skip."""
        assert isinstance(case, TestCase)
        entry = case.benchmark.entry
        session = self._session(entry)
        os.chdir(self.rules.root)
        self.scope.begin(case)
        self.scope.tuning.begin_case(case.node_id)  # its calls are tuned once for all its cases
        seed_everything(0)
        try:
            with _listening_to(session.selected.get(case.node_id), listener):
                session.run(case.node_id)
        except AssertionError as error:  # pytest was told not to explain them
            error.args = error.args or (traceback.extract_tb(error.__traceback__)[-1].line,)
            raise
        finally:
            if session.must_be_closed:
                self._sessions.pop(entry).close()

    @contextmanager
    def _within_its_timeout(self, case: CaseRef) -> Iterator[None]:
        """A mark's limit is for the test alone, and leaves no room to import or to measure."""
        assert isinstance(case, TestCase)
        item = self._session(case.benchmark.entry).selected.get(case.node_id)
        seconds = (item and timeout_of(item)) or 0
        signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"Timed out after {seconds:g} s."))
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _untuned(self) -> AbstractContextManager[None]:
        return replacing(self.scope.tuning, "is_hurried", True)

    def _session(self, entry: Entry) -> Session:
        if entry not in self._sessions:
            assert isinstance(entry, TestFile)
            self._test_code.update(entry.test_code)
            root, scratch = Path(self.rules.root), tempfile.mkdtemp(dir=self.scope.shared_dir)
            seed_everything(0)  # for parameters that are drawn on import
            self._sessions[entry] = _Session(
                root, root / entry.name, scratch, "--assert=plain", without=IN_THE_WAY
            )
            gc.freeze()  # or the collection after each case would walk through every test
        return self._sessions[entry]

    def _name_of_test_code(self, file: str) -> str | None:
        name = PurePosixPath(os.path.relpath(Path(self.rules.root, file), self.rules.root))
        is_test_code = not self._test_code.isdisjoint(map(str, [name, *name.parents]))
        return str(name) if is_test_code else None

    def _is_tests_own(self, value: Any) -> bool:
        code = getattr(value, "__code__", None)
        return isinstance(value, Mock) or bool(code and self._hooked(code.co_filename))

    @contextmanager
    def _for_measuring(self) -> Iterator[None]:
        """Without the tests' own patches of torch, such as an `empty` that fills with NaN."""
        with ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")  # pytest may have made them errors
            for owner, stock in self._stock:
                for name in stock.keys() & vars(owner).keys():
                    value = vars(owner)[name]
                    if value is not stock[name] and self._is_tests_own(value):
                        stack.enter_context(replacing(owner, name, stock[name]))
            yield


def _unheard(callee: Any, _: Place) -> Any:
    return callee


def _make_repeatable(hypothesis: Any) -> None:
    """A traced test is slow, and both sides should be asked the same."""
    hypothesis.settings.register_profile(
        "kernelwatch",
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=[hypothesis.HealthCheck.too_slow],
    )
    hypothesis.settings.load_profile("kernelwatch")


@contextmanager
def _listening_to(item: Any, listener: Listener) -> Iterator[None]:
    """Only to Hypothesis's first example, since the others depend on each side's constants."""
    handle = getattr(getattr(item, "obj", None), "hypothesis", None)
    if not (inner := getattr(handle, "inner_test", None)):
        with listening(listener):
            yield
        return
    waiting = [listener]

    @wraps(inner)
    def example(*args: Any, **kwargs: Any) -> Any:
        with listening(waiting.pop() if waiting else _unheard):
            return inner(*args, **kwargs)

    with replacing(handle, "inner_test", example):
        yield


def _parameters_of(item: Any) -> Iterator[tuple[str, str]]:
    if spec := getattr(item, "callspec", None):
        for name, value in spec.params.items():
            yield name, repr(value)[:200] if isinstance(value, _PLAIN) else str(spec.indices[name])
