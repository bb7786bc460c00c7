"""`sys.settrace`, at far less cost where Python has `sys.monitoring`.

A trace function is called for every call in every library, and for every line of a loop.
Monitoring can leave each function, line and instruction alone once it has been seen.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Set
from dataclasses import dataclass
from traceback import walk_stack
from types import CodeType, FrameType
from typing import Any

_TOOL = 4  # Python keeps 0 to 2 and 5 for debuggers, coverage, profilers and optimisers
_monitoring: Any = getattr(sys, "monitoring", None)


@dataclass(eq=False)
class Follower:
    """Notes what runs of one function."""

    code: CodeType  # held, so that its id stays its own
    lines: set[int]
    offsets: set[int]  # of the instructions on the `branching` lines
    branching: Set[int]
    # It is given each line as that starts, and says whether it wants that line's later runs too.
    watch: Callable[[FrameType], bool] | None

    def trace(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "line":
            self.lines.add(number := frame.f_lineno)
            frame.f_trace_opcodes = number in self.branching
            if self.watch:
                self.watch(frame)
        elif event == "opcode":
            self.offsets.add(frame.f_lasti)
        return self.trace


class Events:
    def __init__(self, on_call: Callable[[FrameType], Follower | None], always: str) -> None:
        """`on_call` may miss later calls of what it does not follow, unless that is so named."""
        self._on_call, self._always = on_call, always
        self._followed: dict[int, Follower] = {}  # by the code's id, since its hash is slow
        self._earlier: Any = None

    def start(self) -> None:
        if _monitoring is None:
            self._earlier = sys.gettrace()
            sys.settrace(self._trace)
            return
        events = _monitoring.events
        _monitoring.use_tool_id(_TOOL, "kernelwatch")
        _monitoring.register_callback(_TOOL, events.PY_START, self._enter)
        _monitoring.register_callback(_TOOL, events.PY_RESUME, self._enter)
        _monitoring.register_callback(_TOOL, events.LINE, self._line)
        _monitoring.register_callback(_TOOL, events.INSTRUCTION, self._instruction)
        _monitoring.set_events(_TOOL, events.PY_START | events.PY_RESUME)
        _monitoring.restart_events()
        self.renew()

    def renew(self) -> None:
        """What has been seen is reported again. A function that is running is followed on."""
        if _monitoring is None:
            return
        stacks = map(walk_stack, sys._current_frames().values())
        running = {id(frame.f_code) for stack in stacks for frame, _ in stack}
        followed, self._followed = self._followed, {}
        for key, follower in followed.items():
            _monitoring.set_local_events(_TOOL, follower.code, 0)
            if key in running:
                self._follow(follower)

    def stop(self) -> None:
        if _monitoring is None:
            sys.settrace(self._earlier)
            return
        _monitoring.set_events(_TOOL, 0)
        for follower in self._followed.values():
            _monitoring.set_local_events(_TOOL, follower.code, 0)
        _monitoring.free_tool_id(_TOOL)

    def _trace(self, frame: FrameType, event: str, _: object) -> Any:
        follower = self._on_call(frame)
        return follower and follower.trace

    def _enter(self, code: CodeType, _: int) -> Any:
        follower = self._on_call(sys._getframe(1))
        if follower is None:
            return None if code.co_name == self._always else _monitoring.DISABLE
        if self._followed.get(id(code)) is not follower:
            _monitoring.set_local_events(_TOOL, code, 0)
            self._follow(follower)
        return None

    def _follow(self, follower: Follower) -> None:
        self._followed[id(follower.code)], events = follower, _monitoring.events
        _monitoring.set_local_events(_TOOL, follower.code, events.LINE | events.INSTRUCTION)

    def _line(self, code: CodeType, number: int) -> Any:
        if follower := self._followed.get(id(code)):
            follower.lines.add(number)
            if number in follower.branching:  # Python 3.12 may not report this instruction itself
                follower.offsets.add(sys._getframe(1).f_lasti)
            if follower.watch and follower.watch(sys._getframe(1)):
                return None
        return _monitoring.DISABLE

    def _instruction(self, code: CodeType, offset: int) -> Any:
        follower = self._followed.get(id(code))
        if follower and sys._getframe(1).f_lineno in follower.branching:
            follower.offsets.add(offset)
        return _monitoring.DISABLE
