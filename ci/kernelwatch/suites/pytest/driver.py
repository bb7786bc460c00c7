"""Finding and running pytest-benchmark's and CodSpeed's tests."""

from __future__ import annotations

import gc
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_benchmark.fixture import BenchmarkFixture

from kernelwatch.internals import replacing
from kernelwatch.measuring.plain_calls import PlainCheck
from kernelwatch.measuring.reading import finite_samples
from kernelwatch.records.pytest_names import condensed, split_node_id
from kernelwatch.source_hashes import source_hash
from kernelwatch.suites.pytest.benchmarks import BenchmarkSession
from kernelwatch.suites.pytest.session import timeout_of
from kernelwatch.timing.hardware import cuda_in_use, describe_device
from kernelwatch.tracing.tracer import TRACER
from kernelwatch.worker.case_scope import CaseScope
from kernelwatch.worker.driver import Controller, Driver
from kernelwatch.worker.protocol import (
    BenchmarkInfo,
    CaseRef,
    Discover,
    Entry,
    Failed,
    ImportRules,
    Reading,
    RunWhole,
)

# Processes differ by more than their rounds do, so a short burst in each is enough.
_ROUNDS = ("--benchmark-max-time=0.05",)
_ONE_ROUND = ("--benchmark-max-time=0", "--benchmark-min-rounds=1")
_CASES_A_FREEZE = 50


class PytestDriver(Driver):
    def __init__(self, rules: ImportRules, scope: CaseScope, controller: Controller) -> None:
        super().__init__(rules, scope, controller)
        # Collecting a file again for each of its cases would cost the square of their number.
        self._sessions: dict[tuple[Entry, bool], BenchmarkSession] = {}
        self._passed = 0

    def discover(self, request: Discover) -> list[CaseRef]:
        entry = request.entry
        session, cases, infos = self._start(entry), [], {}
        alike = session.numbered.by_label
        for node_id, item in session.tests.items():
            name, case = split_node_id(node_id)
            if name not in infos:
                version = source_hash([item.function], salt="pytest")
                earlier = getattr(item.function, "renamed_from", None)
                infos[name] = BenchmarkInfo(
                    name=name,
                    entry=entry,
                    version=version,
                    timeout=timeout_of(item),
                    renamed_from=earlier if isinstance(earlier, str) else None,
                    uses_kernel_fixture="kernel_benchmark" in item.fixturenames,
                )
            own = {0: alike[node_id]} if node_id in alike else {}
            params = {} if case is None else {"id": case}
            cases.append(CaseRef(infos[name], params, None, look_alikes=own))
        session.close()
        return cases

    def run(self, request: RunWhole) -> Reading | Failed:
        case = request.case
        node_id = case.benchmark.name + "".join(f"[{value}]" for value in case.params.values())
        key = entry, quick = case.benchmark.entry, request.quick
        if key not in self._sessions:
            self._sessions[key] = self._start(entry, *(_ONE_ROUND if quick else _ROUNDS))
            if not self._sessions[key].must_be_closed:
                gc.freeze()  # or the collection after each case would walk through every test
        session = self._sessions[key]
        node_id = session.numbered.as_named_here(node_id, case.look_alikes.get(0))
        os.chdir(self._root(entry))
        self.scope.begin(case)
        plain = PlainCheck(request.check)
        plain.seed()
        try:
            with _checking(plain), _tracing_timed_calls() if request.trace else nullcontext():
                fixture = session.time(node_id, capture=request.capture, check=request.check)
        except AssertionError as error:
            message = str(error).strip().partition("\n")[0][:300]
            return Failed("wrong", f"The test's assertion fails: {message}", session.traceback)
        finally:
            if session.must_be_closed:
                self._sessions.pop(key).close()
        rounds, noted = fixture.stats.stats.data, fixture.extra_info.get("kernelwatch", {})
        reading: Reading = noted.pop("reading", None) or Reading(
            [], "host", describe_device(cuda_in_use()), mean_of_calls=statistics.fmean(rounds)
        )
        samples = finite_samples(condensed(rounds))
        del rounds[1:]  # pytest-benchmark would keep them all for its table
        self._passed += 1
        if self._passed % _CASES_A_FREEZE == 0:
            # pytest keeps each test's reports, which every later collection would walk through.
            gc.collect()
            gc.freeze()
        reading = plain.added_to(reading)
        return replace(reading, samples=samples, imported_project=entry.name == entry.label)

    def _start(self, entry: Entry, *options: str) -> BenchmarkSession:
        root, scratch = self._root(entry), tempfile.mkdtemp(dir=self.scope.shared_dir)
        return BenchmarkSession(root, root / entry.label, scratch, *options)

    def _root(self, entry: Entry) -> Path:
        """The checkout's, unless the entry names its file in a repository apart."""
        return Path(self.rules.root, entry.name.removesuffix(entry.label))


def _checking(plain: PlainCheck) -> AbstractContextManager[None]:
    """`pedantic` is left alone: its test has said how many calls there may be."""
    time: Any = BenchmarkFixture.__call__

    def check_then_time(fixture: Any, target: Any, /, *args: Any, **kwargs: Any) -> Any:
        if plain.applies:
            plain.check(target, args, kwargs, sys._getframe(1).f_code.co_filename)
        return time(fixture, target, *args, **kwargs)

    return replacing(BenchmarkFixture, "__call__", check_then_time)


@contextmanager
def _tracing_timed_calls() -> Iterator[None]:
    def tracing(name: str) -> AbstractContextManager[None]:
        time = getattr(BenchmarkFixture, name)

        def time_traced(fixture: Any, target: Any, *args: Any, **kwargs: Any) -> Any:
            return time(fixture, TRACER.call()(target), *args, **kwargs)

        return replacing(BenchmarkFixture, name, time_traced)

    with tracing("__call__"), tracing("pedantic"):
        yield
