"""Keeping each of a graph's calls from starting before the one ahead of it has ended.

A kernel with programmatic dependent launch would overlap its own copies, which no caller has.
Within one call such overlaps are real, and stay.
"""

import ctypes
from bisect import bisect_right
from ctypes import byref, c_int, c_size_t, c_uint64
from functools import cache
from typing import Any

import torch


class CallBounds:
    def __init__(self) -> None:
        self._ends: list[int] = []  # the count of nodes after each call
        self._graph = c_uint64()

    def mark(self) -> None:
        """After each captured call."""
        stream, count = c_uint64(torch.cuda.current_stream().cuda_stream), c_size_t()
        outputs = byref(c_int()), None, byref(self._graph), None, None
        if self._graph or _call("cuStreamGetCaptureInfo_v2", stream, *outputs):
            _call("cuGraphGetNodes", self._graph, None, byref(count))
            self._ends.append(count.value)

    def separate(self) -> None:
        """For a graph that has been kept, before it is instantiated."""
        graph, count = self._graph, c_size_t()
        if not (self._ends and _call("cuGraphGetEdges_v2", graph, None, None, None, byref(count))):
            return
        tails, heads, kinds = ((c_uint64 * count.value)() for _ in range(3))
        if count:
            _call("cuGraphGetEdges_v2", graph, tails, heads, kinds, byref(count))
        if not any(kinds):
            return
        nodes = (c_uint64 * self._ends[-1])()
        _call("cuGraphGetNodes", graph, nodes, byref(c_size_t(len(nodes))))
        call_of = {node: bisect_right(self._ends, place) for place, node in enumerate(nodes)}
        for tail, head, kind in zip(tails, heads, kinds, strict=True):
            if kind and call_of.get(tail) != call_of.get(head):
                edge, one = (graph, byref(c_uint64(tail)), byref(c_uint64(head))), c_size_t(1)
                is_removed = _call(
                    "cuGraphRemoveDependencies_v2", *edge, byref(c_uint64(kind)), one
                )
                if not (is_removed and _call("cuGraphAddDependencies_v2", *edge, None, one)):
                    raise RuntimeError("The driver would not keep the graph's calls apart.")


def _call(name: str, *arguments: Any) -> bool:
    """False where the driver lacks it, and so has no such overlaps either."""
    function = getattr(_driver(), name, None)
    return function is not None and not function(*arguments)


@cache
def _driver() -> ctypes.CDLL | None:
    return ctypes.CDLL("libcuda.so.1") if torch.version.cuda else None
