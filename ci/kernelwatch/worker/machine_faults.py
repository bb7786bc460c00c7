"""Telling a fault of the machine from a fault of the code that met it."""

from __future__ import annotations

import errno
import os
import re
import subprocess
from collections.abc import Iterator

from kernelwatch.worker.protocol import Refused

EXCLUSIVE_REMEDY = "Ask its administrator for the default compute mode: `nvidia-smi -c DEFAULT`."

_ERROR_NUMBERS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ENFILE, errno.ESTALE)
# Compilers and the CUDA driver report their faults only as text. Anyone may use such words, so
# they count only whole, as the reason that ends a line.
_TURNED_AWAY = (
    "CUDA-capable device(s) is/are busy or unavailable",
    "all CUDA-capable devices are busy or unavailable",
    "cudaErrorDevicesUnavailable",
    "CUDA_ERROR_DEVICE_UNAVAILABLE",
)
_OF_THE_DRIVER = (
    *_TURNED_AWAY,
    "uncorrectable ECC error encountered",
    "uncorrectable NVLink error detected during the execution",
    "CUDA driver version is insufficient for CUDA runtime version",
    "system has unsupported display driver / cuda driver combination",
)
_OF_A_TOOL = (*map(os.strerror, _ERROR_NUMBERS), "Driver/library version mismatch", "GPU is lost")
# What a program that we started says of an error of its own, or of a line of its source.
_QUOTED = re.compile(r"\s*(\d+ \||(?!OSError|RuntimeError)\w+Error: )")


def is_fault_of_machine(error: BaseException) -> bool:
    return any(
        (isinstance(cause, OSError) and cause.errno in _ERROR_NUMBERS)
        or _driver_says(cause, _OF_THE_DRIVER)
        or names_fault_of_machine(_output_behind(cause))
        for cause in _causes(error)
    )


def names_fault_of_machine(output: str) -> bool:
    """Of what a compiler or another tool printed."""
    return _gives_reason(output, (*_OF_A_TOOL, *_OF_THE_DRIVER))


def refusal_by_gpu(error: BaseException) -> Refused | None:
    """The compute mode alone does not foretell this.

    It spares benchmarks of the processor, and those that go through NVIDIA's multi-process service.
    """
    if not any(_driver_says(cause, _TURNED_AWAY) for cause in _causes(error)):
        return None
    return Refused(
        "The GPU turned a worker away as busy or unavailable. In exclusive-process mode it "
        "admits one process at a time, and a run needs several.",
        EXCLUSIVE_REMEDY,
    )


def _driver_says(error: BaseException, reasons: tuple[str, ...]) -> bool:
    """torch, Triton and CuPy all pass the driver's words on in a RuntimeError."""
    return isinstance(error, RuntimeError) and _gives_reason(str(error), reasons)


def _output_behind(error: BaseException) -> str:
    if not isinstance(error, subprocess.CalledProcessError):
        return ""
    return "\n".join(os.fsdecode(text) for text in (error.stdout, error.stderr) if text)


def _gives_reason(text: str, reasons: tuple[str, ...]) -> bool:
    reason = "|".join(map(re.escape, reasons))
    pattern = re.compile(rf"(^|[:\]] |- )({reason})(: '.*| \(.*)?\.?\s*$")
    return any(pattern.search(line) and not _QUOTED.match(line) for line in text.splitlines())


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error and all that led to it, because libraries wrap what they meet."""
    seen = set()
    while error is not None and id(error) not in seen:
        yield error
        seen.add(id(error))
        error = error.__cause__ or error.__context__
