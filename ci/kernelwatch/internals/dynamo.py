"""The private names of torch.compile's front end that the probes watch, from version 2.6 on."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from typing import Any

from kernelwatch.internals import replacing
from kernelwatch.internals.torch import DYNAMO_COMPILER, DYNAMO_CONFIG, INDUCTOR_CONFIG

_UTILS = "torch._dynamo.utils"
_LIMITS = ("recompile_limit", "cache_size_limit")
_ENOUGH_COMPILES = 64
# Of a guard's text, the line that made it, or else all but the values that made it fail.
_GUARD = re.compile(r".*?  # (.+?)  #|(?:\d+/\d+: )?(.*?)(?:\. expected| == | +#|\n|$)")
# In the innermost file of a break or in its reason, but not in an example that the reason gives.
_MESSAGE = re.compile(
    r"Logger|TextIO|/loguru/|/logging/|(?<!e\.g\. )(?<!e\.g\. `)\b(_warnings\.warn|print)\b"
)


def running_eagerly() -> AbstractContextManager[None]:
    if DYNAMO_COMPILER not in sys.modules:
        return nullcontext()
    stance: AbstractContextManager[None] = sys.modules["torch"].compiler.set_stance("force_eager")
    return stance


def without_inductors_cache() -> AbstractContextManager[None]:
    patch: AbstractContextManager[None] = import_module(INDUCTOR_CONFIG).patch(fx_graph_cache=False)
    return patch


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
            action((found[1] or found[2])[:100].rstrip("(").replace("`", "'") if found else "")

    limit = next(name for name in _LIMITS if hasattr(config, name))
    with (
        replacing(compiler, "_compile", compile_then_act),
        config.patch({limit: _ENOUGH_COMPILES}),
        sys.modules["torch"].compiler.set_stance(force_backend="eager"),
    ):
        yield


@contextmanager
def graph_breaks() -> Iterator[list[tuple[list[tuple[str, int]], bool]]]:
    """Afterwards, each one's files and lines from the innermost, and whether it logs or warns."""
    unsupported, seen = import_module("torch._dynamo.exc").Unsupported, []
    count, found = unsupported.add_to_stats, list[tuple[list[tuple[str, int]], bool]]()

    def note(error: Any, *args: Any) -> None:
        seen.append((error.real_stack, error.msg))
        count(error, *args)

    with replacing(unsupported, "add_to_stats", note):
        yield found
    seen += [(each.user_stack, each.reason) for each in sys.modules[_UTILS].graph_break_reasons]
    for frames, reason in seen:
        stack = [(frame.filename, frame.lineno) for frame in reversed(frames or ())]
        found.append((stack, bool(_MESSAGE.search(f"{stack[:1]} {reason}"))))
