"""Every name of Triton's that is private, or that differs between the versions we support."""

from collections.abc import Sequence
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental.gluon._runtime import GluonASTSource
from triton.experimental.gluon.language.nvidia.hopper import tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor
from triton.runtime.jit import mangle_type

tma_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
tma_store = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global


class Descriptor(TensorDescriptor):  # type: ignore[misc]
    def __post_init__(self) -> None:
        """Triton's checks repeat ours, and would take a fifth of the launch time."""


def compile_kernel(
    kernel: Any,
    arguments: Sequence[object],
    constants: Sequence[object],
    types: dict[str, str],
    divisors: dict[str, int],
    capability: int,
    options: dict[str, int],
) -> Any:
    """Needs no GPU. Arguments count only by type, unless `types` or `divisors` names them."""
    names = kernel.arg_names
    signature = dict.fromkeys(names, "constexpr")
    for name, value in zip(names, arguments, strict=False):
        signature[name] = types.get(name) or mangle_type(value)
    hints = {(i,): [["tt.divisibility", divisors[n]]] for i, n in enumerate(names) if n in divisors}
    source = (GluonASTSource if kernel.is_gluon() else ASTSource)(
        kernel, signature, dict(zip(names[len(arguments) :], constants, strict=True)), hints
    )
    return triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)
