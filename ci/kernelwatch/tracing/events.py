"""`sys.settrace`, at far less cost where Python has `sys.monitoring`.

A trace function is called for every call in every library, which makes imports and Triton's front
end three times as slow. Monitoring can leave each function alone once it has been seen.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from traceback import walk_stack
from types import CodeType, FrameType
from typing import Any

TraceFunction = Callable[[FrameType, str, object], Any]

_TOOL = 4  # Python keeps 0 to 2 and 5 for debuggers, coverage, profilers and optimisers
_monitoring: Any = getattr(sys, "monitoring", None)


class Events:
    def __init__(self, on_call: TraceFunction, always: str) -> None:
        """`on_call` may miss later calls of what it does not follow, unless that is so named."""
        self._on_call, self._always = on_call, always
        self._followed: dict[CodeType, TraceFunction] = {}
        self._earlier: Any = None

    def start(self) -> None:
        if _monitoring is None:
            self._earlier = sys.gettrace()
            sys.settrace(self._on_call)
            return
        events = _monitoring.events
        _monitoring.use_tool_id(_TOOL, "kernelwatch")
        _monitoring.register_callback(_TOOL, events.PY_START, self._enter)
        _monitoring.register_callback(_TOOL, events.PY_RESUME, self._enter)
        _monitoring.register_callback(_TOOL, events.LINE, self._line)
        _monitoring.register_callback(_TOOL, events.INSTRUCTION, self._instruction)
        _monitoring.set_events(_TOOL, events.PY_START | events.PY_RESUME)
        _monitoring.restart_events()
        # A function that was running when the trace was paused is followed on from there.
        running = {frame.f_code for frame, _ in walk_stack(sys._getframe())}
        self._followed = {code: each for code, each in self._followed.items() if code in running}
        for code in self._followed:
            _monitoring.set_local_events(_TOOL, code, events.LINE | events.INSTRUCTION)

    def stop(self) -> None:
        if _monitoring is None:
            sys.settrace(self._earlier)
            return
        _monitoring.set_events(_TOOL, 0)
        for code in self._followed:
            _monitoring.set_local_events(_TOOL, code, 0)
        _monitoring.free_tool_id(_TOOL)

    def _enter(self, code: CodeType, _: int) -> Any:
        follow = self._on_call(sys._getframe(1), "call", None)
        if follow is None:
            return None if code.co_name == self._always else _monitoring.DISABLE
        self._followed[code] = follow
        events = _monitoring.events
        _monitoring.set_local_events(_TOOL, code, events.LINE | events.INSTRUCTION)
        return None

    def _line(self, code: CodeType, _: int) -> None:
        if follow := self._followed.get(code):
            follow(sys._getframe(1), "line", None)

    def _instruction(self, code: CodeType, _: int) -> Any:
        frame = sys._getframe(1)
        if not (frame.f_trace_opcodes and (follow := self._followed.get(code))):
            return _monitoring.DISABLE
        follow(frame, "opcode", None)
        return None
