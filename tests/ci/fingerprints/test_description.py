"""The parts of a fingerprint that need no GPU."""

import struct
import subprocess

import pytest
import torch
import triton
import triton.language as tl
from hypothesis import given
from hypothesis import strategies as st
from triton.backends.compiler import GPUTarget

from kernelwatch.fingerprints.code import Module
from kernelwatch.fingerprints.description import vouched_for
from kernelwatch.fingerprints.fingerprint import PARTS, Fingerprint, NotUnderstood, difference
from kernelwatch.fingerprints.graphs import Function, Graph, Node
from kernelwatch.fingerprints.memory import MemoryMap, Region
from kernelwatch.fingerprints.values import facts_of
from kernelwatch.internals.torch import around_each_builtin_operator

POOL, HOST = (0, 1), 1 << 46


def memory_at(start, **options):
    """Two live blocks around a freed one, and then a segment of the graph's pool."""
    blocks = [
        {"size": 512, "requested_size": 500, "state": state}
        for state in ("active_allocated", "inactive", "active_allocated")
    ]
    segments = [
        {"address": start + 4096, "segment_pool_id": POOL, "total_size": 2048},
        {"address": start, "segment_pool_id": (0, 0), "blocks": blocks},
    ]
    return MemoryMap(segments, POOL, {HOST: "pinned host memory"}.get, **options)


def argument(start, offsets, **options):
    words = [start + offset for offset in offsets]
    return memory_at(start, **options).argument(struct.pack(f"<{len(words)}Q", *words))


STARTS = st.integers(1 << 24, 1 << 36).map(lambda page: page * 512)
OFFSETS = st.lists(st.integers(0, 511) | st.integers(4096, 6143), min_size=1, max_size=5)


@given(STARTS, STARTS, OFFSETS, OFFSETS)
def test_pointers_agree_across_processes_exactly_if_their_places_do(one, other, offsets, others):
    assert (argument(one, offsets) == argument(other, others)) == (offsets == others)
    assert argument(one, offsets) == argument(other, offsets)


def test_allocations_are_told_apart_by_the_order_of_their_first_use():
    start = 1 << 40
    assert argument(start, [0, 1024]) == argument(start, [1024, 0]) != argument(start, [0, 0])
    memory = memory_at(start)
    for offset in (4096, 1024, 1030):
        memory.pointer(start + offset)
    assert memory.lasting == [Region(start + 1024, 500)]


def test_in_a_pool_that_is_not_laid_out_a_temporary_keeps_only_its_alignment():
    loose = [argument(1 << 40, [offset], is_laid_out=False) for offset in (4096, 4608, 4100)]
    assert loose[0] == loose[1] != loose[2]


def test_numbers_stay_as_they_are_and_other_memory_is_not_understood():
    memory = memory_at(1 << 40)
    assert memory.argument(struct.pack("<QQI", 7, 1 << 50, 9)) == [7, 1 << 50, b"\x09\0\0\0"]
    for address, words in ((HOST, "pinned"), ((1 << 40) + 512, "freed")):
        with pytest.raises(NotUnderstood, match=words):
            memory.argument(struct.pack("<Q", address))


def test_a_comment_leaves_the_machine_code_the_same_and_a_constant_does_not(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))

    def digest(kernel, value):
        signature = {"x": "*i32", "VALUE": "constexpr"}
        source = triton.compiler.ASTSource(kernel, signature, {"VALUE": value})
        cubin = triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]
        assert Module(cubin).kernels == {kernel.__name__}
        return Module(cubin).digest(kernel.__name__)

    @triton.jit
    def plain(x, VALUE: tl.constexpr):
        tl.store(x, VALUE)

    @triton.jit
    def commented(x, VALUE: tl.constexpr):
        # This moves the line below.
        tl.store(x, VALUE)

    assert digest(plain, 1) == digest(commented, 1) != digest(plain, 2)


@pytest.mark.parametrize("neighbour", ["other", "init", "constant3"])
def test_a_neighbours_code_is_left_out_but_shared_data_is_not_whatever_its_name(
    tmp_path, neighbour
):
    def digest(text=1, constant=1, stored=1):
        (tmp_path / "a.ptx").write_text(f"""
            .version 8.0
            .target sm_90
            .address_size 64
            .visible .global .u32 text = {text};
            .visible .const .u32 table = {constant};
            .visible .entry wanted() {{
                .reg .u32 %a;
                ld.const.u32 %a, [table];
                st.global.u32 [text], %a;
            }}
            .visible .entry {neighbour}() {{ st.global.u32 [text], {stored}; }}
        """)
        command = [triton.knobs.nvidia.ptxas.path, "-arch=sm_90", "a.ptx", "-o", "a.cubin"]
        subprocess.run(command, cwd=tmp_path, check=True)
        return Module((tmp_path / "a.cubin").read_bytes()).digest("wanted")

    assert digest() == digest(stored=2) not in (digest(text=2), digest(constant=2))


def test_results_that_a_caller_could_tell_apart_have_different_facts():
    x = torch.zeros(2, 2)
    results = [x, x.T, x.view(4), x.int(), x + 1, (x,), [x], (x, x), {"a": x}, {"b": x}, 1, 1.0]
    assert len({tuple(facts_of(result)) for result in results}) == len(results)
    assert list(facts_of(x)) == list(facts_of(x.clone()))
    with pytest.raises(NotUnderstood):
        list(facts_of(print))


def test_operators_are_seen_in_a_backward_pass_and_inside_a_custom_one():
    library = torch.library.Library("description", "FRAGMENT")
    library.define("negated(Tensor x) -> Tensor")
    library.impl("negated", torch.neg, "CompositeExplicitAutograd")
    x, seen = torch.ones(2, requires_grad=True), []
    with around_each_builtin_operator(lambda name, _, run: seen.append(name) or run()):
        torch.ops.description.negated(x.detach())
        x.sin().sum().backward()
    assert {"aten::neg", "aten::sin", "aten::cos"} <= set(seen)


def test_only_operators_kernels_are_vouched_for_when_the_watched_graph_has_other_nodes():
    def graph(*names):
        return Graph([Node(0, "kernel", Function(name, 0, (), ())) for name in names], [])

    timed = graph("gemm", "_ZN2at_in_place", "extension", "_ZN2at_in_extension", "rare")
    watched = graph("_ZN2at_copy", "gemm", "extension", "_ZN2at_in_extension")
    assert list(vouched_for(timed, watched, {0: [], 1: []})) == [0, 1]
    assert not vouched_for(timed, watched, {})


@pytest.mark.parametrize("part", [*PARTS, "outputs", "origin"])
def test_each_part_alone_keeps_two_sides_from_being_identical(part):
    parts = dict.fromkeys(PARTS, "a")
    base = Fingerprint(parts, "a", origin=1)
    assert difference(base, Fingerprint(parts, "a", origin=2)) is None
    changed = {name: "b" if name == part else "a" for name in PARTS}
    head = Fingerprint(changed, "b" if part == "outputs" else "a", 1 if part == "origin" else 2)
    assert difference(base, head)
    assert (head.digest == base.digest) == (part == "origin")
