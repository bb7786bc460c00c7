"""A worker's steps for one `KernelBenchmark` case. Importing this module imports torch."""

import gc
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from asv_runner.benchmarks.mark import SkipNotImplemented

from kernelwatch.benchmark import gpu_available
from kernelwatch.fingerprints import CodeTrace
from kernelwatch.timing.host import launch_time
from kernelwatch.timing.kernel import (
    Check,
    build_timer,
    check_output,
    is_skip,
    work_of,
    workload_of,
)
from kernelwatch.timing.launches import launched_kernels
from kernelwatch.timing.rivals import Contest
from kernelwatch.worker.discovery import kernel_benchmark_of
from kernelwatch.worker.hardware import describe_device, forget_gpu_memory, share_of_gpu_memory
from kernelwatch.worker.plain_case import finite_samples
from kernelwatch.worker.protocol import Reading, Sampled


class KernelCase:
    def __init__(self, asv_benchmark: Any) -> None:
        benchmark = kernel_benchmark_of(asv_benchmark)
        if benchmark is None:
            raise TypeError("It is not a KernelBenchmark on this revision.")
        self._benchmark = benchmark
        self._params = asv_benchmark._build_params()
        self._workload = workload_of(benchmark, self._params)
        self._samples: list[float] = []
        self._check = Check()
        self._reference_fingerprint: str | None = None

    def prepare(self, *, capture: bool, check: bool, own_code: list[str]) -> float:
        """Returns the share of the GPU's memory that the case takes."""
        with self._skips():
            if check:
                trace = CodeTrace(own_code)
                self._check = check_output(self._benchmark, self._workload, trace.recording)
                self._reference_fingerprint = trace.fingerprint()
                # The reference's temporaries are not part of what each worker must hold.
                forget_gpu_memory()
            self._timer = build_timer(self._workload, capture=capture and self._benchmark.capture)
        return share_of_gpu_memory()

    def sample(self) -> Sampled:
        started = time.perf_counter()
        with _collector_paused():
            self._samples.append(self._timer.sample())
        return Sampled(self._samples[-1], time.perf_counter() - started)

    def reading(self, tuned: dict[str, str]) -> Reading:
        samples = finite_samples(self._samples)
        timer_name, rotation = self._timer.name, self._timer.rotation
        # Eager calls cannot borrow a graph's memory, and the footprint has no room for both.
        del self._timer
        forget_gpu_memory()
        with _collector_paused():
            launch = launch_time(rotation, statistics.median(samples)) if gpu_available() else None
        return Reading(
            samples,
            timer_name,
            describe_device(gpu_available()),
            work=work_of(self._benchmark, self._params),
            launch_time=launch,
            peak_memory=rotation.peak_memory,
            wrong=self._check.wrong,
            coarser_than_reference=self._check.coarser,
            reference_fingerprint=self._reference_fingerprint,
            tuned=tuned,
            has_baselines=self._benchmark.baselines is not None,
            has_peers=self._benchmark.peers is not None,
        )

    def prepare_rivals(self, *, capture: bool, peers: bool) -> None:
        methods = [self._benchmark.baselines, self._benchmark.peers if peers else None]
        rivals = {k: v for method in methods if method for k, v in method(*self._params).items()}
        self._contest = Contest(self._workload, rivals, capture=capture)

    def race_rivals(self) -> tuple[dict[str, float], list[str]]:
        with _collector_paused():
            return self._contest.speedups(), self._contest.problems

    def launches(self) -> list[dict[str, Any]]:
        return launched_kernels(self._workload)

    @contextmanager
    def _skips(self) -> Iterator[None]:
        try:
            yield
        except NotImplementedError as error:
            if is_skip(error, self._benchmark):
                raise SkipNotImplemented(str(error)) from error
            raise


@contextmanager
def _collector_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
