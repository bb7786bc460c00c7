"""A worker that starts before it is needed. Importing this module imports torch."""

import torch

from kernelwatch.fingerprints.taking import start_watching
from kernelwatch.measuring.measure import measure
from kernelwatch.timing.hardware import forget_gpu_memory, gpu_available
from kernelwatch.timing.workload import Workload


def warm_up(*, takes_fingerprints: bool) -> None:
    """Starts CUDA, and loads the kernels that the checks and the timer use."""
    if not gpu_available():
        return
    if takes_fingerprints:
        start_watching()

    def inputs() -> torch.Tensor:
        return torch.randn(1024, 1024, device="cuda", dtype=torch.bfloat16)

    workload = Workload(inputs, torch.neg, reference=torch.neg, rotate=False)
    measure(workload, samples=1)
    forget_gpu_memory()
