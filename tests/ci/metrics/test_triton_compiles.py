"""The probes of compiling, on Triton's real compiler."""

import pytest

pytest.importorskip("triton")

from support.triton_workers import Workers

MAIN = """
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from kernelwatch.measuring.calls import at_size
from kernelwatch.metrics import PROBED
from kernelwatch.metrics.subject import Subject
from kernelwatch.timing.workload import Workload
from kernelwatch.worker.probes import from_scratch

@triton.jit
def kernel(x, ROWS: tl.constexpr):
    tl.store(x, ROWS)

def probed(name, is_proof, rows=len):
    # Its figure, and how often the back end ran.
    workload = Workload(lambda: torch.zeros(16, 16), lambda x: kernel[(1,)](x, rows(x)))
    afresh = partial(from_scratch, Path(__file__).parent, nullcontext, is_proof)
    sizes = partial(at_size, workload)
    subject = Subject(workload, lambda _: None, sizes, nullcontext, afresh, is_proof=is_proof)
    (kind,), before = [kind for kind in PROBED if kind.name == name], len(seen.back_ends)
    return sum(list(kind.probe(subject))[-1].parts.values()), len(seen.back_ends) - before
"""


def test_a_screen_counts_the_seconds_of_an_earlier_compile_and_a_proof_compiles(
    tmp_path, monkeypatch
):
    slowly = """
backend = triton.backends.backends["nvidia"].compiler
def slowly(*given, real=backend.make_cubin):
    end = time.process_time() + 0.5
    while time.process_time() < end:
        pass
    return real(*given)
backend.make_cubin = slowly
result = probed("first_call", False)
"""
    work = Workers(tmp_path, monkeypatch)
    first = work({"main.py": MAIN + slowly})
    later = 'result = probed("first_call", False), probed("first_call", True)'
    screen, proof = work({"main.py": MAIN + later})
    assert (first[1], screen[1], proof[1]) == (1, 0, 1) and min(first[0], screen[0]) >= 0.5


def test_a_screen_does_not_compile_every_size_of_a_run_that_plainly_will(tmp_path, monkeypatch):
    asked = """
in_buckets = probed("compiles", False, lambda x: -(len(x) // 256))
result = probed("compiles", False), probed("compiles", True), in_buckets
"""
    screen, proof, in_buckets = Workers(tmp_path, monkeypatch)({"main.py": MAIN + asked})
    assert screen == (12, 7) and proof[1] == 8 and in_buckets[0] == 3


WIDENED = """
from kernelwatch.metrics.compiles import fp64_arithmetic_in

@triton.jit
def widened(x, factor):
    tl.store(x, tl.load(x) * factor + 1)

@triton.jit
def pinned(x, factor):
    tl.store(x, tl.load(x) * factor.to(tl.float32) + 1)

types = {"x": "*fp32", "factor": "fp64"}
sources = [triton.compiler.ASTSource(kernel, types) for kernel in (widened, pinned)]
result = list(fp64_arithmetic_in(map(triton.compile, sources)))
"""


def test_a_kernel_that_an_fp64_argument_widens_is_named(tmp_path, monkeypatch):
    assert Workers(tmp_path, monkeypatch)({"main.py": WIDENED}) == [("widened", "`widened`")]
