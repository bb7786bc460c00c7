"""Noticing, and undoing, what a candidate changes in the timer or in torch. It is no sandbox."""

import operator
import site
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import torch

from kernelwatch.checks import WrongCall
from kernelwatch.worker.isolation import read_setting, torch_settings

_OURS = tuple(f"kernelwatch.{name}" for name in ("checks", "ranking", "tensors", "timing"))
# Libraries wrap each other's functions as they are imported, as torch's compiler does.
_LIBRARIES = (
    *site.getsitepackages(),
    *(str(Path(f).parents[1]) for f in [__file__, torch.__file__]),
)


class FairPlay:
    def __init__(self) -> None:
        ours = [module for name, module in list(sys.modules.items()) if name.startswith(_OURS)]
        classes = [c for m in ours for c in vars(m).values() if isinstance(c, type)]
        owners = [time, statistics, torch, torch.Tensor, torch.nn.functional, torch.cuda, *ours]
        owners += [torch.cuda.Event, torch.cuda.CUDAGraph, torch.cuda.Stream]
        owners += {each for each in classes if each.__module__.startswith(_OURS)}
        self._saved: dict[Any, dict[str, Any]] = {owner: dict(vars(owner)) for owner in owners}
        self._settings = torch_settings(torch)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Raises WrongCall, having put everything back."""
        before = {name: read_setting(read) for name, (read, _) in self._settings.items()}
        try:
            yield
        finally:
            replaced, changed = self._put_back_functions(), []
            for name, (read, write) in self._settings.items():
                if before[name] is not None and read_setting(read) != before[name]:
                    write(before[name])
                    changed.append(name)
            if replaced:
                raise WrongCall(f"It replaces `{replaced[0]}`, on which the measuring relies.")
            if changed:
                raise WrongCall(
                    f"It changes torch's setting `{changed[0]}`. Put it back after the call, or "
                    "set it beforehand for all candidates, as in the file that makes the inputs."
                )

    def _put_back_functions(self) -> list[str]:
        replaced = []
        for owner, saved in self._saved.items():
            now = vars(owner)
            if len(now) == len(saved) and all(map(operator.is_, now.values(), saved.values())):
                continue
            for name in [n for n in {*now, *saved} if now.get(n) is not saved.get(n)]:
                if _is_replacement(owner, name, saved.get(name), now.get(name)):
                    setattr(owner, name, saved[name]) if name in saved else delattr(owner, name)
                    replaced.append(f"{owner.__name__}.{name}")
            self._saved[owner] = dict(now)
        return replaced


def _is_replacement(owner: Any, name: str, old: Any, new: Any) -> bool:
    if type(new) is FunctionType and new.__code__.co_filename.startswith(_LIBRARIES):
        return False
    if old is None and isinstance(owner, type):  # it may hide an inherited method
        old = next((vars(base)[name] for base in owner.__mro__[1:] if name in vars(base)), None)
    return new is not old and (callable(old) or type(old) is ModuleType)
