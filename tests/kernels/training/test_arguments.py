"""What `grouped_linear` and `MoeBlock` refuse, and what calling them costs a process."""

import subprocess
import sys

import pytest
import torch

from lowbit import MoeBlock, grouped_linear
from training.cases import make

A, W, OFFS, _ = make([3, 5], 32, 64)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"recipe": "fp8"}, "recipe must be 'bf16' or 'fp8_rowwise' or .* or 'mxfp8', not 'fp8'"),
        ({"recipe": ["bf16"]}, "recipe must be"),
        ({"a": A.float()}, "a must be torch.bfloat16, not torch.float32; pass a.bfloat16"),
        ({"w": W.half()}, "w must be torch.bfloat16"),
        ({"offs": OFFS.long()}, "offs must be torch.int32"),
        ({"offs": [3, 8]}, "offs must be a torch.Tensor, not list"),
        ({"offs": OFFS.to("meta")}, "offs must be on cpu with the data, not on meta"),
        ({"offs": OFFS.new_tensor([0, 3, 8])}, "with no leading 0"),
        ({"a": A[None]}, "flatten leading axes"),
        ({"w": W.mT}, r"w must have shape \(G, N, K\) with K = 64"),
        ({"w": W[0]}, r"w must have shape \(G, N, K\)"),
        ({"w": W[:, :24]}, "N must be a multiple of 16, not 24"),
        ({"a": A[:, :48], "w": W[..., :48], "recipe": "mxfp8"}, "K must be a multiple of 32"),
        ({"w": W[:1].expand(1025, -1, -1), "offs": OFFS[:1].expand(1025)}, "at most 1024"),
        ({"a": A[:1].expand(2**30 + 1, -1)}, r"at most 2\*\*30"),
    ],
)
def test_bad_arguments_are_refused_with_the_rule_they_break(changes, message):
    with pytest.raises(ValueError, match=message):
        grouped_linear(**{"a": A, "w": W, "offs": OFFS, "recipe": "bf16", **changes})


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ((64, 48, 2), "for mxfp8, expert_width must be a multiple of 32"),
        ((64, 64, 0), "experts from 1 to 1024"),
        ((0, 64, 2), "widths must be positive"),
    ],
)
def test_a_block_of_bad_sizes_is_refused_when_it_is_made(sizes, message):
    with pytest.raises(ValueError, match=message):
        MoeBlock(*sizes, recipe="mxfp8")


@pytest.mark.parametrize("top_k", [0, 3, 1.5])
def test_a_token_visits_from_one_to_all_of_the_experts(top_k):
    with pytest.raises(ValueError, match="top_k must be a whole number from 1 to experts=2"):
        MoeBlock(32, 32, 2, recipe="bf16", top_k=top_k)


@pytest.mark.parametrize("x", [torch.zeros(4, 32), torch.zeros(4, 64, dtype=torch.int64)])
def test_a_block_refuses_tokens_of_another_width_or_kind(x):
    with pytest.raises(ValueError, match=r"floating-point, of shape \(\.\.\., 64\)"):
        MoeBlock(64, 64, 2, recipe="bf16")(x)


def test_a_second_derivative_is_an_error_and_not_a_silent_zero():
    a = A.clone().requires_grad_()
    loss = grouped_linear(a, W, OFFS, recipe="bf16").square().sum()
    (gradient,) = torch.autograd.grad(loss, a, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        gradient.sum().backward()


def test_an_eager_step_on_the_cpu_loads_neither_the_kernels_nor_dynamo():
    script = (
        "import sys, torch, lowbit\n"
        "lowbit.MoeBlock(32, 32, 2, recipe='fp8_rowwise')(torch.ones(4, 32)).sum().backward()\n"
        "print([*{'lowbit.training.recipes', 'torch._dynamo'} & {*sys.modules}])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr
