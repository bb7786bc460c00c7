"""What the `kernel_benchmark` fixture gives a test. Importing this module imports torch."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, TypeVar

import pytest
import torch

from kernelwatch.internals.aten import stock_operators
from kernelwatch.measuring.measure import Measurer
from kernelwatch.pytest_plugin.clock import CHECKS, MAY_CAPTURE, SampleClock
from kernelwatch.tensors.walking import held_by, layouts_of, map_tensors
from kernelwatch.timing.errors import NotCapturable
from kernelwatch.timing.workload import Workload, keeping_random_state

_Output = TypeVar("_Output")


class KernelBenchmarkFixture:
    def __init__(
        self, benchmark: Any, clock: SampleClock, rounds: int, config: pytest.Config
    ) -> None:
        self._benchmark, self._clock, self._rounds = benchmark, clock, rounds
        self._config = config
        self.extra_info: dict[str, Any] = benchmark.extra_info

    @property
    def group(self) -> str | None:
        name: str | None = self._benchmark.group
        return name

    @group.setter
    def group(self, name: str | None) -> None:
        self._benchmark.group = name

    def __call__(self, function: Callable[..., _Output], /, *args: Any, **kwargs: Any) -> _Output:
        """Times the function on copies of its tensors, then calls it once on the originals."""
        workload = Workload(
            lambda: _copies((args, kwargs)), lambda args, kwargs: function(*args, **kwargs)
        )
        self._time(workload, function)
        return function(*args, **kwargs)

    def measure(
        self,
        call: Callable[..., _Output],
        inputs: Callable[[], Any],
        *,
        reset: Callable[..., Any] | None = None,
        rotate: bool = True,
        capture: bool = True,
    ) -> _Output:
        """The arguments mean what they do in a KernelBenchmark. Returns the first set's output."""
        workload = Workload(inputs, call, reset, rotate, capture)
        self._time(workload, call)
        first = workload.first_inputs()
        workload.restore(first)
        return call(*first)

    def _time(self, workload: Workload, function: object) -> None:
        if self._benchmark.disabled:
            self._benchmark.pedantic(lambda: None)  # or it warns that it was not used
            return
        # What a lambda or a local function holds is the test's. Any other is the project's own.
        held = layouts_of(held_by(function)) if "<" in getattr(function, "__qualname__", "") else {}
        may_capture = self._config.getoption(MAY_CAPTURE, None)
        in_worker = may_capture is not None
        with nullcontext() if in_worker else self._turn_on_the_gpu(), keeping_random_state():
            measurer = Measurer(
                replace(workload, capture=workload.capture and may_capture is not False),
                check=self._config.getoption(CHECKS, False),
                fall_back=None if in_worker else _warn_of_events,
            )
            # pytest-benchmark asks for the samples, so that it pauses coverage around them.
            self._benchmark.pedantic(self._clock.add, (measurer.sample,), rounds=self._rounds)
            reading = measurer.finish()
        noted: dict[str, Any] = {"timer": reading.timer, "device": reading.device}
        if in_worker:
            noted["reading"] = replace(reading, inputs=held | (reading.inputs or {}))
        self.extra_info["kernelwatch"] = noted

    def _turn_on_the_gpu(self) -> AbstractContextManager[None]:
        # Not above: under `continuous`, another interpreter may lack what these need.
        from kernelwatch.devices.finding import find_device

        return find_device().held(self._say)

    def _say(self, message: str) -> None:
        plugins = self._config.pluginmanager
        capture, terminal = map(plugins.get_plugin, ("capturemanager", "terminalreporter"))
        if terminal is not None:
            with capture.global_and_fixture_disabled() if capture else nullcontext():
                terminal.write_line(message)


def _warn_of_events(problem: NotCapturable) -> None:
    message = (
        f"The call cannot be captured in a CUDA graph ({problem}), so it is timed with "
        "events. Give `kernel_benchmark.measure` capture=False to ask for that."
    )
    warnings.warn(message, stacklevel=5)


@stock_operators()
def _copies(arguments: Any) -> Any:
    """Unlike `clone`, this keeps strides, offsets, and which tensors share their memory."""
    memo: dict[int, Any] = {}

    def copied(tensor: torch.Tensor) -> torch.Tensor:
        return copy.deepcopy(tensor.detach(), memo).requires_grad_(tensor.requires_grad)

    return map_tensors(copied, arguments)
