"""Choosing a workload's timer."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from kernelwatch.internals import refuse_old_libraries
from kernelwatch.timing.events import EventTimer
from kernelwatch.timing.gpu_clock import evict_l2
from kernelwatch.timing.graph import GraphTimer, capture_stream
from kernelwatch.timing.hardware import gpu_available
from kernelwatch.timing.host import HostTimer
from kernelwatch.timing.workload import Inputs, Rotation, Timer, Workload


def build_timer(workload: Workload, *, capture: bool = True) -> Timer:
    """Raises NotCapturable rather than falling back, since both sides must do that together."""
    refuse_old_libraries()
    if not gpu_available():
        return HostTimer(workload)
    # Its buffer lasts, and if made later could pin a large block that the call has freed.
    evict_l2()
    return GraphTimer(workload) if capture else EventTimer(workload)


def graph_sampler(call: Callable[..., Any], sets: Sequence[Inputs]) -> Callable[[], float]:
    """The graph timer for a tuner, which makes the input sets once for all its configs."""
    workload = Workload(iter(sets).__next__, call)
    torch.cuda.synchronize()
    with torch.cuda.stream(capture_stream()):
        workload.run(sets[0])
    evict_l2()
    return GraphTimer(workload, Rotation(workload, list(sets), len(sets), None)).sample
