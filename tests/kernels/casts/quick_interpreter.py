"""Spares Triton 3.6's interpreter work that changes no result, and is most of its time."""

from dataclasses import replace
from functools import cache

import triton.language as tl
from triton.runtime import interpreter


@cache
def _languages_seen_by(function):
    return frozenset(id(v) for v in function.__globals__.values() if v is tl or v is tl.core)


def hasten_interpreter(monkeypatch):
    patch_language, patched = interpreter._patch_lang, set()

    def once_a_launch(function):
        """It is asked again for every call of a device function. Only a launch undoes it."""
        if (languages := _languages_seen_by(function)) in patched:
            return None
        patched.add(languages)
        scope = patch_language(function)
        restore = scope.restore
        scope.restore = lambda: (patched.clear(), restore())
        return scope

    monkeypatch.setattr(interpreter, "_patch_lang", once_a_launch)
    # It repeats integer arithmetic in 64 bits, for an assertion that only debug mode makes.
    builder = interpreter.interpreter_builder
    options = replace(builder.options, sanitize_overflow=builder.options.debug)
    monkeypatch.setattr(builder, "options", options)
