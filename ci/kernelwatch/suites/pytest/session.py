"""A pytest session over one file, which collects it once and then runs any test on request."""

from __future__ import annotations

import functools
import gc
import importlib.util
import inspect
import os
import timeit
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest
from asv_runner.benchmarks.mark import SkipNotImplemented

from kernelwatch.checks import Checking
from kernelwatch.internals import pytest as internals
from kernelwatch.pytest_plugin.clock import CHECKS, MAY_CAPTURE
from kernelwatch.suites.pytest.numbered import numbered_tests

# Whatever `addopts` says for ordinary test runs, the benchmarks run here, alone, and save nothing.
_OVERRIDES: dict[str, Any] = {
    **dict.fromkeys(("benchmark_skip", "benchmark_disable", "benchmark_autosave"), False),
    **dict.fromkeys(("benchmark_save", "benchmark_json", "benchmark_compare_fail"), None),
    **dict.fromkeys(("benchmark_only", "codspeed", "distload", "lf", "stepwise"), False),
    **dict.fromkeys(("benchmark_cprofile", "xmlpath", "deselect"), None),
    **{"benchmark_compare": [], "benchmark_histogram": [], "markexpr": "", "keyword": ""},
    **{"numprocesses": 0, "dist": "no", "tx": []},
}
# CodSpeed's mark has these too, and pytest-benchmark would refuse them.
_CODSPEED_OPTIONS = ("max_rounds",)
_LONG_SECONDS = 0.25


class Session:
    """It is also a pytest plugin, which notes how the collection and each test ended."""

    def __init__(self, root: Path, file: Path, scratch: str, *options: str) -> None:
        """Raises the error or the skip that stops the file from being collected."""
        if importlib.util.find_spec("pytest_benchmark") is None:
            raise ModuleNotFoundError("pytest-benchmark is not installed for this interpreter.")
        self.benchmarks: dict[str, Any] = {}  # by node id, even if something deselects them
        self.traceback = ""
        self._error: BaseException | None = None
        self._fixture: Any = None
        self._marked_only: set[str] = set()
        os.chdir(root)
        # Where asv's benchmarks share the folder, its package is head's on both sides.
        os.environ["PY_IGNORE_IMPORTMISMATCH"] = "1"
        arguments = [
            *("-p", "kernelwatch.pytest_plugin", "-W", "ignore::pytest.PytestAssertRewriteWarning"),
            *("-qq", "--no-header", "--no-summary", "--capture=no", "--color=no", "--tb=short"),
            *("-o", f"cache_dir={scratch}/cache", f"--basetemp={scratch}/tmp"),
            *(f"--rootdir={root}", *options, str(file)),
        ]
        config = internals.configure(arguments, [self])
        vars(config.option).update(_OVERRIDES)
        self._session = internals.start_session(config)
        try:
            config.hook.pytest_collection(session=self._session)
        finally:
            if self._error is not None:
                self.close()
                self._skip_if_ignored(file, self._error)
                raise self._error
        self._selected = {item.nodeid for item in self._session.items}
        self.numbered = numbered_tests(self.benchmarks)

    @property
    def must_be_closed(self) -> bool:
        """Whether the project cleans up as a session ends. A worker is killed without notice."""
        hooks = self._session.config.hook
        ends = (
            *hooks.pytest_sessionfinish.get_hookimpls(),
            *hooks.pytest_unconfigure.get_hookimpls(),
        )
        return any(str(hook.plugin_name).endswith("conftest.py") for hook in ends)

    def close(self) -> None:
        internals.end_session(self._session)

    def run(self, node_id: str, *, capture: bool, check: Checking) -> Any:
        """The test's `benchmark` fixture, once it has run. Raises the first error or skip."""
        if node_id not in self.benchmarks:
            raise LookupError("This revision has no such test.")
        if node_id not in self._selected:
            raise SkipNotImplemented("A conftest.py or a plugin deselects it.")
        config = self._session.config
        vars(config.option).update({MAY_CAPTURE: capture, CHECKS: check})
        self._error = self._fixture = None
        # With no next test every fixture is torn down, so none outlives the case's isolation.
        config.hook.pytest_runtest_protocol(item=self.benchmarks[node_id], nextitem=None)
        if self._error is not None:
            raise self._error
        if self._fixture is None or not self._fixture.stats:
            raise SkipNotImplemented("The test never calls its benchmark fixture.")
        return self._fixture

    def _skip_if_ignored(self, file: Path, error: BaseException) -> None:
        """A project tells pytest to ignore the files that it knows not to import."""
        config = self._session.config
        for path in (file, *(f for f in file.parents if config.rootpath in f.parents)):
            if config.hook.pytest_ignore_collect(collection_path=path, config=config):
                raise SkipNotImplemented(f"pytest's settings ignore it, and it fails: {error}")

    @pytest.fixture
    def codspeed_benchmark(self, benchmark: Any) -> Any:
        return benchmark

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Generator[None, Any, None]:
        early_config.known_args_namespace.cov_source = []  # coverage would be timed too
        yield

    def pytest_itemcollected(self, item: Any) -> None:
        if isinstance(item, pytest.Function):
            self.benchmarks[item.nodeid] = item

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection_modifyitems(self) -> Generator[None, Any, None]:
        yield  # a conftest may add the mark here
        for node_id, item in list(self.benchmarks.items()):
            mark = item.get_closest_marker("benchmark")
            if mark and mark.kwargs.keys() & _CODSPEED_OPTIONS:
                known = {k: v for k, v in mark.kwargs.items() if k not in _CODSPEED_OPTIONS}
                item.add_marker(pytest.mark.benchmark(**known), append=False)
            if "benchmark" in item.fixturenames:
                continue
            if (asks := _asks_for_the_fixture(item.function)) or mark:
                # Parametrized tests share one list.
                item.fixturenames = [*item.fixturenames, "benchmark"]
                self._marked_only |= set() if asks else {node_id}
            else:
                del self.benchmarks[node_id]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_pyfunc_call(self, pyfuncitem: Any) -> Generator[None, Any, None]:
        """As under CodSpeed, a test that has only the mark is timed as a whole."""
        test = pyfuncitem.obj
        if pyfuncitem.nodeid in self._marked_only and not inspect.iscoroutinefunction(test):

            @functools.wraps(test)
            def timed(**arguments: Any) -> None:
                self._time_whole(functools.partial(test, **arguments))

            pyfuncitem.obj = timed
        yield
        pyfuncitem.obj = test

    def _time_whole(self, test: Callable[[], object]) -> None:
        """CodSpeed runs a test about once, so it may be too long for the fixture's seven calls."""
        is_quick = not float(self._session.config.option.benchmark_max_time)
        # The first call may be long only because it compiles something.
        warm_ups = (timeit.timeit(test, gc.enable, number=1) for _ in range(2))
        if is_quick or all(seconds > _LONG_SECONDS for seconds in warm_ups):
            self._fixture.pedantic(test)
        else:
            self._fixture(test)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: Any) -> None:
        self._fixture = item.funcargs.get("benchmark")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._note_skip(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._note_skip(report)
        if report.failed and isinstance(report.longrepr, str):  # a strict xfail that passed
            self._error = self._error or RuntimeError(report.longrepr)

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


def _asks_for_the_fixture(function: Any) -> bool:
    """With `request.getfixturevalue`, which pytest does not see until the test runs."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return bool(code and "getfixturevalue" in code.co_names and "benchmark" in code.co_consts)
