"""The default GPU timer: one CUDA graph of many calls, each on its own input set.

It hides the host's launch time, and it would silently miss work on a stream that is not
being captured. So a capture that loses work is refused, like one that fails.
"""

import ctypes
import statistics
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import torch

from kernelwatch.internals.aten import stock_operators
from kernelwatch.internals.torch import always_syncs, spin, stop_allocating_to_pool
from kernelwatch.tensors.contents import storage_bytes
from kernelwatch.tensors.walking import gpu_storages
from kernelwatch.timing.errors import GraphOutOfMemory, NotCapturable, WaitsForGpu, first_line
from kernelwatch.timing.gpu_clock import time_on_device, watching_streams
from kernelwatch.timing.overlap import CallBounds
from kernelwatch.timing.workload import Inputs, Rotation, Workload

_GRAPH_LAUNCH_SECONDS = 300e-6  # several times what launching a graph of 128 calls takes
_MOST_REPLAYS, _REPLAYS_SECONDS = 9, 2e-3
_MARK = 0xA5
_LOST_WORK = "it launches work on a stream that is not being captured"


class GraphTimer:
    name = "graph"

    def __init__(self, workload: Workload, rotation: Rotation | None = None) -> None:
        # A backward pass runs on its forward's stream, so the inputs are made on this one too.
        torch.cuda.synchronize()
        with torch.cuda.stream(capture_stream()):
            self.rotation = rotation = rotation or Rotation.on_gpu(workload)
            # A failed capture costs the worker, and a script's next must run it from its start.
            if workload.fixed_inputs and always_syncs(partial(workload.launch, rotation.sets[0])):
                raise WaitsForGpu("it waits for the GPU")
            rotation.restore()
            # Kept, so that each call writes to memory of its own and not to lines still in L2.
            self.outputs: list[Any] = []
            bounds = CallBounds()
            self.graph = capture(partial(self._run_calls, bounds), edit=bounds.separate)
            self.pool = [s for s in segments() if s["segment_pool_id"] == self.graph.pool()]
            torch.cuda.synchronize()
            self._refuse_unwritten_outputs()

    def sample(self) -> float:
        with torch.cuda.stream(capture_stream()):
            times = [self._time_replay()]
            # A closure's graph has one call, so that each starts from a cold L2.
            if self.rotation.workload.fixed_inputs:
                more = min(_MOST_REPLAYS, int(_REPLAYS_SECONDS / times[0])) - 1
                times += [self._time_replay() for _ in range(more)]
        self.mean = statistics.fmean(times)
        return statistics.median(times)

    def _time_replay(self) -> float:
        self.rotation.restore()
        return time_on_device(self.graph.replay, _GRAPH_LAUNCH_SECONDS) / self.rotation.calls

    def timed_outputs(self) -> list[tuple[Inputs, Any]]:
        # An eager call since the last sample may have written to a buffer that calls share.
        self.sample()
        sets, calls = self.rotation.sets, self.rotation.calls
        latest = [(calls - back) % len(sets) for back in range(1, len(sets) + 1)]
        return [(sets[index], self.outputs[index]) for index in latest]

    def _run_calls(self, bounds: CallBounds) -> None:
        sets = self.rotation.sets
        self.outputs = [None] * len(sets)
        for call in range(self.rotation.calls):
            self.outputs[call % len(sets)] = None
            self.outputs[call % len(sets)] = self.rotation.call(call % len(sets))
            bounds.mark()

    def made_outputs(self) -> dict[int, torch.UntypedStorage]:
        """By address, the storages among the outputs that the graph allocated."""
        spans = [range(s["address"], s["address"] + s["total_size"]) for s in self.pool]
        storages = gpu_storages(self.outputs).items()
        return {at: storage for at, storage in storages if any(at in span for span in spans)}

    def _refuse_unwritten_outputs(self) -> None:
        """Catches native code that launches on a stream of its own."""
        # All are marked, or what a call leaves unwritten would differ in a fingerprint.
        made = {at: storage_bytes(storage) for at, storage in self.made_outputs().items()}
        with stock_operators():
            for output in made.values():
                output.fill_(_MARK)
        self.sample()  # which also warms the timer up
        firsts = [made[at] for at in gpu_storages(self.outputs[:1], private=False) if at in made]
        with stock_operators():
            # A few bytes can hold the mark by chance.
            if any(len(out) > 3 and int(out.min()) == _MARK == int(out.max()) for out in firsts):
                raise NotCapturable(f"the graph leaves an output unwritten, so {_LOST_WORK}")


def segments() -> list[dict[str, Any]]:
    """torch's segments of this GPU's memory. Each graph has a pool of them to itself."""
    device = torch.cuda.current_device()
    return [segment for segment in torch.cuda.memory_snapshot() if segment["device"] == device]


def capture(
    run: Callable[[], object], *, will_run: bool = True, edit: Callable[[], None] = lambda: None
) -> torch.cuda.CUDAGraph:
    # A fingerprint is read from the graph's nodes, which torch keeps from version 2.8 on.
    can_keep = hasattr(torch.cuda.CUDAGraph, "raw_cuda_graph")
    graph = torch.cuda.CUDAGraph(keep_graph=True) if can_keep else torch.cuda.CUDAGraph()
    pool = torch.cuda.graph_pool_handle()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()  # the graph's pool cannot borrow cached blocks
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        graph.capture_begin(pool)
        try:
            with watching_streams() as streams:
                run()
            graph.capture_end()
            if can_keep and will_run:
                edit()
                graph.instantiate()
        except Exception as error:
            _recover(graph, pool)
            if isinstance(error, torch.OutOfMemoryError):
                raise GraphOutOfMemory(str(error)) from error
            raise NotCapturable(first_line(error)) from error
    if streams.outside_capture:
        raise NotCapturable(_LOST_WORK)
    if any("Graph is empty" in str(warning.message) for warning in warned):
        raise NotCapturable("it launches nothing on the current stream")
    return graph


def _recover(graph: torch.cuda.CUDAGraph, pool: Any) -> None:
    """After a failed capture, torch's allocator and random generator think it goes on."""
    with suppress(RuntimeError):
        if torch.cuda.is_current_stream_capturing():
            graph.capture_end()
    with suppress(RuntimeError):
        stop_allocating_to_pool(torch.cuda.current_device(), pool)
    with suppress(RuntimeError), torch.cuda.graph(torch.cuda.CUDAGraph()):
        spin(1)


@cache
def capture_stream() -> torch.cuda.Stream:
    """Unlike torch's streams it keeps in step with the default one, where many extensions launch.

    Such a launch then fails the capture. Otherwise it would run at once, and be left out.
    """
    handle = ctypes.c_void_p()
    torch.cuda.check_error(torch.cuda.cudart().cudaStreamCreate(ctypes.addressof(handle)))
    return torch.cuda.ExternalStream(handle.value)
