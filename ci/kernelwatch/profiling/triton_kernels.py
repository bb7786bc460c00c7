"""What Triton knows of a launched kernel and CUPTI does not: its config, arguments and code."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from kernelwatch.internals.torch import InductorLaunch, after_each_static_launch
from kernelwatch.internals.triton import before_each_launch, constexprs
from kernelwatch.machine_code.cubin import Build
from kernelwatch.tensors.walking import dtype_of

# Options that are left out of a config unless they are set.
_RARE_OPTIONS = {"num_ctas": 1, "maxnreg": None, "launch_pdl": False, "enable_fp_fusion": True}


@dataclass(frozen=True)
class TritonLaunch:
    name: str
    config: str
    arguments: dict[str, str]
    spills: int | None
    build: Build | None


@contextmanager
def recording_triton_launches() -> Iterator[list[TritonLaunch]]:
    """Yields a list that holds, afterwards, each launch by Triton itself or by Inductor."""
    launches: list[TritonLaunch] = []
    by_triton: list[tuple[Any, dict[str, str]]] = []
    with (
        before_each_launch(lambda kernel, given: by_triton.append((kernel, _described(given)))),
        after_each_static_launch(lambda launch: launches.append(_by_inductor(launch))),
    ):
        yield launches
    # Triton learns a kernel's spills when it loads it, which is during its first launch.
    launches += [_by_triton(*launch) for launch in by_triton]


def _by_triton(kernel: Any, arguments: dict[str, str]) -> TritonLaunch:
    config, spills = describe_config(kernel), getattr(kernel, "n_spills", None)
    return TritonLaunch(kernel.name, config, arguments, spills, build_of(kernel))


def _by_inductor(launch: InductorLaunch) -> TritonLaunch:
    name, config, arguments, spills, cache_key = launch
    settings = {**config.kwargs, "num_warps": config.num_warps, "num_stages": config.num_stages}
    folder = Path(os.environ.get("TRITON_CACHE_DIR", ""), cache_key)
    files = {path.suffix: path.read_bytes() for path in folder.glob("*.*")}
    ttgir, ptx = (files[kind].decode() if kind in files else None for kind in (".ttgir", ".ptx"))
    build = Build(files[".cubin"], None, ttgir, ptx) if ".cubin" in files else None
    return TritonLaunch(name, _settings(settings), _described(arguments), spills, build)


def build_of(kernel: Any) -> Build | None:
    if not (binary := kernel.asm.get("cubin") or kernel.asm.get("hsaco")):
        return None
    return Build(binary, None, *map(kernel.asm.get, ("ttgir", "ptx", "amdgcn")))


def describe_config(kernel: Any) -> str:
    return _settings(settings_of(constexprs(kernel), kernel.metadata._asdict()))


def settings_of(constants: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    rare = {name: options.get(name, usual) for name, usual in _RARE_OPTIONS.items()}
    common = {name: options[name] for name in ("num_warps", "num_stages") if name in options}
    return constants | common | {k: v for k, v in rare.items() if v != _RARE_OPTIONS[k]}


def _settings(settings: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def _described(arguments: dict[str, Any]) -> dict[str, str]:
    return {name: describe_argument(value) for name, value in arguments.items()}


def describe_argument(value: Any) -> str:
    """All that is the same in every process: never an address, nor a tensor's contents."""
    if isinstance(value, torch.Tensor):
        strides = None if value.is_contiguous() else value.stride()
        text = describe_tensor(dtype_of(value), value.shape, strides)
        return f"{text} unaligned" if value.data_ptr() % 16 else text
    if isinstance(value, int | float | str | None):
        return str(value)
    if isinstance(value, tuple):
        return f"({', '.join(map(describe_argument, value))})"
    if hasattr(value, "base") and hasattr(value, "block_shape"):  # a TMA descriptor
        return f"{describe_argument(value.base)} in {'×'.join(map(str, value.block_shape))} blocks"
    return type(value).__name__


def describe_tensor(dtype: str, shape: Iterable[int], strides: Iterable[int] | None = None) -> str:
    text = f"{dtype}[{'×'.join(map(str, shape))}]"
    return f"{text} strides {tuple(strides)}" if strides else text
