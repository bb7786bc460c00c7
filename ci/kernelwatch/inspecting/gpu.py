"""Makes torch and Triton answer as they would on a GPU of one architecture. It cannot be undone."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget

from kernelwatch.inspecting.tensors import GPU
from kernelwatch.internals.pretence import stand_in_for_private_names
from kernelwatch.machine_code.architectures import Architecture
from kernelwatch.machine_code.cubin import Build
from kernelwatch.machine_code.resources import usage

_MOST_THREADS = 1024
_IDLE = (
    *("init", "set_device", "synchronize", "empty_cache", "set_stream", "set_rng_state"),
    *("set_rng_state_all", "reset_peak_memory_stats", "reset_max_memory_allocated", "ipc_collect"),
    *("set_sync_debug_mode", "is_current_stream_capturing", "set_per_process_memory_fraction"),
)
_ZERO = (
    *("current_device", "memory_allocated", "max_memory_allocated", "memory_reserved"),
    *("max_memory_reserved", "current_device_index", "initial_seed"),
)


class Inert:
    """A stream, event, graph, launcher or context, which does nothing whatever it is asked."""

    device, cuda_stream, device_index = GPU, 0, 0

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __call__(self, *_: Any, **__: Any) -> "Inert":
        return self

    __enter__ = __call__

    def __exit__(self, *_: object) -> None:
        pass

    def __getattr__(self, name: str) -> "Inert":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Inert)

    def __bool__(self) -> bool:
        return False

    def __hash__(self) -> int:
        return 0

    def elapsed_time(self, _: object) -> float:
        return 1.0


class _AnyGenerator(type):
    def __call__(cls, device: Any = None, real: Any = torch.Generator) -> Any:
        return real()

    def __instancecheck__(cls, value: Any, real: Any = torch.Generator) -> bool:
        return isinstance(value, real)


def pretend(gpu: Architecture) -> None:
    memory = gpu.memory_gib << 30
    properties = SimpleNamespace(
        name=gpu.model,
        major=gpu.capability[0],
        minor=gpu.capability[1],
        gcnArchName=f"{gpu.name}:sramecc+:xnack-" if gpu.is_amd else gpu.model,
        multi_processor_count=gpu.multiprocessors,
        total_memory=memory,
        L2_cache_size=gpu.l2_mib << 20,
        warp_size=gpu.warp_size,
        max_threads_per_block=_MOST_THREADS,
        max_threads_per_multi_processor=gpu.threads,
        regs_per_multiprocessor=gpu.multiprocessor.registers,
        shared_memory_per_multiprocessor=gpu.multiprocessor.shared_memory,
        shared_memory_per_block=gpu.block_shared_memory if gpu.is_amd else 48 << 10,
        shared_memory_per_block_optin=gpu.block_shared_memory,
    )
    answers = {
        **dict.fromkeys(_IDLE),
        **dict.fromkeys(_ZERO, 0),
        **dict.fromkeys(("is_available", "is_bf16_supported", "is_tf32_supported"), True),
        **dict.fromkeys(("current_stream", "default_stream", "graph_pool_handle"), Inert()),
        **{"device_count": 1, "mem_get_info": (memory, memory), "get_arch_list": [gpu.name]},
        **{"get_device_properties": properties, "get_device_name": gpu.model},
        **{"get_device_capability": gpu.capability, "get_rng_state": torch.get_rng_state()},
        "current_accelerator": torch.device("cuda"),
    }
    for module in (torch.cuda, torch.accelerator):
        for name in answers.keys() & vars(module).keys():
            setattr(module, name, lambda *_, _answer=answers[name], **__: _answer)
    for name in ("Stream", "Event", "CUDAGraph", "graph", "stream", "device", "device_of"):
        setattr(torch.cuda, name, Inert)
    for name in ("range", "range_push", "range_pop", "mark"):
        setattr(torch.cuda.nvtx, name, Inert)
    vars(torch.version).update(
        cuda=None if gpu.is_amd else torch.version.cuda or "12.8", hip="7.0" if gpu.is_amd else None
    )
    for name in ("set_autocast_enabled", "set_autocast_dtype"):
        setattr(torch, name, partial(_on_the_host_too, getattr(torch, name)))
    vars(torch)["Generator"] = _AnyGenerator("Generator", (), {})
    torch.set_num_threads(1)  # each core has a worker, and an idle pool spins on another's
    stand_in_for_private_names()
    triton.runtime.driver.set_active(_Driver(gpu))


def _on_the_host_too(setter: Any, *args: Any) -> None:
    setter(*args)
    if args[0] == "cuda":
        setter("cpu", *args[1:])


class _Driver(Inert):
    """Triton's, and its `utils`."""

    launcher_cls = Inert

    def __init__(self, gpu: Architecture) -> None:
        self._gpu = gpu

    def get_current_target(self) -> Any:
        gpu = self._gpu
        backend, arch = ("hip", gpu.name) if gpu.is_amd else ("cuda", int(gpu.name[3:]))
        return GPUTarget(backend, arch, gpu.warp_size)

    def get_current_device(self, *_: object) -> int:
        return 0

    get_current_stream = get_current_device

    def get_active_torch_device(self) -> torch.device:
        return GPU

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_benchmarker(self) -> Any:
        return triton.testing.do_bench

    def get_device_properties(self, _: object) -> dict[str, Any]:
        gpu = self._gpu
        return {
            **{"max_shared_mem": gpu.block_shared_memory, "warpSize": gpu.warp_size},
            **{"multiprocessor_count": gpu.multiprocessors, "max_threads_per_sm": gpu.threads},
            **{"max_num_regs": gpu.multiprocessor.registers, "arch": gpu.name},
            **{"sm_clock_rate": 1_700_000, "mem_clock_rate": 2_600_000, "mem_bus_width": 5120},
        }

    def load_binary(self, name: str, binary: bytes, *_: object) -> tuple[Any, ...]:
        registers, spills = (0, 0) if self._gpu.is_amd else usage(Build(binary))[:2]
        threads = min(_MOST_THREADS, self._gpu.multiprocessor.registers // max(registers, 1))
        is_old = triton.__version__.startswith(("3.2.", "3.3."))
        return (Inert(), 0, registers, spills, threads)[: 4 if is_old else 5]
