"""Run as `ranks.py FOLDER RANK`: one of two processes, which writes how far off each case is."""

import copy
import json
import sys
import traceback
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import lowbit

RECIPES = [
    "bf16",
    "fp8_blockwise",
    "fp8_rowwise",
    "fp8_weights",
    "fp8_blockwise_weights",
    "nvfp4_weights",
]
ORDERS = ["converted first", "sharded first"]


def mlp(inner=256):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(48, inner), nn.GELU(), nn.Linear(inner, 48))


def moe():
    from models.families import make

    return nn.Sequential(make("qwen3_moe", hidden_size=48).model.layers[0].mlp)


def fsdp(model, mesh=None, **options):
    for module in (model[0], model):
        fully_shard(module, mesh=mesh or init_device_mesh("cpu", (2,)), **options)
    return model


def after_a_step(model):
    step(fsdp(model))
    model.zero_grad()
    model(torch.ones(1, 2, 48))
    return model


def tensor_parallel(model, mesh=None):
    styles = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    return parallelize_module(model, mesh or init_device_mesh("cpu", (2,)), styles)


def sequence_parallel(model):
    """Each rank has half the tokens between the layers, and so does not have whole gradients."""
    styles = {
        "0": ColwiseParallel(output_layouts=Shard(1)),
        "2": RowwiseParallel(input_layouts=Shard(1)),
    }
    return parallelize_module(model, init_device_mesh("cpu", (2,)), styles)


def both(model):
    mesh = init_device_mesh("cpu", (1, 2), mesh_dim_names=("data", "tensor"))
    return fsdp(tensor_parallel(model, mesh["tensor"]), mesh["data"])


# The model, how it is sharded, and whether a rank then holds only half of it.
CASES = {
    "fsdp": (mlp, fsdp, True),
    "fsdp in bf16": (mlp, lambda m: fsdp(m, mp_policy=MixedPrecisionPolicy(torch.bfloat16)), True),
    "fsdp after a step": (mlp, after_a_step, True),
    "fsdp of experts": (moe, fsdp, True),
    "tensor parallel": (mlp, tensor_parallel, True),
    "tensor parallel in awkward halves": (lambda: mlp(80), tensor_parallel, False),
    "sequence parallel": (mlp, sequence_parallel, True),
    "both": (mlp, both, True),
}


def gathered(tensor):
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def step(model):
    x = torch.randn(2, 8, 48, generator=torch.Generator().manual_seed(1)).requires_grad_()
    out = model(x)
    out.float().square().sum().backward()
    return [
        out.detach(),
        x.grad,
        *(gathered(p.grad) for p in model.parameters() if p.requires_grad),
    ]


def measure(case, recipe, order):
    make, split, _ = CASES[case]
    alone = lowbit.convert(make(), recipe)
    if order == "converted first":
        model = split(copy.deepcopy(alone))
    else:
        model = lowbit.convert(split(make()), recipe)
    expected, saved = step(alone), alone.state_dict()
    step(model), model.zero_grad()
    pairs = zip(step(model), expected, strict=True)
    state = model.state_dict()
    local = (t.to_local() if hasattr(t, "to_local") else t for t in state.values())
    return {
        "error": max(float((ours - one).norm() / one.norm()) for ours, one in pairs),
        "share": sum(t.nbytes for t in local) / sum(t.nbytes for t in saved.values()),
        "same state": state.keys() == saved.keys()
        and all(torch.equal(gathered(state[key]), saved[key]) for key in saved),
        "converted": repr(model).count(recipe) == repr(alone).count(recipe),
    }


def main(folder, rank):
    torch.set_num_threads(1)
    warnings.filterwarnings("error", "lowbit (left|found)")
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    results = {}
    for key in ((case, recipe, order) for case in CASES for recipe in RECIPES for order in ORDERS):
        try:
            results[", ".join(key)] = measure(*key)
        except Exception:
            results[", ".join(key)] = {"raised": traceback.format_exc()}
    Path(folder, f"{rank}.json").write_text(json.dumps(results))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
