"""The public functions: what they refuse, empty tensors, torch.compile, and a light import."""

import math
import subprocess
import sys

import pytest
import torch

import lowbit
from casts.samples import VARIANTS, Cast, assert_same_bits, each_cast, normal
from lowbit.casts import outputs

on_each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)
X = normal(32, 64)
FP8 = lowbit.quantize_fp8_rowwise(X)
MXFP8 = lowbit.quantize_mxfp8(X)
NVFP4 = lowbit.quantize_nvfp4(X)


@each_cast()
@pytest.mark.parametrize(
    ("x", "rule"),
    [
        (X.double(), "dtype of x must be torch.bfloat16 or torch.float16 or torch.float32"),
        (X.int(), "not torch.int32"),
        (X.to_sparse(), "must be a dense tensor"),
    ],
)
def test_an_unsupported_tensor_is_refused_with_the_rule(cast, x, rule):
    with pytest.raises(ValueError, match=rule):
        cast.quantize(lowbit, x)


REFUSALS = {
    "must be a torch.Tensor, not list": lambda: lowbit.nvfp4_tensor_scale([1.0]),
    "1 or more dimensions": lambda: lowbit.quantize_fp8_rowwise(X[0, 0]),
    "2 or more dimensions": lambda: lowbit.quantize_mxfp8(X[0], along="dim1"),
    "the last dimension of x must be a multiple of 32": lambda: lowbit.quantize_mxfp8(X[:, :48]),
    "second-to-last .* multiple of 32": lambda: lowbit.quantize_mxfp8(X[:16], along="dim1"),
    "multiple of 16": lambda: lowbit.quantize_nvfp4(X[:, :24]),
    "along must be 'dim0' or 'dim1', not 1": lambda: lowbit.quantize_mxfp8(X, along=1),
    "mode must be 'floor' or 'rceil'": lambda: lowbit.quantize_mxfp8(X, mode="ceil"),
    "not negative, not -1": lambda: lowbit.quantize_nvfp4(X, tensor_scale=-1),
    "must be finite": lambda: lowbit.quantize_nvfp4(X, tensor_scale=math.nan),
    "a tensor of one element": lambda: lowbit.quantize_nvfp4(X, tensor_scale=torch.ones(2)),
    "must be a number": lambda: lowbit.quantize_nvfp4(X, tensor_scale=True),
    "tensor_scale must be torch.float32": lambda: lowbit.quantize_nvfp4(X, tensor_scale=X[0, 0]),
    r"shape \(\), not \(32, 1\)": lambda: lowbit.dequantize_fp8_tensorwise(*FP8),
    r"shape \(32, 1\), not \(32,\)": lambda: lowbit.dequantize_fp8_rowwise(FP8[0], FP8[1][:, 0]),
    r"shape \(512,\), not \(32, 2\)": lambda: lowbit.dequantize_mxfp8(*MXFP8, swizzle=True),
    r"shape \(64, 1\), not \(32, 2\)": lambda: lowbit.dequantize_mxfp8(*MXFP8, along="dim1"),
    "scales must be torch.float8_e8m0fnu": lambda: lowbit.dequantize_mxfp8(*FP8),
    "data must be torch.uint8": lambda: lowbit.dequantize_nvfp4(*MXFP8),
    "multiple of 8": lambda: lowbit.dequantize_nvfp4(NVFP4[0][:, :4], NVFP4[1]),
    "dtype must be torch.bfloat16": lambda: lowbit.dequantize_nvfp4(*NVFP4, dtype=torch.int8),
}


@pytest.mark.parametrize("rule", REFUSALS)
def test_a_bad_argument_is_refused_with_the_rule(rule):
    with pytest.raises(ValueError, match=rule):
        REFUSALS[rule]()


@each_cast()
def test_meta_tensors_give_the_results_shapes(cast):
    for got, real in zip(
        cast.quantize(lowbit, X.to("meta")), cast.quantize(lowbit, X), strict=True
    ):
        assert (got.shape, got.dtype, got.is_meta) == (real.shape, real.dtype, True)


@on_each_device
@each_cast()
@pytest.mark.parametrize("shape", [(0, 64), (32, 0), (0, 0), (0, 32, 64)], ids=str)
def test_an_empty_tensor_makes_the_round_trip(cast, shape, device):
    data, scales = cast.quantize(lowbit, torch.empty(shape, device=device))
    restored = cast.dequantize(lowbit, data, scales)
    assert (restored.shape, restored.device.type) == (shape, device)
    assert scales.float().isfinite().all()


@on_each_device
def test_a_scalar_and_a_vector_are_cast_as_one_row(device):
    row = X[:1].to(device)
    for name in ("rowwise", "dim0", "nvfp4"):
        cast = Cast(name)
        assert_same_bits(cast.quantize(lowbit, row[0]), [t[0] for t in cast.quantize(lowbit, row)])
    data, scale = lowbit.quantize_fp8_tensorwise(torch.tensor(-3.5, device=device))
    assert lowbit.dequantize_fp8_tensorwise(data, scale).tolist() == -3.5


def test_a_tensor_scale_may_be_a_number_or_any_one_element_tensor():
    expected = lowbit.quantize_nvfp4(X, tensor_scale=torch.tensor(0.01))
    for scale in (0.01, torch.tensor([[0.01]])):
        assert_same_bits(lowbit.quantize_nvfp4(X, tensor_scale=scale), expected)


@each_cast()
def test_results_carry_no_gradient(cast):
    assert not any(t.requires_grad for t in cast.quantize(lowbit, X.clone().requires_grad_()))


@on_each_device
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_every_cast_compiles_into_one_graph_and_gives_the_same_bits(device, dynamic):
    casts = [Cast(name) for name in VARIANTS]

    def round_trips(x):
        outputs = [lowbit.nvfp4_tensor_scale(x), *lowbit.quantize_nvfp4(x, tensor_scale=0.5)]
        for cast in casts:
            quantized = cast.quantize(lowbit, x)
            outputs += [*quantized, cast.dequantize(lowbit, *quantized)]
        return outputs

    torch.compiler.reset()
    # Inductor on the CPU needs a C++ compiler, and is slow to start.
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(round_trips, fullgraph=True, dynamic=dynamic, backend=backend)
    for shape in [(160, 96), (192, 160)][: 1 + dynamic]:
        x = normal(*shape).to(device).requires_grad_()
        assert_same_bits(compiled(x), round_trips(x))


def test_eager_casts_on_the_cpu_load_neither_dynamo_nor_cuda_nor_the_kernels():
    program = (
        "import sys, torch, lowbit; lowbit.quantize_nvfp4(torch.ones(16));"
        "print({'torch._dynamo', 'lowbit.casts.kernels'} & set(sys.modules),"
        " torch.cuda.is_initialized())"
    )
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.split() == ["set()", "False"]


@each_cast()
def test_the_outputs_promised_to_the_compiler_are_laid_out_as_the_real_ones(cast):
    def layouts(module):
        quantized = cast.quantize(module, normal(2, 96, 160).mT)
        return [
            (t.dtype, t.shape, t.stride())
            for t in (*quantized, cast.dequantize(module, *quantized))
        ]

    assert layouts(outputs) == layouts(lowbit)
