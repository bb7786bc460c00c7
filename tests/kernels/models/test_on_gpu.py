"""Converted layers at Qwen3-30B-A3B's sizes, against the same in bf16. `pytest -s` shows errors."""

import copy

import pytest
import torch

import lowbit
from models.families import error, load, transformers

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error:lowbit")]


@pytest.fixture(scope="module")
def plain():
    torch.manual_seed(0)
    config = transformers.Qwen3MoeConfig(
        hidden_size=2048, num_hidden_layers=2, head_dim=128, num_experts=128,
        moe_intermediate_size=768, norm_topk_prob=True, vocab_size=4096,
    )  # fmt: skip
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def step(model, choices):
    """Routers keep to `choices`, or fill it: a last bit could send a token to another expert."""

    def keep(name):
        def hook(_, inputs, outputs):
            chosen = choices.setdefault(name, outputs[2])
            gates = outputs[0].float().gather(1, chosen).softmax(1).to(outputs[1].dtype)
            return outputs[0], gates, chosen

        return hook

    for name, layer in enumerate(model.model.layers):
        layer.mlp.gate.register_forward_hook(keep(name))
    ids = torch.randint(4096, (2, 4096), generator=torch.Generator().manual_seed(0)).cuda()
    loss = model(ids, labels=ids).loss
    loss.backward()
    return loss.item(), {name: p.grad for name, p in model.named_parameters()}


# Errors compound: the CPU's reference for fp8 gives 19% on a narrower model of this depth.
@pytest.mark.parametrize(
    ("recipe", "least", "most"),
    [("bf16", 0, 0.02), ("fp8_rowwise", 0.03, 0.25), ("fp8_blockwise", 0.03, 0.25)],
)
def test_the_loss_and_every_gradient_are_near_bf16s(plain, recipe, least, most):
    choices = {}
    exact_loss, exact = step(copy.deepcopy(plain), choices)
    loss, found = step(lowbit.convert(copy.deepcopy(plain), recipe), choices)
    errors = {name: error(found[name], exact[name]) for name in exact}
    experts = [value for name, value in errors.items() if "experts" in name]
    print(f"\n{recipe}: loss {loss:.4f} against {exact_loss:.4f}; gradients of experts", end=" ")
    print(f"{max(experts):.1%}, and of any parameter {max(errors.values()):.1%}")
    assert abs(loss - exact_loss) < 0.005 and least < min(experts) and max(errors.values()) < most


def test_loading_never_holds_the_wide_model(plain, tmp_path):
    plain.save_pretrained(tmp_path)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    config = lowbit.LowbitConfig("nvfp4_weights")
    model = load(tmp_path, quantization_config=config, device_map="cuda")
    peak, held = torch.cuda.max_memory_allocated() - before, model.get_memory_footprint()
    # transformers stacks a layer's gates and up projections, and then joins them in a copy.
    largest = plain.model.layers[0].mlp.experts.gate_up_proj.nbytes
    print(f"\nloading: {peak} bytes at most, {held} held, {plain.get_memory_footprint()} wide")
    assert peak < held + 2.1 * largest and held < 0.31 * plain.get_memory_footprint()
