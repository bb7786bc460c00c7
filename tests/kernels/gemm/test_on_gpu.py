"""What only a GPU can show: the Hopper kernel's tilings, graphs, streams and huge tensors."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from gemm.cases import FP8, GROUPED, OPS, assert_exact, call, make, oracle, relative_error
from lowbit import fp8_gemm, grouped_gemm, quantize_fp8_rowwise
from lowbit.common.device import gpu_of
from lowbit.gemm import launch
from lowbit.gemm.config import Config
from lowbit.gemm.table import read_table

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    "op, config, fast_accum",
    [
        ("rowwise", Config(16, 64, 512, 2), True),
        ("rowwise", Config(256, 128, 128, 4), True),
        ("rowwise", Config(144, 256, 128, 4), True),
        ("rowwise", Config(192, 192, 128, 4), True),
        ("rowwise", Config(160, 128, 128, 5), False),
        ("rowwise", Config(256, 128, 128, 3), False),
        ("grouped_fp8", Config(256, 128, 128, 3), False),
        ("grouped_fp8", Config(256, 128, 128, 2), False),
        ("grouped_fp8", Config(48, 128, 256, 4), True),
        ("grouped_fp8", Config(160, 256, 128, 4), True),
        ("grouped_fp8", Config(96, 192, 128, 5), True),
        ("grouped_fp8", Config(64, 256, 128, 5), False),
        ("grouped_bf16", Config(80, 64, 128, 3), True),
        ("grouped_bf16", Config(256, 128, 64, 4), True),
        ("grouped_bf16", Config(128, 256, 64, 4), True),
        ("blockwise", Config(128, 256, 128, 4), True),
        ("blockwise", Config(192, 128, 128, 4), True),
        ("blockwise", Config(128, 128, 128, 2), True),
        ("blockwise", Config(16, 64, 256, 2), True),
        ("blockwise", Config(64, 256, 128, 4), True),
        ("blockwise", Config(48, 192, 128, 4), True),
        ("grouped_blockwise", Config(128, 256, 128, 3), True),
        ("grouped_blockwise", Config(48, 128, 256, 4), True),
        ("grouped_blockwise", Config(96, 64, 128, 4), True),
    ],
    ids=str,
)
def test_each_kind_of_tiling_is_exact_over_many_tiles_a_program(op, config, fast_accum):
    x = make(op, [0, 700, 1, 0, 255, 320, 17], 528, 656, "cuda", unused=333)
    gpu = gpu_of(x.a.device)._replace(multiprocessors=3)
    if not gpu.hopper:
        pytest.skip("needs a Hopper GPU")
    guarded = torch.full((len(x.a) + 2, 528), 7.0, dtype=torch.bfloat16, device="cuda")
    launch.run(x, guarded[1:-1], x.problem(fast_accum), config, gpu)
    assert_exact(guarded[1:-1], oracle(x))
    assert (guarded[[0, -1]] == 7).all()


@pytest.mark.parametrize("op", OPS[:2])
@pytest.mark.parametrize("k", [16, 128, 256, 384])
def test_the_tallest_exact_tile_waits_for_no_step_past_the_last(op, k):
    x = make(op, [300, 0, 70], 272, k, "cuda", unused=300)
    gpu, out = gpu_of(x.a.device)._replace(multiprocessors=2), x.new_output()
    if not gpu.hopper:
        pytest.skip("needs a Hopper GPU")
    launch.run(x, out, x.problem(fast_accum=False), Config(256, 128, 128, 3), gpu)
    assert_exact(out, oracle(x))


@pytest.mark.parametrize("op", OPS)
def test_large_results_repeat_bit_for_bit(op):
    x = make(op, [1000, 0, 77, 2000], 2048, 1024, "cuda", exact=False)
    first = call(x)
    assert relative_error(first, oracle(x)) < 0.005
    assert all(torch.equal(call(x), first) for _ in range(20))


@pytest.mark.parametrize("op", OPS)
def test_a_captured_call_follows_new_data_and_offsets(op):
    x = make(op, [30, 0, 50], 80, 144, "cuda")
    call(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = call(x)
    for old, new in zip(x[1:], make(op, [1, 40, 2], 80, 144, "cuda", unused=37)[1:], strict=True):
        if old is not None:
            old.copy_(new)
    graph.replay()
    assert_exact(out, oracle(x))


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("op", OPS)
def test_the_host_never_waits_for_the_device(op):
    x = make(op, [30, 0, 50], 80, 144, "cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        out = call(x)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_exact(out, oracle(x))


def test_a_new_thread_can_call_on_its_own_stream():
    x = make("grouped_fp8", [30, 0, 50], 80, 144, "cuda")
    stream = torch.cuda.Stream()

    def on_stream():
        with torch.cuda.stream(stream):
            return call(x)

    # This compiles, and leaves a cached block, so that the thread makes no other CUDA call first.
    torch.cuda.synchronize()
    on_stream()
    with ThreadPoolExecutor(1) as thread:
        out = thread.submit(on_stream).result()
    stream.synchronize()
    assert_exact(out, oracle(x))


def test_a_call_that_starts_early_still_sees_the_last_ones_output():
    """Each kernel may launch while the one before it runs. A graph leaves no gap between them."""
    x = make("grouped_bf16", [40, 24], 1024, 1024, "cuda")
    shift = torch.eye(1024, device="cuda", dtype=torch.bfloat16).roll(1, 0).repeat(2, 1, 1)
    grouped_gemm(x.a, shift, x.offs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = x.a
        for _ in range(50):
            out = grouped_gemm(out, shift, x.offs)
    graph.replay()
    assert torch.equal(out, x.a.roll(50, 1))


@pytest.mark.parametrize("op", GROUPED)
def test_elements_past_two_to_the_31_are_reached(op):
    m, width = 524416, 4096
    small = make(op, [64, 33], width, width, "cuda", unused=31)
    a = small.a.new_zeros(m, width)
    a[-128:] = small.a
    x = small._replace(a=a, offs=small.offs + m - 128)
    if x.a_scale is not None:
        x = x._replace(a_scale=small.a_scale.repeat(m // 128, 1))
    assert_exact(call(x)[-128:], oracle(small))


def test_weights_past_two_to_the_31_are_reached():
    small = make("grouped_fp8", [20], 4096, 4096, "cuda")
    w = small.w.new_zeros(130, 4096, 4096)
    w[-1] = small.w[0]
    offs = torch.tensor([0] * 129 + [20], dtype=torch.int32, device="cuda")
    out = grouped_gemm(small.a, w, offs, small.a_scale, small.w_scale.expand(130, -1, -1))
    assert_exact(out, oracle(small))


def test_without_fast_accumulation_long_sums_of_one_sign_stay_accurate():
    x = make("rowwise", [64], 128, 8192, "cuda", exact=False)
    x = x._replace(a=x.a.float().abs().to(FP8), w=x.w.float().abs().to(FP8))
    assert relative_error(call(x, fast_accum=False), oracle(x)) < 0.0025


def test_the_tuner_finds_a_config_that_works(tmp_path):
    shapes, table = ["grouped_fp8:4x256x512:70"], tmp_path / "table.json"
    command = [sys.executable, "-m", "lowbit.tune", *shapes, "--tiles", "1", "--table", table]
    output = subprocess.check_output([*command, "--jobs", "4"], text=True)
    assert "Refused" not in output
    x = make("grouped_fp8", [30, 0, 33, 7], 256, 512, "cuda")
    gpu, out = gpu_of(x.a.device), x.new_output()
    launch.run(x, out, x.problem(), read_table(table, gpu)[x.problem()], gpu)
    assert_exact(out, oracle(x))


def test_the_rowwise_cast_feeds_the_gemm():
    torch.manual_seed(0)
    x, w = torch.randn(2, 256, 1024, device="cuda", dtype=torch.bfloat16)
    (a, a_scale), (b, b_scale) = quantize_fp8_rowwise(x), quantize_fp8_rowwise(w)
    assert relative_error(fp8_gemm(a, b, a_scale, b_scale), x.double() @ w.double().T) < 0.05
