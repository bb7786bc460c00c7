"""Lets `load_state_dict(..., assign=True)` make a whole model of one on the meta device.

No state dict has the buffers that a model computes for itself, such as rotary frequencies, and a
safetensors file has a tied weight under only one of its names.
"""

import warnings
from collections import defaultdict
from typing import Any

import torch
from torch import nn

from lowbit.models.roles import is_pretrained


def complete_loads(model: nn.Module) -> None:
    hooked = _make_buffers in model._load_state_dict_post_hooks.values()
    if not hooked and any(tensor.is_meta for tensor in (*model.parameters(), *model.buffers())):
        model.register_load_state_dict_pre_hook(_fill_ties)
        model.register_load_state_dict_post_hook(_make_buffers)


def _fill_ties(model: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    ours, aliases = model.state_dict(prefix=prefix, keep_vars=True), defaultdict(list)
    for key, tensor in ours.items():
        if tensor.is_meta:
            aliases[id(tensor)].append(key)
    for keys in aliases.values():
        if len(keys) > 1 and (given := [state[key] for key in keys if key in state]):
            tied = isinstance(ours[keys[0]], nn.Parameter)
            shared = nn.Parameter(given[0], requires_grad=False) if tied else given[0]
            state.update(dict.fromkeys(keys, shared))


def _make_buffers(model: nn.Module, _: Any) -> None:
    loaded = model.state_dict(keep_vars=True).values()
    if not loaded or any(tensor.is_meta for tensor in loaded):
        return  # the rest may come from another file
    device = next(iter(loaded)).device
    owners: dict[nn.Module, nn.Module] = {}
    for owner in filter(is_pretrained, model.modules()):
        owners |= dict.fromkeys(owner.modules(), owner)
    for module, owner in owners.items():
        if any(buffer.is_meta for buffer in module.buffers(recurse=False)):
            _initialize(module, owner, device)
    if left := [name for name, buffer in model.named_buffers() if buffer.is_meta]:
        warnings.warn(
            f"lowbit cannot compute {', '.join(left)}, which no state dict holds. They are still "
            "on the meta device: set them before you call the model.",
            stacklevel=1,
        )


def _initialize(module: nn.Module, owner: Any, device: torch.device) -> None:
    """Has transformers compute the module's buffers, as it does after loading a checkpoint."""
    from transformers.initialization import guard_torch_init_functions

    for tensor in module.state_dict(keep_vars=True).values():
        tensor._is_hf_initialized = True
    for name, buffer in list(module.named_buffers(recurse=False)):
        if buffer.is_meta:
            setattr(module, name, torch.zeros_like(buffer, device=device))
    with torch.no_grad(), guard_torch_init_functions():
        owner._init_weights(module)
