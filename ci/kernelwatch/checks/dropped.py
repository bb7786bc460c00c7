"""The results of a timed function that returns nothing, as many benchmarks' functions do."""

from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from kernelwatch.internals.torch import is_compiled_frame, uncompiled
from kernelwatch.observations import TensorPath
from kernelwatch.source_hashes import watching_calls
from kernelwatch.tensors.contents import MOST_COPIED_BYTES, smallest
from kernelwatch.tensors.walking import ARRAYS, Named, Roots, named_tensors, walk

_MOST_RESULTS = 16


def dropped_results(
    call: Callable[[], Any], is_benchmark: Callable[[str], bool], inputs: Any
) -> Any:
    """What the benchmark's own lines got back from their calls, and handed to no other.

    One that is handed on may be a plan or a packed weight, whose layout is the project's affair.
    """
    running: list[FrameType] = []  # the benchmark's functions, as far as each called the next
    # All told, and for each of those. They go by the place of the call, so a loop keeps its last.
    results: list[dict[object, Any]] = [{}]
    held = _arrays_in(*inputs)  # a function may or may not give back the one that it writes

    def is_direct(frame: FrameType) -> bool:
        is_ours = str(frame.f_globals.get("__name__")).startswith("kernelwatch.")  # an allocator
        return bool(running) and frame.f_back is running[-1] and not is_ours

    def note(frame: FrameType, event: str, returned: Any) -> None:
        if event == "call":
            is_backward = frame.f_code.co_name in ("backward", "grad")
            if results[-1] and is_direct(frame) and not is_backward:
                given = _arrays_in(*frame.f_locals.values())
                results[-1] = {at: x for at, x in results[-1].items() if not _arrays_in(x) & given}
            is_own = is_benchmark(frame.f_code.co_filename) and not is_compiled_frame(frame)
            if is_own and (is_direct(frame) or not running):
                running.append(frame)
                results.append({})
        elif event == "return":
            found = {}
            if running and running[-1] is frame:
                running.pop()
                found = results.pop()
            if is_direct(frame) and _arrays_in(returned) - held:
                found = {(running[-1].f_code, running[-1].f_lasti): returned}
            results[-1].update(found)

    with watching_calls(uncompiled(note)):
        call()
    kept = list(results[0].values())[-_MOST_RESULTS:]
    return kept if len(kept) > 1 else next(iter(kept), None)


def in_objects(objects: Roots, inputs: Any) -> Named:
    """Their public tensors that are no inputs, from the smallest up to a limit."""
    if not objects:
        return {}
    plain = {
        TensorPath([*path, f".{name}.{key}".replace("..", ".")]): value
        for path, part in walk(objects)
        if isinstance(part, torch.nn.Module)
        for name, layer in part.named_modules()
        for key, value in vars(layer).items()
        if isinstance(value, torch.Tensor)
    }
    given, found = _arrays_in(*inputs), (named_tensors(objects) | named_tensors(plain)).items()
    public = {id(t): (name, t) for name, t in reversed(found) if "._" not in str(name)}
    others = (tensor for _, tensor in public.values() if id(tensor) not in given)
    return dict(public[id(tensor)] for tensor in smallest(others, MOST_COPIED_BYTES))


def _arrays_in(*values: Any) -> set[int]:
    """By their ids. A layer, such as `train()` gives back, is neither a result nor given one."""
    found = {id(value) for value in values if isinstance(value, ARRAYS)}
    others = [value for value in values if not (callable(value) or id(value) in found)]
    parts = (part for other in others for _, part in walk({"": other}, into_tensors=False))
    return found | {id(part) for part in parts if isinstance(part, ARRAYS)}
