"""The real command line over a fake executor, all in the test's own process.

It suits asv benchmarks that compute their values. Those that crash, hang, need a build or use
`setup_cache` need real workers.
"""

import io
import os
import pkgutil
import sys
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path
from unittest import mock

from asv_runner.benchmarks.mark import SkipNotImplemented

from kernelwatch.cli import app
from kernelwatch.internals import replacing
from kernelwatch.measuring.reading import finite_samples
from kernelwatch.runner.cases import CaseList
from kernelwatch.runner.execute import executor
from kernelwatch.runner.steps import Tracing
from kernelwatch.suites.asv import loading
from kernelwatch.suites.asv.driver import _noting_skip
from kernelwatch.timing.hardware import describe_device
from kernelwatch.tracing.tracer import Tracer
from kernelwatch.worker.import_guard import apply_import_rules
from kernelwatch.worker.protocol import Reading, Skipped
from kernelwatch.worker.serving import _failure
from kernelwatch_reports.comparison import case_label
from support.executors import FakeExecutor
from support.projects import Project, Run


class InProcessProject(Project):
    def run(self, *arguments, out=None, cwd=None, real=False, **options):
        """With `real`, and for another program, it starts processes after all."""
        if real or options:
            return super().run(*arguments, out=out, cwd=cwd, **options)
        stdout, stderr, status = io.StringIO(), io.StringIO(), 0
        with (
            _in_folder(cwd or self.root),
            mock.patch.dict(os.environ, self.environment, clear=True),
            replacing(sys, "argv", ["kernelwatch", *map(str, arguments)]),
            replacing(app, "cache_bytecode", lambda folder: None),
            replacing(executor, "ProcessExecutor", InProcessExecutor),
            redirect_stdout(stdout),
            redirect_stderr(stderr),
        ):
            try:
                app.main()
            except SystemExit as end:
                status = end.code or 0
        return Run(status, stdout.getvalue(), stderr.getvalue(), out)


class InProcessExecutor(FakeExecutor):
    """Each source has its own modules, which stay imported from one answer to the next."""

    def __init__(self, workers):
        super().__init__(self._answer)
        self._setup_of, self._modules = cache(workers.setup), {}
        self._device, self.workers = describe_device(False), workers

    def list_cases(self, *sources):
        return list(map(self._list, sources))

    def _list(self, source):
        listed = CaseList()
        for suite in source.suites:
            for entry in suite.entries(source.root):
                if listed.import_problem(entry):
                    continue
                with self._inside(source):
                    found = _outcome(loading.discover, entry, source.rules.own_code)
                if isinstance(found, list):
                    listed.cases |= {case_label(c.benchmark.name, c.params): c for c in found}
                else:
                    listed.unimportable[entry] = found
        return listed

    def _answer(self, variant, step, checks):
        source, tracer = variant.source, Tracer()
        if is_traced := isinstance(step, Tracing):  # the imports are part of a trace
            tracer.start(source.rules.root, source.rules.import_path)
            self._modules.pop(source, None)
            loading._with_axes.cache_clear()
        with self._inside(source), tracer.set_up():
            samples = _outcome(_run, variant.case, source.rules.own_code, tracer)
        if not isinstance(samples, list):
            return samples
        suite = Path(source.rules.benchmark_dir).name
        is_imported = any(name.partition(".")[0] != suite for name in self._modules[source])
        trace = tracer.take() if is_traced else None
        return Reading(samples, "host", self._device, imported_project=is_imported, trace=trace)

    @contextmanager
    def _inside(self, source):
        packages = _packages_of(source)

        def take_modules():
            if packages.isdisjoint(sys.modules):
                return {}
            names = [name for name in sys.modules if name.partition(".")[0] in packages]
            return {name: sys.modules.pop(name) for name in names}

        with ExitStack() as stack:
            stack.callback(sys.modules.update, take_modules())
            stack.enter_context(replacing(sys, "path", list(sys.path)))
            stack.enter_context(replacing(sys, "meta_path", list(sys.meta_path)))
            variables = {**os.environ, **self._setup_of(source).environment}
            stack.enter_context(replacing(os, "environ", variables))
            apply_import_rules(source.rules)
            sys.modules.update(self._modules.get(source, {}))
            stack.callback(lambda: self._modules.update({source: take_modules()}))
            yield


@cache
def _packages_of(source):
    found = {module.name for module in pkgutil.iter_modules(source.rules.import_path)}
    return {*found, Path(source.rules.benchmark_dir).name}


def _run(case, own_code, tracer):
    benchmark, reasons = loading.load_case(case, own_code), []
    benchmark._setups = [_noting_skip(setup, reasons) for setup in benchmark._setups]
    if benchmark.do_setup():
        raise SkipNotImplemented(*reasons)
    try:
        with tracer.call():
            return finite_samples([benchmark.do_run()])
    finally:
        benchmark.do_teardown()


def _outcome(function, *arguments):
    try:
        return function(*arguments)
    except SkipNotImplemented as skip:
        return Skipped(str(skip))
    except Exception as error:
        return _failure(error)


@contextmanager
def _in_folder(folder):
    home = Path.cwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(home)
