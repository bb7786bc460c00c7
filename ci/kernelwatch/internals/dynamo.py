"""The private names of torch.compile's front end that the probes watch, from version 2.6 on."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from typing import Any

from kernelwatch.internals import replacing
from kernelwatch.internals.torch import DYNAMO_COMPILER, DYNAMO_CONFIG

_UTILS = "torch._dynamo.utils"
_LIMITS = ("recompile_limit", "cache_size_limit")
_ENOUGH_COMPILES = 64
# Of a guard's text, the line that made it, or else all but the values that made it fail.
_GUARD = re.compile(r".*?  # (.+?)  #|(?:\d+/\d+: )?(.*?)(?:\. expected| == | +#|\n|$)")


def running_eagerly() -> AbstractContextManager[None]:
    if DYNAMO_COMPILER not in sys.modules:
        return nullcontext()
    stance: AbstractContextManager[None] = sys.modules["torch"].compiler.set_stance("force_eager")
    return stance


@contextmanager
def after_each_compile(action: Callable[[str], None]) -> Iterator[None]:
    """`action` gets the guard that failed, if one did. No back end runs, and no limit applies."""
    if (compiler := sys.modules.get(DYNAMO_COMPILER)) is None:
        yield
        return
    config, failures = sys.modules[DYNAMO_CONFIG], sys.modules[_UTILS].guard_failures
    compile_frame = compiler._compile

    def compile_then_act(*args: Any, **kwargs: Any) -> Any:
        failures.clear()
        try:
            return compile_frame(*args, **kwargs)
        finally:
            reason = next((str(each[0]) for each in failures.values() if each), "")
            found = _GUARD.match(reason)
            action((found[1] or found[2])[:100].replace("`", "'") if found else "")

    limit = next(name for name in _LIMITS if hasattr(config, name))
    with (
        replacing(compiler, "_compile", compile_then_act),
        config.patch({limit: _ENOUGH_COMPILES}),
        sys.modules["torch"].compiler.set_stance(force_backend="eager"),
    ):
        yield


@contextmanager
def graph_breaks() -> Iterator[list[list[tuple[str, int]]]]:
    """Afterwards, the list has each one's files and lines, from the innermost."""
    unsupported, stacks = import_module("torch._dynamo.exc").Unsupported, []
    count, found = unsupported.add_to_stats, list[list[tuple[str, int]]]()

    def note(error: Any, *args: Any) -> None:
        stacks.append(error.real_stack)
        count(error, *args)

    with replacing(unsupported, "add_to_stats", note):
        yield found
    stacks += [reason.user_stack for reason in sys.modules[_UTILS].graph_break_reasons]
    found += [[(frame.filename, frame.lineno) for frame in reversed(s or ())] for s in stacks]
