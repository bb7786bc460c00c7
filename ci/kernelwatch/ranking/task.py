"""The job that all candidates do, as one call of the reference shows it. It imports torch."""

import copy
import inspect
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from kernelwatch.checks import WrongCall
from kernelwatch.checks.agreement import default_tolerances, outcome_of
from kernelwatch.checks.guards import filled_allocations
from kernelwatch.errors import UserError
from kernelwatch.internals.torch import counting_flops
from kernelwatch.tensors.contents import block_checksums, size_of, without_repeats
from kernelwatch.tensors.walking import map_tensors, named_tensors, walk
from kernelwatch.timing.errors import first_line
from kernelwatch.timing.workload import Inputs, Workload, seed_everything

_ON_GPU = "tensor on the GPU"
_MATHS = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float8_e4m3fn: "fp8"}


class Task:
    def __init__(
        self, inputs: Callable[..., Any], size: tuple[Any, ...], tolerance: float | None
    ) -> None:
        self._make, self._size, self.tolerance = inputs, size, tolerance
        if size and isinstance(size[0], tuple):
            with suppress(TypeError, ValueError):  # then it takes the tuple whole
                self._size = inspect.signature(inputs).bind(*size[0]).args
        self._lasting: set[int] = set()
        self._work: dict[str, Any] = {}
        with blaming("The function that makes the inputs"):
            first, second = self.inputs(), _tensors(self.inputs())
        self._lasting = {t.data_ptr() for t in _tensors(first)} & {t.data_ptr() for t in second}
        self.on_gpu = _is_on_gpu(second)

    def inputs(self) -> Inputs:
        """A tensor that is given every time is copied, lest it stay in L2 or be spoilt."""

        def own(tensor: torch.Tensor) -> torch.Tensor:
            is_dense = tensor.layout == torch.strided and tensor.is_leaf
            is_shared = is_dense and tensor.data_ptr() in self._lasting
            return copy.deepcopy(tensor, copies) if is_shared else tensor

        copies: dict[int, Any] = {}
        made = Workload(lambda: self._make(*self._size), print).next_inputs()
        return tuple(map_tensors(own, made)) if self._lasting else made

    def ask(self, reference: Callable[..., Any]) -> Any:
        """Learns what the reference does, and returns a copy of its result."""
        seed_everything(0)
        with filled_allocations(0, guarded=False):  # so a workspace holds zeros
            given = _tensors(inputs := self.inputs())
        before = [block_checksums(tensor) for tensor in given]
        returned = reference(*inputs)
        outputs, outcome = _tensors(returned), outcome_of(inputs, returned)
        results = {tensor.data_ptr() for tensor in outputs}
        written = [n for n, t in enumerate(given) if not torch.equal(block_checksums(t), before[n])]
        self._updated = [
            n for n in written if before[n].any() and given[n].data_ptr() not in results
        ]
        self.reference, self.writes_inputs = reference, bool(written)
        self.on_gpu |= _is_on_gpu(outputs)
        self._kinds = _kinds_of(returned) | ({_ON_GPU} if self.on_gpu else set())
        self.widest_tolerance = max(default_tolerances([given, outputs]), default=0.0)
        self._bytes = sum(size_of(without_repeats(tensor)) for tensor in [*given, *outputs])
        return outcome

    def work(self) -> dict[str, Any]:
        """The fields of a `Work`. It takes a call of its own, after the reference has compiled."""
        if self.on_gpu and not self._work:
            amounts = Counter[torch.dtype]()
            for tensor in _tensors(inputs := self.inputs()):
                amounts[tensor.dtype] += tensor.numel()
            math = next((_MATHS.get(dtype) for dtype, _ in amounts.most_common(1)), None) or "fp32"
            with counting_flops() as flops:
                self.reference(*inputs)
            self._work = {"bytes": self._bytes, "flops": sum(flops), "math": math}
        return self._work

    def result(self, returned: Any, inputs: Inputs) -> Any:
        """What a call returned, with the inputs that the reference updates. Raises WrongCall."""
        if odd := _kinds_of(returned) - self._kinds:
            raise WrongCall(
                f"It returns a {odd.pop()} where the reference does not. "
                "Such a tensor can put its work off until it is read."
            )
        if returned is None or not self._updated:
            return returned
        given = _tensors(inputs)
        return {"returned": returned} | {f"input tensor {n}": given[n] for n in self._updated}


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """For a fault that is no candidate's."""
    try:
        yield
    except (UserError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise UserError(f"{culprit} fails: {first_line(error)}", "Mend it first.") from error


def _kinds_of(returned: Any) -> set[str]:
    parts = walk({"": returned}, into_tensors=False)
    tensors = [part for _, part in parts if isinstance(part, torch.Tensor)]
    plain = [tensor for tensor in tensors if type(tensor) in (torch.Tensor, torch.nn.Parameter)]
    kinds = set(map(type, tensors)) - set(map(type, plain))
    return {kind.__name__ for kind in kinds} | {_ON_GPU for tensor in plain if tensor.is_cuda}


def _tensors(value: Any) -> list[torch.Tensor]:
    return list(named_tensors({"": value}).values())


def _is_on_gpu(tensors: list[torch.Tensor]) -> bool:
    devices = {tensor.device.index for tensor in tensors if tensor.is_cuda}
    if devices and devices != {torch.cuda.current_device()}:
        raise UserError(
            "The tensors are not all on the current GPU.", "Choose it with CUDA_VISIBLE_DEVICES."
        )
    return bool(devices)
