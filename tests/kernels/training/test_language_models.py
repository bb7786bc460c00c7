"""`convert` on Hugging Face's models: a real one, and a small one with random weights."""

import copy

import pytest
import torch

import lowbit
from training.cases import each_device, errors

transformers = pytest.importorskip("transformers")

REAL = "HuggingFaceTB/SmolLM2-135M"
TEXT = (
    "Water boils at a lower temperature on a mountain than it does by the sea, because the air "
    "above it presses down less. Cooks who live high up therefore leave their rice and their eggs "
    "in the pot for longer. A pressure cooker turns the same fact to good use: it keeps the steam "
    "in, so that the pressure rises, the water grows hotter, and the food is ready much sooner."
)


@pytest.fixture(scope="module")
def real():
    try:
        ids = transformers.AutoTokenizer.from_pretrained(REAL)(TEXT, return_tensors="pt").input_ids
        model = transformers.AutoModelForCausalLM.from_pretrained(REAL, dtype=torch.float32)
    except OSError as error:
        pytest.skip(f"cannot download {REAL}: {error}")
    with torch.no_grad():
        return model, ids, model(ids, labels=ids)


def in_every_sixth_block(name, layer):
    """The CPU would take a minute over all thirty, as scripts/model_loss.py does."""
    return name.startswith(tuple(f"model.layers.{block}." for block in range(3, 30, 6)))


def test_a_real_model_keeps_its_predictions_and_the_better_with_more_bits(real):
    plain, ids, expected = real
    divergence = {}
    for recipe in ("bf16", "fp8_rowwise", "fp8_weights", "nvfp4_weights"):
        model = lowbit.convert(copy.deepcopy(plain), recipe, filter=in_every_sixth_block)
        with torch.no_grad():
            found = model(ids, labels=ids)
        ours, theirs = (out.logits[0].log_softmax(-1) for out in (found, expected))
        divergence[recipe] = (theirs.exp() * (theirs - ours)).sum(-1).mean()
        assert abs(found.loss - expected.loss) < 0.1
    # It grows as the square of a product's error, which is 0.3%, 3.8% and 9.5%.
    for fp8 in ("fp8_rowwise", "fp8_weights"):
        assert 0 < 30 * divergence["bf16"] < divergence[fp8] < divergence["nvfp4_weights"] / 3
    assert divergence["nvfp4_weights"] < 0.05


def small_llama(device, seed=0):
    torch.manual_seed(seed)
    config = transformers.LlamaConfig(
        vocab_size=96, hidden_size=64, intermediate_size=160, num_hidden_layers=1,
        num_attention_heads=4, num_key_value_heads=2, tie_word_embeddings=True,
    )  # fmt: skip
    return transformers.LlamaForCausalLM(config).to(device)


@each_device
@pytest.mark.parametrize("recipe", ["fp8_weights", "nvfp4_weights"])
def test_a_converted_llama_moves_generates_and_loads(recipe, device):
    plain, ids = small_llama(device), torch.arange(3, 21, device=device).view(2, 9)
    model, other = (lowbit.convert(small_llama("cpu", seed), recipe) for seed in (0, 1))
    other.load_state_dict(model.state_dict())
    model, other = (each.to(device, torch.bfloat16).eval() for each in (model, other))
    with torch.no_grad():
        assert 0.005 < errors([model(ids).logits], [plain(ids).logits])[0] < 0.2
    first, second = (m.generate(ids, min_new_tokens=4, max_new_tokens=4) for m in (model, other))
    assert first.shape == (2, 13) and torch.equal(first, second)


@each_device
def test_a_converted_llama_learns_under_autocast(device):
    model = lowbit.convert(small_llama(device), "fp8_rowwise")
    optimizer, losses = torch.optim.AdamW(model.parameters(), 0.01), []
    ids = torch.randint(96, (4, 24), device=device)
    for _ in range(15):
        with torch.autocast(device, torch.bfloat16):
            losses.append(model(ids, labels=ids).loss)
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    assert losses[-1] < losses[0] / 4
    assert model.lm_head.weight is model.model.embed_tokens.weight
