"""Taking the fingerprint of a case that is ready to be timed. This module imports torch."""

from __future__ import annotations

import ctypes
import hashlib
import math
import os
import re
import traceback
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch

from kernelwatch.fingerprints import driver
from kernelwatch.fingerprints.data import checksum_of_regions, eager_outputs, replayed_outputs
from kernelwatch.fingerprints.description import Attributions, describe_graph, named, vouched_for
from kernelwatch.fingerprints.fingerprint import PARTS, Fingerprint, NotUnderstood, digest_of
from kernelwatch.fingerprints.graphs import Function, Graph, read_graph
from kernelwatch.fingerprints.loading import LoadedModules
from kernelwatch.fingerprints.memory import MemoryMap
from kernelwatch.fingerprints.operators import OperatorCall, recording_operators, torch_build
from kernelwatch.fingerprints.values import facts_of
from kernelwatch.tensors.walking import gpu_storages, held_by
from kernelwatch.timing.errors import GraphOutOfMemory, NotCapturable
from kernelwatch.timing.graph import GraphTimer, capture, capture_stream, segments
from kernelwatch.timing.hardware import cuda_in_use
from kernelwatch.timing.workload import Timer

# A graph of large inputs has only a call or two, and code can act differently on its fifth.
_FEWEST_CALLS = 12
_CACHE_LIMITS = ("CU_LIMIT_MAX_L2_FETCH_GRANULARITY", "CU_LIMIT_PERSISTING_L2_CACHE_SIZE")
_STEERS_CUDA = re.compile(r"CUDA_(DEVICE_MAX|SCALE|MPS|AUTO_BOOST|LAUNCH)|PYTORCH_.*ALLOC")
_LARGEST_VARIABLE = 64 << 20
_LARGEST_SMALL_BLOCK = 1 << 20  # of torch's allocator

_modules: LoadedModules | NotUnderstood | None = None


def start_watching() -> None:
    """From now on this process takes fingerprints. It must not have started CUDA."""
    global _modules
    if _modules is not None:  # it was started as a spare
        return
    try:
        if not torch.version.cuda:
            raise NotUnderstood("only NVIDIA's GPUs are understood")
        if not hasattr(torch.cuda.CUDAGraph, "raw_cuda_graph"):
            raise NotUnderstood("that needs torch 2.8 or later")
        if cuda_in_use():
            raise NotUnderstood("CUDA was started too early")
        driver.bindings()
        driver.shift_addresses()
        _modules = LoadedModules()
        _modules.watch()
    except NotUnderstood as reason:
        _modules = reason


def take_fingerprint(timer: Timer) -> Fingerprint | None:
    """None unless this process is watching and the timer replays a graph."""
    if _modules is None or not isinstance(timer, GraphTimer):
        return None
    if isinstance(_modules, NotUnderstood):
        return Fingerprint(unknown=str(_modules))
    try:
        with torch.cuda.stream(capture_stream()):
            return _Taker(timer, _modules).take()
    except NotUnderstood as reason:
        return Fingerprint(unknown=str(reason))
    except NotCapturable as reason:
        return Fingerprint(unknown=f"its later calls cannot be captured ({reason})")
    except (GraphOutOfMemory, torch.OutOfMemoryError) as error:
        # With fewer workers it may fit, and it is no reason to give up the timed graph.
        raise MemoryError("There was too little memory to take a fingerprint.") from error
    except Exception as error:  # the case can still be measured
        traceback.print_exc()
        return Fingerprint(unknown=f"taking one failed ({error!r:.120})")


@dataclass
class _Capture:
    handle: torch.cuda.CUDAGraph
    graph: Graph
    outputs: list[Any]
    attributions: Attributions = field(default_factory=dict)


class _Taker:
    def __init__(self, timer: GraphTimer, modules: LoadedModules) -> None:
        self._timer, self._rotation, self._modules = timer, timer.rotation, modules
        self._parts: dict[str, list[Any]] = defaultdict(list)
        self._plain: dict[int, Function] = {}  # by module, one that is described by its bytes

    def take(self) -> Fingerprint:
        timer, rotation = self._timer, self._rotation
        timed = _Capture(timer.graph, read_graph(timer.graph.raw_cuda_graph()), timer.outputs)
        outputs = replayed_outputs(timer)
        watches = any(not self._is_by_hand(n.function) for n in timed.graph.nodes if n.function)
        # A reset may do what cannot be captured, but a script's only forgets gradients.
        can_go_on = rotation.workload.reset is None or rotation.workload.fixed_inputs
        count = max(rotation.calls * watches, _FEWEST_CALLS) if can_go_on else rotation.calls
        for made in range(0, _FEWEST_CALLS, count):
            further = self._further_calls(count, watches=watches)
            if not made:
                timed.attributions = vouched_for(timed.graph, further.graph, further.attributions)
                self._describe(timed, is_laid_out=False)
            self._describe(further, is_laid_out=True)
            del further
        torch.cuda.empty_cache()
        self._parts["data"].append(self._variables())
        limits = (getattr(driver.bindings().CUlimit, name) for name in _CACHE_LIMITS)
        self._parts["context"] = [
            driver.get("cuCtxGetCacheConfig"),
            *(driver.get("cuCtxGetLimit", limit) for limit in limits),
            sorted(pair for pair in os.environ.items() if _STEERS_CUDA.match(pair[0])),
        ]
        parts = {name: digest_of(self._parts[name]) for name in PARTS}
        checksum = None if outputs is None else digest_of([outputs, eager_outputs(rotation)])
        launched = {node.function for node in timed.graph.nodes if node.function}
        kernels = {function.name: self._code_of(function) for function in launched}
        origin = min(segment["address"] for segment in segments())
        return Fingerprint(parts, checksum, origin, kernels=kernels)

    def _further_calls(self, count: int, *, watches: bool) -> _Capture:
        """Another graph, which is never run. It shows later calls, and torch's operators.

        Watching operators can change which ones are called, so the timed graph is made without.
        """
        rotation, workload = self._rotation, self._rotation.workload
        calls: list[OperatorCall] = []
        outputs: list[Any] = [None] * len(rotation.sets)

        def run() -> None:
            _lay_out(self._timer.pool, min(2 * count / len(outputs), 1))
            with recording_operators(calls) if watches else nullcontext():
                for call in range(count):
                    index = call % len(outputs)
                    outputs[index] = None
                    if call >= rotation.calls:
                        workload.restore(rotation.sets[index])
                    outputs[index] = workload.call(*rotation.sets[index])

        rotation.restore()
        handle = capture(run, will_run=False)
        rotation.restore()
        graph = read_graph(handle.raw_cuda_graph())
        return _Capture(handle, graph, outputs, self._attribute(graph, calls))

    def _attribute(self, graph: Graph, calls: list[OperatorCall]) -> Attributions:
        attributions = {}
        for call in calls:
            nodes = graph.nodes[call.first_node : call.first_node + len(call.nodes)]
            if [node.handle for node in nodes] != call.nodes:
                return {}
            for index, node in enumerate(nodes, call.first_node):
                # A project can put a Triton kernel of its own behind one of torch's operators.
                if node.kind == "fill" or (node.function and not self._is_by_hand(node.function)):
                    attributions[index] = call.facts
        return attributions

    def _code_of(self, function: Function) -> str:
        return self._modules.module_of(function.module, function.name).digest(function.name)

    def _describe(self, captured: _Capture, *, is_laid_out: bool) -> None:
        pool = captured.handle.pool()
        memory = MemoryMap(segments(), pool, driver.foreign_memory, is_laid_out=is_laid_out)
        graph, attributions = captured.graph, captured.attributions
        functions = {node.function for node in graph.nodes if node.function}
        codes = {function: self._code_of(function) for function in functions}
        for name, part in describe_graph(graph, memory, attributions, codes.__getitem__).items():
            self._parts[name].append(part)
        if attributions:
            self._parts["arguments"].append([torch_build(), torch.cuda.initial_seed()])
        self._parts["result"].append(named(facts_of(captured.outputs), memory))
        # A kernel can reach a tensor through its distance from another.
        held = held_by(self._rotation.workload.call)
        named(gpu_storages([*self._rotation.sets, *held.values()]), memory)
        self._parts["data"].append(checksum_of_regions(memory.lasting))
        for index, node in enumerate(graph.nodes):
            if node.function and index not in attributions:
                self._plain.setdefault(node.function.module, node.function)
        if self._plain and self._modules.has_textures:
            raise NotUnderstood("its kernels may read textures")

    def _variables(self) -> list[str]:
        return [
            _variable(function.module, variable.name, variable.size)
            for function in self._plain.values()
            for variable in self._modules.module_of(function.module, function.name).variables
        ]

    def _is_by_hand(self, function: Function) -> bool:
        return self._modules.was_loaded_by_hand(function.module)


def _lay_out(model: list[dict[str, Any]], share: float) -> None:
    """Gives the pool that is being captured into this share of another pool's memory.

    Of two free blocks of one size torch takes the lower, and segments lie in another order in each
    process. With one large segment, and small ones that are all alike, the order does not matter.
    """
    small, large = (
        math.ceil(share * sum(s["total_size"] for s in model if s["segment_type"] == kind))
        for kind in ("small", "large")
    )
    sizes = [_LARGEST_SMALL_BLOCK] * (small // _LARGEST_SMALL_BLOCK + 1) + [large]
    blocks = [torch.empty(size, dtype=torch.uint8, device="cuda") for size in sizes]
    blocks.clear()


def _variable(module: int, name: str, size: int) -> str:
    address = ctypes.c_uint64()
    lookup = ("cuModuleGetGlobal_v2", ctypes.byref(address), None, module, name.encode())
    if size > _LARGEST_VARIABLE or driver.attempt(*lookup):
        raise NotUnderstood(f"the GPU's variable {name:.80} could not be read")
    content = ctypes.create_string_buffer(size)
    driver.call("cuMemcpyDtoH_v2", content, address, size)
    return hashlib.sha256(content).hexdigest()
