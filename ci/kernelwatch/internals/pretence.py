"""The private names of torch's and Triton's that a pretended GPU needs. This imports both."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from inspect import unwrap
from types import FrameType
from typing import Any

import torch
import triton
from torch.utils import _device, _python_dispatch, _pytree, checkpoint

_C: Any = torch._C
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_tuners: list[Any] = []
without_function_modes = _C.DisableTorchFunction
compile_now = triton.compiler.compile


class DispatchMode(_python_dispatch.TorchDispatchMode):
    __init__: Callable[..., None]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or its first call would import the compiler, which takes seconds


@contextmanager
def entered(function_mode: Any, dispatch_mode: Any) -> Iterator[None]:
    """Enters those that are off."""
    with ExitStack() as stack:
        stack.enter_context(_C._EnableTorchFunction())
        if function_mode not in torch.overrides._get_current_function_mode_stack():
            stack.enter_context(function_mode)
        if dispatch_mode not in _python_dispatch._get_current_dispatch_mode_stack():
            stack.enter_context(dispatch_mode)
        yield


@contextmanager
def unpretended() -> Iterator[None]:
    with _C.DisableTorchFunction(), _C._DisableTorchDispatch():
        yield


def around_backward(context: Callable[[], Any]) -> None:
    autograd: Any = torch.autograd
    run = autograd._engine_run_backward

    @wraps(run)
    def run_within(*args: Any, **kwargs: Any) -> Any:
        with context():
            return run(*args, **kwargs)

    autograd._engine_run_backward = run_within


def has_own_handler(types: Any) -> bool:
    """Whether a subclass of Tensor will handle the call, and then make others."""
    return any(kind not in _PLAIN for kind in types) and _C._is_torch_function_enabled()


def default_device(func: Any) -> Any:
    """The one that `with torch.device` gives this function."""
    device = _device.CURRENT_DEVICE
    return device if device is not None and func in _device._device_constructors() else None


def storage_of(tensor: torch.Tensor) -> Any:
    """The tensor itself, if it has none."""
    with _C.DisableTorchFunction():
        return tensor.untyped_storage() if _C._has_storage(tensor) else tensor


def call_kernel(operator: Any, device: str, args: Any, kwargs: Any) -> Any:
    """An operator's own implementation for that kind of device, wherever its tensors lie."""
    return operator.redispatch(_C.DispatchKeySet(getattr(_C.DispatchKey, device)), *args, **kwargs)


def written_by(operator: Any) -> list[tuple[int, str]]:
    arguments = enumerate(operator._schema.arguments)
    return [(at, a.name) for at, a in arguments if a.alias_info and a.alias_info.is_write]


def returns_only(operator: Any, written: list[torch.Tensor]) -> bool:
    returns = operator._schema.returns
    return len(returns) == len(written) == 1 and returns[0].alias_info is not None


def map_tensors(function: Callable[[torch.Tensor], Any], tree: Any) -> Any:
    return _pytree.tree_map_only(torch.Tensor, function, tree)


def stand_in_for_private_names() -> None:
    """Inductor's code calls these, and so hand-written launchers do."""
    _C._cuda_getDevice = _C._accelerator_getDeviceIndex = lambda: 0
    _C._cuda_getCurrentRawStream = lambda index: 0
    _C._dynamo.guards._empty_strided_cuda = lambda size, stride, dtype: torch.empty_strided(
        size, stride, dtype=dtype, device="cuda"
    )
    # It would compare a tensor's real device with the pretended one.
    checkpoint._allowed_determinism_checks_to_fns["default"] = lambda _: None
    vars(torch.cuda).update(dict.fromkeys(("_sleep", "_lazy_call"), lambda *_, **__: None))


def defer_compiles(defer: Callable[..., Any]) -> None:
    """`defer` stands in for `triton.compile`, and every autotuner tries each config once."""
    global compile_now
    compile_now = triton.compiler.compile
    triton.compile = triton.compiler.compile = triton.compiler.compiler.compile = defer
    tuner = triton.runtime.autotuner.Autotuner
    bench = unwrap(tuner._bench)

    def try_once(self: Any, *args: Any, **kwargs: Any) -> Any:
        self.do_bench = lambda call, **_: [call(), 1.0, 1.0, 1.0][1:]
        _tuners.append(self)
        try:
            return bench(self, *args, **kwargs)
        finally:
            _tuners.pop()

    tuner._bench = try_once


def is_tuning() -> bool:
    return bool(_tuners)


def load(kernel: Any) -> None:
    """Raises as a launch would, if the kernel needs more than the device has."""
    kernel._init_handles()


def compiler_variables() -> list[tuple[str, str]]:
    return sorted(triton._C.libtriton.get_cache_invalidating_env_vars().items())


def kernel_run_in(frame: FrameType) -> Any:
    """The function, if the frame is of a launch."""
    is_launch = frame.f_code is triton.runtime.JITFunction.run.__code__
    return frame.f_locals["self"] if is_launch else None
