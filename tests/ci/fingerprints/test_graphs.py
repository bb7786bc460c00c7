"""Reading nodes from a stand-in for the driver, which writes the layouts of cuda.h."""

import ctypes
import struct
import sys

import pytest
import torch

from kernelwatch.fingerprints import driver, taking
from kernelwatch.fingerprints.fingerprint import NotUnderstood
from kernelwatch.fingerprints.graphs import read_graph

KERNEL, COPY, FILL, HOST_FUNCTION = range(4)
ARGUMENT = ctypes.create_string_buffer(b"12345678")
POINTERS = (ctypes.c_void_p * 1)(ctypes.addressof(ARGUMENT))
EXTRA = (ctypes.c_void_p * 5)(1, ctypes.addressof(ARGUMENT), 2, 8, 0)


def launch(pointers=POINTERS, extra=None):
    addresses = (ctypes.addressof(each) if each else 0 for each in (pointers, extra))
    return struct.pack("<Q7I4x4Q", 9, *range(1, 8), *addresses, 0, 0)


@pytest.fixture
def node(monkeypatch):
    def read(kind, parameters=b"", launch_attribute=None, function_attribute=None):
        def attempt(name, *given):
            match name.removeprefix("cu").removesuffix("_v2"), given:
                case "GraphGetNodes", (_, _, size):
                    size._obj.value = 1
                case "GraphNodeGetType", (_, number):
                    number._obj.value = kind
                case "GraphKernelNodeGetAttribute", (_, number, value):
                    value[0] = number == launch_attribute
                case "FuncGetAttribute", (value, number, _):
                    value._obj.value = number == function_attribute
                case "FuncGetParamInfo", (_, index, _, size):
                    size._obj.value = 8
                    return index
                case function, (_, address) if function.endswith("GetParams"):
                    ctypes.memmove(address, parameters, len(parameters))
            return 0

        monkeypatch.setattr(driver, "attempt", attempt)
        return read_graph(1).nodes[0]

    return read


@pytest.mark.parametrize("parameters", [launch(), launch(None, EXTRA)], ids=["pointers", "buffer"])
def test_a_kernel_has_its_shape_and_its_arguments(node, parameters):
    kernel = node(KERNEL, parameters)
    assert (kernel.shape, kernel.arguments) == (tuple(range(1, 8)), (b"12345678",))


@pytest.mark.parametrize(
    ("kind", "ignored"),
    [("launch_attribute", [0, 6, 7, 12, 13]), ("function_attribute", [8])],
)
def test_every_attribute_counts_even_one_newer_than_the_bindings(node, kind, ignored):
    plain = node(KERNEL, launch())
    assert [n for n in range(19) if node(KERNEL, launch(), **{kind: n}) == plain] == ignored


def test_copies_and_fills_have_their_shapes_and_addresses(node):
    def copy(source_kind):
        ends = (1, 2, 3, 4, source_kind, 0, 100, 0, 5, 6), (7, 8, 9, 10, 2, 0, 200, 0, 11, 12)
        packed = b"".join(struct.pack("<4QI4x3Q8x2Q", *end) for end in ends)
        return node(COPY, packed + struct.pack("<3Q", 13, 14, 15))

    assert (copy(2).shape, copy(2).addresses) == (tuple(range(1, 16)), (100, 200))
    fill = node(FILL, struct.pack("<QQIIQQ", 100, *range(1, 6)))
    assert (fill.shape, fill.addresses) == (tuple(range(1, 6)), (100,))
    with pytest.raises(NotUnderstood, match="the host's memory"):
        copy(1)
    with pytest.raises(NotUnderstood, match="a host function"):
        node(HOST_FUNCTION)


def test_without_the_bindings_there_is_no_fingerprint_and_a_reason(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(taking, "cuda_in_use", lambda: False)
    monkeypatch.setattr(taking, "_modules", None)
    driver.bindings.cache_clear()
    taking.start_watching()
    fingerprint = taking.take_fingerprint(object.__new__(taking.GraphTimer))
    assert fingerprint.unknown == f"cuda-bindings is not installed for {sys.executable}"
