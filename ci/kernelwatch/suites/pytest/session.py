"""A pytest session over one file, which collects it once and then runs any test on request."""

from __future__ import annotations

import os
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest
from asv_runner.benchmarks.mark import SkipNotImplemented

from kernelwatch.internals import pytest as internals

# They would end a paused test, give each process other numbers, or run it elsewhere or twice.
IN_THE_WAY = ("timeout", "randomly", "random_order", "pytest_forked", "rerunfailures")
# Whatever `addopts` says for ordinary test runs, the tests run here, alone, and save nothing.
_OVERRIDES: dict[str, Any] = {
    **dict.fromkeys(("benchmark_skip", "benchmark_disable", "benchmark_autosave"), False),
    **dict.fromkeys(("benchmark_save", "benchmark_json", "benchmark_compare_fail"), None),
    **dict.fromkeys(("benchmark_only", "codspeed", "distload", "lf", "stepwise"), False),
    **dict.fromkeys(("benchmark_cprofile", "xmlpath"), None),
    **{"benchmark_compare": [], "benchmark_histogram": []},
    **{"numprocesses": 0, "dist": "no", "tx": []},
}


class Session:
    """It is also a pytest plugin, which notes how the collection and each test ended."""

    overrides = _OVERRIDES

    def __init__(
        self, root: Path, file: Path, scratch: str, *options: str, without: Sequence[str] = ()
    ) -> None:
        """Raises the error or the skip that stops the file from being collected.

        `without` names plugins whose options are still accepted, but which do nothing.
        """
        self.tests: dict[str, Any] = {}  # by node id, even if something deselects them
        self.traceback = ""
        self._error: BaseException | None = None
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
        vars(config.option).update(self.overrides)
        self._session = internals.start_session(config)
        for plugin in filter(None, map(config.pluginmanager.get_plugin, without)):
            config.pluginmanager.unregister(plugin)
        try:
            config.hook.pytest_collection(session=self._session)
        finally:
            if self._error is not None:
                self.close()
                self._skip_if_ignored(file, self._error)
                raise self._error
        chosen = {item.nodeid for item in self._session.items}
        self.selected = {name: item for name, item in self.tests.items() if name in chosen}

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

    def run(self, node_id: str) -> None:
        """Raises the first error or skip."""
        if node_id not in self.tests:
            raise LookupError("This revision has no such test.")
        if node_id not in self.selected:
            raise SkipNotImplemented("A conftest.py or a plugin deselects it.")
        self._error = None
        # With no next test every fixture is torn down, so none outlives the case's isolation.
        self._session.config.hook.pytest_runtest_protocol(item=self.tests[node_id], nextitem=None)
        if self._error is not None:
            raise self._error

    def _skip_if_ignored(self, file: Path, error: BaseException) -> None:
        """A project tells pytest to ignore the files that it knows not to import."""
        config = self._session.config
        for path in (file, *(f for f in file.parents if config.rootpath in f.parents)):
            if config.hook.pytest_ignore_collect(collection_path=path, config=config):
                raise SkipNotImplemented(f"pytest's settings ignore it, and it fails: {error}")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Generator[None, Any, None]:
        early_config.known_args_namespace.cov_source = []  # coverage would be timed too
        yield

    def pytest_itemcollected(self, item: Any) -> None:
        if isinstance(item, pytest.Function):
            self.tests[item.nodeid] = item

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


def is_expected_to_fail(item: pytest.Item) -> bool:
    """A condition in a string is not evaluated, so its test is taken to pass."""
    given = (m.args or [m.kwargs.get("condition", True)] for m in item.iter_markers("xfail"))
    return any(each is True for conditions in given for each in conditions)


def timeout_of(item: pytest.Item) -> float | None:
    """From pytest-timeout's mark."""
    mark = item.get_closest_marker("timeout")
    seconds = mark and next(iter(mark.args), mark.kwargs.get("timeout"))
    return float(seconds) if isinstance(seconds, int | float) else None
