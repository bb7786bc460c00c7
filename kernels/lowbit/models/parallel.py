"""Quantised weights under FSDP2 and torch's tensor parallelism, whichever is applied first.

Both shard parameters alone, and neither has a way to be taught, so this leans on their internals.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from lowbit.models.patches import wrap
from lowbit.training.linear import QuantizedLinear, own_class
from lowbit.training.sharded import is_sharded, shard
from lowbit.training.weights import QuantizedWeight

# An older FSDP fails on parameters that are integers.
SHARDS_INTEGERS = torch.__version__ >= "2.12"


def teach_tensor_parallelism(styles: Any) -> None:
    for style, axis in ((styles.ColwiseParallel, 0), (styles.RowwiseParallel, 1)):
        wrap(style, "_partition_linear_fn", _partition, axis)


def _partition(
    axis: int, original: Callable[..., None], style: Any, name: str, layer: nn.Module, mesh: Any
) -> None:
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor

    if isinstance(layer, QuantizedLinear):
        source = {"src_data_rank": style.src_data_rank}
        layer.quantized = shard(layer.quantized, mesh, [Shard(axis)], **source)
        make_shardable(layer)
        if layer.bias is not None:
            bias = distribute_tensor(
                layer.bias, mesh, [Replicate() if axis else Shard(0)], **source
            )
            layer.bias = nn.Parameter(bias, layer.bias.requires_grad)
    elif not isinstance(layer, QuantizedWeight):
        original(style, name, layer, mesh)


def make_shardable(model: nn.Module) -> None:
    """In a process group, turns quantised weights' buffers into frozen parameters.

    FSDP would keep buffers whole on every rank, and DDP would broadcast them on every call.
    """
    if not (SHARDS_INTEGERS and dist.is_available() and dist.is_initialized()):
        return
    for weight in model.modules():
        if isinstance(weight, QuantizedWeight):
            for name, buffer in list(weight.named_buffers()):
                # The rest are one scale for each matrix.
                if buffer.ndim > 1:
                    setattr(weight, name, nn.Parameter(buffer, requires_grad=False))


class Shards:
    """Replaces the sharded weights of a model with quantised ones that are sharded likewise."""

    def __init__(self, model: nn.Module) -> None:
        self.wrapped: list[Any] = [m for m in model.modules() if type(m) is not own_class(m)]
        # FSDP's record of each layer's parameter, and the group that gathers it.
        self.records: dict[tuple[nn.Module, str], tuple[Any, Any]] = {}
        for module in self.wrapped:
            state = module._get_fsdp_state()
            groups = getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group]
            for group in filter(None, groups):
                for record in group.fsdp_params:
                    info = record._module_info
                    modules = (info.module, *info.shared_modules)
                    for key in zip(
                        modules, (info.param_name, *info.shared_param_names), strict=True
                    ):
                        self.records[key] = group, record
        self.fsdp_groups = {layer: group for (layer, _), (group, _) in self.records.items()}

    def obstacles(self, layers: dict[str, nn.Module]) -> dict[str, str]:
        return {
            name: "it is sharded from outside; convert the whole model, or convert it first"
            for name, layer in layers.items()
            if any(is_sharded(weight) for weight in layer.parameters(recurse=False))
            if layer not in self.fsdp_groups and not vars(layer).get("_distribute_module_applied")
        }

    def release(self) -> None:
        """Makes FSDP drop the whole weights that it keeps after a forward pass."""
        for module in self.wrapped:
            module.reshard()

    @staticmethod
    def gather(weight: Any) -> Tensor:
        whole: Tensor = weight.detach().full_tensor() if is_sharded(weight) else weight
        return whole

    def spread(self, quantized: QuantizedWeight, layer: nn.Module, wide: Any) -> QuantizedWeight:
        """`quantized`, split as tensor parallelism had split `wide`. FSDP's axes come first."""
        group = self.fsdp_groups.get(layer)
        skipped = group.mesh_info.mesh.ndim if group else 0
        if not is_sharded(wide) or wide.device_mesh.ndim == skipped:
            return quantized
        mesh = (
            wide.device_mesh[wide.device_mesh.mesh_dim_names[skipped:]]
            if group
            else wide.device_mesh
        )
        return shard(quantized, mesh, wide.placements[skipped:], src_data_rank=None)

    def adopt(self, layer: Any, field: str) -> None:
        """Puts the quantised weight's tensors in the place of the wide one in FSDP's group."""
        group, old = self.records.get((layer, field), (None, None))
        if group is None:
            return
        if old in group.fsdp_params:
            group.fsdp_params.remove(old)
            old._post_load_hook_handle.remove()
        for weight in layer.held(field):
            if isinstance(weight.codes, nn.Parameter):
                continue  # a tied layer has brought it
            make_shardable(weight if weight.codes.is_meta else weight.to(group.device))
            for name, parameter in list(weight.named_parameters()):
                place = type(old._module_info)(weight, name)
                meshes = group.mesh_info, group.post_forward_mesh_info
                policies = group.mp_policy, group.offload_policy
                record = type(old)(parameter, place, *meshes, group.device, None, *policies)
                record.init_dtype_attrs(group.mp_policy)
                group.fsdp_params.append(record)
        if not group.fsdp_params:
            group.modules[0]._get_fsdp_state()._fsdp_param_group = None
