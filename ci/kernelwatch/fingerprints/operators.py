"""The calls of torch's own operators during a capture, each with the nodes that it added.

torch gives its kernels structs whose padding holds whatever was on the stack, so their bytes differ
between two processes that do the same. Within one build of torch, an operator and its arguments
determine those structs, so they stand in for the bytes.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch

from kernelwatch.fingerprints import graphs
from kernelwatch.fingerprints.fingerprint import NotUnderstood
from kernelwatch.fingerprints.values import Fact, facts_of
from kernelwatch.internals.torch import around_each_builtin_operator
from kernelwatch.machine_code.libraries import loaded_libraries

_LIBRARIES = re.compile(r"/lib(torch_cuda|cublasLt|cudnn)\.so[.\d]*$")
_SETTINGS = ("CUBLAS", "CUDNN_", "TORCH_CUDNN_", "NVIDIA_TF32")


@dataclass(frozen=True)
class OperatorCall:
    facts: list[Fact]
    first_node: int
    nodes: list[int]


def recording_operators(calls: list[OperatorCall]) -> AbstractContextManager[None]:
    """Enter it while a graph is being captured."""
    graph = graphs.graph_being_captured(torch.cuda.current_stream().cuda_stream)

    def record(name: str, arguments: Any, run: Callable[[], Any]) -> Any:
        first = graphs.node_count(graph)
        result = run()
        # Without a record, its kernels are described by their bytes like any others.
        with suppress(NotUnderstood):
            if nodes := graphs.node_handles(graph, first):
                calls.append(OperatorCall([name, *facts_of((arguments, result))], first, nodes))
        return result

    return around_each_builtin_operator(record)


def torch_build() -> list[Any]:
    """All else that decides what an operator gives its kernels."""
    settings = sorted(pair for pair in os.environ.items() if pair[0].startswith(_SETTINGS))
    return [str(torch.__version__), torch.version.git_version, _library_sizes(), settings]


@cache
def _library_sizes() -> list[int]:
    return sorted(Path(p).stat().st_size for p in loaded_libraries() if _LIBRARIES.search(p))
