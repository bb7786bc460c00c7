"""The timers on a real GPU. A device-side sleep gives work of a known relative size."""

import statistics
import threading
from contextlib import contextmanager
from dataclasses import make_dataclass
from functools import partial

import pytest
import torch

from kernelwatch.timing.errors import NotCapturable, WaitsForGpu
from kernelwatch.timing.events import EventTimer
from kernelwatch.timing.graph import GraphTimer
from kernelwatch.timing.workload import Rotation, Workload

pytestmark = pytest.mark.gpu
UNWATCHED_SET_STREAM = getattr(torch._C, "_cuda_setStream", None)

CYCLES = 400_000


def vector(size=1 << 20):
    return (torch.randn(size, device="cuda"),)


def seconds(timer):
    return statistics.median(timer.sample() for _ in range(5))


def spin(x):
    torch.cuda._sleep(CYCLES)
    return x + 1


def on_side_stream(side, *, fork, join):
    def call(x):
        main = torch.cuda.current_stream()
        if fork:
            side.wait_stream(main)
        with torch.cuda.stream(side):
            torch.cuda._sleep(CYCLES)
        if join:
            main.wait_stream(side)
        return x + 1

    return call


def test_each_call_of_a_graph_gets_inputs_of_its_own():
    rotation = GraphTimer(Workload(vector, torch.neg)).rotation
    assert len({inputs[0].data_ptr() for inputs in rotation.sets}) == rotation.calls == 64
    assert rotation.peak_memory == 4 << 20


def test_without_rotation_all_calls_share_one_set():
    rotation = GraphTimer(Workload(vector, torch.neg, rotate=False)).rotation
    assert (len(rotation.sets), rotation.calls) == (1, 64)


def test_a_kernel_that_updates_its_inputs_starts_each_sample_from_the_reset():
    timer = GraphTimer(Workload(vector, lambda x: x.add_(1), reset=lambda x: x.fill_(5)))
    seconds(timer)
    assert all(bool((x == 6).all()) for (x,) in timer.rotation.sets)


def test_a_backward_pass_alone_is_captured():
    def inputs():
        x = torch.randn(1 << 20, device="cuda", requires_grad=True)
        return x, x.sin(), torch.ones_like(x)

    timer = GraphTimer(
        Workload(inputs, lambda x, y, dy: torch.autograd.grad(y, x, dy, retain_graph=True))
    )
    timer.sample()
    torch.testing.assert_close(timer.outputs[0][0], timer.rotation.sets[0][0].detach().cos())


def test_a_graph_counts_a_side_stream_that_is_joined():
    call = on_side_stream(torch.cuda.Stream(), fork=True, join=True)
    direct = seconds(GraphTimer(Workload(vector, spin)))
    assert seconds(GraphTimer(Workload(vector, call))) > direct / 2


@pytest.mark.parametrize("fork", [False, True])
def test_a_side_stream_that_a_graph_would_lose_is_counted_by_events(fork):
    workload = Workload(vector, on_side_stream(torch.cuda.Stream(), fork=fork, join=False))
    with pytest.raises(NotCapturable):
        GraphTimer(workload)
    assert seconds(EventTimer(workload)) > seconds(EventTimer(Workload(vector, spin))) / 2


@contextmanager
def through_accelerator(side):
    main = torch.accelerator.current_stream()
    torch.accelerator.set_stream(side)
    yield
    torch.accelerator.set_stream(main)


@pytest.mark.parametrize("enter", [through_accelerator, lambda side: side], ids=["set", "with"])
def test_a_stream_is_seen_however_python_makes_it_current(enter):
    side = torch.cuda.Stream()

    def call(x):
        with enter(side):
            torch.cuda._sleep(CYCLES)
        return x + 1

    with pytest.raises(NotCapturable):
        GraphTimer(Workload(vector, call))
    direct = seconds(EventTimer(Workload(vector, spin)))
    assert seconds(EventTimer(Workload(vector, call))) > direct / 2


def switch_to(stream):
    """As native code does, unseen."""
    UNWATCHED_SET_STREAM(stream.stream_id, stream.device_index, stream.device_type)


def test_a_launch_on_the_default_stream_is_counted_though_the_graph_would_write_the_output():
    def like_an_extension(x):
        main, y = torch.cuda.current_stream(), torch.zeros_like(x)
        switch_to(torch.cuda.default_stream())
        try:
            torch.cuda._sleep(CYCLES)
        finally:
            switch_to(main)
        return y

    workload = Workload(vector, like_an_extension)
    with pytest.raises(NotCapturable):
        GraphTimer(workload)
    direct = seconds(GraphTimer(Workload(vector, spin)))
    assert seconds(EventTimer(workload)) > direct / 2


@pytest.mark.parametrize("wrap", [lambda y: y, make_dataclass("Out", ["y"])], ids=["bare", "field"])
def test_work_on_a_stream_that_python_never_sees_is_refused(wrap):
    side = torch.cuda.Stream()

    def like_native_code(x):
        main, y = torch.cuda.current_stream(), torch.empty_like(x)
        x.abs_()
        switch_to(side)
        torch.cuda._sleep(10 * CYCLES)
        torch.neg(x, out=y)
        switch_to(main)
        return wrap(y)

    workload = Workload(lambda: vector(1 << 25), like_native_code)
    with pytest.raises(NotCapturable, match="unwritten"):
        GraphTimer(workload)
    with pytest.raises(RuntimeError, match="another stream"):
        EventTimer(workload).sample()


def test_the_process_is_usable_after_a_capture_has_failed():
    with pytest.raises(NotCapturable):
        GraphTimer(Workload(vector, lambda x: x * x.sum().item()))
    assert GraphTimer(Workload(vector, torch.neg)).sample() > 0


def test_a_weight_that_the_call_holds_is_as_cold_as_one_that_it_takes():
    def inputs():
        return [torch.randn(rows, 2048, device="cuda").bfloat16() for rows in (16, 4096)]

    weight = inputs()[1]
    address = weight.data_ptr()
    taken = GraphTimer(Workload(inputs, lambda x, w: x @ w.t()))
    held = GraphTimer(Workload(lambda: inputs()[0], lambda x: x @ weight.t()))
    assert seconds(held) == pytest.approx(seconds(taken), rel=0.1)
    assert weight.data_ptr() == address
    for (x,), output in held.timed_outputs():
        assert torch.equal(output, x @ weight.t())


def test_a_held_tensor_that_the_call_or_its_reset_writes_is_not_copied():
    total, scratch = vector()[0], vector()[0]
    workload = Workload(vector, lambda x: total.add_(x) + scratch, lambda x: scratch.zero_())
    assert not GraphTimer(workload).rotation.copies


def test_a_dependent_launch_does_not_overlap_the_call_before_it():
    from support.dependent_launch import copy

    plain, early = (
        seconds(GraphTimer(Workload(lambda: vector(1024), partial(copy, is_early=is_early))))
        for is_early in (False, True)
    )
    assert early > 0.9 * plain


def test_a_backward_passes_peak_is_the_same_on_a_busy_host():
    def inputs():
        return torch.randn(1 << 20, device="cuda", requires_grad=True)

    def both_passes(x):
        return torch.autograd.grad(x.sin().exp().sum(), x)

    stop = threading.Event()
    busy = threading.Thread(target=lambda: sum(1 for _ in iter(stop.is_set, True)))
    workload = Workload(inputs, both_passes, rotate=False)
    quiet = Rotation.on_gpu(workload).peak_memory
    busy.start()
    try:
        assert {Rotation.on_gpu(workload).peak_memory for _ in range(5)} == {quiet}
    finally:
        stop.set()


def test_a_long_call_of_many_kernels_is_not_taken_for_one_that_leaves_work_behind():
    def many(x):
        return [x @ x for _ in range(200)][-1]

    assert seconds(EventTimer(Workload(lambda: torch.ones(1024, 1024, device="cuda"), many))) > 1e-3


def test_a_closure_that_waits_is_refused_before_any_capture_unless_it_may_avoid_that():
    def closure(is_careful):
        def call(x):
            if not (is_careful and torch.cuda.is_current_stream_capturing()):
                x[0].item()
            return spin(x)

        inputs = vector()
        return Workload(lambda: inputs, call, rotate=False, fixed_inputs=True)

    with pytest.raises(WaitsForGpu):
        GraphTimer(closure(is_careful=False))
    assert seconds(GraphTimer(closure(is_careful=True))) > 1e-4
