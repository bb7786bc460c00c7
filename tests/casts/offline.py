"""Compiles what a launcher would launch, for a GPU that is not here."""

from unittest import mock

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature


def compile_launches(launch, capability):
    """Call `launch`, and return (kernel, build) pairs, specialised as real launches are."""
    target = GPUTarget("cuda", capability, 32)
    backend = make_backend(target)
    compiled = []

    def compile_instead(kernel, *args, grid, warmup, **kwargs):
        bind = create_function_from_signature(kernel.signature, kernel.params, backend)
        options, signature, constants, attributes = kernel._pack_args(
            backend, kwargs, *bind(*args, **kwargs)
        )
        source = ASTSource(kernel, signature, constants, attributes)
        compiled.append((kernel, triton.compile(source, target=target, options=options.__dict__)))

    with mock.patch.object(JITFunction, "run", compile_instead):
        launch()
    return compiled
