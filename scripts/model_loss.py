"""Print a language model's loss on a text, as it is published and under each of lowbit's recipes.

The head is left, as `convert` leaves it. For the training recipes it also compares the gradient of
the first window's loss with the unconverted model's. It runs on a GPU if there is one.
"""

import argparse
import copy
from pathlib import Path
from pydoc_data.topics import topics

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

import lowbit

TRAINING = ("bf16", "fp8_rowwise", "fp8_blockwise", "mxfp8")
INFERENCE = ("fp8_weights", "fp8_blockwise_weights", "nvfp4_weights")
WINDOWS, WINDOW = 8, 512


def loss(model: nn.Module, windows: Tensor) -> float:
    with torch.no_grad():
        return float(model(windows, labels=windows).loss)


def gradient(model: nn.Module, ids: Tensor) -> Tensor:
    parts = torch.autograd.grad(model(ids, labels=ids).loss, list(model.parameters()))
    return torch.cat([part.flatten() for part in parts])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--text", type=Path, help="by default, Python's language reference")
    recipes = (*TRAINING, *INFERENCE)
    parser.add_argument("--recipes", nargs="+", choices=recipes, default=recipes)
    options = parser.parse_args()
    text = options.text.read_text("utf-8") if options.text else "\n".join(topics.values())
    tokens = AutoTokenizer.from_pretrained(options.model)(text, return_tensors="pt").input_ids[0]
    if len(tokens) < WINDOW:
        parser.error(f"the text has {len(tokens)} tokens, and needs {WINDOW} or more")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    every = tokens.unfold(0, WINDOW, WINDOW)
    windows = every[:: max(len(every) // WINDOWS, 1)][:WINDOWS].to(device)
    plain = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).to(device)
    exact = gradient(plain, windows[:1])

    print(f"{options.model} on {windows.numel()} tokens, on the {device}\n")
    print("| Recipe | Loss | Gradient's error |\n| --- | ---: | ---: |")
    print(f"| None, in fp32 | {loss(plain, windows):.4f} | |")
    for recipe in options.recipes:
        model = lowbit.convert(copy.deepcopy(plain), recipe)
        error = ""
        if recipe in TRAINING:
            error = f"{(gradient(model, windows[:1]) - exact).norm() / exact.norm():.1%}"
        print(f"| `{recipe}` | {loss(model, windows):.4f} | {error} |", flush=True)


if __name__ == "__main__":
    main()
