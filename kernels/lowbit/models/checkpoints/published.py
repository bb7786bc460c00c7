"""Recognises the quantised weights of ModelOpt, compressed-tensors and DeepSeek's fp8.

A config says only whether we can take a format. Which weights are quantised, and how, is read from
the tensors themselves, since each library has its own way to name the layers that it left.
"""

import contextlib
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import torch
from torch import Tensor

from lowbit.models.checkpoints.codes import BLOCK, BLOCKWISE, NVFP4, ROWWISE, Codes

_MODELOPT = ("FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO", "NVFP4", "W4A16_NVFP4")
_FLOATS = ("F32", "BF16", "F16", "F8_E8M0")
# lowbit scales its inputs on each call, and does not quantise the cache.
_UNUSED = ["input_scale", "input_global_scale", "input_zero_point", "activation_scale"]
_UNUSED += ["output_scale", "weight_shape"]
_CACHE = re.compile(r"\.[qkv]_(scale|bias|zero_point)$")
_FIELD = re.compile(r"(.*\.(?:gate_up_proj|up_proj|down_proj))(?:_([^.]*))?|(.*)\.([^.]*)")


def refuse(what: str) -> NoReturn:
    raise ValueError(
        f"lowbit cannot load {what}. It takes wide weights, its own checkpoints, ModelOpt's and "
        "compressed-tensors' NVFP4 and FP8, and fp8 in blocks of 128x128."
    )


def method_of(config: dict[str, Any]) -> str:
    method = config.get("quant_method") or ("modelopt" if "quant_algo" in config else "unnamed")
    return str(getattr(method, "value", method))


def check_config(config: dict[str, Any]) -> None:
    """`config` is the `quantization_config` that a checkpoint came with."""
    method = method_of(config)
    if method.startswith("modelopt"):
        for layer in config.get("quantized_layers", {}).values() or [config]:
            if layer.get("quant_algo") not in (*_MODELOPT, None):
                refuse(f"ModelOpt's {layer['quant_algo']}")
    elif method == "fp8":
        if list(block := config.get("weight_block_size") or [BLOCK] * 2) != [BLOCK] * 2:
            refuse(f"fp8 in blocks of {block}")
    elif method == "compressed-tensors":
        _check_compressed_tensors(config)
    elif method != "lowbit":
        refuse(f"a checkpoint quantised with {method}")


def _check_compressed_tensors(config: dict[str, Any]) -> None:
    if (config.get("transform_config") or {}).get("config_groups"):
        refuse("compressed-tensors' transforms")
    if (sparse := (config.get("sparsity_config") or {}).get("format", "dense")) != "dense":
        refuse(f"compressed-tensors' {sparse}")
    for group in (config.get("config_groups") or {}).values():
        if not isinstance(group, dict) or not (weights := group.get("weights")):
            continue
        kind, bits = weights.get("type", "int"), weights.get("num_bits", 8)
        span = weights.get("block_structure") or weights.get("group_size") or -1
        taken = (bits, span) in ((4, 16), (8, -1), (8, [BLOCK] * 2), (8, f"{BLOCK}x{BLOCK}"))
        if kind != "float" or not taken or not weights.get("symmetric", True):
            name = group.get("format") or config.get("format")
            groups = "" if span == -1 else f" in groups of {span}"
            refuse(f"compressed-tensors' {name}, with {bits}-bit {kind} weights{groups}")


class Files(contextlib.ExitStack):
    """The tensors of a checkpoint's safetensors files, which are read only when asked for."""

    def __init__(self, paths: Iterable[str]) -> None:
        from safetensors import safe_open

        super().__init__()
        self.files: dict[str, Any] = {}
        for path in paths:
            if str(path).endswith(".safetensors"):
                file = self.enter_context(safe_open(path, "pt"))
                self.files |= dict.fromkeys(file.keys(), file)

    def dtype(self, key: str) -> str:
        return str(self.files[key].get_slice(key).get_dtype())

    def shape(self, key: str) -> tuple[int, ...]:
        return tuple(self.files[key].get_slice(key).get_shape())

    def read(self, key: str) -> Tensor:
        tensor: Tensor = self.files[key].get_tensor(key)
        return tensor


@dataclass(frozen=True)
class Stored:
    """A quantised weight in a checkpoint: a matrix, or the stack of a layer's experts."""

    files: Files
    name: str  # the key that it would have if it were wide
    keys: dict[str, str]  # by what follows the layer's name
    transposed: bool = False
    group: int | None = None  # which of a stack's matrices this is
    rows: Tensor | None = None  # which of the matrix's rows this is

    @property
    def data(self) -> str:
        return self.keys.get("weight_packed") or self.keys["weight"]

    @property
    def scales(self) -> str:
        return self.keys.get("weight_scale_inv") or self.keys["weight_scale"]

    @property
    def is_nvfp4(self) -> bool:
        return self.files.dtype(self.data) == "U8"

    @property
    def groups(self) -> int | None:
        shape = self.files.shape(self.data)
        return shape[0] if len(shape) == 3 else None

    @property
    def shape(self) -> tuple[int, int]:
        return self._whole if self.rows is None else (len(self.rows), self._whole[1])

    @property
    def _whole(self) -> tuple[int, int]:
        n, k = self.files.shape(self.data)[-2:][:: -1 if self.transposed else 1]
        return n, 2 * k if self.is_nvfp4 else k

    @property
    def recipe(self) -> str:
        (n, k), shape = self._whole, self.files.shape(self.scales)
        count = max(math.prod(shape) // (self.groups or 1), 1)
        blocks = math.ceil(n / BLOCK) * math.ceil(k / BLOCK)
        if self.is_nvfp4:
            if count == n * k // 16 and shape[-2 if not self.transposed else -1] == n:
                return NVFP4
        elif len(shape) > 1 and count == blocks and shape[-2:] != (n, 1):
            return BLOCKWISE
        elif count in (1, n):
            return ROWWISE
        refuse(f"{self.scales}, with scales of shape {shape} for a weight of shape {(n, k)}")

    def matrices(self, transposed: bool) -> list["Stored"]:
        return [replace(self, transposed=transposed, group=g) for g in range(self.groups or 0)]

    def tensor_scale(self) -> Tensor | None:
        if "weight_global_scale" in self.keys:
            return 1 / self._read(self.keys["weight_global_scale"]).float().reshape(())
        return (
            self._read(self.keys["weight_scale_2"]).float().reshape(()) if self.is_nvfp4 else None
        )

    def read(self, device: torch.device) -> Codes:
        codes = self._read_whole(device)
        taken = codes if self.rows is None else codes.take(self.rows.to(device))
        return taken or refuse(f"{self.name}, since transformers cuts through its blocks")

    def _read_whole(self, device: torch.device) -> Codes:
        recipe, (n, k) = self.recipe, self._whole
        data, scales = (self._read(key).to(device) for key in (self.data, self.scales))
        if self.transposed:
            data, scales = data.T, scales if recipe == ROWWISE else scales.T
        if (outer := self.tensor_scale()) is not None:
            return Codes(recipe, data.contiguous(), scales.contiguous(), outer.to(device))
        if recipe == ROWWISE:
            scales = scales.reshape(-1, 1).expand(n, 1)
        else:
            scales = scales.reshape(math.ceil(n / BLOCK), math.ceil(k / BLOCK))
        return Codes(recipe, data.contiguous(), scales.float().contiguous())

    def _read(self, key: str) -> Tensor:
        tensor = self.files.read(key)
        return tensor if self.group is None or tensor.numel() == 1 else tensor[self.group]


def find_quantized(files: Files) -> list[Stored]:
    """Raises for a weight that is quantised in any other way."""
    layers: dict[tuple[str, bool], dict[str, str]] = defaultdict(dict)
    for key in files.files:
        if ".quantized." in key or _CACHE.search(key) or not (match := _FIELD.fullmatch(key)):
            continue
        stack, suffix, layer, field = match.groups()
        field = field or {None: "weight", "scale_inv": "weight_scale_inv"}.get(suffix, suffix)
        if field != "bias":
            layers[stack or layer, bool(stack)][field] = key
    found = []
    for (layer, stacked), keys in layers.items():
        narrow = "weight" in keys and files.dtype(keys["weight"]).startswith(
            ("F8", "F4", "U8", "I8")
        )
        if narrow or any(
            field.startswith(("weight_scale", "weight_packed", "qweight", "blocks"))
            for field in keys
        ):
            _check_tensors(files, layer, {f: key for f, key in keys.items() if f not in _UNUSED})
            found.append(Stored(files, layer if stacked else f"{layer}.weight", keys))
    return found


def _check_tensors(files: Files, layer: str, keys: dict[str, str]) -> None:
    dtypes = {field: files.dtype(key) for field, key in keys.items()}
    kinds = {field: "float" if dtype in _FLOATS else dtype for field, dtype in dtypes.items()}
    if "weight_zero_point" in keys and not files.read(keys["weight_zero_point"]).float().any():
        del kinds["weight_zero_point"]
    if kinds not in (
        {"weight": "F8_E4M3", "weight_scale": "float"},
        {"weight": "F8_E4M3", "weight_scale_inv": "float"},
        {"weight": "U8", "weight_scale": "F8_E4M3", "weight_scale_2": "float"},
        {"weight_packed": "U8", "weight_scale": "F8_E4M3", "weight_global_scale": "float"},
    ):
        refuse(f"{layer}, which has " + ", ".join(f"{f} in {dtype}" for f, dtype in dtypes.items()))
