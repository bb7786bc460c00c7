"""The GEMMs for nvfp4 weights: on the CPU, in Hopper's kernel, and in the portable one."""

import hashlib
import itertools
import math
import re

import pytest
import torch

import lowbit
from gemm.cases import BAD_OFFSETS, DEVICES, FP8, RAGGED_SIZES, assert_exact, relative_error
from gemm.nvfp4_cases import Case, every_code_under_every_scale, make
from lowbit.common.device import gpu_of
from lowbit.gemm import launch
from lowbit.gemm.api import nvfp4_input_gradient
from lowbit.gemm.config import Config

FEW_ROWS = [
    Config(8, 32, 1024, 6),
    Config(8, 64, 512, 3),
    Config(16, 32, 1024, 4),
    Config(32, 32, 512, 4),
]
MANY_ROWS = [
    Config(16, 64, 512, 6),
    Config(48, 128, 256, 4),
    Config(256, 128, 64, 5),
    Config(96, 192, 128, 3),
]


@pytest.mark.parametrize("m, n, k", [*RAGGED_SIZES, (16, 128, 4112)])
def test_it_is_exact_at_ragged_sizes(device, m, n, k):
    case = make(m, n, k, device)
    assert_exact(case.call(), case.oracle())


def test_every_code_decodes_exactly_under_every_scale_byte(device):
    """Zero, subnormal and negative scales too. A NaN spoils its own column of the result alone."""
    case = every_code_under_every_scale(device)
    assert case.values.isnan().any(1).sum() == 2
    assert_exact(case.call(), case.values.T)


@pytest.mark.parametrize(
    "sizes, unused",
    [
        ([0, 0], 0),
        ([0, 0, 0], 37),
        ([], 5),
        ([0, 17, 0, 0, 1, 130, 0], 0),
        ([3, 45, 15], 150),
        ([i % 5 for i in range(131)], 2),
    ],
)
def test_grouped_is_exact_for_empty_and_ragged_groups(device, sizes, unused):
    case = make(sizes, 80, 144, device, unused=unused)
    assert_exact(case.call(), case.oracle())


@pytest.mark.parametrize("offsets, ends", BAD_OFFSETS)
def test_bad_offsets_are_clamped(device, offsets, ends):
    case = make([25] * 4, 48, 32, device)
    case.offs.copy_(torch.tensor(offsets))
    assert_exact(case.call(), case.oracle(ends))


def test_nan_in_unused_rows_and_empty_experts_reaches_nothing(device):
    case = make([5, 0, 20], 48, 32, device, unused=30)
    expected = case.oracle()
    case.x[25:] = case.weight.tensor_scale[1] = math.nan
    case.weight.scales[1] = -1
    assert_exact(case.call(), expected)


@pytest.mark.parametrize("shape", [(), (2, 3), (2, 0), (1, 2, 3)], ids=str)
def test_leading_dimensions_and_a_bias(device, shape):
    case = make(math.prod(shape), 80, 48, device)
    case, bias = case._replace(x=case.x.view(*shape, 48)), torch.arange(80.0, device=device) / 8
    assert_exact(case.call(bias=bias), case.oracle() + bias)


def test_slices_and_swapped_batch_axes_are_read_rightly(device):
    case = make(6, 48, 64, device)
    wide = case.x.repeat(1, 2).view(2, 3, 128)
    for x in (wide[..., 32:96], wide[:, -1:, :64], wide[..., 64:].transpose(0, 1)):
        for _ in range(2):
            assert_exact(case._replace(x=x).call(), case._replace(x=x).oracle())


def test_a_quantised_weight_costs_only_the_error_of_its_format(device):
    torch.manual_seed(0)
    x, w = torch.randn(2, 128, 1024, dtype=torch.bfloat16, device=device)
    outer = lowbit.nvfp4_tensor_scale(w)
    quantized = lowbit.quantize_nvfp4(w, tensor_scale=outer)
    out = lowbit.nvfp4_gemm(x, lowbit.pack_nvfp4_weight(*quantized, tensor_scale=outer))
    restored = lowbit.dequantize_nvfp4(*quantized, tensor_scale=outer)
    assert relative_error(out, x.double() @ restored.double().T) < 0.0018
    assert 0.09 < relative_error(out, x.double() @ w.double().T) < 0.1


def test_one_tensor_scale_may_serve_a_whole_stack():
    data, scales = lowbit.quantize_nvfp4(torch.ones(3, 16, 32))
    for outer in (0.5, torch.tensor(0.5), torch.full((3,), 0.5)):
        weight = lowbit.pack_nvfp4_weight(data, scales, tensor_scale=outer)
        assert (weight.shape, weight.tensor_scale.tolist()) == ((3, 16, 32), [0.5] * 3)


def test_the_packed_layout_is_the_one_that_state_dicts_hold():
    data = (torch.arange(80 * 72) * 37 % 251).to(torch.uint8).view(80, 72)
    scales = (torch.arange(80 * 9) % 127).to(torch.uint8).view(80, 9).view(FP8)
    codes, scales, _, _ = lowbit.pack_nvfp4_weight(data, scales)
    digest = hashlib.sha256(codes.numpy().tobytes() + scales.numpy().tobytes()).hexdigest()
    assert (codes.shape, scales.shape, digest[:16]) == ((2, 3, 512), (2, 3, 64), "9850d91b3c902581")


DATA, SCALES = lowbit.quantize_nvfp4(torch.ones(2, 48, 32))
DENSE, GROUPED = make(8, 48, 32), make([3, 5], 48, 32)
REFUSALS = {
    "quantize_nvfp4 makes it": lambda: lowbit.pack_nvfp4_weight(DATA.float(), SCALES),
    "(N, K/2) or (G, N, K/2)": lambda: lowbit.pack_nvfp4_weight(DATA[None], SCALES[None]),
    "N must be a multiple of 16": lambda: lowbit.pack_nvfp4_weight(DATA[0, :8], SCALES[0, :8]),
    "scales must have shape (48, 2), not (512,)": lambda: lowbit.pack_nvfp4_weight(
        *lowbit.quantize_nvfp4(torch.ones(48, 32), swizzle=True)
    ),
    "tensor_scale must have shape (2,)": lambda: lowbit.pack_nvfp4_weight(
        DATA, SCALES, tensor_scale=torch.ones(3)
    ),
    "pass x.bfloat16()": DENSE._replace(x=DENSE.x.half()).call,
    "must come from pack_nvfp4_weight": DENSE._replace(weight=(DATA, SCALES)).call,
    "weight must have shape (N, K) with K = 16": DENSE._replace(x=DENSE.x[:, :16]).call,
    "weight must have shape (N, K) with K = 32": DENSE._replace(weight=GROUPED.weight).call,
    "weight must have shape (G, N, K)": GROUPED._replace(weight=DENSE.weight).call,
    "x must have shape (M, K)": GROUPED._replace(x=GROUPED.x[None]).call,
    "x must be contiguous along K": DENSE._replace(x=DENSE.x.T.contiguous().T).call,
    "x must start on a 16-byte": DENSE._replace(x=DENSE.x.repeat(1, 2)[:, 4:36]).call,
    "weight.codes must be on cpu": DENSE._replace(weight=DENSE.weight.to("meta")).call,
    "weight.codes must be contiguous, of shape (2, 1, 512)": DENSE._replace(
        weight=DENSE.weight._replace(shape=(128, 32))
    ).call,
    "offs must be torch.int32": GROUPED._replace(offs=GROUPED.offs.long()).call,
    "bias must be contiguous, of shape (N,) = (48,)": lambda: DENSE.call(bias=torch.ones(32)),
}


@pytest.mark.parametrize("rule", REFUSALS)
def test_a_wrong_argument_is_refused_with_the_rule(rule):
    with pytest.raises(ValueError, match=re.escape(rule)):
        REFUSALS[rule]()


@pytest.mark.parametrize("sizes", [(8, 79), ([3, 5], [70, 9])], ids=["dense", "grouped"])
@pytest.mark.parametrize("where", DEVICES)
def test_it_compiles_to_one_graph_for_any_number_of_rows(sizes, where):
    torch.compiler.reset()
    backend = "inductor" if where == "cuda" else "aot_eager"
    compiled = torch.compile(Case.call, fullgraph=True, dynamic=True, backend=backend)
    first, second = (make(each, 48, 32, where) for each in sizes)
    assert_exact(compiled(first), first.oracle())
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_exact(compiled(second), second.oracle())


def test_backward_fails_rather_than_drop_the_gradient():
    out = DENSE._replace(x=DENSE.x.clone().requires_grad_()).call()
    with pytest.raises(RuntimeError, match="no autograd formula"):
        out.sum().backward()


@pytest.mark.gpu
@pytest.mark.parametrize(
    "sizes, config",
    [
        *itertools.product([1, 45], FEW_ROWS),
        *itertools.product([1293, [0, 700, 1, 0, 255, 320, 17]], MANY_ROWS),
    ],
    ids=str,
)
def test_each_kind_of_tiling_is_exact_over_many_tiles_a_program(sizes, config):
    case = make(sizes, 528, 2192, "cuda", unused=333)
    gpu = gpu_of(case.x.device)._replace(multiprocessors=3)
    if not gpu.hopper:
        pytest.skip("needs a Hopper GPU")
    guarded = torch.full((len(case.x) + 2, 528), 7.0, dtype=torch.bfloat16, device="cuda")
    launch.run(case.operands(), guarded[1:-1], case.operands().problem(), config, gpu)
    assert_exact(guarded[1:-1], case.oracle())
    assert (guarded[[0, -1]] == 7).all()


@pytest.mark.gpu
@pytest.mark.parametrize(
    "config", [Config(16, 32, 1024, 4, 5), Config(48, 128, 256, 4, 2)], ids=str
)
def test_a_split_sum_is_exact_even_if_a_part_has_no_step(config):
    case, bias = make(101, 528, 2192, "cuda"), torch.arange(528.0, device="cuda")
    gpu, operands = gpu_of(bias.device)._replace(multiprocessors=3), case.operands(bias)
    if not gpu.hopper:
        pytest.skip("needs a Hopper GPU")
    guarded = torch.full((103, 528), 7.0, dtype=torch.bfloat16, device="cuda")
    launch.run(operands, guarded[1:-1], operands.problem(), config, gpu)
    assert_exact(guarded[1:-1], case.oracle() + bias)
    assert (guarded[[0, -1]] == 7).all()


@pytest.mark.parametrize("m, n, k", RAGGED_SIZES)
def test_the_inputs_gradient_is_exact_at_ragged_sizes(device, m, n, k):
    case = make(m, n, k, device)
    operands, expected = case.transposed()
    assert_exact(nvfp4_input_gradient(operands.a, case.weight), expected)


def test_a_stacks_input_gradient_reads_no_other_experts_weight(device):
    case = make([40, 0, 7, 0, 130], 144, 80, device, unused=9)
    operands, expected = case.transposed()
    case.weight.scales[1::2] = -1
    assert_exact(nvfp4_input_gradient(operands.a, case.weight, case.offs), expected)


def test_the_inputs_gradient_meets_every_code_under_every_scale(device):
    case = every_code_under_every_scale(device)
    assert_exact(nvfp4_input_gradient(case.x, case.weight), case.x.double() @ case.values)


@pytest.mark.gpu
@pytest.mark.parametrize("config", [Config(16, 64, 256, 6), *MANY_ROWS[1:]], ids=str)
@pytest.mark.parametrize("sizes", [700, [0, 300, 1, 0, 47]], ids=str)
def test_each_kind_of_transposed_tiling_is_exact(sizes, config):
    operands, expected = make(sizes, 2192, 528, "cuda", unused=33).transposed()
    gpu, out = gpu_of(expected.device)._replace(multiprocessors=3), operands.new_output()
    if not gpu.hopper:
        pytest.skip("needs a Hopper GPU")
    launch.run(operands, out, operands.problem(), config, gpu)
    assert_exact(out, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("sizes", [3, 16, 3077, [1000, 0, 77, 2000]], ids=str)
def test_large_results_repeat_bit_for_bit_and_a_graph_follows_new_data(sizes):
    case = make(sizes, 2048, 4096, "cuda")
    case.x.normal_()
    first = case.call()
    assert all(torch.equal(case.call(), first) for _ in range(20))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = case.call()
    case.x.normal_()
    if case.offs is not None:
        case.offs[:2] = 50
    graph.replay()
    assert relative_error(out, case.oracle()) < 0.0018


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["native", "portable"], indirect=True)
def test_words_past_two_to_the_31_are_reached(device):
    small = make([20], 4160, 4096, device)
    parts = [part.new_zeros(1024, *part.shape[1:]) for part in small.weight[:3]]
    for part, last in zip(parts, small.weight, strict=False):
        part[-1] = last[0]
    offs = torch.tensor([0] * 1023 + [20], dtype=torch.int32, device=device)
    out = lowbit.nvfp4_grouped_gemm(small.x, lowbit.Nvfp4Weight(*parts, (1024, 4160, 4096)), offs)
    assert_exact(out, small.oracle())
