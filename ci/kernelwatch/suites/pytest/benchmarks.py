"""A pytest session that keeps only the tests which time something."""

from __future__ import annotations

import functools
import gc
import importlib.util
import inspect
import timeit
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest
from asv_runner.benchmarks.mark import SkipNotImplemented

from kernelwatch.checks import Checking
from kernelwatch.pytest_plugin.clock import CHECKS, MAY_CAPTURE
from kernelwatch.suites.pytest.numbered import numbered_tests
from kernelwatch.suites.pytest.session import Session

# CodSpeed's mark has these too, and pytest-benchmark would refuse them.
_CODSPEED_OPTIONS = ("max_rounds",)
_LONG_SECONDS = 0.25


class BenchmarkSession(Session):
    # Ordinary test runs often leave the benchmarks out.
    overrides = Session.overrides | {"markexpr": "", "keyword": "", "deselect": None}

    def __init__(self, root: Path, file: Path, scratch: str, *options: str) -> None:
        if importlib.util.find_spec("pytest_benchmark") is None:
            raise ModuleNotFoundError("pytest-benchmark is not installed for this interpreter.")
        self._fixture: Any = None
        self._marked_only: set[str] = set()
        super().__init__(root, file, scratch, *options)
        self.numbered = numbered_tests(self.tests)

    def time(self, node_id: str, *, capture: bool, check: Checking) -> Any:
        """The test's `benchmark` fixture, once it has run. Raises the first error or skip."""
        vars(self._session.config.option).update({MAY_CAPTURE: capture, CHECKS: check})
        self._fixture = None
        self.run(node_id)
        if self._fixture is None or not self._fixture.stats:
            raise SkipNotImplemented("The test never calls its benchmark fixture.")
        return self._fixture

    @pytest.fixture
    def codspeed_benchmark(self, benchmark: Any) -> Any:
        return benchmark

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection_modifyitems(self) -> Generator[None, Any, None]:
        yield  # a conftest may add the mark here
        for node_id, item in list(self.tests.items()):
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
                del self.tests[node_id]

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


def _asks_for_the_fixture(function: Any) -> bool:
    """With `request.getfixturevalue`, which pytest does not see until the test runs."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return bool(code and "getfixturevalue" in code.co_names and "benchmark" in code.co_consts)
