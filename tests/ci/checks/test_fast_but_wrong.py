"""Kernels that pass a single comparison with their reference, and honest ones that look alike."""

import itertools

import pytest
import torch

from kernelwatch.checks import StrayWrite
from kernelwatch.timing.workload import Workload
from kernelwatch.verdicts.outputs import overwritten_input
from support import faulty_kernels as kernels
from support.checks import checked
from support.faulty_kernels import SHAPE, column_sums, honest, silent, store


def doubling(call, device, **options):
    options.setdefault("reference", lambda x: 2 * x)
    return Workload(lambda: torch.randn(SHAPE, device=device), call, **options)


@pytest.mark.parametrize("reference", [lambda x: 2 * x, None], ids=["reference", "none"])
def test_a_write_past_the_end_of_the_output_is_named(device, reference):
    with pytest.raises(StrayWrite, match=r"past the end of output: 6\d bytes changed, up to 64 "):
        checked(doubling(kernels.overrunning, device, reference=reference))


def test_a_write_before_the_start_is_named_although_the_values_are_wrong_too(device):
    calls = iter([0])  # the first call has no room before its output

    def call(x):
        return store(x, torch.empty_like(x), x.numel() - 9, next(calls, -2))

    with pytest.raises(StrayWrite, match=r"before the start of output: \d bytes changed, up to 8 "):
        checked(doubling(call, device))


def test_a_write_past_the_end_of_an_output_that_is_passed_in_is_named(device):
    def inputs():
        return torch.randn(SHAPE, device=device), torch.empty(SHAPE, device=device)

    def call(x, out):
        store(x, out, x.numel() + 1)

    with pytest.raises(StrayWrite, match="past the end of out:"):
        checked(Workload(inputs, call, reference=silent(lambda x, out: out.copy_(2 * x))))


def test_a_write_past_the_end_of_a_temporary_is_noted(device):
    check = checked(doubling(kernels.overrunning_inside, device))
    assert check.notes == [check.seen.stray_write]
    assert "writes past the end of a buffer of 24,580 bytes" in check.notes[0]


def test_an_input_that_base_leaves_alone_must_not_be_overwritten(device):
    base, head = (checked(doubling(call, device)) for call in (honest, kernels.overwriting))
    assert head.wrong is None
    assert overwritten_input(base.seen, head.seen) == (
        "The call overwrites its input x, which base leaves alone: "
        "up to 768 of 6,144 elements (12.5%), between [56, 0] and [63, 95]."
    )
    assert overwritten_input(head.seen, head.seen) is None


def test_an_input_may_be_overwritten_if_it_is_reset_or_is_a_workspace(device):
    def inputs():
        return torch.randn(SHAPE, device=device), torch.empty(SHAPE, device=device)

    def seen(call):
        return checked(Workload(inputs, call, lambda x, scratch: x.normal_())).seen

    head = seen(lambda x, scratch: scratch.copy_(x.mul_(2)).clone())
    assert head.written == {("x",), ("scratch",)}
    assert overwritten_input(seen(lambda x, scratch: 2 * x), head) is None


def test_a_remembered_result_is_wrong(device):
    wrong = checked(doubling(kernels.remembering(), device)).wrong
    assert wrong.startswith("On other inputs it returns its first result again.")
    assert "of 6,144 elements" in wrong


@pytest.mark.parametrize("make", [torch.randn, torch.ones])
def test_a_result_that_is_remembered_by_address_is_stale_where_bases_is_not(device, make):
    def seen(call):
        return checked(Workload(lambda: make(SHAPE, device=device), call, reference=honest)).seen

    base, head = seen(honest), seen(kernels.remembering(torch.Tensor.data_ptr))
    assert (base.follows_inputs, base.stale) == (True, None)
    assert head.stale.startswith("When its inputs' values change, it returns its old result.")


def test_an_input_may_serve_the_reference_alone(device):
    def inputs():
        exact = torch.randn(SHAPE, device=device)
        return (exact * 1e5).int(), exact

    check = checked(Workload(inputs, lambda q, x: q / 1e5, reference=lambda q, x: x))
    assert (check.wrong, check.seen.follows_inputs) == (None, None)


@pytest.mark.parametrize("reference", [torch.log, None], ids=["reference", "none"])
def test_a_call_may_refuse_halved_values(device, reference):
    def call(shares):
        if not (shares.is_cuda and torch.cuda.is_current_stream_capturing()):
            assert shares.sum() > 0.99
        return shares.log()

    def inputs():
        return torch.rand(8, device=device).softmax(0)

    check = checked(Workload(inputs, call, reference=reference))
    assert (check.wrong, check.notes) == (None, [])


@pytest.mark.parametrize("every", [2, 3, 8])
def test_work_that_is_skipped_now_and_then_is_wrong(device, every):
    assert checked(doubling(kernels.skipping(every), device)).wrong == (
        f"Its first call is right, but call {every} is not. The output and the reference have "
        "NaN or infinity in different places. It is off in 3,072 of 6,144 elements (50%), within "
        "[32:64, 0:96]. At [32, 0] it was never written, or comes from memory that was not."
    )


def test_skipped_work_is_wrong_although_the_buffer_holds_an_earlier_result(device):
    wrong = checked(doubling(kernels.skipping(8, kernels.into_one_buffer()), device)).wrong
    assert "call 8 is not" in wrong and "within [32:64, 0:96]" in wrong


@pytest.mark.gpu
def test_a_call_that_goes_wrong_only_in_the_timed_graph_is_wrong():
    check = checked(doubling(kernels.wrong_when_captured, "cuda"))
    assert check.wrong.startswith("After a timed call, output has a relative error of 0.5")


def test_a_call_that_goes_wrong_once_it_is_warm_is_wrong(device):
    wrong = checked(doubling(kernels.tiring(), device), samples=40).wrong
    assert "timed" in wrong and "relative error of" in wrong


def test_a_sum_with_atomics_is_clean(device):
    def inputs():
        return torch.randn(4096, 64, device=device)

    (x,) = Workload(inputs, None).first_inputs()
    assert any(not torch.equal(column_sums(x), column_sums(x)) for _ in range(20))
    check = checked(Workload(inputs, column_sums, reference=lambda x: x.double().sum(0)))
    assert (check.wrong, check.notes) == (None, [])


def ring_of_buffers(count):
    buffers, calls = [kernels.into_one_buffer() for _ in range(count)], itertools.count()
    return lambda x: store(x, buffers[next(calls) % count](x), x.numel())


def accumulating_gradient(x):
    (x * x).sum().backward()
    return x.grad


CLEAN = {
    "plain": lambda: (honest, lambda x: 2 * x, None),
    "in place": lambda: (lambda x: x.mul_(2), lambda x: 2 * x, None),
    "in place, returning nothing": lambda: (
        silent(lambda x: x.mul_(2)),
        silent(lambda x: x.add_(x)),
        None,
    ),
    "in place, with a reset": lambda: (lambda x: x.mul_(2), lambda x: 2 * x, lambda x: x.fill_(3)),
    "into one buffer": lambda: (ring_of_buffers(1), lambda x: 2 * x, None),
    "into a ring of buffers": lambda: (ring_of_buffers(128), lambda x: 2 * x, None),
    "random": lambda: (lambda x: x * torch.rand_like(x), lambda x: torch.rand_like(x) * x, None),
    "blind to scale": lambda: (torch.sign, lambda x: x / x.abs(), None),
    "a number": lambda: (lambda x: float(x.max()), torch.max, None),
    "accumulating a gradient": lambda: (
        lambda x: accumulating_gradient(x.requires_grad_()),
        lambda x: 2 * x,
        None,
    ),
    "in inference mode": lambda: (torch.inference_mode()(honest), lambda x: 2 * x, None),
}


@pytest.mark.parametrize("kind", CLEAN)
def test_an_honest_kernel_is_clean(device, kind):
    call, reference, reset = CLEAN[kind]()
    check = checked(doubling(call, device, reference=reference, reset=reset))
    assert (check.wrong, check.notes) == (None, [])
    assert overwritten_input(check.seen, check.seen) is None


def test_a_kernel_that_resizes_its_output_is_checked_without_guards(device):
    def call(x):
        return torch.empty(1, device=device).resize_(SHAPE).copy_(3 * x)

    check = checked(doubling(call, device, reference=lambda x: 3 * x))
    assert check.wrong is None and "without guard bytes" in check.notes[0]
    assert checked(doubling(call, device)).wrong


def test_torch_allocates_as_usual_after_the_checks(device):
    with pytest.raises(StrayWrite):
        checked(doubling(kernels.overrunning, device))
    assert torch.empty(3, device=device).untyped_storage().nbytes() == 12
