"""Kinds of GPU work, each as base and as head have it. Run, it takes one side's fingerprints.

A function here takes whether it is head, and returns the call. Its mark says what comparing the
two sides must find: nothing, a part that differs, or words from why there is no fingerprint.
"""

import ctypes
import itertools
import os
import pickle
import sys
import traceback
from ctypes import c_float, c_size_t, c_void_p
from functools import cache
from pathlib import Path

import torch
import triton
import triton.language as tl
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

SIZE = 1 << 22
WORK = {}
UNSEEN = []  # keeps tensors alive that no call holds
# CUDA's numbers for launch attributes.
ACCESS_POLICY, COOPERATIVE, CLUSTER, DEPENDENT, PRIORITY = 1, 2, 4, 6, 8


def expect(finding, *, native=False, size=SIZE, reset=None):
    def register(make):
        WORK[make.__name__] = make
        make.finding, make.is_native, make.size, make.reset = finding, native, size, reset
        return make

    return register


same = expect(None)


@triton.jit
def add_kernel(x, y, addend, FACTOR: tl.constexpr):
    offsets = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(y + offsets, tl.load(x + offsets) * FACTOR + addend)


@triton.jit
def table_kernel(x, y, table, INDIRECT: tl.constexpr):
    """The table decides how long it takes, and has no bearing on what it writes."""
    offsets = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    if INDIRECT:
        table = tl.load(table).to(tl.pointer_type(tl.int32))
    for _ in range(tl.load(table)):
        tl.store(y + offsets, tl.load(x + offsets, volatile=True))


@triton.jit(do_not_specialize=["distance"])
def distance_kernel(x, y, distance: tl.int64):
    offsets = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    for _ in range(tl.load(x + distance).to(tl.int32)):
        tl.store(y + offsets, tl.load(x + offsets, volatile=True))


@triton.jit
def descriptor_kernel(source, y):
    tile = source.load([tl.program_id(0) * 16, 0])
    rows = tl.program_id(0) * 16 + tl.arange(0, 16)
    tl.store(y + rows[:, None] * 64 + tl.arange(0, 64)[None, :], tile)


@triton.jit
def peek_kernel(table, y):
    tl.store(y, tl.load(table + 128))


def add(x, addend=2.0, factor=1, y=None, blocks=None, **options):
    y = torch.empty_like(x) if y is None else y
    add_kernel[(blocks or len(x) // 1024,)](x, y, addend, factor, **options)
    return y


def repeat(x, table, indirect=False):
    y = torch.empty_like(x)
    table_kernel[(len(x) // 1024,)](x, y, table, indirect)
    return y


def counts(*values, device="cuda"):
    return torch.tensor(values, dtype=torch.int32, device=device)


def square(x):
    return x.view(2048, 2048)


def on_call(number, usual, unusual):
    calls = itertools.count(1)
    return lambda x: (unusual if next(calls) == number else usual)(x)


def through_descriptor(rows):
    from triton.tools.tensor_descriptor import TensorDescriptor

    def call(x):
        y = torch.empty(1024, 64, device="cuda")
        descriptor_kernel[(64,)](TensorDescriptor(x, [rows, 64], [64, 1], [16, 64]), y)
        return y

    return call


@cache
def library(addend=0):
    loaded = ctypes.CDLL(str(Path(sys.argv[2], f"native{addend}.so")))
    loaded.allocate.restype = loaded.make_texture.restype = c_void_p
    return loaded


def stream():
    return c_void_p(torch.cuda.current_stream().cuda_stream)


def native(x, *, shared=0, table=None, rounds=1, attribute=(0, 0), addend=0, blocks=None):
    y = torch.zeros_like(x) if blocks else torch.empty_like(x)
    shape = c_void_p(x.data_ptr()), c_void_p(y.data_ptr()), blocks or len(x) // 256, shared
    assert not library(addend).launch(*shape, c_void_p(table), rounds, *attribute, stream())
    return y


# The same work


@same
def triton_kernel(head):
    return add


@same
def comment_in_a_kernel(head):
    if head:

        @triton.jit
        def copy(x, y):
            # This moves the lines below.
            tl.store(y + tl.arange(0, 1024), tl.load(x + tl.arange(0, 1024)))
    else:

        @triton.jit
        def copy(x, y):
            tl.store(y + tl.arange(0, 1024), tl.load(x + tl.arange(0, 1024)))

    def call(x):
        copy[(1,)](x, y := x.new_empty(1024))
        return y

    return call


@same
def gluon_kernel(head):
    import triton.experimental.gluon.language as gl
    from triton.experimental import gluon

    globals()["gl"] = gl

    @gluon.jit
    def copy(x, y):
        offsets = gl.arange(0, 1024, gl.BlockedLayout([8], [32], [4], [0]))
        gl.store(y + offsets, gl.load(x + offsets))

    def call(x):
        copy[(1,)](x, y := x.new_empty(1024))
        return y

    return call


@same
def tma_descriptor(head):
    return through_descriptor(1024)


@same
def table_on_the_gpu(head):
    table = counts(1, 2)
    return lambda x: repeat(x, table)


@same
def cublas(head):
    return lambda x: (square(x) @ square(x), square(x).bfloat16() @ square(x).bfloat16().T)


@same
def elementwise_operators(head):
    return lambda x: (-x, x * 2 + x, x.half(), square(x).T.contiguous(), x.clone(), x.new_zeros(9))


@same
def reductions_and_sorts(head):
    return lambda x: (x.sum(), square(x).amax(1), square(x).topk(4), square(x).softmax(1))


@same
def joins_and_gathers(head):
    index = torch.arange(99, device="cuda")
    return lambda x: (torch.cat([x, x]), x[index], square(x).index_select(0, index))


@same
def attention(head):
    return lambda x: functional.scaled_dot_product_attention(*[x.half().view(8, 8, -1, 64)] * 3)


@same
def builds_of_cudnns_that_share_a_name(head):
    @sdpa_kernel(SDPBackend.CUDNN_ATTENTION)
    def attend(x):
        return functional.scaled_dot_product_attention(x, x, x, is_causal=True)

    short, long = (torch.ones(1, 8, n, 128, device="cuda").bfloat16() for n in (16, 4096))
    return lambda x: (attend(short), attend(long))


@same
def random_numbers(head):
    return lambda x: functional.dropout(x)


@same
def backward_pass(head):
    def call(x):
        leaf = square(x).detach().requires_grad_()
        return torch.autograd.grad(functional.silu(leaf @ leaf).sum(), leaf)

    return call


@same
def backward_pass_that_differs_when_watched(head):
    def call(x):
        leaf = square(x).detach().requires_grad_()
        return torch.autograd.grad(leaf.max(1).values.sum() + leaf.topk(2).values.sum(), leaf)

    return call


@same
def custom_operator(head):
    @torch.library.custom_op("catalogue::scaled", mutates_args=())
    def scaled(x: torch.Tensor) -> torch.Tensor:
        return add(x * 2)

    return scaled


@same
def update_in_place(head):
    return lambda x: add(x, y=x)


@same
def output_that_is_partly_written(head):
    return lambda x: add(x, blocks=1)[:1024]


@same
def inductor(head):
    # Unlike workers, these two processes share no autotuner's timings, and could choose apart.
    untuned = {"triton.autotune_pointwise": False}
    return torch.compile(
        lambda x: (square(x).sin() @ square(x)).relu(), dynamic=False, options=untuned
    )


@expect(None, native=True)
def extension(head):
    return native


# Other machine code


@expect("code")
def constant_of_a_kernel(head):
    return lambda x: add(x, factor=2 + head)


@expect("code")
def number_of_warps(head):
    return lambda x: add(x, num_warps=8 if head else 4)


@expect("code")
def added_copy(head):
    return lambda x: add(x.clone() if head else x)


@expect("code")
def fifth_call_of_the_graph(head):
    captured = on_call(5, add, lambda x: add(add(x) if head else x))
    return lambda x: (captured if torch.cuda.is_current_stream_capturing() else add)(x)


@expect("code", size=1 << 27)
def tenth_call_on_inputs_too_large_to_rotate(head):
    return on_call(10, add, lambda x: add(add(x) if head else x))


@expect("code", size=1 << 27, reset=torch.Tensor.zero_)
def tenth_call_of_a_case_that_is_reset(head):
    return on_call(10, add, lambda x: add(add(x) if head else x))


@expect("code")
def one_input_set(head):
    seen = {}
    return lambda x: add(add(x) if seen.setdefault(id(x), len(seen)) == 9 and head else x)


@expect("code")
def precision_of_products(head):
    def call(x):
        torch.set_float32_matmul_precision("high" if head else "highest")
        product = square(x) @ square(x)
        torch.set_float32_matmul_precision("highest")
        return product

    return call


@expect("code")
def compiled_expression(head):
    return torch.compile((lambda x: x.sin()) if head else (lambda x: x.cos()), dynamic=False)


@expect("code", native=True)
def extension_rebuilt(head):
    return lambda x: native(x, addend=2 if head else 1)


# Other launches


@expect("launches")
def grid(head):
    return lambda x: add(x, blocks=2 if head else 1)[:1024]


@expect("launches")
def side_stream(head):
    side = torch.cuda.Stream()

    def call(x):
        main = torch.cuda.current_stream()
        side.wait_stream(main)
        first = add(x)
        second = torch.empty_like(x)
        with torch.cuda.stream(side if head else main):
            add(x, y=second)
        main.wait_stream(side)
        return first, second

    return call


@expect("launches")
def length_of_a_copy(head):
    return lambda x: torch.empty_like(x)[: 2048 if head else 1024].copy_(x[: 1024 << head])[:1024]


@expect("launches", native=True)
def shared_memory(head):
    return lambda x: native(x, shared=1024 << head)


@expect("launches", native=True)
def cluster(head):
    return lambda x: native(x, attribute=(CLUSTER, 2 << head))


@expect("launches", native=True)
def dependent_launch(head):
    return lambda x: native(native(x), attribute=(DEPENDENT, head))


@expect("launches", native=True)
def cooperative_launch(head):
    return lambda x: native(x, attribute=(COOPERATIVE, head), blocks=8)


@expect("launches", native=True)
def priority(head):
    return lambda x: native(x, attribute=(PRIORITY, -head))


@expect("launches", native=True)
def cache_policy(head):
    return lambda x: native(x, attribute=(ACCESS_POLICY, 4096 << head))


@expect("launches", native=True)
def value_of_a_fill(head):
    def call(x):
        assert not library().fill(c_void_p(x.data_ptr()), head, stream())
        return x

    return call


@expect("launches", native=True)
def share_of_l1(head):
    assert not library().set_carveout(100 * head)
    return native


# Other arguments


@expect("arguments")
def number(head):
    return lambda x: add(x, 2.0 + head)


@expect("arguments")
def offset_into_an_input(head):
    return lambda x: add(x[4 * head :][: SIZE // 2])


@expect("arguments")
def buffer_that_is_used_twice(head):
    # Small, since a large one that is only read gets copies, which change the number of calls.
    first, second = torch.zeros(2, 2048, device="cuda"), torch.zeros(2, 2048, device="cuda")
    return lambda x: (add(first[0], 0.0, y=(first if head else second)[1]), add(x))[1]


@expect("arguments")
def shape_in_a_descriptor(head):
    return through_descriptor(1024 << head)


@expect("arguments")
def number_given_to_an_operator(head):
    return lambda x: (x * (2 + head), add(x))[1]


@expect("arguments")
def host_tensor_given_to_an_operator(head):
    factor = torch.tensor(2.0 + head)
    return lambda x: (x * factor, add(x))[1]


@expect("arguments")
def number_inside_a_custom_operator(head):
    @torch.library.custom_op("catalogue::shifted", mutates_args=())
    def shifted(x: torch.Tensor) -> torch.Tensor:
        return x + (1 + head)

    return shifted


@expect("arguments")
def number_in_a_backward_pass(head):
    class Scaled(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.clone())
        backward = staticmethod(lambda context, gradient: gradient * (2 + head))

    def call(x):
        leaf = x.detach().requires_grad_()
        return torch.autograd.grad(Scaled.apply(leaf), leaf, x)

    return call


@expect("arguments", native=True)
def field_of_a_struct(head):
    assert not library().set_carveout(-1)
    return lambda x: native(x, rounds=1 + head)


@expect("arguments", native=True)
def extension_behind_an_operator(head):
    override = torch.library.Library("aten", "IMPL")
    override.impl("frac", lambda x: native(x, rounds=1 + head), "CUDA")
    return lambda x, override=override: torch.frac(x)


@expect("differ")  # in its arguments or, if the distances happen to agree, in its data
def distance_to_another_allocation(head):
    table = torch.full((1,), 1.0 + head, device="cuda")

    def call(x):
        y = torch.empty_like(x)
        distance_kernel[(len(x) // 1024,)](x, y, (table.data_ptr() - x.data_ptr()) // 4)
        return y

    return call


# Other data


@expect("data")
def entry_of_a_table(head):
    table = counts(1 + head)
    return lambda x: repeat(x, table)


@expect("data")
def order_of_a_table(head):
    table = counts(2, 0, 1, 0) if head else counts(1, 0, 2, 0)
    return lambda x: repeat(x, table)


@expect("data")
def last_byte_of_a_large_table(head):
    table = torch.zeros((1 << 26) + 3, dtype=torch.uint8, device="cuda")
    table[0], table[-1] = 1, head
    return lambda x: repeat(x, table[:4].view(torch.int32))


@expect("data")
def table_given_to_an_operator(head):
    index = torch.arange(99, device="cuda") * (1 + head)
    return lambda x: (x[index], add(x))[1]


@expect("data")
def table_behind_a_pointer_in_memory(head):
    table = counts(1 + head)
    pointer = torch.tensor([table.data_ptr()], device="cuda")
    return lambda x, table=table: repeat(x, pointer, indirect=True)


@expect("data", native=True)
def constant_bank(head):
    assert not library().set_variables(c_float(head), c_float(0))
    return lambda x: native(x, rounds=0)


@expect("data", native=True)
def device_variable(head):
    assert not library().set_variables(c_float(0), c_float(head))
    return lambda x: native(x, rounds=0)


# Another result


@expect("result")
def shape_of_a_view(head):
    return lambda x: add(x).view(2 << head, -1)


@expect("result")
def strides_of_a_view(head):
    return lambda x: square(add(x)).T if head else square(add(x))


@expect("result")
def type_of_a_view(head):
    return lambda x: add(x).view(torch.int32 if head else torch.float32)


@expect("result")
def offset_of_a_view(head):
    return lambda x: add(x)[head:][:99]


@expect("result")
def order_of_outputs(head):
    return lambda x: [add(x), add(x, 3.0)][:: -1 if head else 1]


@expect("result")
def number_that_is_returned(head):
    return lambda x: {"data": add(x), "scale": 1.0 + head}


@expect("data")
def tensor_that_is_returned_untouched(head):
    scale = counts(head)
    return lambda x: (add(x), scale)


@expect("arguments")
def seed_of_the_generator(head):
    def call(x):
        if not torch.cuda.is_current_stream_capturing():
            torch.manual_seed(head)
        return functional.dropout(x)

    return call


@expect("outputs")
def eager_calls_alone(head):
    return lambda x: add(x, 2.0 + (head and not torch.cuda.is_current_stream_capturing()))


@expect("outputs")
def memory_beyond_a_table(head):
    blocks = sorted((torch.zeros(128, device="cuda") for _ in range(64)), key=torch.Tensor.data_ptr)
    pairs = itertools.pairwise(blocks)
    table, beyond = next((a, b) for a, b in pairs if b.data_ptr() - a.data_ptr() == 512)
    UNSEEN.append(beyond.fill_(head))

    def call(x):
        add_kernel[(1,)](x, y := x.new_empty(1024), 0.0, 1)
        peek_kernel[(1,)](table, y)
        return y

    return call


# What is not understood


@expect("pinned host memory")
def table_on_the_host(head):
    table = counts(1 + head, device="cpu").pin_memory()
    return lambda x: repeat(x, table)


@expect("host")
def copy_from_the_host(head):
    table = counts(1 + head, device="cpu").pin_memory()
    return lambda x: repeat(x, table.to("cuda", non_blocking=True))


@expect("torch did not allocate", native=True)
def memory_of_another_allocator(head):
    table = library().allocate(0)
    return lambda x: native(x, table=table)


@expect("torch did not allocate", native=True)
def managed_memory(head):
    table = library().allocate(1)
    return lambda x: native(x, table=table)


@expect("could not be identified", native=True)
def two_extensions_with_one_kernel_name(head):
    for addend in (1, 2):
        native(torch.zeros(256, device="cuda"), addend=addend)
    return lambda x: native(x, addend=1 + head)


@expect("a host function", native=True)
def host_function(head):
    return lambda x: (add(x), library().call_host(stream()))[0]


@expect("cannot be compared")
def function_that_is_returned(head):
    return lambda x: (add(x), lambda: head)


@same
def launch_that_is_returned(head):
    return lambda x: add_kernel[(len(x) // 1024,)](x, torch.empty_like(x), 2.0, 1)


# These last as long as the process.


@expect("context", native=True)
def part_of_l2_set_aside(head):
    assert not library().set_aside_l2(c_size_t(head << 22))
    return add


@expect("context", native=True)
def variable_that_steers_cuda(head):
    assert not library().set_aside_l2(c_size_t(0))
    os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = str(1 + head)
    return add


@expect("textures", native=True)
def texture(head):
    table = torch.full((256,), float(head), device="cuda")
    handle = c_void_p(library().make_texture(c_void_p(table.data_ptr())))

    def call(x, table=table):
        y = x.new_empty(256)
        assert not library().launch_fetch(handle, c_void_p(y.data_ptr()), stream())
        return add(x)

    return call


def fingerprint_of(make, head):
    from kernelwatch.fingerprints.taking import take_fingerprint
    from kernelwatch.timing.timers import build_timer
    from kernelwatch.timing.workload import Workload

    workload = Workload(lambda: torch.randn(make.size, device="cuda"), make(head), make.reset)
    return take_fingerprint(build_timer(workload))


if __name__ == "__main__":
    from kernelwatch.fingerprints.taking import start_watching

    side, folder = sys.argv[1], Path(sys.argv[2])
    start_watching()
    found = {}
    for name, make in WORK.items():
        print(name, flush=True)
        try:
            found[name] = fingerprint_of(make, int(side == "head"))
        except Exception:
            found[name] = traceback.format_exc()
        (folder / side).write_bytes(pickle.dumps(found))
