"""Telling a fault of the machine from a fault of the code that met it."""

from __future__ import annotations

import errno
import os

_ERROR_NUMBERS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ENFILE, errno.ESTALE)
# Compilers and the CUDA driver report these only as text, inside errors of any type.
_SIGNS = (
    *map(os.strerror, _ERROR_NUMBERS),
    "uncorrectable ECC error",
    "uncorrectable NVLink error",
    "busy or unavailable",
    "CUDA driver version is insufficient",
    "Driver/library version mismatch",
    "unsupported display driver",
    "GPU is lost",
)


def is_fault_of_machine(error: BaseException | None) -> bool:
    """It follows the chain of causes, because libraries wrap what they meet."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, OSError) and error.errno in _ERROR_NUMBERS:
            return True
        if names_fault_of_machine(f"{error} {getattr(error, 'stderr', '')}"):
            return True
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False


def names_fault_of_machine(output: str) -> bool:
    return any(sign in output for sign in _SIGNS)
