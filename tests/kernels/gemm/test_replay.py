"""A repeated eager call skips its launcher. It must still give every answer, and every refusal."""

import weakref

import pytest
import torch
import triton

import lowbit
from casts.samples import assert_same_bits, each_cast, normal
from gemm import nvfp4_cases
from gemm.cases import OPS, assert_exact, call, make, oracle
from kernelwatch.internals.triton import before_each_launch
from lowbit.common import dispatch, replay

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def full_calls(monkeypatch):
    """Grows by one for each call that is not replayed."""
    calls, gpu_of = [], dispatch.gpu_of
    monkeypatch.setattr(dispatch, "gpu_of", lambda device: calls.append(device) or gpu_of(device))
    replay.forget()
    return calls


@each_cast()
@pytest.mark.parametrize("rows", [96, 32768])
def test_a_replayed_cast_reads_its_own_arguments(cast, rows, full_calls):
    kept = []
    for gain in (1, 300, 0.01):
        x = normal(rows, 96) * gain
        quantized = cast.quantize(lowbit, x.cuda())
        kept += [(*quantized, cast.dequantize(lowbit, *quantized))]
        expected = cast.quantize(lowbit, x)
        assert_same_bits(kept[-1], (*expected, cast.dequantize(lowbit, *expected)))
    assert [t.stride() for t in kept[0]] == [t.stride() for t in kept[-1]]
    assert len(full_calls) == 2


@pytest.mark.parametrize("op", OPS)
def test_a_replayed_gemm_reads_its_own_arguments(op, full_calls):
    cases = [make(op, [first, 50], 80, 144, "cuda", unused=40 - first) for first in (30, 0, 7)]
    for x, out in [(x, call(x)) for x in cases * 2]:
        assert_exact(out, oracle(x))
    assert len(full_calls) == 1


def test_a_replayed_nvfp4_gemm_reads_its_own_weight_and_bias(full_calls):
    for gain in (1, 2, 4):
        case = nvfp4_cases.make(6, 80, 144, "cuda")
        case = case._replace(x=case.x.view(2, 3, 144))
        case.weight.tensor_scale.mul_(gain)
        bias = torch.full((80,), 1.0 * gain, device="cuda")
        assert_exact(case.call(bias=bias), gain * case.oracle() + bias)
    assert len(full_calls) == 1


@pytest.mark.parametrize(("recipe", "calls"), [("fp8_weights", 2), ("nvfp4_weights", 1)])
def test_converted_layers_of_one_shape_share_a_replay(recipe, calls, full_calls):
    layers = [lowbit.convert(torch.nn.Linear(96, 48), recipe) for _ in range(3)]
    with torch.no_grad():
        for gain, layer in enumerate(layers, 1):
            x = normal(2, 5, 96) * gain
            expected = layer(x)
            torch.testing.assert_close(layer.cuda()(x.cuda()).cpu(), expected, rtol=0.02, atol=0.02)
    assert len(full_calls) == calls


def test_a_call_that_differs_only_in_what_a_check_reads_is_still_refused():
    x = make("rowwise", [8], 48, 32, "cuda")
    call(x), call(x)
    shifted = torch.cat([x.a.flatten(), x.a.flatten()])[8:264].view(8, 32)
    for changes, rule in [
        ({"a": shifted}, "16-byte boundary"),
        ({"a": x.a.T.contiguous().T}, "contiguous along K"),
        ({"a": x.a.view(torch.uint8)}, "dtype of a"),
        ({"a_scale": x.a_scale.cpu()}, "must be on cuda"),
        ({"a_scale": x.a_scale.to_sparse()}, "dense tensor"),
        ({"a_scale": x.a_scale.tolist()}, "must be a torch.Tensor"),
    ]:
        with pytest.raises(ValueError, match=rule):
            call(x._replace(**changes))


def test_arguments_that_were_once_the_same_tensor_may_later_differ():
    x = make("rowwise", [48], 48, 32, "cuda")
    call(x._replace(w=x.a, w_scale=x.a_scale))
    assert_exact(call(x), oracle(x))


def test_a_call_that_copies_its_argument_is_not_replayed():
    for gain in (1, 5):
        x = (normal(64, 32) * gain).cuda().T
        assert_same_bits(lowbit.quantize_nvfp4(x), lowbit.quantize_nvfp4(x.cpu()))


def test_a_tensor_scale_that_is_a_number_is_replayed_once_it_is_on_the_gpu(full_calls):
    x = normal(64, 32)
    for outer in (0.5, 0.5, 0.5, 2.0, 2.0):
        results = (lowbit.quantize_nvfp4(t, tensor_scale=outer) for t in (x.cuda(), x))
        assert_same_bits(*results)
    # The first call with each number, and the one that records the cast under any number.
    assert len(full_calls) == 3


def test_autograd_still_sees_every_call_that_wants_a_gradient():
    x = make("grouped_bf16", [3, 5], 48, 32, "cuda")
    x.w.requires_grad_()
    with torch.no_grad():
        call(x)
    assert all(call(x).requires_grad for _ in range(3))


def test_a_replay_runs_on_the_current_stream():
    x = normal(64, 32).cuda()
    lowbit.quantize_fp8_rowwise(x)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        later = x * 2
        assert_same_bits(*(lowbit.quantize_fp8_rowwise(t) for t in (later, normal(64, 32) * 2)))


def test_profilers_see_a_replayed_launch_and_its_sizes_by_name(full_calls, monkeypatch):
    x, seen, hooked = make("rowwise", [8], 48, 32, "cuda"), [], []
    call(x)
    with monkeypatch.context() as patch:
        patch.setattr(triton.knobs.runtime, "launch_exit_hook", hooked.append)
        call(x)
    with before_each_launch(lambda _, arguments: seen.append(arguments)):
        call(x)
    assert [launch.get()["name"] for launch in hooked] in (["hopper_gemm"], ["portable_gemm"])
    assert [(each["M"], each["N"]) for each in seen] == [(8, 48)] and len(full_calls) == 1


def test_a_recording_keeps_no_tensor_alive():
    x = make("rowwise", [8], 48, 32, "cuda")
    held = [weakref.ref(t) for t in (x.a, x.w, x.a_scale, call(x))]
    del x
    assert [ref() for ref in held] == [None] * 4
