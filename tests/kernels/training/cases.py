"""Inputs, and an oracle that shares no code with lowbit."""

import functools
import itertools

import pytest
import torch

from lowbit import MoeBlock, grouped_linear
from lowbit.training.moe import run_block

RECIPES = ["bf16", "fp8_rowwise", "mxfp8", "fp8_blockwise"]
QUANTIZED = RECIPES[1:]
each_recipe = pytest.mark.parametrize("recipe", RECIPES)
each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)

# Empty groups first, inside and last; one row; a whole tile; a tile and a row.
RAGGED = [0, 1, 128, 0, 129, 37, 0]


def make(sizes, n, k, device="cpu", *, unused=0, exact=False):
    """a, w, offs and the output's gradient. With `exact`, integers that every recipe holds."""
    source = torch.Generator().manual_seed(n + k + sum(sizes))

    def data(*shape):
        if exact:
            return torch.randint(-2, 3, shape, generator=source).bfloat16().to(device)
        return torch.randn(shape, generator=source).bfloat16().to(device)

    m = sum(sizes) + unused
    offs = torch.tensor(list(itertools.accumulate(sizes)), dtype=torch.int32, device=device)
    return data(m, k), data(len(sizes), n, k), offs, data(m, n)


def spread(x, octaves=12):
    """x with rows and columns of very different sizes, so that a misplaced scale shows."""
    source = torch.Generator().manual_seed(x.numel())
    for shape in ((*x.shape[:-1], 1), (*x.shape[:-2], 1, x.shape[-1])):
        x = x * (2.0 ** torch.randint(-octaves, 1, shape, generator=source)).to(x)
    return x


def run(linear, a, w, offs, grad, **options):
    """The output and both gradients."""
    a, w = a.detach().requires_grad_(), w.detach().requires_grad_()
    out = linear(a, w, offs, **options)
    return out.detach(), *torch.autograd.grad(out, (a, w), grad)


def oracle(a, w, offs, grad):
    """By autograd in float64, with no quantisation."""

    def linear(a, w, offs):
        ends = [0, *offs.tolist()]
        parts = [a[ends[g] : ends[g + 1]] @ w[g].T for g in range(len(w))]
        return torch.cat([*parts, a.new_zeros(len(a) - ends[-1], w.shape[1])])

    return run(linear, a.double(), w.double(), offs, grad.double())


def assert_exact(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        torch.testing.assert_close(result, wanted.bfloat16(), rtol=0, atol=0)


def errors(results, expected):
    pairs = zip(results, expected, strict=True)
    return [float((x.double() - y.double()).norm() / y.double().norm()) for x, y in pairs]


def make_block(recipe, widths=(160, 288), tokens=300, top_k=1, dtype=torch.bfloat16, device="cuda"):
    torch.manual_seed(0)
    block = MoeBlock(*widths, 5, recipe=recipe, top_k=top_k, device=device, dtype=dtype)
    x, grad = torch.randn(2, tokens, widths[0], dtype=dtype, device=device)
    return block, x.requires_grad_(), grad


def step(block, x, grad, run=None):
    """The output, and the gradients of whichever of the input and the parameters train."""
    out = (run or block)(x)
    trained = {k: t for k, t in [("x", x), *block.named_parameters()] if t.requires_grad}
    grads = torch.autograd.grad(out, list(trained.values()), grad)
    return {"out": out.detach(), **dict(zip(trained, grads, strict=True))}


def unfused_step(block, x, grad):
    linear = functools.partial(grouped_linear, recipe=block.recipe)
    return step(block, x, grad, lambda x: run_block(block, x, linear))
