"""Finding and running pytest-benchmark tests, each time in a pytest session of its own."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest
from asv_runner.benchmarks.mark import SkipNotImplemented

from kernelwatch.pytest_plugin.clock import MAY_CAPTURE
from kernelwatch.records.pytest_names import condensed, split_node_id
from kernelwatch.source_hashes import source_hash
from kernelwatch.timing.hardware import cuda_in_use, describe_device
from kernelwatch.worker.driver import Driver
from kernelwatch.worker.protocol import (
    BenchmarkInfo,
    CaseRef,
    Entry,
    Failed,
    Reading,
    RunWhole,
    finite_samples,
)

# Processes differ by more than their rounds do, so a short burst in each is enough.
_SECONDS_OF_ROUNDS = "0.05"
# Whatever `addopts` says for ordinary test runs, the benchmarks run here, alone, and save nothing.
_OVERRIDES: dict[str, Any] = {
    **dict.fromkeys(("benchmark_skip", "benchmark_disable", "benchmark_autosave"), False),
    **dict.fromkeys(("benchmark_save", "benchmark_json", "benchmark_compare_fail"), None),
    **{"benchmark_compare": [], "markexpr": "", "keyword": "", "numprocesses": 0, "dist": "no"},
}


class PytestDriver(Driver):
    def discover(self, entry: Entry) -> list[CaseRef]:
        session, cases = _Session(), []
        session.run(self.rules.root, entry.name, "--collect-only")
        for item in session.benchmarks:
            name, case = split_node_id(item.nodeid)
            version = source_hash([item.function], salt="pytest")
            info = BenchmarkInfo(name=name, entry=entry, version=version)
            cases.append(CaseRef(info, {} if case is None else {"id": case}, None))
        return cases

    def run(self, request: RunWhole) -> Reading | Failed:
        case = request.case
        node_id = case.benchmark.name + "".join(f"[{value}]" for value in case.params.values())
        session = _Session(node_id, request.capture, lambda: self.scope.begin(case))
        quick = ("--benchmark-max-time=0", "--benchmark-min-rounds=1")
        rounds = quick if request.quick else (f"--benchmark-max-time={_SECONDS_OF_ROUNDS}",)
        try:
            session.run(self.rules.root, case.benchmark.entry.name, *rounds)
        except AssertionError as error:
            message = str(error).strip().partition("\n")[0][:300]
            return Failed("wrong", f"The test's assertion fails: {message}", session.traceback)
        if not session.benchmarks:
            raise LookupError("This revision has no such test.")
        if session.fixture is None or not session.fixture.stats:
            raise SkipNotImplemented("The test never calls its benchmark fixture.")
        noted = session.fixture.extra_info.get("kernelwatch", {})
        return Reading(
            finite_samples(condensed(session.fixture.stats.stats.data)),
            noted.get("timer", "host"),
            noted.get("device") or describe_device(cuda_in_use()),
            imported_project=True,
        )


class _Session:
    """A pytest plugin that keeps the benchmarks, or one of them, and notes how they ended."""

    def __init__(
        self,
        node_id: str | None = None,
        capture: bool = True,
        collected: Callable[[], None] = lambda: None,
    ) -> None:
        self._node_id, self._capture, self._collected = node_id, capture, collected
        self._error: BaseException | None = None
        self.benchmarks: list[Any] = []
        self.fixture: Any = None
        self.traceback = ""

    def run(self, root: str, file: str, *options: str) -> None:
        """Raises the first error or skip."""
        if importlib.util.find_spec("pytest_benchmark") is None:
            raise ModuleNotFoundError("pytest-benchmark is not installed for this interpreter.")
        os.chdir(root)
        # Where asv's benchmarks share the folder, its package is head's on both sides.
        os.environ["PY_IGNORE_IMPORTMISMATCH"] = "1"
        arguments = [
            *("-p", "kernelwatch.pytest_plugin", "-W", "ignore::pytest.PytestAssertRewriteWarning"),
            *("-qq", "--no-header", "--no-summary", "--capture=no", "--color=no", "--tb=short"),
            *(f"--rootdir={root}", *options, str(Path(root, file))),
        ]
        status = pytest.main(arguments, plugins=[self])
        if self._error is not None:
            raise self._error
        if status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            raise RuntimeError(f"pytest ended with status {int(status)}; its output says why.")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Generator[None, Any, None]:
        early_config.known_args_namespace.cov_source = []  # coverage would be timed too
        outcome = yield
        if outcome.excinfo:
            self._error = outcome.excinfo[1].__cause__

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, None]:
        vars(config.option).update({**_OVERRIDES, MAY_CAPTURE: self._capture})
        yield

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        timed = (item for item in items if "benchmark" in getattr(item, "fixturenames", ()))
        self.benchmarks = items[:] = [i for i in timed if self._node_id in (None, i.nodeid)]
        self._collected()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._note_skip(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._note_skip(report)

    def pytest_runtest_call(self, item: Any) -> None:
        self.fixture = item.funcargs.get("benchmark")

    def pytest_exception_interact(self, call: Any, report: Any) -> None:
        if self._error is None:
            error, self.traceback = call.excinfo.value, report.longreprtext
            is_wrapper = isinstance(error, pytest.Collector.CollectError)
            self._error = (error.__cause__ or error) if is_wrapper else error

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_benchmark_generate_machine_info(self) -> dict[str, str]:
        return {}  # asking the processor takes a second

    def _note_skip(self, report: Any) -> None:
        if report.skipped and self._error is None:
            is_skip = isinstance(report.longrepr, tuple)
            reason = report.longrepr[2] if is_skip else "It is marked xfail, and it failed."
            self._error = SkipNotImplemented(reason.removeprefix("Skipped: "))
