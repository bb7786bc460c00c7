"""Undoing what a case changed, so that the next one finds the worker as a fresh one would be.

The globals of the user's own modules are not restored; `own_process = True` covers those.
"""

import gc
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from kernelwatch.internals import refuse_old_libraries
from kernelwatch.internals import torch as internals
from kernelwatch.internals.aten import record_overrides
from kernelwatch.timing.hardware import cuda_in_use
from kernelwatch.worker.import_hooks import when_imported

_COMPILER_CONFIGS: dict[str, Callable[[Any], None] | None] = {
    internals.DYNAMO_CONFIG: internals.forbid_silent_fallback,
    internals.INDUCTOR_CONFIG: internals.tune_in_each_process,
    internals.FUNCTORCH_CONFIG: None,
}
_MANY_MODULES = 100


class Isolation:
    def __init__(self) -> None:
        self._undo = ExitStack()
        self._in_case, self._modules = False, len(sys.modules)
        when_imported("torch", lambda _: record_overrides())
        when_imported("torch", self._torch_arrived)
        when_imported(internals.INDUCTOR_TASKS, internals.keep_tritons_assembler)
        for name in _COMPILER_CONFIGS:
            when_imported(name, self._config_arrived)

    def begin_case(self) -> None:
        """Call it after importing the benchmark's module: what an import sets is meant to last."""
        self._in_case = True
        self._undo.callback(_restore_environment, dict(os.environ))
        self._undo.callback(sys.path.__setitem__, slice(None), list(sys.path))
        self._undo.callback(gc.enable if gc.isenabled() else gc.disable)
        if "torch" in sys.modules:
            self._torch_arrived(sys.modules["torch"])
        for name in _COMPILER_CONFIGS.keys() & sys.modules.keys():
            self._remember_config(sys.modules[name])

    def end_case(self) -> None:
        """Raises if the CUDA context is poisoned."""
        self._in_case = False
        self._undo.close()
        forget_dynamo()
        gc.collect()
        if len(sys.modules) > self._modules + _MANY_MODULES:
            gc.freeze()  # or each later collection would walk through all that they made
            self._modules = len(sys.modules)
        if cuda_in_use():
            sys.modules["torch"].cuda.synchronize()
            sys.modules["torch"].cuda.empty_cache()

    def _torch_arrived(self, torch: Any) -> None:
        if self._in_case:
            refuse_old_libraries()
            for read, write in torch_settings(torch).values():
                self._undo.callback(_restore_setting, read, write, read_setting(read))

    def _config_arrived(self, config: Any) -> None:
        if adjust := _COMPILER_CONFIGS[config.__name__]:
            adjust(config)
        if self._in_case:
            self._remember_config(config)

    def _remember_config(self, config: Any) -> None:
        self._undo.callback(_restore_config, config, config.get_config_copy())


def forget_dynamo() -> None:
    # On a GPU a reset imports Inductor, which takes a second.
    if internals.dynamo_has_work_to_forget():
        sys.modules[internals.DYNAMO].reset()


def torch_settings(torch: Any) -> dict[str, tuple[Callable[[], Any], Callable[[Any], Any]]]:
    """By name, how each is read and written."""
    backends = torch.backends
    attributes = [
        (backends.cuda.matmul, "allow_bf16_reduced_precision_reduction"),
        (backends.cuda.matmul, "allow_fp16_reduced_precision_reduction"),
        (backends.cuda.matmul, "allow_fp16_accumulation"),
        (backends.cuda.matmul, "fp32_precision"),
        (backends.cudnn, "allow_tf32"),
        (backends.cudnn, "benchmark"),
        (backends.cudnn, "deterministic"),
        (backends.cudnn, "enabled"),
    ]

    def set_default_device(device: Any) -> None:
        torch.set_default_device(None if device.type == "cpu" else device)

    switches, mkldnn = vars(backends.cuda), (backends.mkldnn, "enabled")
    attentions = ("flash_sdp", "mem_efficient_sdp", "math_sdp", "cudnn_sdp")
    autocast = torch.is_autocast_enabled, torch.set_autocast_enabled
    return {
        **{pair[1]: (partial(getattr, *pair), partial(setattr, *pair)) for pair in attributes},
        **{name: (switches[f"{name}_enabled"], switches[f"enable_{name}"]) for name in attentions},
        "autocast": (partial(autocast[0], "cuda"), partial(autocast[1], "cuda")),
        "cpu_autocast": (partial(autocast[0], "cpu"), partial(autocast[1], "cpu")),
        "mkldnn": (partial(getattr, *mkldnn), partial(setattr, *mkldnn)),
        "matmul_precision": (
            torch.get_float32_matmul_precision,
            torch.set_float32_matmul_precision,
        ),
        "default_dtype": (torch.get_default_dtype, torch.set_default_dtype),
        "default_device": (torch.get_default_device, set_default_device),
        "grad_enabled": (torch.is_grad_enabled, torch.set_grad_enabled),
        "num_threads": (torch.get_num_threads, torch.set_num_threads),
        "deterministic_algorithms": (
            torch.are_deterministic_algorithms_enabled,
            torch.use_deterministic_algorithms,
        ),
    }


def read_setting(read: Callable[[], Any]) -> Any:
    try:
        return read()
    except (AttributeError, RuntimeError):
        # Older versions lack tf32's new switches, and newer ones will not read the old after them.
        return None


def _restore_setting(read: Callable[[], Any], write: Callable[[Any], Any], saved: Any) -> None:
    if saved is not None and read_setting(read) != saved:
        write(saved)


def _restore_config(config: Any, saved: dict[str, Any]) -> None:
    current = config.get_config_copy()
    config.load_config({key: value for key, value in saved.items() if current[key] != value})


def _restore_environment(saved: dict[str, str]) -> None:
    for name in os.environ.keys() - saved.keys():
        del os.environ[name]
    os.environ.update(saved)
