"""The MoE block, and a small model trained with it."""

import functools

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, silu

from lowbit import MoeBlock
from training.cases import QUANTIZED, each_device, each_recipe, errors


def token_by_token(weights, x, top_k):
    router, gate_up, down, shared_gate_up, shared_down = weights

    def expert(token, gate_up, down):
        gate, up = (gate_up @ token).chunk(2)
        return down @ (silu(gate) * up)

    outs = []
    for token in x.flatten(0, -2):
        visits = zip(*(router @ token).topk(top_k), strict=True)
        routed = sum(expert(token * logit.sigmoid(), gate_up[i], down[i]) for logit, i in visits)
        outs.append(routed + expert(token, shared_gate_up[0], shared_down[0]))
    return torch.stack(outs).view(x.shape)


def step(block, x, grad):
    out = block(x)
    return out.detach(), *torch.autograd.grad(out, [x, *block.parameters()], grad)


@each_device
@each_recipe
@pytest.mark.parametrize("top_k", [1, 3])
def test_the_block_and_its_gradients_match_a_loop_over_tokens(recipe, top_k, device):
    torch.manual_seed(0)
    block = MoeBlock(64, 96, 4, recipe=recipe, top_k=top_k, device=device, dtype=torch.float32)
    x, grad = torch.randn(2, 2, 25, 64, device=device)
    results = step(block, x.requires_grad_(), grad)
    out = token_by_token(list(block.parameters()), x, top_k)
    expected = out.detach(), *torch.autograd.grad(out, [x, *block.parameters()], grad)
    assert [(t.shape, t.dtype) for t in results] == [(t.shape, t.dtype) for t in expected]
    # A gradient has passed through up to five quantised products, each off by 3.7%.
    assert max(errors(results, expected)) < (0.015 if recipe == "bf16" else 0.11)


@each_device
@each_recipe
def test_experts_that_get_no_token_get_a_zero_gradient(recipe, device):
    torch.manual_seed(0)
    block = MoeBlock(64, 96, 4, recipe=recipe, device=device)
    x = block.router[2:3].detach().expand(5, -1)
    block(x).sum().backward()
    for weight in (block.router, block.gate_up, block.down):
        assert weight.grad.flatten(1).any(1).tolist() == [False, False, True, False]


@each_device
@pytest.mark.parametrize("top_k", [1, 2])
def test_the_block_compiles_as_one_graph(top_k, device):
    torch.manual_seed(0)
    torch.compiler.reset()
    block = MoeBlock(64, 96, 4, recipe="fp8_rowwise", top_k=top_k, device=device)
    compiled = torch.compile(block, fullgraph=True, backend="aot_eager")
    # The second size makes the number of tokens symbolic.
    for tokens in (50, 77):
        x, grad = torch.randn(2, tokens, 64, dtype=torch.bfloat16, device=device)
        expected = step(block, x.requires_grad_(), grad)
        assert max(errors(step(compiled, x, grad), expected)) < 0.01


def test_the_default_sizes_are_scouts():
    block = MoeBlock(recipe="bf16", device="meta")
    assert sum(weight.numel() for weight in block.parameters()) == 17 * 3 * 5120 * 8192 + 16 * 5120
    assert repr(block) == "MoeBlock(width=5120, expert_width=8192, experts=16, recipe='bf16')"


@pytest.mark.parametrize("top_k", [1, 2])
def test_an_empty_batch_passes_through(top_k):
    block = MoeBlock(32, 32, 2, recipe="mxfp8", top_k=top_k)
    block(torch.zeros(0, 7, 32)).sum().backward()
    assert not block.down.grad.any()


@functools.cache
def final_loss(recipe, device, *, train_experts=True):
    """Of a model that predicts a token from the last two. Only the block can relate the two."""
    vocabulary, width, steps = 24, 64, 200
    torch.manual_seed(0)
    chances = (4 * torch.randn(vocabulary, vocabulary, vocabulary)).softmax(-1)
    embed, head = nn.Embedding(vocabulary, width // 2), nn.Linear(width, vocabulary)
    block = MoeBlock(width, 64, 4, recipe=recipe, dtype=torch.float32)
    model = nn.ModuleList([embed, block.requires_grad_(train_experts), head]).to(device)

    def loss_of(pairs, targets):
        x = embed(pairs.to(device)).flatten(1)
        return cross_entropy(head(x + block(x)), targets.to(device))

    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for _ in range(steps):
        pairs = torch.randint(vocabulary, (256, 2))
        optimizer.zero_grad()
        loss_of(pairs, chances[pairs[:, 0], pairs[:, 1]].multinomial(1)[:, 0]).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        every_pair = torch.cartesian_prod(*[torch.arange(vocabulary)] * 2)
        return float(loss_of(every_pair, chances.flatten(0, 1)))


@each_device
@pytest.mark.parametrize("recipe", QUANTIZED)
def test_a_small_model_ends_within_two_percent_of_bf16s_loss(recipe, device):
    assert final_loss(recipe, device) == pytest.approx(final_loss("bf16", device), rel=0.02)


@each_device
def test_that_model_cannot_learn_without_its_experts(device):
    assert final_loss("bf16", device, train_experts=False) > 1.5 * final_loss("bf16", device)
