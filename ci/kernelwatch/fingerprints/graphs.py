"""Reading a captured CUDA graph's nodes and edges from the driver."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p, cast
from dataclasses import dataclass
from itertools import count, product, takewhile
from typing import Any

from kernelwatch.fingerprints import driver
from kernelwatch.fingerprints.fingerprint import NotUnderstood

_OTHER_NODES = {
    "HOST": "a host function",
    "GRAPH": "another graph",
    "MEM_ALLOC": "cudaMallocAsync",
    "CONDITIONAL": "a condition",
}
# Every attribute counts, and the driver may know more of them than the bindings: CUDA 13.5 has 19.
_FEWEST_ATTRIBUTES = 19
# Dependent launches show in the edges, and the rest of these are handles.
_IGNORED_LAUNCH_ATTRIBUTES = ("IGNORE", "SERIALIZATION", "EVENT", "UPDATABLE_KERNEL_NODE")
# Earlier launches may have raised this limit.
_IGNORED_FUNCTION_ATTRIBUTES = ("MAX_DYNAMIC_SHARED_SIZE_BYTES",)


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
        self._context, self._cuda = driver.get("cuCtxGetCurrent"), driver.bindings()
        self._kinds = {int(k): k.name.partition("_TYPE_")[2] for k in self._cuda.CUgraphNodeType}
        self._attributes = _numbers(self._cuda.CUlaunchAttributeID, _IGNORED_LAUNCH_ATTRIBUTES)

    def read(self, handle: int) -> Node:
        number = c_int()
        driver.call("cuGraphNodeGetType", handle, byref(number))
        match kind := self._kinds.get(number.value, ""):
            case "KERNEL":
                return self._kernel(handle)
            case "MEMCPY":
                return _copy(handle)
            case "MEMSET":
                fill = self._cuda.CUDA_MEMSET_NODE_PARAMS()
                driver.call("cuGraphMemsetNodeGetParams", handle, fill.getPtr())
                shape = fill.pitch, fill.value, fill.elementSize, fill.width, fill.height
                return Node(handle, "fill", shape=shape, addresses=(int(fill.dst),))
            case "EMPTY":
                return Node(handle, "empty")
        what = _OTHER_NODES.get(kind, "an event or a semaphore from outside")
        raise NotUnderstood(f"its graph holds {what}")

    def _kernel(self, handle: int) -> Node:
        launch = self._cuda.CUDA_KERNEL_NODE_PARAMS()
        driver.call("cuGraphKernelNodeGetParams_v2", handle, launch.getPtr())
        if int(launch.ctx) not in (0, self._context):
            raise NotUnderstood("it launches a kernel in another CUDA context")
        key = int(launch.func) or driver.get("cuKernelGetFunction", int(launch.kern))
        if key not in self._functions:
            self._functions[key] = _function(key)
        function = self._functions[key]
        values = (ctypes.c_char * 64 * len(self._attributes))()
        for number, value in zip(self._attributes, values, strict=True):
            # A driver that does not know an attribute leaves it at zero.
            driver.attempt("cuGraphKernelNodeGetAttribute", handle, number, value)
        sizes = (
            getattr(launch, f"{part}Dim{axis}") for part in ("grid", "block") for axis in "XYZ"
        )
        shape = (*sizes, launch.sharedMemBytes)
        return Node(handle, "kernel", function, shape, bytes(values), _arguments(launch, function))


def _numbers(attributes: Any, ignored: tuple[str, ...]) -> list[int]:
    left_out = {int(each) for each in attributes if each.name.endswith(ignored)}
    return [n for n in range(max(_FEWEST_ATTRIBUTES, max(attributes) + 1)) if n not in left_out]


def _function(handle: int) -> Function:
    name, offset, size = c_char_p(), c_size_t(), c_size_t()
    driver.call("cuFuncGetName", byref(name), handle)
    parameters = []
    for index in count():
        if driver.attempt("cuFuncGetParamInfo", handle, index, byref(offset), byref(size)):
            break
        parameters.append((offset.value, size.value))
    numbers = _numbers(driver.bindings().CUfunction_attribute, _IGNORED_FUNCTION_ATTRIBUTES)
    values = [c_int() for _ in numbers]
    for number, value in zip(numbers, values, strict=True):
        driver.attempt("cuFuncGetAttribute", byref(value), number, handle)
    module, attributes = driver.get("cuFuncGetModule", handle), tuple(v.value for v in values)
    return Function((name.value or b"").decode(), module, attributes, tuple(parameters))


def _arguments(launch: Any, function: Function) -> tuple[bytes, ...] | None:
    cuda = driver.bindings()
    pointers, extra = (cast(at, POINTER(c_void_p)) for at in (launch.kernelParams, launch.extra))
    if pointers:
        starts = pointers[: len(function.parameters)]
    elif not extra:
        return None if function.parameters else ()
    else:
        options = {extra[at]: extra[at + 1] for at in takewhile(extra.__getitem__, count(0, 2))}
        buffer = options.pop(cuda.CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, None)
        if not buffer or options.keys() != {cuda.CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT}:
            return None
        starts = [buffer + offset for offset, _ in function.parameters]
    sizes = (size for _, size in function.parameters)
    return tuple(map(ctypes.string_at, starts, sizes))


def _copy(handle: int) -> Node:
    copy = driver.bindings().CUDA_MEMCPY3D()
    driver.call("cuGraphMemcpyNodeGetParams", handle, copy.getPtr())
    if any(
        end.name.endswith(("HOST", "ARRAY")) for end in (copy.srcMemoryType, copy.dstMemoryType)
    ):
        raise NotUnderstood("it copies to or from the host's memory or a CUDA array")
    fields = product(("src", "dst"), ("XInBytes", "Y", "Z", "LOD", "Pitch", "Height"))
    ends = (getattr(copy, end + field) for end, field in fields)
    shape = (*ends, copy.WidthInBytes, copy.Height, copy.Depth)
    return Node(handle, "copy", shape=shape, addresses=(int(copy.srcDevice), int(copy.dstDevice)))
