"""`export`: writes a model's quantised weights, as they are, in compressed-tensors' format."""

import copy
import json
import os
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lowbit.models import experts, roles
from lowbit.models.checkpoints.codes import BLOCK, BLOCKWISE, NVFP4, ROWWISE, Codes
from lowbit.models.conversion import as_matrices, frozen_weights
from lowbit.training.sharded import is_sharded
from lowbit.training.stacks import QuantizedStack

_FLOAT = {"type": "float", "symmetric": True}
_FP8_INPUT = {**_FLOAT, "num_bits": 8, "dynamic": True}
_SCHEMES: dict[str, dict[str, Any]] = {
    ROWWISE: {
        "format": "float-quantized",
        "weights": {**_FLOAT, "num_bits": 8, "strategy": "channel"},
        "input_activations": {**_FP8_INPUT, "strategy": "token"},
    },
    BLOCKWISE: {
        "format": "float-quantized",
        "weights": {**_FLOAT, "num_bits": 8, "strategy": "block", "block_structure": [BLOCK] * 2},
        "input_activations": {**_FP8_INPUT, "strategy": "group", "group_size": BLOCK},
    },
    NVFP4: {
        "format": "nvfp4-pack-quantized",
        "weights": {
            **_FLOAT,
            "num_bits": 4,
            "strategy": "tensor_group",
            "group_size": 16,
            "scale_dtype": "torch.float8_e4m3fn",
        },
    },
}


def export(model: nn.Module, folder: str | os.PathLike[str]) -> None:
    """Writes a checkpoint for compressed-tensors, with no weight rounded again.

    A warning names each weight that the format has no place for, which is written dequantised.
    """
    from huggingface_hub import save_torch_state_dict

    _check(model)
    # Shallow, so that the model itself keeps the rules that it was loaded by.
    model = copy.copy(model)
    vars(model)["_weight_conversions"] = _rules(model)
    wide, widened = _wide_state(model), []
    quantized: dict[str, Tensor] = {}
    # Readers know a layer by the model's name for it or by the checkpoint's, so both are listed.
    targets: dict[str, set[str]] = defaultdict(set)
    described: dict[str, Any] = {}
    ragged = False
    for key, (layer, field) in frozen_weights(model).items():
        if not (found := _as_layers(model, key, layer, field)):
            wide[key] = layer.dequantized(field).cpu()
            widened.append(key)
        for name, codes in found.items():
            quantized |= {f"{name}.{part}".lstrip("."): t for part, t in _tensors(codes).items()}
            targets[codes.recipe] |= {
                name,
                key.removesuffix(".weight") if field == "weight" else name,
            }
            ragged |= codes.recipe == BLOCKWISE and codes.data.shape[1] % BLOCK > 0
            if codes.recipe == NVFP4 and field != "weight" and not experts.is_llama4(layer):
                # transformers 5.27 drops these layers' global scales, so lowbit takes the load.
                described["reader"] = "lowbit"
    if widened:
        warnings.warn(
            "lowbit exports these weights dequantised, since compressed-tensors has no place for "
            "their codes:" + "".join(f"\n  {key}" for key in widened),
            stacklevel=2,
        )
    # Copied, since safetensors refuses the views that the rules cut from a stack.
    renamed = {key: t.to("cpu", copy=True) for key, t in _renamed(model, wide).items()}
    described |= _describe(targets, _wide_layers(model, wide | renamed), ragged)
    Path(folder).mkdir(parents=True, exist_ok=True)
    save_torch_state_dict(renamed | quantized, Path(folder), metadata={"format": "pt"})
    _save_configs(model, Path(folder), described)


def _wide_state(model: Any) -> dict[str, Tensor]:
    state = {key: t for key, t in model.state_dict().items() if ".quantized." not in f".{key}"}
    if not roles.is_pretrained(model):
        return state
    from transformers.modeling_utils import remove_tied_weights_from_state_dict

    return remove_tied_weights_from_state_dict(state, model)


def _check(model: nn.Module) -> None:
    if not isinstance(model, nn.Module):
        raise ValueError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if roles.adapters(model):
        raise ValueError("the model has adapters; export the result of merge_and_unload()")
    if not frozen_weights(model):
        raise ValueError("the model has no quantised weights; convert it by an inference recipe")
    if any(t.is_meta or is_sharded(t) for t in model.state_dict().values()):
        raise ValueError("the model is sharded or on the meta device; export one that is whole")


def _as_layers(model: nn.Module, key: str, layer: Any, field: str) -> dict[str, Codes]:
    """The weight as the linear layers of this model's checkpoints, if they have any for it."""
    held = layer.held(field)
    *groups, n, _ = as_matrices(layer, layer.view_of(field)).shape
    # The weight's row numbers go through transformers' rules, which show where each row lands.
    numbers = (
        torch.arange(n * (groups[0] if groups else 1)).view(*groups, n, 1).repeat_interleave(2, -1)
    )
    if experts.is_llama4(layer):
        parts = field.replace("gate_up", "gate_proj up").split()
        path = next(iter(_renamed(model, {key: numbers}))).rpartition(".")[0]
        pieces = {
            f"{path}.{group}.{part}.weight": rows
            for group, matrix in enumerate(numbers)
            for part, rows in zip(parts, matrix.chunk(len(parts)), strict=True)
        }
    else:
        try:
            pieces = _renamed(model, {key: as_matrices(layer, numbers)})
        except (KeyError, ValueError, RuntimeError):
            return {}  # a rule wants another weight beside it, or its real width
    found, last = {}, None
    for name, rows in pieces.items():
        if (
            rows.ndim != 2
            or not torch.equal(rows, rows[:, :1].expand(-1, 2))
            or not name.endswith("weight")
        ):
            return {}
        group, rows = int(rows[0, 0]) // n, rows[:, 0] % n
        part, rows = int(rows[0]) * len(held) // n, rows % (n // len(held))
        if last != (part, group):
            weight, last = held[part], (part, group)
            whole = Codes.of(weight.matrix(group) if isinstance(weight, QuantizedStack) else weight)
        if (codes := whole.take(rows.to(whole.data.device))) is None:
            return {}
        found[name.removesuffix("weight").rstrip(".")] = codes._replace(
            data=codes.data.cpu(), scales=codes.scales.cpu()
        )
    return found


def _rules(model: Any) -> list[Any]:
    """transformers' usual rules between this model's names and those of its checkpoints."""
    if not roles.is_pretrained(model):
        return []
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import PrefixChange, WeightConverter

    def applies(rule: Any) -> bool:
        if not isinstance(rule, WeightConverter):
            return not isinstance(rule, PrefixChange)
        # Weights with scales of their own cannot be joined, so they keep the model's names.
        joins = len(rule.target_patterns) > 1 or "*" in rule.target_patterns[0]
        # Such a rule asks the model for a parameter, and leaves a weight of that shape as it is.
        idle = all(getattr(step, "check_dims", False) for step in rule.operations)
        return not (joins or idle)

    return list(filter(applies, get_model_conversion_mapping(model, add_legacy=False)))


def _renamed(model: Any, state: dict[str, Tensor]) -> dict[str, Tensor]:
    if not model._weight_conversions:
        return state
    from transformers.core_model_loading import revert_weight_conversion

    return dict(revert_weight_conversion(model, state))


def _wide_layers(model: nn.Module, state: dict[str, Tensor]) -> set[str]:
    tables = {name for name, module in model.named_modules() if isinstance(module, nn.Embedding)}
    plain = {
        name
        for name, m in model.named_modules()
        if isinstance(m, nn.Linear) and not hasattr(m, "quantized")
    }
    matrices = {
        key.removesuffix(".weight")
        for key, t in state.items()
        if t.ndim == 2 and key.endswith(".weight")
    }
    return (matrices - tables) | plain


def _tensors(codes: Codes) -> dict[str, Tensor]:
    if codes.tensor_scale is None:
        return {"weight": codes.data, "weight_scale": codes.scales}
    # A matrix of zeros has a tensor scale of zero.
    inverse = torch.where(codes.tensor_scale > 0, 1 / codes.tensor_scale, 1).reshape(1).cpu()
    return {
        "weight_packed": codes.data,
        "weight_scale": codes.scales,
        "weight_global_scale": inverse,
    }


def _describe(targets: dict[str, set[str]], ignore: set[str], ragged: bool) -> dict[str, Any]:
    """`ragged` says that a row ends inside a block, where readers could not scale its input."""
    schemes = (
        _SCHEMES | {BLOCKWISE: _SCHEMES[BLOCKWISE] | {"input_activations": None}}
        if ragged
        else _SCHEMES
    )
    groups = [
        {**schemes[recipe], "targets": sorted(names) if len(targets) > 1 else ["Linear"]}
        for recipe, names in targets.items()
    ]
    formats = {group["format"] for group in groups} or {"dense"}
    return {
        "quant_method": "compressed-tensors",
        "format": formats.pop() if len(formats) == 1 else "mixed-precision",
        "quantization_status": "compressed",
        "config_groups": {f"group_{index}": group for index, group in enumerate(groups)},
        "ignore": sorted(ignore),
    }


def _save_configs(model: Any, folder: Path, described: dict[str, Any]) -> None:
    if not roles.is_pretrained(model):
        text = json.dumps({"quantization_config": described}, indent=2)
        (folder / "config.json").write_text(text, "utf-8")
        return
    config = copy.deepcopy(model.config)
    config.architectures, config.dtype = [type(model).__name__], model.dtype
    config.quantization_config = described
    config.save_pretrained(folder)
    if model.can_generate():
        model.generation_config.save_pretrained(folder)
