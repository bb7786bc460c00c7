"""Makes `save_pretrained` write a checkpoint that loads whole, or not at all."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from lowbit.models.checkpoints.config import LowbitConfig
from lowbit.models.conversion import frozen_weights
from lowbit.models.patches import wrap
from lowbit.training.weight_view import MARKER_SHAPE


def teach_saving(modeling: Any) -> None:
    # At the time of saving, since `convert` may have been given only a part of the model.
    wrap(modeling.PreTrainedModel, "save_pretrained", _save)


def _save(original: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    frozen, stated = frozen_weights(model), vars(model.config).get("quantization_config")
    if not frozen and isinstance(stated, LowbitConfig):
        recipes = {vars(layer).get("recipe") for layer in model.modules()} - {None}
        if recipes != {stated.recipe}:
            del model.config.quantization_config  # converted again since, or written to
    if not frozen or getattr(model, "_hf_peft_config_loaded", False):
        return original(model, *args, **kwargs)
    if getattr(model, "hf_quantizer", None) is not None:
        raise ValueError(
            "lowbit and another library have each quantised part of this model, which no config "
            "can say; save its state dict instead"
        )
    call = inspect.signature(original).bind(model, *args, **kwargs)
    state = call.arguments.get("state_dict") or model.state_dict()
    key, (layer, field) = next(iter(frozen.items()))
    # Where lowbit is not imported, transformers only logs that it fills the layers with random
    # numbers. A weight of the wrong shape makes it raise.
    call.arguments["state_dict"] = {**state, key: torch.zeros(MARKER_SHAPE)}
    # The rules that give the original names back would cut and join our tensors as wide ones.
    call.arguments["save_original_format"] = False
    model.config.quantization_config = LowbitConfig(layer.held(field)[0].recipe)
    try:
        return original(*call.args, **call.kwargs)
    finally:
        # Other models may share the config.
        del model.config.quantization_config
        if stated is not None:
            model.config.quantization_config = stated
