"""Finds the parts of a model that `convert` leaves alone: its heads, routers and adapters."""

from collections.abc import Iterable, Iterator
from typing import Any

from torch import nn

from lowbit.models.experts import is_experts


def adapters(model: nn.Module) -> set[nn.Module]:
    """What peft has added to train. Its layers list their own adapters."""
    names = {
        m: (*getattr(type(m), "adapter_layer_names", ()), "prompt_encoder") for m in model.modules()
    }
    return _within(child for m in names for n, child in m.named_children() if n in names[m])


def heads(model: nn.Module) -> set[nn.Module]:
    found = [module for name, module in model.named_modules() if name.endswith("lm_head")]
    owners: list[Any] = [module for module in model.modules() if is_pretrained(module)]
    for owner in owners:
        found.append(owner.get_output_embeddings())
        if owner.base_model is not owner:
            # A task's head, such as a classifier, lies beside the base model.
            found += [
                child
                for child in owner.children()
                if isinstance(child, nn.Linear) or type(child).__name__.endswith(("Head", "Heads"))
            ]
    if not owners:
        # A last layer that maps back to the vocabulary of an embedding before it.
        layers = [m for m in model.modules() if isinstance(m, nn.Linear | nn.Embedding)]
        tables = [layer.weight.shape for layer in layers if isinstance(layer, nn.Embedding)]
        found += [m for m in layers[-1:] if isinstance(m, nn.Linear) and m.weight.shape in tables]
    return _within(module for module in found if isinstance(module, nn.Module))


def routers(model: nn.Module) -> set[nn.Module]:
    return _within(router for block in model.modules() for router in _routers_of(block))


def is_pretrained(module: nn.Module) -> bool:
    return any(kind.__name__ == "PreTrainedModel" for kind in type(module).__mro__)


def _routers_of(block: nn.Module) -> Iterator[nn.Module]:
    children = {name: _unwrapped(child) for name, child in block.named_children()}
    counts = {count for name, child in children.items() if (count := _experts_in(name, child))}
    for name, child in children.items():
        called_so = name == "router" or type(child).__name__.endswith(("Router", "Gating"))
        # A gate with one output weights a shared expert.
        scores_them = isinstance(child, nn.Linear) and child.out_features in (*counts, 1)
        routes = called_so or (counts and (scores_them or name == "gate"))
        if routes and not any(_experts_in(*inner) for inner in child.named_children()):
            yield child


def _experts_in(name: str, module: Any) -> int:
    if is_experts(module) and hasattr(module, "down_proj"):
        return int(module.down_proj.shape[0])
    listed = isinstance(module, nn.ModuleList | nn.ModuleDict) and "experts" in name
    return len(module) if listed else 0


def _unwrapped(module: Any) -> Any:
    return module.get_base_layer() if hasattr(type(module), "get_base_layer") else module


def _within(modules: Iterable[nn.Module]) -> set[nn.Module]:
    return {inner for module in modules for inner in module.modules()}
