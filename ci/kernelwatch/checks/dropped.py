"""The results of a timed function that returns nothing, as many benchmarks' functions do."""

from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from kernelwatch.internals.torch import is_compiled_frame
from kernelwatch.source_hashes import watching_calls
from kernelwatch.tensors.walking import ARRAYS, walk

_MOST_RESULTS = 16


def dropped_results(call: Callable[[], Any], is_benchmark: Callable[[str], bool]) -> Any:
    """What the benchmark's own lines got back from their calls, and handed to no other.

    One that is handed on may be a plan or a packed weight, whose layout is the project's affair.
    """
    running: list[FrameType] = []  # the benchmark's functions, as far as each called the next
    # All told, and for each of those. They go by the place of the call, so a loop keeps its last.
    results: list[dict[object, Any]] = [{}]

    def is_direct(frame: FrameType) -> bool:
        is_ours = str(frame.f_globals.get("__name__")).startswith("kernelwatch.")  # an allocator
        return bool(running) and frame.f_back is running[-1] and not is_ours

    def note(frame: FrameType, event: str, returned: Any) -> None:
        if event == "call":
            if is_direct(frame) and frame.f_code.co_name not in ("backward", "grad"):
                given = {id(part) for _, part in walk({"": list(frame.f_locals.values())})}
                results[-1] = {at: x for at, x in results[-1].items() if id(x) not in given}
            is_own = is_benchmark(frame.f_code.co_filename) and not is_compiled_frame(frame)
            if is_own and (is_direct(frame) or not running):
                running.append(frame)
                results.append({})
        elif event == "return":
            found = results.pop() if running and running[-1] is frame and running.pop() else {}
            if is_direct(frame) and _has_arrays(returned):
                found = {(running[-1].f_code, running[-1].f_lasti): returned}
            results[-1].update(found)

    with watching_calls(note):
        call()
    kept = list(results[0].values())[-_MOST_RESULTS:]
    return kept if len(kept) > 1 else next(iter(kept), None)


def _has_arrays(value: Any) -> bool:
    """A layer that `train()` or `to()` gives back is no result."""
    is_layer = isinstance(value, torch.nn.Module)
    return not is_layer and any(isinstance(part, ARRAYS) for _, part in walk({"": value}))
