"""The kernels that one call launches, from CUPTI.

CUPTI is slow to start and stays attached, so a process that used it takes no more samples.
"""

import json
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch

from kernelwatch.internals.torch import SPIN_KERNEL, spin
from kernelwatch.timing.gpu_clock import evict_l2
from kernelwatch.timing.triton_kernels import recording_triton_kernels
from kernelwatch.timing.workload import Workload

_CALLS = 5
_DEVICE_WORK = ("kernel", "gpu_memcpy", "gpu_memset")


def start_profiler() -> None:
    with _profiler():
        spin(1)


def launched_kernels(workload: Workload) -> list[dict[str, Any]]:
    """The fields of a `LaunchedKernel` for each, in the order of their first launch."""
    inputs = workload.first_inputs()
    workload.call(*inputs)
    evict_l2()
    with recording_triton_kernels() as triton_facts, _profiler() as profile:
        for _ in range(_CALLS):
            workload.restore(inputs)
            evict_l2()
            _mark()
            workload.call(*inputs)
            _mark()
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        profile.export_chrome_trace(str(trace))
        events = json.loads(trace.read_bytes())["traceEvents"]
    kernels = summarise_trace(events)
    return [{**kernel, **triton_facts.get(kernel["name"], {})} for kernel in kernels]


def summarise_trace(events: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """One entry a kernel name, from the device events between each pair of markers."""
    on_device = sorted((e for e in events if e.get("cat") in _DEVICE_WORK), key=lambda e: e["ts"])
    marks = [index for index, event in enumerate(on_device) if SPIN_KERNEL in event["name"]]
    by_name: dict[str, dict[int, list[dict[str, Any]]]] = defaultdict(lambda: defaultdict(list))
    for start, end in zip(marks[::2], marks[1::2], strict=False):
        for event in on_device[start + 1 : end]:
            by_name[event["name"]][start].append(event)
    return [_summary(name, list(calls.values())) for name, calls in by_name.items()]


def _summary(name: str, calls: list[list[dict[str, Any]]]) -> dict[str, Any]:
    facts = calls[0][0].get("args", {})
    return {
        "name": name,
        "launches": len(calls[0]),
        "seconds": statistics.median(sum(e["dur"] for e in call) for call in calls) / 1e6,
        "grid": facts.get("grid"),
        "block": facts.get("block"),
        "registers": facts.get("registers per thread"),
        "shared_memory": facts.get("shared memory"),
    }


def _mark() -> None:
    # The waits keep a side stream's work between the two markers as well.
    torch.cuda.synchronize()
    spin(1)
    torch.cuda.synchronize()


def _profiler() -> Any:
    # torch.profiler's wrapper around this imports the compiler stack, which takes seconds.
    return torch.autograd.profiler.profile(use_device="cuda", use_cpu=False, use_kineto=True)
