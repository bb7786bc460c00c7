"""lowbit's part in `from_pretrained`."""

import copy
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers.core_model_loading import ConversionOps, WeightRenaming
from transformers.quantizers import auto
from transformers.quantizers.base import HfQuantizer

from lowbit.models import conversion, roles
from lowbit.models.checkpoints.config import LowbitConfig
from lowbit.models.checkpoints.placing import WAITING, Placing
from lowbit.models.checkpoints.published import Files, check_config, method_of, refuse
from lowbit.models.patches import wrap
from lowbit.training.sharded import is_sharded
from lowbit.training.stacks import blank, tensors_of
from lowbit.training.weights import WEIGHTS

_CLAIMED = "lowbit_reads_this_itself"
_OF_QUANTIZED = re.compile(r"weight_scale|_proj_scale|\.quantized\.")


def teach_loading(modeling: Any) -> None:
    auto.AUTO_QUANTIZATION_CONFIG_MAPPING[LowbitConfig.quant_method] = LowbitConfig
    auto.register_quantizer(LowbitConfig.quant_method)(LowbitQuantizer)
    wrap(modeling, "get_hf_quantizer", _choose_quantizer)
    wrap(modeling.PreTrainedModel, "_adjust_missing_and_unexpected_keys", _check_keys)


def _choose_quantizer(
    original: Callable[..., Any], config: Any, asked: Any, *args: Any, **kwargs: Any
) -> Any:
    """transformers would keep a checkpoint for the library that made it, or ignore its format."""
    holders = [
        c
        for c in (config, config.get_text_config(decoder=True))
        if getattr(c, "quantization_config", None)
    ]
    stored = holders[0].quantization_config if holders else {}
    stored = stored if isinstance(stored, dict) else stored.to_dict()
    method, given = method_of(stored), asked is not None
    if isinstance(asked, dict) and method_of(asked) == LowbitConfig.quant_method:
        asked = LowbitConfig.from_dict(asked)
    unclaimed = method.startswith("modelopt") and method not in auto.AUTO_QUANTIZER_MAPPING
    if asked is None and (unclaimed or LowbitConfig.quant_method in (method, stored.get("reader"))):
        asked = LowbitConfig.from_dict(stored)
    if not isinstance(asked, LowbitConfig):
        return original(config, asked, *args, **kwargs)
    if stored:
        check_config(stored)
    for holder in holders:
        vars(holder).pop("quantization_config", None)
    quantizer, *rest = original(config, copy.copy(asked), *args, **kwargs)
    quantizer.was_asked, quantizer.stored = given, stored
    return quantizer, *rest


def _check_keys(original: Callable[..., None], model: Any, info: Any) -> None:
    """Raises where transformers would only log that it has dropped scales, or drawn weights."""
    original(model, info)
    stray = sorted(filter(_OF_QUANTIZED.search, info.unexpected_keys))
    unscaled = _weights_beside(model, stray)
    method = getattr(model, "quantization_method", None)
    if method == LowbitConfig.quant_method:
        info.missing_keys -= {k for k in info.missing_keys if ".quantized." in k or WAITING in k}
        info.unexpected_keys -= {key for key in info.unexpected_keys if _CLAIMED in key}
        heads = roles.heads(model)
        empty = [
            k for k in info.missing_keys if model.get_submodule(k.rpartition(".")[0]) not in heads
        ]
        if stray and empty:
            refuse(f"{stray[0]}, which has no place in the model, and it found no {min(empty)}")
        if unscaled:
            refuse(f"{min(unscaled)}, since it reads quantised weights only from safetensors files")
    # Neither version 0.1.0 nor an older ModelOpt wrote its format in the model's config.
    elif any(key.endswith(".quantized.codes") for key in stray) or (
        method is None and any(map(_is_e4m3, unscaled.values()))
    ):
        raise ValueError(
            "this checkpoint holds quantised weights, but its config does not say so; "
            "pass quantization_config=lowbit.LowbitConfig()"
        )


def _weights_beside(model: nn.Module, keys: list[str]) -> dict[str, Tensor]:
    """The weights of the layers that a checkpoint's keys are of. One expert stands for all."""
    paths = {re.sub(r"((?<=experts)\.\d+\.\w+)?\.\w+$", "", key) for key in keys}
    return {
        f"{path}.{field}": getattr(layer, field)
        for path, layer in model.named_modules()
        if path in paths
        for field in conversion.weight_names(layer)
        if hasattr(layer, field)
    }


def _is_e4m3(weight: Tensor) -> bool:
    """Whether it holds codes, and not values with an old scale left beside them."""
    if weight.is_meta or is_sharded(weight):
        return False
    return torch.equal(weight, weight.to(torch.float8_e4m3fn).to(weight.dtype))


class LowbitQuantizer(HfQuantizer):
    """Reads a checkpoint's quantised weights itself, or else quantises the wide ones as they come.

    It leaves a model that is just like one from `convert`, with no quantizer attached.
    """

    quantization_config: Any
    was_asked = True  # False if the checkpoint's config chose lowbit
    stored: dict[str, Any] = {}
    plan: conversion.Plan | None = None
    pending: dict[str, tuple[nn.Module, str]] = {}  # the layer and field of each weight to quantise
    is_trainable = True

    def is_serializable(self) -> bool:
        return True

    def _process_model_before_weight_loading(self, model: Any, **options: Any) -> None:
        self.model, self.paths = model, options.get("checkpoint_files") or []

    def update_weight_conversions(self, weight_conversions: list[Any], *_: Any) -> list[Any]:
        config, model = self.quantization_config, self.model
        self.placing = placing = Placing(model, Files(self.paths), weight_conversions)
        if placing.recipes:
            if self.was_asked and config.recipe not in (None, *placing.recipes):
                raise ValueError(
                    f"this checkpoint is already {' and '.join(sorted(placing.recipes))}, and "
                    f"{config.recipe} would round it again; pass LowbitConfig() with no recipe"
                )
            config.recipe = config.recipe or min(placing.recipes)
            weight_conversions = [_Claim(placing.claimed), *weight_conversions]
        elif self.stored and not placing.files.files:
            refuse(f"a {method_of(self.stored)} checkpoint that is not in safetensors files")
        elif config.recipe is None:
            raise ValueError("this checkpoint is not quantised, so LowbitConfig needs a recipe")
        elif self.was_asked or config.recipe not in WEIGHTS:
            self._make_plan(model, config)
        if getattr(model.config, "distributed_config", None) and config.recipe in WEIGHTS:
            raise ValueError(
                f"{config.recipe} cannot be loaded with a distributed_config or a tp_plan; load "
                "the model first, and then call fully_shard or parallelize_module"
            )
        return weight_conversions

    def _make_plan(self, model: nn.Module, config: LowbitConfig) -> None:
        assert config.recipe is not None
        choose, names = config.filter, config.layers
        if names is not None:
            prefix = f"{model.base_model_prefix}."
            listed = {name.removeprefix(prefix) for name in names}
            choose = lambda name, _: name.removeprefix(prefix) in listed  # noqa: E731
        tied = getattr(model, "all_tied_weights_keys", {})
        self.plan = plan = conversion.make_plan(model, config.recipe, choose, tied)
        if config.recipe in WEIGHTS:
            later = {*tied, *tied.values()}  # once transformers has tied them
            self.pending = {
                key: (layer, field)
                for name, layer in plan.layers.items()
                for field in conversion.weight_names(layer)
                if (key := f"{name}.{field}") not in later
            }
        else:
            # Now, since transformers' parallelism keeps the forward methods that it finds.
            conversion.carry_out(plan)
            config.layers = list(plan.layers) if choose else None
        config.filter = None

    def param_needs_quantization(self, model: Any, param_name: str, **_: Any) -> bool:
        return param_name in self.pending

    def param_element_size(self, model: Any, param_name: str, param: Tensor) -> float:
        if param_name not in self.pending:
            return param.element_size()
        matrix = blank(self.quantization_config.recipe, tuple(param.shape[-2:]))
        return sum(t.nbytes for t in tensors_of(matrix).values()) / param.shape[-2:].numel()

    def get_quantize_ops(self) -> ConversionOps:
        return _Quantize(self)

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> Any:
        with self.placing.files, torch.no_grad():
            for fill in self.placing.fills:
                fill()
        if self.plan is not None:
            # For what is tied, what the checkpoint lacked, and what was split off another weight.
            conversion.carry_out(self.plan)
        elif self.placing.recipes:
            conversion.finish(model)
        else:
            del model.config.quantization_config
        # A model may cast a layer's input to its weight's dtype, as T5 does to stay out of fp16.
        for pattern, dtype in model._get_dtype_plan(model.config.dtype).items():
            for key, (layer, _field) in conversion.frozen_weights(model).items():
                if re.search(pattern.replace("*", ".*"), key):
                    layer.weight_dtype = dtype
        model._weight_conversions = [
            s for s in model._weight_conversions if not isinstance(s, _Claim)
        ]
        del model.hf_quantizer, model.quantization_method, model.is_quantized
        return model


class _Quantize(ConversionOps):
    """Puts each chosen weight in its layer, quantised, and gives transformers back the others."""

    def __init__(self, quantizer: LowbitQuantizer) -> None:
        self.quantizer = quantizer

    def convert(self, input_dict: dict[str, Any], *_: Any, **context: Any) -> dict[str, Any]:
        for name in input_dict.keys() & self.quantizer.pending.keys():
            (layer, field), wide = self.quantizer.pending[name], input_dict[name]
            wide = wide[0] if isinstance(wide, list) else wide
            if wide.shape != getattr(layer, field).shape:
                del self.quantizer.pending[name]  # so that transformers reports the mismatch
                continue
            recipe = self.quantizer.quantization_config.recipe
            conversion.freeze(layer, field, conversion.quantize_weight(layer, field, wide, recipe))
            context["missing_keys"].discard(name)
            del input_dict[name]
        return input_dict


class _Claim(WeightRenaming):
    """Keeps keys from transformers, by giving them a name that no model has."""

    __slots__ = ("keys",)

    def __init__(self, keys: set[str]) -> None:
        super().__init__(_CLAIMED, _CLAIMED)
        self.keys = keys

    def rename_source_key(self, source_key: str) -> tuple[str, str | None]:
        return _CLAIMED if source_key in self.keys else source_key, None
