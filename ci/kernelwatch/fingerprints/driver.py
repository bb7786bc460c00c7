"""The CUDA driver, with the structs and enums of cuda-bindings.

Its functions are called through ctypes. torch chooses the bindings' version, and theirs refuse any
attribute that is newer than they are; 12.9.4's also give a graph's edges from freed memory.
"""

import ctypes
import mmap
import random
import sys
from functools import cache
from importlib import import_module
from typing import Any

from kernelwatch.fingerprints.fingerprint import NotUnderstood

# Heaps, stacks and mappings lie above this. Below it, two small numbers often look like an address.
_LOWEST_HOST_ADDRESS = 1 << 44
_PAGE_OF_THE_GPU = 2 << 20
_LARGEST_SHIFT = 4 << 40

_shift: list[range] = []


@cache
def bindings() -> Any:
    try:
        return import_module("cuda.bindings.driver")
    except ImportError:
        raise NotUnderstood(f"cuda-bindings is not installed for {sys.executable}") from None


def attempt(name: str, *arguments: Any) -> int:
    """Returns the driver's status. A plain number is passed in 64 bits, as a handle must be."""
    try:
        function = getattr(_driver(), name)
    except AttributeError:
        raise NotUnderstood("the NVIDIA driver is older than CUDA 12.4") from None
    return int(function(*(ctypes.c_uint64(a) if type(a) is int else a for a in arguments)))


def call(name: str, *arguments: Any) -> None:
    if status := attempt(name, *arguments):
        raise NotUnderstood(f"the driver's {name} gave the error {status}")


def get(name: str, *arguments: Any) -> int:
    """For the functions that give one number or handle through their first parameter."""
    value = ctypes.c_uint64()
    call(name, ctypes.byref(value), *arguments)
    return value.value


def foreign_memory(address: int) -> str | None:
    """What lies at an address that is not torch's. None if nothing does, so it is a number."""
    kind, wanted = ctypes.c_uint(), bindings().CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
    if not attempt("cuPointerGetAttribute", ctypes.byref(kind), wanted, address):
        is_pinned = kind.value == bindings().CUmemorytype.CU_MEMORYTYPE_HOST
        return "pinned host memory" if is_pinned else "GPU memory that torch did not allocate"
    if address < _LOWEST_HOST_ADDRESS or any(address in span for span in _shift):
        return None
    page = ctypes.c_void_p(address - address % mmap.PAGESIZE)
    is_mapped = not _libc().mincore(page, ctypes.c_size_t(1), ctypes.byref(ctypes.c_char()))
    return "an address in the host's memory" if is_mapped else None


def shift_addresses() -> None:
    """Reserves a random span, so that this worker's allocations lie elsewhere than its twins'.

    A pointer that is kept in GPU memory, or packed into another value, then makes two fingerprints
    differ. At equal addresses it would pass, though nobody had looked at what it points to.
    """
    size = random.SystemRandom().randrange(_LARGEST_SHIFT // 64, _LARGEST_SHIFT, _PAGE_OF_THE_GPU)
    reserve = _libc().mmap
    reserve.restype = ctypes.c_ssize_t
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    start = reserve(None, ctypes.c_size_t(size), 0, flags, -1, ctypes.c_size_t(0))
    if start != -1:
        _shift.append(range(start, start + size))


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
