"""What the `kernel_benchmark` fixture gives a test. Importing this module imports torch."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from typing import Any, TypeVar

import pytest
import torch

from kernelwatch.fingerprints.taking import take_fingerprint
from kernelwatch.internals.torch import map_tensors
from kernelwatch.pytest_plugin.clock import CHECKS, MAY_CAPTURE, SampleClock
from kernelwatch.timing.checking import Check, check_output
from kernelwatch.timing.errors import NotCapturable
from kernelwatch.timing.hardware import describe_device, gpu_available
from kernelwatch.timing.stalls import mean_of_calls
from kernelwatch.timing.tensors import layouts_of, variables_of
from kernelwatch.timing.timed_outputs import check_timed_outputs
from kernelwatch.timing.timers import build_timer
from kernelwatch.timing.workload import Timer, Workload, keeping_random_state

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
        workload = Workload(inputs, call, reset, rotate)
        self._time(workload, call, capture=capture)
        first = workload.first_inputs()
        workload.restore(first)
        return call(*first)

    def _time(self, workload: Workload, function: object, *, capture: bool = True) -> None:
        if self._benchmark.disabled:
            self._benchmark.pedantic(lambda: None)  # or it warns that it was not used
            return
        # What a lambda or a local function holds is the test's. Any other is the project's own.
        is_tests = "<" in getattr(function, "__qualname__", "")
        held, check = layouts_of(variables_of(function)) if is_tests else {}, Check()
        if self._config.getoption(CHECKS, False):
            with keeping_random_state():
                check = check_output(workload)
        with self._turn_on_the_gpu():
            if (may_capture := self._config.getoption(MAY_CAPTURE, None)) is None:
                timer = _timer(workload, capture)
            else:
                timer = build_timer(workload, capture=capture and may_capture)

            fingerprint = take_fingerprint(timer)
            means: list[float] = []
            self._benchmark.pedantic(self._take_sample, (timer, means), rounds=self._rounds)
        self.extra_info["kernelwatch"] = {
            "timer": timer.name,
            "device": describe_device(gpu_available()),
        }
        if fingerprint:
            self.extra_info["kernelwatch"]["fingerprint"] = asdict(fingerprint)
        if may_capture is not None:
            rotation, timed = timer.rotation, timer.timed_outputs() if check.seen else []
            inputs = held | layouts_of(workload.named(rotation.sets[0]))
            del timer
            check_timed_outputs(rotation, timed, check)
            noted = self.extra_info["kernelwatch"]
            noted["mean"] = mean_of_calls(means, noted["timer"], rotation)
            checked = {"inputs": inputs, "seen": check.seen, "notes": check.notes}
            self.extra_info["kernelwatch"]["checked"] = checked

    def _take_sample(self, timer: Timer, means: list[float]) -> None:
        self._clock.seconds += timer.sample()
        means.append(timer.mean)

    def _turn_on_the_gpu(self) -> AbstractContextManager[None]:
        if self._config.getoption(MAY_CAPTURE, None) is not None:
            return nullcontext()
        # Not above: under `continuous`, another interpreter may lack what these need.
        from kernelwatch.devices.finding import find_device

        return find_device().held(self._say)

    def _say(self, message: str) -> None:
        plugins = self._config.pluginmanager
        capture, terminal = map(plugins.get_plugin, ("capturemanager", "terminalreporter"))
        if terminal is not None:
            with capture.global_and_fixture_disabled() if capture else nullcontext():
                terminal.write_line(message)


def _timer(workload: Workload, capture: bool) -> Timer:
    try:
        return build_timer(workload, capture=capture)
    except NotCapturable as problem:
        message = (
            f"The call cannot be captured in a CUDA graph ({problem}), so it is timed with "
            "events. Give `kernel_benchmark.measure` capture=False to ask for that."
        )
    warnings.warn(message, stacklevel=4)
    return build_timer(workload, capture=False)


def _copies(arguments: Any) -> Any:
    """Unlike `clone`, this keeps strides, offsets, and which tensors share their memory."""
    memo: dict[int, Any] = {}

    def copied(tensor: torch.Tensor) -> torch.Tensor:
        return copy.deepcopy(tensor.detach(), memo).requires_grad_(tensor.requires_grad)

    return map_tensors(copied, arguments)
