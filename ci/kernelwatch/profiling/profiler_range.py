"""The range that a profiler is told to record. Importing this module does not import torch."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager

from kernelwatch.timing.hardware import gpu_available

RANGE_NAME = "kernelwatch"


@contextmanager
def profiler_range() -> Iterator[None]:
    """Both kinds that NVIDIA's tools know: CUDA's start and stop calls, and an NVTX range."""
    if not (importlib.util.find_spec("torch") and gpu_available()):
        yield
        return
    import torch

    torch.cuda.synchronize()
    with torch.cuda.profiler.profile(), torch.cuda.nvtx.range(RANGE_NAME):
        yield
        torch.cuda.synchronize()
