"""Running asv's benchmarks through asv-runner, each in a folder of its own, as asv does."""

from __future__ import annotations

import importlib.util
import inspect
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asv_runner.benchmarks.mark import SkipNotImplemented
from asv_runner.benchmarks.timeraw import TimerawBenchmark

from kernelwatch.internals import replacing
from kernelwatch.internals.asv import current_params, override_attributes, wrapping_setups
from kernelwatch.measuring.plain_calls import PlainCheck
from kernelwatch.measuring.reading import finite_samples
from kernelwatch.suites.asv import loading
from kernelwatch.timing.hardware import cuda_in_use, describe_device
from kernelwatch.tracing.tracer import TRACER
from kernelwatch.worker.driver import Driver
from kernelwatch.worker.protocol import CaseRef, Discover, Reading, RunWhole

if TYPE_CHECKING:
    from kernelwatch.worker.timed_case import TimedCase

_CACHE_FILE = "cache.pickle"


class _Quick:
    number = repeat = rounds = 1
    warmup_time = 0


class AsvDriver(Driver):
    def discover(self, request: Discover) -> list[CaseRef]:
        return loading.discover(request.entry, self.rules.own_code)

    def warnings(self) -> list[tuple[str, str]]:
        return list(loading.unfinished_benchmarks(self.rules.benchmark_dir))

    def open(self, case: CaseRef) -> TimedCase:
        from kernelwatch.suites.asv.kernel import timed_case
        from kernelwatch.timing.workload import seed_everything

        seed_everything(0)  # for whatever `setup` draws
        asv_benchmark = self._set_up(case)
        if (benchmark := loading.kernel_benchmark_of(asv_benchmark)) is None:
            raise TypeError("It is not a KernelBenchmark on this revision.")
        if case.imposes_tolerance:
            benchmark.tolerance = case.benchmark.tolerance
        return timed_case(benchmark, current_params(asv_benchmark))

    def run(self, request: RunWhole) -> Reading:
        plain = PlainCheck(request.check)
        benchmark = self._set_up(request.case, quick=request.quick, plain=plain)
        if is_raw := isinstance(benchmark, TimerawBenchmark):
            # Its interpreter has no guard, so ask ours where the project would come from.
            for name in set(self.rules.project_names) - sys.modules.keys():
                importlib.util.find_spec(name)
        if plain.applies and _is_timed_here(benchmark):
            benchmark.redo_setup()  # so that the first timed call gets a fresh one
            file = inspect.unwrap(benchmark.func).__code__.co_filename
            function = TRACER.first_call_of(benchmark.func)
            plain.check(function, tuple(current_params(benchmark)), {}, file, benchmark.redo_setup)
        timed = TRACER.call()(benchmark.func) if request.trace else benchmark.func
        with replacing(benchmark, "func", timed):  # `setup` runs again between its rounds
            result = benchmark.do_run()
        values = result["samples"] if isinstance(result, dict) and "samples" in result else [result]
        device = describe_device(cuda_in_use())
        reading = Reading(finite_samples(values), "host", device, imported_project=is_raw)
        return plain.added_to(reading)

    def fill_cache(self, case: CaseRef) -> None:
        benchmark = loading.load_case(case, self.rules.own_code)
        folder = Path(str(case.cache_dir))
        os.chdir(folder)
        (folder / _CACHE_FILE).write_bytes(pickle.dumps(benchmark.do_setup_cache()))

    def _set_up(
        self, case: CaseRef, *, quick: bool = False, plain: PlainCheck | None = None
    ) -> Any:
        """asv-runner's benchmark, after its `setup`. Raises SkipNotImplemented if that declines."""
        self.scope.enter_folder(case.cache_dir)
        benchmark = loading.load_case(case, self.rules.own_code)
        self.scope.begin(case, keep_memory=benchmark.type != "peakmemory")
        self.scope.watch_for_leftovers(self.rules.benchmark_dir)
        if quick:
            override_attributes(benchmark, _Quick)
        if case.cache_dir:
            benchmark.set_cache(pickle.loads(Path(_CACHE_FILE).read_bytes()))
        if plain and _is_timed_here(benchmark):
            plain.seed()
        reasons: list[str] = []
        with wrapping_setups(benchmark, lambda setup: _noting_skip(setup, reasons)):
            declined = benchmark.do_setup()
        self.scope.teardown = benchmark.do_teardown
        if declined:
            raise SkipNotImplemented(reasons[0] if reasons else "These parameters are skipped.")
        return benchmark


def _is_timed_here(benchmark: Any) -> bool:
    return benchmark.type == "time" and not isinstance(benchmark, TimerawBenchmark)


def _noting_skip(setup: Callable[..., Any], reasons: list[str]) -> Callable[..., None]:
    # asv-runner prints a skip's reason and returns only that there was one.
    def noting(*params: Any) -> None:
        try:
            setup(*params)
        except NotImplementedError as skip:
            reasons.append(str(skip))
            raise

    return noting
