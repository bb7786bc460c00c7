"""Reading a captured CUDA graph's nodes and edges from the driver."""

from __future__ import annotations

import ctypes
import struct
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any

from kernelwatch.fingerprints import driver
from kernelwatch.fingerprints.fingerprint import NotUnderstood

_KERNEL, _COPY, _FILL, _EMPTY = 0, 1, 2, 5
_OTHER_NODES = {3: "a host function", 4: "another graph", 10: "cudaMallocAsync", 13: "a condition"}
_HOST, _ARRAY = 1, 3
# Clusters, priorities, cache policies and the rest. Dependent launches show in the edges.
_LAUNCH_ATTRIBUTES = (1, 2, 4, 5, 8, 9, 10, 11, 14, 16)
# Registers, cache preference and the rest, less a limit that earlier launches may have raised.
_FUNCTION_ATTRIBUTES = [number for number in range(16) if number != 8]
_ARGUMENT_BUFFER, _BUFFER_SIZE = 1, 2


class _KernelParameters(ctypes.Structure):
    _fields_ = [
        ("function", c_void_p),
        ("shape", c_uint * 7),  # the grid, the block and the shared memory
        ("arguments", POINTER(c_void_p)),
        ("extra", POINTER(c_void_p)),
        ("kernel", c_void_p),
        ("context", c_void_p),
    ]


@dataclass(frozen=True)
class Function:
    name: str
    module: int
    attributes: tuple[int, ...]
    parameters: tuple[tuple[int, int], ...]  # each one's offset and size


@dataclass(frozen=True)
class Node:
    handle: int
    kind: str
    function: Function | None = None
    shape: tuple[int, ...] = ()
    attributes: bytes = b""
    arguments: tuple[bytes, ...] | None = ()  # None if they were passed in an unknown way
    addresses: tuple[int, ...] = ()  # of a copy or a fill


@dataclass(frozen=True)
class Graph:
    nodes: list[Node]
    edges: list[tuple[int, int, int]]  # from, to, and the kind of dependency


def read_graph(graph: int) -> Graph:
    handles = node_handles(graph)
    reader = _NodeReader()
    size = c_size_t()
    driver.call("cuGraphGetEdges_v2", graph, None, None, None, byref(size))
    tails, heads, kinds = ((c_uint64 * size.value)() for _ in range(3))
    if size.value:
        driver.call("cuGraphGetEdges_v2", graph, tails, heads, kinds, byref(size))
    place = {handle: index for index, handle in enumerate(handles)}
    edges = [(place[a], place[b], kind) for a, b, kind in zip(tails, heads, kinds, strict=True)]
    return Graph([reader.read(handle) for handle in handles], sorted(edges))


def node_handles(graph: int, start: int = 0) -> list[int]:
    """In the order in which they were captured."""
    size = c_size_t(node_count(graph))
    if size.value <= start:
        return []
    handles = (c_uint64 * size.value)()
    driver.call("cuGraphGetNodes", graph, handles, byref(size))
    return list(handles[start:])


def node_count(graph: int) -> int:
    size = c_size_t()
    driver.call("cuGraphGetNodes", graph, None, byref(size))
    return size.value


def graph_being_captured(stream: int) -> int:
    graph = c_uint64()
    driver.call("cuStreamGetCaptureInfo_v2", stream, byref(c_int()), None, byref(graph), None, None)
    return graph.value


class _NodeReader:
    def __init__(self) -> None:
        self._functions: dict[int, Function] = {}
        self._context = driver.get("cuCtxGetCurrent")

    def read(self, handle: int) -> Node:
        kind = c_int()
        driver.call("cuGraphNodeGetType", handle, byref(kind))
        if kind.value == _KERNEL:
            return self._kernel(handle)
        if kind.value == _COPY:
            return _copy(handle)
        if kind.value == _FILL:
            address, *shape = _fields("cuGraphMemsetNodeGetParams", handle, "<QQIIQQ")
            return Node(handle, "fill", shape=tuple(shape), addresses=(address,))
        if kind.value == _EMPTY:
            return Node(handle, "empty")
        what = _OTHER_NODES.get(kind.value, "an event or a semaphore from outside")
        raise NotUnderstood(f"its graph holds {what}")

    def _kernel(self, handle: int) -> Node:
        launch = _KernelParameters()
        driver.call("cuGraphKernelNodeGetParams_v2", handle, byref(launch))
        if launch.context not in (None, self._context):
            raise NotUnderstood("it launches a kernel in another CUDA context")
        key = launch.function or driver.get("cuKernelGetFunction", launch.kernel)
        if key not in self._functions:
            self._functions[key] = _function(key)
        function = self._functions[key]
        values = (ctypes.c_char * 64 * len(_LAUNCH_ATTRIBUTES))()
        for number, value in zip(_LAUNCH_ATTRIBUTES, values, strict=True):
            # A driver that does not know an attribute leaves it at zero.
            driver.attempt("cuGraphKernelNodeGetAttribute", handle, number, value)
        arguments = _arguments(launch, function)
        return Node(handle, "kernel", function, tuple(launch.shape), bytes(values), arguments)


def _function(handle: int) -> Function:
    name, offset, size = c_char_p(), c_size_t(), c_size_t()
    driver.call("cuFuncGetName", byref(name), handle)
    parameters = []
    for index in count():
        if driver.attempt("cuFuncGetParamInfo", handle, index, byref(offset), byref(size)):
            break
        parameters.append((offset.value, size.value))
    return Function(
        (name.value or b"").decode(),
        driver.get("cuFuncGetModule", handle),
        tuple(driver.get("cuFuncGetAttribute", number, handle) for number in _FUNCTION_ATTRIBUTES),
        tuple(parameters),
    )


def _arguments(launch: _KernelParameters, function: Function) -> tuple[bytes, ...] | None:
    if launch.arguments:
        starts = launch.arguments[: len(function.parameters)]
    elif not launch.extra:
        return None if function.parameters else ()
    else:
        keys = takewhile(lambda at: launch.extra[at], count(0, 2))
        options = {launch.extra[at]: launch.extra[at + 1] for at in keys}
        if options.keys() != {_ARGUMENT_BUFFER, _BUFFER_SIZE}:
            return None
        starts = [options[_ARGUMENT_BUFFER] + offset for offset, _ in function.parameters]
    sizes = (size for _, size in function.parameters)
    return tuple(map(ctypes.string_at, starts, sizes))


def _copy(handle: int) -> Node:
    # CUDA_MEMCPY3D: for each end its place, kind, host and device address, array and pitches.
    fields = _fields("cuGraphMemcpyNodeGetParams", handle, "<" + "4QI4x3Q8x2Q" * 2 + "3Q")
    ends = fields[:10], fields[10:20]
    if any(end[4] in (_HOST, _ARRAY) for end in ends):
        raise NotUnderstood("it copies to or from the host's memory or a CUDA array")
    shape = (*(number for end in ends for number in (*end[:4], *end[8:])), *fields[20:])
    return Node(handle, "copy", shape=shape, addresses=tuple(end[6] for end in ends))


def _fields(function: str, handle: int, layout: str) -> tuple[Any, ...]:
    buffer = ctypes.create_string_buffer(struct.calcsize(layout))
    driver.call(function, handle, buffer)
    return struct.unpack(layout, buffer.raw)
