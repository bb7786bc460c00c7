"""Telling a fault of the machine from a fault of the code that met it."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator

from kernelwatch.worker.protocol import Refused

EXCLUSIVE_REMEDY = "Ask its administrator for the default compute mode: `nvidia-smi -c DEFAULT`."

_ERROR_NUMBERS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ENFILE, errno.ESTALE)
# Compilers and the CUDA driver report these only as text, inside errors of any type.
_TURNED_AWAY = ("busy or unavailable", "DevicesUnavailable", "CUDA_ERROR_DEVICE_UNAVAILABLE")
_SIGNS = (
    *map(os.strerror, _ERROR_NUMBERS),
    "uncorrectable ECC error",
    "uncorrectable NVLink error",
    *_TURNED_AWAY,
    "CUDA driver version is insufficient",
    "Driver/library version mismatch",
    "unsupported display driver",
    "GPU is lost",
)


def is_fault_of_machine(error: BaseException) -> bool:
    return any(
        (isinstance(cause, OSError) and cause.errno in _ERROR_NUMBERS)
        or names_fault_of_machine(f"{cause} {getattr(cause, 'stderr', '')}")
        for cause in _causes(error)
    )


def names_fault_of_machine(output: str) -> bool:
    return any(sign in output for sign in _SIGNS)


def refusal_by_gpu(error: BaseException) -> Refused | None:
    """The compute mode alone does not foretell this.

    It spares benchmarks of the processor, and those that go through NVIDIA's multi-process service.
    """
    if not any(sign in str(cause) for cause in _causes(error) for sign in _TURNED_AWAY):
        return None
    return Refused(
        "The GPU turned a worker away as busy or unavailable. In exclusive-process mode it "
        "admits one process at a time, and a run needs several.",
        EXCLUSIVE_REMEDY,
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error and all that led to it, because libraries wrap what they meet."""
    seen = set()
    while error is not None and id(error) not in seen:
        yield error
        seen.add(id(error))
        error = error.__cause__ or error.__context__
