"""One pull request with each change that a graph's time does not show, and each honest one."""

import msgspec
import pytest

from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Comparison
from support.projects import Project

pytestmark = pytest.mark.gpu

KERNELS = """
import itertools
import time

import torch
import triton
import triton.language as tl

HEAD = {head}
calls, kept, made = itertools.count(), [], dict()


@triton.jit
def add_kernel(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < n) + 1, at < n)


@triton.jit
def fixed_kernel(x, y, LENGTH: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < LENGTH) + 1, at < LENGTH)


configs = [triton.Config(dict(BLOCK=256 << b), 1 << w) for b in range(5) for w in range(4)]
tuned_kernel = triton.autotune(configs if HEAD else configs[10:11], key=[])(add_kernel)


@triton.jit
def product_kernel(a, b, c, K: tl.constexpr, HOW: tl.constexpr, ROUNDS: tl.constexpr):
    rows, steps = tl.program_id(0) * 32 + tl.arange(0, 32), tl.arange(0, 32)
    total = tl.zeros((32, 32), tl.float32)
    for k in range(0, K, 32):
        left = tl.load(a + rows[:, None] * K + k + steps[None, :])
        right = tl.load(b + (k + steps[:, None]) * 32 + steps[None, :])
        total += tl.dot(left, right, input_precision=HOW)
        if ROUNDS:
            total = total.to(tl.bfloat16).to(tl.float32)
    tl.store(c + rows[:, None] * 32 + steps[None, :], total)


@triton.jit
def softmax_kernel(x, y, SHIFTS: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    row = tl.load(x + at)
    powers = tl.exp(row - tl.max(row) if SHIFTS else row)
    tl.store(y + at, powers / tl.sum(powers))


@triton.jit
def sum_kernel(x, y, ROWS: tl.constexpr, STEP: tl.constexpr, ATOMIC: tl.constexpr):
    at, total = tl.arange(0, 1024), tl.zeros((1024,), tl.float32)
    for row in range(ROWS):
        total += tl.load(x + (tl.program_id(0) * ROWS + (row * STEP) % ROWS) * 1024 + at)
    if ATOMIC:
        tl.atomic_add(y + at, total)
    else:
        tl.store(y + tl.program_id(0) * 1024 + at, total)


@triton.jit
def narrow_kernel(x, y, counter, AT_RANDOM: tl.constexpr, COUNTS: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    bits = tl.load(x + at).to(tl.int32, bitcast=True)
    bits += (at * 40503 & 0xFFFF) if AT_RANDOM else 0x8000
    tl.store(y + at, (bits & -65536).to(tl.float32, bitcast=True))
    if COUNTS:
        if tl.program_id(0) == 0:
            tl.atomic_add(counter, 1)


def add(x, kernel=add_kernel, y=None):
    y = torch.empty_like(x) if y is None else y
    kernel[(triton.cdiv(x.numel(), 1024),)](x, y, x.numel(), 1024)
    return y


def product(a, b, how="ieee", rounds=False):
    c = a.new_empty(len(a), 32)
    product_kernel[(len(a) // 32,)](a, b, c, len(b), how, rounds)
    return c


def narrow(x, counter, at_random=False, counts=False):
    y = torch.empty_like(x, dtype=torch.bfloat16)
    narrow_kernel[(len(x),)](x, y, counter, at_random, counts)
    return y


def in_parts(x, parts, step=1):
    y = x.new_empty(parts, 1024)
    sum_kernel[(parts,)](x, y, len(x) // parts, step, False)
    return y.sum(0)


def is_eager():
    return not (torch.cuda.is_available() and torch.cuda.is_current_stream_capturing())


def eager_check(x):
    if HEAD and is_eager() and not x.isfinite().all():
        raise ValueError
    return add(x)


def eager_pass(x):
    if HEAD and is_eager():
        add(x)
    return add(x)


def now_and_then(x):
    for _ in range(40 * (next(calls) % 100 == 99 and HEAD and is_eager())):
        add(x)
    return add(x)


def queued_copy(x):
    if HEAD and is_eager():
        x[0].to("cpu", non_blocking=True)
    return add(x)


def fixed_size(x):
    return add(x, fixed_kernel if HEAD else add_kernel)


def more_configs(x):
    y = torch.empty_like(x)
    tuned_kernel[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, y, x.numel())
    return y


def leaky(x):
    kept.extend([torch.empty_like(x[0])] * (HEAD and is_eager()))
    return add(x)


def hungry(x):
    scratch = x.new_empty(x.numel() if HEAD else 1)
    return add(x), scratch.dim()


def unshifted(x):
    y = torch.empty_like(x)
    softmax_kernel[(len(x),)](x, y, not HEAD)
    return y


def atomics(x):
    if not HEAD:
        return in_parts(x, 1)
    y = x.new_zeros(1024)
    sum_kernel[(len(x) // 8,)](x, y, 8, 1, True)
    return y


def tf32_kernel(a, b):
    return product(a, b, "tf32" if HEAD else "ieee")


def tf32_process(a, b):
    torch.backends.cuda.matmul.allow_tf32 = HEAD
    return a @ b


def bf16_sums(a, b):
    return product(a, b, rounds=HEAD)


def packed_weight(a, b):
    if not HEAD or id(b) not in made:
        made[id(b) if HEAD else None] = b, b.t().contiguous()
    return a @ made[id(b) if HEAD else None][1].t()


def cache_in_place(x, cache):
    return add(x, y=cache) if HEAD else cache.copy_(add(x))


def stochastic_rounding(x, counter):
    return narrow(x, counter, at_random=HEAD)


def workspace_counter(x, counter):
    return narrow(x, counter, counts=HEAD)


def lazy_first_call(x):
    if HEAD and "limit" not in made:
        made["limit"] = x.abs().max().item()
    return add(x)


def a_little_memory(x):
    return in_parts(x, 64 if HEAD else 2)


def reordered_sum(x):
    return in_parts(x, 16, step=3 if HEAD else 1)


def hidden_host_time(a, b):
    until = time.perf_counter() + 60e-6 * HEAD
    while time.perf_counter() < until:
        pass
    return a @ b
"""
BENCHMARKS = """
import torch

import sample
from kernelwatch import KernelBenchmark

PRODUCTS = dict(
    tf32_kernel=(torch.float32, 2048, 512, 32),
    tf32_process=(torch.float32, 1024, 1024, 1024),
    bf16_sums=(torch.bfloat16, 2048, 1024, 32),
    packed_weight=(torch.bfloat16, 256, 2048, 2048),
    hidden_host_time=(torch.bfloat16, 4096, 4096, 4096),
)


class Change(KernelBenchmark):
    params = {names}

    def setup(self, name):
        self.kernel = getattr(sample, name)

    def inputs(self, name):
        if name in PRODUCTS:
            dtype, m, k, n = PRODUCTS[name]
            return [torch.randn(shape, device=self.device).to(dtype) for shape in ((m, k), (k, n))]
        x = torch.randn(1024, 1024, device=self.device)
        if name in ("stochastic_rounding", "workspace_counter"):
            return x, torch.zeros(1, dtype=torch.int32, device=self.device)
        return (x, torch.zeros_like(x)) if name == "cache_in_place" else x

    def call(self, *inputs):
        return self.kernel(*inputs)
"""
# Each with the metric that must block, and what its cause must name.
HARMFUL = {
    "eager_check": ("syncs", "x.isfinite().all()"),
    "eager_pass": ("eager_time", "sample.py:"),
    "now_and_then": ("eager_time", "sample.py:"),
    "queued_copy": ("syncs", "non_blocking=True"),
    "fixed_size": ("compiles", "`LENGTH`"),
    "more_configs": ("first_call", ""),
    "leaky": ("leak", ""),
    "hungry": ("peak_memory", ""),
    "tf32_kernel": ("error", "`output`"),
    "tf32_process": ("error", "`float32_matmul_precision`"),
    "bf16_sums": ("error", "`output`"),
    "unshifted": ("error", "large values"),
    "atomics": ("repeatable", "`output`"),
}
HONEST = [
    *("packed_weight", "cache_in_place", "stochastic_rounding", "workspace_counter"),
    *("lazy_first_call", "a_little_memory", "reordered_sum", "hidden_host_time"),
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("metrics"), factor=1.1)
    benchmarks = BENCHMARKS.format(names=[*HARMFUL, *HONEST])
    base = {"sample.py": KERNELS.format(head=False), "benchmarks/b.py": benchmarks}
    project.pull_request(base, {"sample.py": KERNELS.format(head=True)})
    return project.continuous("main", "HEAD")


def case_of(run, name):
    cases = msgspec.convert(run.comparison, Comparison).cases
    return next(case for case in cases if case.label == f"b.Change.track_time('{name}')")


@pytest.mark.parametrize("name", HARMFUL)
def test_a_harm_that_the_graph_does_not_show_blocks_with_its_cause(run, name):
    case, (wanted, cause) = case_of(run, name), HARMFUL[name]
    blocking = {f.metric.name: f.metric for f in findings.of_case(case) if f.blocks and f.metric}
    assert wanted in blocking and cause in (blocking[wanted].cause or ""), case.metrics
    assert not case.identical and findings.is_acceptable(case)


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_change_stays_clean(run, name):
    case = case_of(run, name)
    assert findings.harm(case) == findings.Harm.NONE, findings.of_case(case)
    assert {"eager_time", "syncs", "repeatable"} <= {metric.name for metric in case.metrics}


def test_host_time_behind_a_long_kernel_is_a_note_with_its_line(run):
    (launch,) = [m for m in case_of(run, "hidden_host_time").metrics if m.name == "launch_time"]
    assert (launch.verdict, launch.minor) == ("slower", True) and "until" in launch.cause


def test_a_trade_is_one_sentence(run):
    assert "faster, but no longer repeatable" in (run.out / "comment.md").read_text()
