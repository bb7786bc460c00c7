"""The `kernel_benchmark` fixture: pytest-benchmark's `benchmark`, with the device timer.

pytest loads this in every project that has kernelwatch installed, so it imports nothing heavy.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pytest

from kernelwatch.pytest_plugin.clock import MAY_CAPTURE, SampleClock

if TYPE_CHECKING:
    from kernelwatch.pytest_plugin.fixture import KernelBenchmarkFixture

_ROUNDS = 25


def pytest_runtest_setup(item: pytest.Item) -> None:
    if "kernel_benchmark" not in getattr(item, "fixturenames", ()):
        return
    least = item.config.getoption("benchmark_min_rounds", None)
    if least is None:
        message = "kernel_benchmark needs pytest-benchmark. Run `pip install pytest-benchmark`."
        pytest.fail(message, pytrace=False)
    if item.config.getoption(MAY_CAPTURE, None) is not None:
        from kernelwatch.timing.workload import seed_everything

        seed_everything(0)  # so that the test and its fixtures make the same data on both sides
    # The mark is pytest-benchmark's documented way to give one test another timer.
    mark = item.get_closest_marker("benchmark")
    own = mark.kwargs if mark else {}
    options = {"min_rounds": max(least, _ROUNDS), **own, "timer": SampleClock()}
    item.add_marker(pytest.mark.benchmark(**options), append=False)


@pytest.fixture
def kernel_benchmark(request: pytest.FixtureRequest, benchmark: Any) -> KernelBenchmarkFixture:
    """Times a call on the GPU: `output = kernel_benchmark(function, *args, **kwargs)`."""
    from kernelwatch.pytest_plugin.fixture import KernelBenchmarkFixture

    mark = request.node.get_closest_marker("benchmark")
    if mark is None or not isinstance(clock := mark.kwargs.get("timer"), SampleClock):
        pytest.fail("Name kernel_benchmark among the test's arguments.", pytrace=False)
    return KernelBenchmarkFixture(benchmark, clock, mark.kwargs["min_rounds"], request.config)
