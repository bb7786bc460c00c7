"""The kernels that one call launches, from CUPTI.

CUPTI is slow to start and stays attached, so a process that used it takes no more samples.
"""

import json
import math
import os
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch

from kernelwatch.internals.torch import SPIN_KERNEL, demangle, spin
from kernelwatch.machine_code.cubin import Build, machine_code_hash
from kernelwatch.machine_code.libraries import builds_in, loaded_libraries
from kernelwatch.machine_code.occupancy import Multiprocessor
from kernelwatch.profiling.triton_kernels import (
    TritonLaunch,
    describe_tensor,
    recording_triton_launches,
)
from kernelwatch.timing.gpu_clock import evict_l2
from kernelwatch.timing.workload import Workload

_Event = dict[str, Any]

_CALLS = 5
_DEVICE_WORK = ("kernel", "gpu_memcpy", "gpu_memset")
_MAX_VALUES = 4  # of one argument, over a kernel's launches
_MAX_VALUE_LENGTH = 200


def start_profiler() -> None:
    with _profiler():
        spin(1)


def launched_kernels(workload: Workload, own_code: Sequence[str] = ()) -> list[dict[str, Any]]:
    """The fields of a `LaunchedKernel` for each, in the order of their first launch.

    Triton's kernels, and those of libraries below `own_code`, also have their "builds".
    """
    inputs = workload.first_inputs()
    triton_launches = _triton_launches(workload, inputs)
    kernels = summarise_trace(_trace(workload, inputs))
    native = _native_builds(own_code)
    for kernel in kernels:
        if launches := triton_launches.get(kernel["name"]):
            # An autotuner's trials come before the launches that count.
            kernel.update(summarise_launches(launches[-kernel["launches"] :]))
        elif kernel["name"] in native:
            kernel["builds"] = [native[kernel["name"]]]
        if kernel.get("builds"):
            kernel["code_hash"] = machine_code_hash(*kernel["builds"])
        kernel.update(_occupancy(kernel))
    return kernels


def _triton_launches(workload: Workload, inputs: tuple[Any, ...]) -> dict[str, list[TritonLaunch]]:
    """Each kernel's launches in the first call that has any.

    A project that caches its launches shows Triton its tensors in the first call alone.
    """
    by_name: dict[str, list[TritonLaunch]] = {}
    for _ in range(2):
        workload.restore(inputs)
        with recording_triton_launches() as launches:
            workload.call(*inputs)
        for name in {launch.name for launch in launches} - by_name.keys():
            by_name[name] = [launch for launch in launches if launch.name == name]
    return by_name


def _trace(workload: Workload, inputs: tuple[Any, ...]) -> list[_Event]:
    evict_l2()
    with _profiler() as profile:
        for _ in range(_CALLS):
            workload.restore(inputs)
            evict_l2()
            _mark()
            workload.call(*inputs)
            _mark()
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        profile.export_chrome_trace(str(trace))
        events: list[_Event] = json.loads(trace.read_bytes())["traceEvents"]
    return events


def summarise_trace(events: list[_Event]) -> list[dict[str, Any]]:
    """One entry a kernel name, from the device events between each pair of markers."""
    on_device = sorted((e for e in events if e.get("cat") in _DEVICE_WORK), key=lambda e: e["ts"])
    marks = [index for index, event in enumerate(on_device) if SPIN_KERNEL in event["name"]]
    by_name: dict[str, dict[int, list[_Event]]] = defaultdict(lambda: defaultdict(list))
    for start, end in zip(marks[::2], marks[1::2], strict=False):
        for event in on_device[start + 1 : end]:
            by_name[event["name"]][start].append(event)
    operators = _operators(events)
    return [_summary(name, list(calls.values()), operators) for name, calls in by_name.items()]


def summarise_launches(launches: list[TritonLaunch]) -> dict[str, Any]:
    """What the launches of one Triton kernel in one call have to add to the trace."""
    return {
        "spills": max((each.spills for each in launches if each.spills is not None), default=None),
        "config": "; ".join(dict.fromkeys(each.config for each in launches)),
        "arguments": _merged(each.arguments for each in launches),
        "builds": list(dict.fromkeys(each.build for each in launches if each.build)),
    }


def _summary(
    name: str, calls: list[list[_Event]], operators: dict[int, tuple[str, _Event]]
) -> dict[str, Any]:
    facts = calls[0][0].get("args", {})
    identities = (event.get("args", {}).get("External id") for event in calls[0])
    callers = [operators[identity] for identity in identities if identity in operators]
    return {
        "name": name,
        "launches": len(calls[0]),
        "seconds": statistics.median(sum(e["dur"] for e in call) for call in calls) / 1e6,
        "grid": facts.get("grid"),
        "block": facts.get("block"),
        "registers": facts.get("registers per thread"),
        "shared_memory": facts.get("shared memory"),
        "operator": callers[0][0] if callers else None,
        "arguments": _merged(_operator_arguments(event) for _, event in callers),
    }


def _operators(events: list[_Event]) -> dict[int, tuple[str, _Event]]:
    """Each ATen call by its id, with the name of the outermost one, which the user's code made."""
    calls = [e for e in events if e.get("cat") == "cpu_op" and e["name"].startswith("aten::")]
    outermost: dict[Any, _Event] = {}
    operators = {}
    for call in sorted(calls, key=lambda e: (e["ts"], -e["dur"])):
        outer = outermost.get(call["tid"])
        if outer is None or call["ts"] >= outer["ts"] + outer["dur"]:
            outer = outermost[call["tid"]] = call
        operators[call["args"]["External id"]] = outer["name"], call
    return operators


def _operator_arguments(call: _Event) -> dict[str, str]:
    facts = call["args"]
    columns = ("Input type", "Input Dims", "Input Strides", "Concrete Inputs")
    rows = zip(*(facts.get(column, ()) for column in columns), strict=False)
    arguments = {}
    for position, (kind, shape, strides, value) in enumerate(rows, 1):
        if shape and not value and all(isinstance(size, int) for size in shape):
            dense = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
            dtype = kind.removeprefix("c10::").lower()
            value = describe_tensor(dtype, shape, None if strides == dense else strides)
        if value:
            arguments[f"argument {position}"] = str(value)
    return arguments


def _merged(launches: Iterable[dict[str, str]]) -> dict[str, str]:
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for arguments in launches:
        for name, value in arguments.items():
            values[name][value[:_MAX_VALUE_LENGTH]] = None
    return {
        name: "; ".join(list(seen)[:_MAX_VALUES]) + ("; …" if len(seen) > _MAX_VALUES else "")
        for name, seen in values.items()
    }


def _native_builds(own_code: Sequence[str]) -> dict[str, Build]:
    folders = [*own_code, *filter(None, [os.environ.get("TORCH_EXTENSIONS_DIR")])]
    return {
        demangle(name): build
        for library in loaded_libraries(folders)
        for name, build in builds_in(library, torch.cuda.get_device_capability()).items()
    }


def _occupancy(kernel: dict[str, Any]) -> dict[str, Any]:
    gpu: Any = torch.cuda.get_device_properties(torch.cuda.current_device())
    # A transfer has no blocks, and an older torch does not tell the size of shared memory.
    if not (kernel["registers"] and hasattr(gpu, "shared_memory_per_multiprocessor")):
        return {}
    multiprocessor = Multiprocessor(
        (gpu.major, gpu.minor),
        gpu.max_threads_per_multi_processor,
        gpu.regs_per_multiprocessor,
        gpu.shared_memory_per_multiprocessor,
    )
    needs = math.prod(kernel["block"]), kernel["registers"], kernel["shared_memory"] or 0
    return dict(
        zip(("occupancy", "occupancy_limit"), multiprocessor.occupancy(*needs), strict=True)
    )


def _mark() -> None:
    # The waits keep a side stream's work between the two markers as well.
    torch.cuda.synchronize()
    spin(1)
    torch.cuda.synchronize()


def _profiler() -> Any:
    # torch.profiler's wrapper around this imports the compiler stack, which takes seconds.
    return torch.autograd.profiler.profile(use_device="cuda", record_shapes=True, use_kineto=True)
