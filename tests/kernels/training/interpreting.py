"""Fills the gaps in Triton 3.6's interpreter, so that the kernels run in it as written."""

import numpy as np
import torch
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter

from casts.quick_interpreter import hasten_interpreter
from casts.test_kernels import convert_as_hardware_does


def _wide(handle):
    array = convert_as_hardware_does(handle.data, handle.dtype.scalar, tl.float32, None)
    return array.view(np.float32)


def _dot(builder, left, right, total, *options):
    return interpreter.TensorHandle(_wide(left) @ _wide(right) + total.data, tl.float32)


def _dot_scaled(left, left_scales, left_format, right, right_scales, right_format, total, **_):
    def factors(scales):
        bytes_ = torch.from_numpy(np.array(scales.handle.data))
        return bytes_.view(torch.float8_e8m0fnu).float().numpy().repeat(32, axis=1)

    assert left_format == right_format == "e4m3"
    x, y = _wide(left.handle) * factors(left_scales), _wide(right.handle) * factors(right_scales).T
    return tl.tensor(interpreter.TensorHandle(x @ y + total.handle.data, tl.float32), total.type)


def _sort(x):
    """Triton's own network takes the interpreter seconds."""
    return tl.tensor(interpreter.TensorHandle(np.sort(x.handle.data), x.dtype), x.type)


def mend_interpreter(monkeypatch):
    hasten_interpreter(monkeypatch)
    patch_tensor = interpreter._patch_lang_tensor

    def with_loop_bounds(tensor, scope):
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())

    monkeypatch.setattr(interpreter, "_patch_lang_tensor", with_loop_bounds)
    monkeypatch.setattr(interpreter, "_convert_float", convert_as_hardware_does)
    monkeypatch.setattr(interpreter.InterpreterBuilder, "create_dot", _dot)
    monkeypatch.setattr(tl, "dot_scaled", _dot_scaled)
    monkeypatch.setattr(tl, "sort", _sort)
    monkeypatch.setattr(libdevice, "exp", lambda x: tl.exp(x))
