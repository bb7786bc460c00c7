"""Finds the layer for each quantised weight of a checkpoint, and makes room for it there.

The model is still on the meta device. Each step returns what fills the room, once transformers has
given it a device.
"""

import copy
import functools
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key

from lowbit.models import experts
from lowbit.models.checkpoints.codes import BLOCK, BLOCKWISE, Codes
from lowbit.models.checkpoints.published import Files, Stored, find_quantized, refuse
from lowbit.models.conversion import as_matrices, freeze, obstacle
from lowbit.training.stacks import blank, fill, tensors_of
from lowbit.training.weights import WEIGHTS, QuantizedWeight

# Where a weight waits that has to be dequantised.
WAITING = "lowbit_waiting_"
_OWN = re.compile(r"(.*)\.quantized(?:\.(\w+)_stack)?\.codes")
_ONE_EXPERT = re.compile(r"(.*)\.(\d+)\.(gate_proj|up_proj|down_proj)\.weight")
_MOVE_ROWS = {("Chunk", 0), ("Split", 0), ("PermuteForRope", 0)}
_DTYPES = {torch.uint8: "U8", torch.int32: "I32"}

# For each projection of a weight, from its first rows to its last, each expert's matrix.
Pieces = list[list[Stored]]


class Placing:
    def __init__(self, model: Any, files: Files, transforms: Sequence[Any]) -> None:
        self.model, self.files, self.wide = model, files, model.state_dict()
        self.renamings = [step for step in transforms if isinstance(step, WeightRenaming)]
        self.converters = [step for step in transforms if isinstance(step, WeightConverter)]
        self.claimed: set[str] = set()  # the keys that transformers must not load
        self.recipes: set[str] = set()
        self.fills: list[Callable[[], None]] = []
        self._place_own()
        self._place_published()

    def _target(self, key: str) -> tuple[str | None, str | None]:
        """The parameter that a wide weight would go to, and the pattern that would merge it in."""
        for steps in ((self.renamings, self.converters), ([], [])):
            target, pattern = rename_source_key(
                key, *steps, self.model.base_model_prefix, self.wide
            )
            if target in self.wide:
                return target, pattern
        return None, None

    def _layer(self, target: str) -> tuple[Any, str]:
        path, _, field = target.rpartition(".")
        return self.model.get_submodule(path), field

    def _untie(self, weights: dict[str, Any]) -> None:
        """transformers ties only parameters, so a weight that is not stored reads its partner's."""
        ties = self.model.all_tied_weights_keys
        pairs = [pair for pair in ties.items() if weights.keys() & pair]
        stored = {self._target(key)[0] for key in self.files.files} if pairs else set()
        for pair in pairs:
            del ties[pair[0]]
            for one, other in (pair, pair[::-1]):
                if one in weights and other not in stored:
                    weights.setdefault(other, weights[one])

    def _place_own(self) -> None:
        weights: dict[str, dict[str, str]] = defaultdict(dict)
        for match in filter(None, map(_OWN.fullmatch, self.files.files)):
            path, part = match[1], f"{match[2]}_proj" if match[2] else "weight"
            apart = (
                part in ("gate_proj", "up_proj")
                and f"{path}.quantized.gate_stack.codes" in self.files.files
            )
            name = f"{path}.{'gate_up_proj' if apart else part}"
            if target := self._target(name)[0]:
                self.claimed.add(name)
                weights[target][part] = match[0].removesuffix("codes")
        self._untie(weights)
        own = functools.cache(self._own)  # so that tied layers share a weight again
        for target, prefixes in weights.items():
            layer, field = self._layer(target)
            *groups, n, k = as_matrices(layer, self.wide[target]).shape
            shape = (*groups, n // len(prefixes), k)
            self._freeze(layer, field, {part: own(at, shape) for part, at in prefixes.items()})

    def _own(self, prefix: str, shape: tuple[int, ...]) -> QuantizedWeight:
        keys = {name: prefix + name for name in ("codes", "scales", "tensor_scale")}
        keys = {name: key for name, key in keys.items() if key in self.files.files}
        found = {name: (self.files.dtype(key), self.files.shape(key)) for name, key in keys.items()}
        for recipe in WEIGHTS:
            weight = blank(recipe, shape)
            if found == {
                name: (_DTYPES[t.dtype], t.shape) for name, t in tensors_of(weight).items()
            }:
                self.claimed.update(keys.values())
                self.fills.append(functools.partial(self._copy, weight, keys))
                return weight
        refuse(f"{prefix[:-1]} into a weight of shape {shape}, since it has {found}")

    def _copy(self, weight: QuantizedWeight, keys: dict[str, str]) -> None:
        # transformers has loaded those whose names it knew, but may not have aligned them, and has
        # converted those of the modules that it keeps in fp32.
        for name, tensor in tensors_of(weight).items():
            loaded = getattr(tensor, "_is_hf_initialized", False)
            if not loaded or tensor.is_floating_point() or tensor.data_ptr() % 16:
                setattr(weight, name, self.files.read(keys[name]).to(tensor.device, copy=True))

    def _place_published(self) -> None:
        weights: dict[str, dict[int, dict[int, Stored]]] = defaultdict(lambda: defaultdict(dict))
        for stored in find_quantized(self.files):
            for target, part, group, matrix in self._locate(stored):
                self.claimed.update(stored.keys.values())
                weights[target][part][group] = matrix
        self._untie(weights)
        widened = []
        for target, parts in weights.items():
            layer, field = self._layer(target)
            pieces = self._in_order(target, parts)
            if why := _obstacle(layer, field, pieces):
                widened.append(f"\n  {target}: {why}")
                self._make_room_for_values(layer, field, pieces)
            else:
                self._make_room_for_codes(layer, field, pieces)
        if widened:
            warnings.warn(f"lowbit dequantised these weights:{''.join(widened)}", stacklevel=1)

    def _locate(self, stored: Stored) -> list[tuple[str, int, int, Stored]]:
        """Each matrix in the weight, after its parameter, its projection there, and its expert."""
        target, pattern = self._target(stored.name)
        # transformers has no rule to stack Llama 4's experts, which others store one by one.
        if target is None and (match := _ONE_EXPERT.fullmatch(stored.name)):
            field = "down_proj" if match[3] == "down_proj" else "gate_up_proj"
            target = self._target(f"{match[1]}.{field}")[0]
            if target and experts.trait(self._layer(target)[0], "is_concatenated"):
                return [(target, int(match[3] == "up_proj"), int(match[2]), stored)]
            return []
        if target is None:
            return []
        if pattern is None and not stored.groups:
            return [(target, 0, 0, stored)]
        if pattern is None:
            transposed = experts.trait(self._layer(target)[0], "is_transposed")
            return [(target, 0, g, one) for g, one in enumerate(stored.matrices(transposed))]
        converter = next(c for c in self.converters if pattern in c.source_patterns)
        steps = [(type(step).__name__, getattr(step, "dim", 0)) for step in converter.operations]
        part, stacks = (
            converter.source_patterns.index(pattern),
            [("MergeModulelist", 0), ("Concatenate", 1)],
        )
        if not stored.groups:
            if steps in (stacks[:1], stacks):
                return [(target, part, int(re.findall(r"\.(\d+)\.", stored.name)[-1]), stored)]
            if steps == [("Concatenate", 0)]:
                return [(target, part, 0, stored)]
            if len(converter.source_patterns) == 1 and set(steps) <= _MOVE_ROWS:
                # Row numbers go through the converter, to show where each row lands.
                numbers: Any = torch.arange(stored.shape[0])[:, None]
                trial = copy.deepcopy(converter)
                trial.add_tensor(target, stored.name, pattern, numbers)
                landed = trial.convert(target, model=self.model, config=self.model.config)
                return [
                    (key, 0, 0, replace(stored, rows=rows[:, 0])) for key, rows in landed.items()
                ]
        refuse(f"{stored.name}, which transformers rearranges by {steps[-1][0]}")

    def _in_order(self, target: str, parts: dict[int, dict[int, Stored]]) -> Pieces:
        *groups, n, k = as_matrices(self._layer(target)[0], self.wide[target]).shape
        count = groups[0] if groups else 1
        for part in parts.values():
            kinds = {(stored.recipe, stored.shape) for stored in part.values()}
            if sorted(part) != list(range(count)) or len(kinds) > 1:
                refuse(f"{target}, whose {count} experts are not all there and quantised alike")
        pieces = [[parts[part][group] for group in range(count)] for part in sorted(parts)]
        shapes = [part[0].shape for part in pieces]
        if sum(rows for rows, _ in shapes) != n or any(width != k for _, width in shapes):
            refuse(f"weights of shapes {shapes} into {target}, of shape {(n, k)}")
        return pieces

    def _make_room_for_codes(self, layer: nn.Module, field: str, pieces: Pieces) -> None:
        parts = {field: pieces}
        if not _can_join(pieces):
            parts = {"gate_proj": pieces[:1], "up_proj": pieces[1:]}
        weights = {}
        for name, own in parts.items():
            groups = [len(own[0])] if experts.is_experts(layer) else []
            shape = (*groups, sum(part[0].shape[0] for part in own), own[0][0].shape[1])
            weights[name] = blank(own[0][0].recipe, shape)
            self.fills.append(functools.partial(_fill_codes, weights[name], own))
        self._freeze(layer, field, weights)

    def _make_room_for_values(self, layer: nn.Module, field: str, pieces: Pieces) -> None:
        self.recipes.add(pieces[0][0].recipe)
        layer.register_buffer(WAITING + field, getattr(layer, field).detach())
        # Under its own name transformers would load the codes. Its initialisation still finds it.
        vars(layer)[field] = layer._parameters.pop(field)
        self.fills.append(functools.partial(_fill_values, layer, field, pieces))

    def _freeze(self, layer: nn.Module, field: str, parts: dict[str, QuantizedWeight]) -> None:
        self.recipes.update(weight.recipe for weight in parts.values())
        freeze(layer, field, parts)


def _obstacle(layer: nn.Module, field: str, pieces: Pieces) -> str | None:
    if not (isinstance(layer, nn.Linear) or experts.is_experts(layer)):
        return f"it is a {type(layer).__name__}"
    # The halves of a gate_up_proj can be held apart.
    if not _can_join(pieces) and (field != "gate_up_proj" or pieces[0][0].shape[0] % 16):
        return "its parts have scales that one matrix cannot hold"
    return obstacle(layer, pieces[0][0].recipe)


def _can_join(pieces: Pieces) -> bool:
    recipes = {part[0].recipe for part in pieces}
    if len(recipes) > 1 or (
        BLOCKWISE in recipes and any(p[0].shape[0] % BLOCK for p in pieces[:-1])
    ):
        return False
    pairs = (pair for part in pieces[1:] for pair in zip(pieces[0], part, strict=True))
    return all(first.tensor_scale() == other.tensor_scale() for first, other in pairs)


def _fill_codes(weight: QuantizedWeight, pieces: Pieces) -> None:
    device = tensors_of(weight)["codes"].device
    experts = zip(*pieces, strict=True)
    fill(weight, (Codes.join([stored.read(device) for stored in one]).hold() for one in experts))


def _fill_values(layer: nn.Module, field: str, pieces: Pieces) -> None:
    weight: Tensor = getattr(layer, WAITING + field)
    matrices = as_matrices(layer, weight)
    for group, one in enumerate(zip(*pieces, strict=True)):
        values = torch.cat([stored.read(weight.device).values() for stored in one])
        matrices[group if weight.ndim == 3 else ...] = values
    delattr(layer, WAITING + field)
    del vars(layer)[field]
    layer.register_parameter(field, nn.Parameter(weight))
