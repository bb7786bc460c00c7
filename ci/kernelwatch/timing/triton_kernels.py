"""What Triton knows of a launched kernel and CUPTI does not: config, spills, machine code."""

import hashlib
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kernelwatch.internals.triton import before_each_launch, constexprs


@contextmanager
def recording_triton_kernels() -> Iterator[dict[str, dict[str, Any]]]:
    """Yields a dict that holds, afterwards, the facts of each Triton kernel launched, by name."""
    facts: dict[str, dict[str, Any]] = {}
    launched: dict[str, dict[Any, None]] = {}
    with before_each_launch(lambda kernel: launched.setdefault(kernel.name, {}).setdefault(kernel)):
        yield facts
    for name, builds in launched.items():
        facts[name] = {
            "spills": max(build.n_spills for build in builds),
            "config": "; ".join(map(describe_config, builds)),
            "code_hash": machine_code_hash(*(build.kernel for build in builds)),
        }


def describe_config(kernel: Any) -> str:
    settings = constexprs(kernel)
    settings.update(num_warps=kernel.metadata.num_warps, num_stages=kernel.metadata.num_stages)
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def machine_code_hash(*cubins: bytes) -> str:
    """Hashes the instructions alone: the rest of a cubin moves with paths and line numbers."""
    digest = hashlib.sha256()
    for cubin in cubins:
        (table,) = struct.unpack_from("<Q", cubin, 0x28)
        entry_size, count = struct.unpack_from("<HH", cubin, 0x3A)
        for entry in range(table, table + count * entry_size, entry_size):
            _, _, flags, _, offset, size = struct.unpack_from("<IIQQQQ", cubin, entry)
            if flags & 0x4:  # ELF's SHF_EXECINSTR
                digest.update(cubin[offset : offset + size])
    return digest.hexdigest()[:16]
