"""The job that all candidates do, as one call of the reference shows it. It imports torch."""

import copy
import inspect
import random
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

import torch

from kernelwatch.checks import WrongCall
from kernelwatch.checks.agreement import default_tolerances, snapshot
from kernelwatch.checks.guards import filled_allocations
from kernelwatch.errors import UserError
from kernelwatch.internals.torch import counting_flops
from kernelwatch.tensors.contents import block_checksums, checksum, size_of, without_repeats
from kernelwatch.tensors.walking import map_tensors, named_tensors, walk
from kernelwatch.timing.errors import first_line
from kernelwatch.timing.workload import Inputs, seed_everything

_ON_GPU = "tensor on the GPU"
_MATHS = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float8_e4m3fn: "fp8"}


class Task:
    def __init__(
        self, inputs: Callable[..., Any], size: tuple[Any, ...], tolerance: float | None
    ) -> None:
        self.tolerance, self._make = tolerance, partial(inputs, *size)
        if size and isinstance(size[0], tuple | list | dict):
            args, named = ((), size[0]) if isinstance(size[0], dict) else (size[0], {})
            with suppress(TypeError, ValueError):  # then it takes the size whole
                inspect.signature(inputs).bind(*args, **named)
                self._make = partial(inputs, *args, **named)
        self.keywords: tuple[str, ...] = ()  # if the inputs come as a dict
        self._lasting: set[int] = set()
        self._work: dict[str, Any] = {}
        self._seeded: dict[float, Inputs | None] = {}  # by the first draw after each seed
        with blaming("The function that makes the inputs"):
            first, second = _tensors(self.inputs()), _tensors(self.inputs())
        self._lasting = {t.data_ptr() for t in first} & {t.data_ptr() for t in second}
        self.on_gpu = _is_on_gpu(second)

    def inputs(self) -> Inputs:
        """A tensor that is given every time is copied, lest it stay in L2 or be spoilt."""

        def own(tensor: torch.Tensor) -> torch.Tensor:
            is_dense = tensor.layout == torch.strided
            if not (is_dense and (draw in self._seeded or tensor.data_ptr() in self._lasting)):
                return tensor
            return copy.deepcopy(tensor, copies) if tensor.is_leaf else tensor.clone()

        copies: dict[int, Any] = {}
        if isinstance(made := self._seeded.get(draw := random.random()) or self._make(), dict):
            self.keywords, made = tuple(made), [*made.values()]
        inputs = tuple(made) if isinstance(made, tuple | list) else (made,)
        if draw in self._seeded:
            self._seeded[draw] = inputs
        return tuple(map_tensors(own, inputs)) if self._lasting or self._seeded else inputs

    def _first_inputs(self) -> Inputs:
        seed_everything(0)
        with filled_allocations(0, guarded=False):
            return self.inputs()

    def taking_inputs(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def by_keyword(*inputs: Any) -> Any:
            return function(**dict(zip(self.keywords, inputs, strict=True)))

        return by_keyword if self.keywords else function

    def ask(self, reference: Callable[..., Any]) -> Any:
        """Learns what the reference does, and returns a copy of its result."""
        if len({checksum(_tensors(self._first_inputs())) for _ in range(2)}) > 1:
            # It has a generator of its own, so the sets that the checks use are made only once.
            self._seeded = {random.Random(seed).random(): None for seed in range(2)}
        given = _tensors(inputs := self._first_inputs())
        before = [block_checksums(tensor) for tensor in given]
        self.reference = self.taking_inputs(reference)
        outputs = _tensors(returned := self.reference(*inputs))
        self.written = [n for n, t in enumerate(given) if not block_checksums(t).equal(before[n])]
        # What lasts, like a module's weights, also holds what earlier calls did.
        fresh = {n: t for n, t in enumerate(given) if t.data_ptr() not in self._lasting}
        results = {(tensor.data_ptr(), tensor.numel()) for tensor in outputs}
        apart = [n for n, t in fresh.items() if (t.data_ptr(), t.numel()) not in results]
        self._updated = [n for n in apart if n in self.written]
        self._leaves = [n for n, t in fresh.items() if t.is_leaf and t.grad is not None]
        self._buffer = next((n for n in self.written if given[n] is returned), None)
        self._dtypes = None if returned is None else _dtypes_of(returned)
        self.on_gpu |= _is_on_gpu(outputs)
        self._kinds = _kinds_of(returned) | ({_ON_GPU} if self.on_gpu else set())
        self._bytes = sum(size_of(without_repeats(tensor)) for tensor in [*given, *outputs])
        floats = [tensor for tensor in given if tensor.is_floating_point()]
        self._dtype = max(floats, key=torch.numel).dtype if floats else torch.int64
        outcome = snapshot(self.result(returned, inputs))
        if _is_void(outcome):
            raise WrongCall("Its result is nothing, or only NaN, so it can show none to be right.")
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
        """What a call returned, and left wherever the reference leaves something else."""
        if odd := _kinds_of(returned) - self._kinds:
            raise WrongCall(
                f"It returns a {odd.pop()} where the reference does not. "
                "Such a tensor can put its work off until it is read."
            )
        given, parts = _tensors(inputs), {}
        if self._dtypes is not None:
            is_in_place = returned is None and self._buffer is not None
            parts["returned"] = given[self._buffer or 0] if is_in_place else returned
            for path, got in _dtypes_of(returned).items() if self.tolerance is None else ():
                if _tolerance(got) > self._widest(want := self._dtypes.get(path, got)):
                    raise WrongCall(f"The output{path} is {got}; the reference's is {want}.")
        parts |= {f"input tensor {n}": given[n] for n in self._updated}
        parts |= {f"gradient of input tensor {n}": given[n].grad for n in self._leaves}
        return parts["returned"] if list(parts) == ["returned"] else parts

    def _widest(self, dtype: torch.dtype) -> float:
        """The default tolerance follows the output's dtype, so a candidate could widen its own."""
        of_inputs = min(_tolerance(self._dtype), _tolerance(torch.bfloat16))
        return _tolerance(dtype) and max(_tolerance(dtype), of_inputs)


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """For a fault that is no candidate's."""
    try:
        yield
    except (UserError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise UserError(f"{culprit} fails: {first_line(error)}", "Mend it first.") from error


@cache
def _tolerance(dtype: torch.dtype) -> float:
    return max(default_tolerances(torch.empty(0, dtype=dtype, device="cpu")))


def _dtypes_of(returned: Any) -> dict[Any, torch.dtype]:
    return {path: t.dtype for path, t in named_tensors({"": returned}, results=True).items()}


def _is_void(outcome: Any) -> bool:
    tensors = [tensor for tensor in _tensors(outcome) if tensor.numel()]
    is_nan = all(
        t.dtype.itemsize > 1 and t.is_floating_point() and t.isnan().all() for t in tensors
    )
    return is_nan if tensors else isinstance(outcome, dict) and not outcome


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
