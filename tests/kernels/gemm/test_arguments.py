import re
import subprocess
import sys

import pytest
import torch

from gemm.cases import DEVICES, FP8, OPS, assert_exact, call, make, oracle


def fp8(*shape):
    return torch.zeros(shape).to(FP8)


ROWWISE_FAULTS = [
    ({"a": torch.zeros(8, 32)}, "a must be torch.float8_e4m3fn, not torch.float32; quantize_fp8"),
    ({"w": torch.zeros(48, 32).to(torch.float8_e5m2)}, "b must be torch.float8_e4m3fn"),
    ({"a": fp8(2, 4, 32)}, "a must have shape (M, K)"),
    ({"w": fp8(32, 48)}, "b must have shape (N, K) with K = 32"),
    ({"w": fp8(1, 48, 32)}, "b must have shape (N, K)"),
    ({"w": fp8(40, 32)}, "N must be a multiple of 16, not 40"),
    ({"a": fp8(8, 24), "w": fp8(48, 24)}, "K must be a multiple of 16, not 24"),
    ({"a": fp8(32, 8).T}, "a must be contiguous along K"),
    ({"w": fp8(32, 48).T}, "b must be contiguous along K"),
    ({"a": fp8(8, 64)[:, ::2]}, "a must be contiguous along K"),
    ({"a": fp8(8, 40)[:, :32]}, "the rows of a must be a multiple of 16 bytes apart"),
    ({"w": fp8(48, 48)[:, 8:40]}, "b must start on a 16-byte boundary"),
    ({"a": fp8(1, 32).expand(2**30 + 1, 32)}, "M, N and K must be at most 2**30"),
    ({"a_scale": torch.ones(8)}, "a_scale must have shape (8, 1), not (8,)"),
    ({"a_scale": torch.ones(1, 1)}, "a_scale must have shape (8, 1), not (1, 1)"),
    ({"bias": torch.ones(8)}, "bias must be contiguous, of shape (N,) = (48,)"),
    ({"bias": torch.ones(96)[::2]}, "bias must be contiguous"),
    ({"bias": torch.ones(48).int()}, "the dtype of bias must be"),
    ({"w_scale": torch.ones(1, 48)}, "b_scale must have shape (48, 1)"),
    ({"w_scale": torch.ones(48, 1).double()}, "b_scale must be torch.float32"),
    ({"a_scale": 1.0}, "a_scale must be a torch.Tensor, not float"),
    ({"a": None}, "a must be a torch.Tensor"),
    ({"w": fp8(48, 32).to("meta")}, "b must be on cpu with the data, not on meta"),
]
GROUPED_FAULTS = [
    ({"a": torch.zeros(8, 32).bfloat16()}, "w must be torch.bfloat16, not torch.float8_e4m3fn"),
    ({"a": torch.zeros(8, 32), "w": torch.zeros(2, 48, 32)}, "or torch.bfloat16"),
    ({"w": fp8(48, 32)}, "w must have shape (G, N, K)"),
    ({"w": fp8(2, 32, 48).mT}, "w must be contiguous along K"),
    ({"w": fp8(2, 48 * 32 + 8)[:, :-8].view(2, 48, 32)}, "multiple of 16 bytes apart"),
    ({"w": fp8(1025, 16, 32)}, "G must be at most 1024"),
    ({"offs": [3, 8]}, "offs must be a torch.Tensor, not list"),
    ({"offs": torch.tensor([3, 8])}, "offs must be torch.int32"),
    ({"offs": torch.tensor([0, 3, 8]).int()}, "offs must have shape (G,) = (2,)"),
    ({"offs": torch.tensor([3, 0, 8]).int()[::2]}, "offs must be contiguous"),
    ({"offs": torch.tensor([3, 8]).int().to("meta")}, "offs must be on cpu"),
    ({"w_scale": None}, "need both a_scale and w_scale"),
    ({"w_scale": torch.ones(2, 48)}, "w_scale must have shape (2, 48, 1)"),
    ({"w_scale": torch.ones(2, 48, 1, device="meta")}, "w_scale must be on cpu"),
]


@pytest.mark.parametrize(
    "op, changes, rule",
    [
        *(("rowwise", *fault) for fault in ROWWISE_FAULTS),
        *(("grouped_fp8", *fault) for fault in GROUPED_FAULTS),
        ("blockwise", {"a_scale": torch.ones(8, 2)}, "a_scale must have shape (8, 1), not (8, 2)"),
        ("blockwise", {"w_scale": torch.ones(2, 1)}, "or else (1, 1) as from quantize_fp8_block"),
        ("grouped_blockwise", {"w_scale": torch.ones(1, 1)}, "or else (2, 1, 1)"),
        ("rowwise", {"a_scale": torch.ones(8, 2)}, "need block scales in b_scale too"),
        ("grouped_bf16", {"a_scale": torch.ones(8, 1)}, "bfloat16 inputs take no scales"),
    ],
)
def test_a_wrong_argument_is_refused_with_the_rule(op, changes, rule):
    with pytest.raises(ValueError, match=re.escape(rule)):
        call(make(op, [3, 5], 48, 32)._replace(**changes))


@pytest.mark.parametrize("op", OPS[:4])
@pytest.mark.parametrize("where", DEVICES)
def test_it_compiles_to_one_graph_for_any_number_of_rows(op, where):
    torch._dynamo.reset()
    backend = "inductor" if where == "cuda" else "aot_eager"
    compiled = torch.compile(lambda x: call(x), fullgraph=True, dynamic=True, backend=backend)
    x = make(op, [3, 5], 48, 32, where, unused=2)
    assert_exact(compiled(x), oracle(x))
    x = make(op, [70, 9], 48, 32, where)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_exact(compiled(x), oracle(x))


def test_meta_tensors_give_the_result_s_shape():
    out = call(make("grouped_fp8", [3, 5], 48, 32, "meta"))
    assert (out.shape, out.dtype, out.is_meta) == ((8, 48), torch.bfloat16, True)


def test_backward_fails_rather_than_drop_the_gradient():
    x = make("grouped_bf16", [3, 5], 48, 32)
    x.w.requires_grad_()
    out = call(x)
    assert_exact(out, oracle(x))
    with pytest.raises(RuntimeError, match="no autograd formula"):
        out.sum().backward()


def test_an_eager_cpu_call_loads_neither_triton_nor_dynamo():
    script = """
import sys, torch, lowbit
ones = torch.ones(1, 16, 16).bfloat16()
out = lowbit.grouped_gemm(ones[0], ones, torch.tensor([16]).int())
print(int(out[0, 0]), {"triton", "torch._dynamo"} & set(sys.modules), torch.cuda.is_initialized())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "16 set() False\n"
