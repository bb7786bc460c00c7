"""Compiles what a launcher would launch, for a GPU that is not here."""

from unittest import mock

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.experimental.gluon._runtime import GluonASTSource
from triton.runtime.jit import JITFunction, create_function_from_signature


def compile_launches(launch, capability, only=lambda kernel: True):
    """Call `launch`, and return (kernel, build) pairs, specialised as real launches are."""
    target = GPUTarget("cuda", capability, 32)
    backend = make_backend(target)
    compiled = []

    def compile_instead(kernel, *args, grid, warmup, **kwargs):
        if not only(kernel):
            return
        bind = create_function_from_signature(kernel.signature, kernel.params, backend)
        options, signature, constants, attributes = kernel._pack_args(
            backend, kwargs, *bind(*args, **kwargs)
        )
        source = (GluonASTSource if kernel.is_gluon() else ASTSource)(
            kernel, signature, constants, attributes
        )
        compiled.append((kernel, triton.compile(source, target=target, options=options.__dict__)))

    with mock.patch.object(JITFunction, "run", compile_instead):
        launch()
    return compiled
