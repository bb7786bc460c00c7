"""What the tracer sees of a small project that is imported into this process."""

import builtins
import importlib
import runpy
import shutil
import sys
import textwrap
import zlib

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.tracing.trace import Lines
from kernelwatch.tracing.tracer import Tracer

SOURCE = textwrap.dedent("""\
    import functools, pathlib, torch, triton, triton.language as tl

    @functools.cache
    def choose():
        return pathlib.Path(__file__).with_name("table.txt").read_text()  # cached

    def guarded(function):
        return functools.wraps(function)(lambda *args: function(*args))

    def make_scaler():
        factor = 2  # factory

        def scale(x):
            return x * factor  # closure

        return guarded(scale)

    def launch(x):
        choose()
        if x.numel() > 4:
            return x + 1  # large
        return x + 2  # small

    def either(names):
        for name in names:
            found = getattr(functools, name) if name else ALONE  # either
        return found

    def member(module, name):
        return getattr(module, name)

    ALONE = 1

    def around(work):
        work()
        return 1  # resumed

    @guarded
    def make_inputs():
        return torch.ones(2)  # inputs

    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)

        @staticmethod
        def backward(ctx, grad):
            return 2 * grad  # backward

    class Packed(torch.Tensor):
        def __init__(self, size):
            self.count = 2 * size

        def numel(self):
            return self.count

    @triton.jit
    def kernel(x, FAST: tl.constexpr):
        if FAST:
            tl.store(x, 1.0)  # fast
        else:
            tl.store(x, tl.sin(tl.load(x)))  # slow
""")


def marks(lines):
    numbered = enumerate(SOURCE.splitlines(), 1)
    return {
        text.split("# ")[1] for n, text in numbered if "# " in text and lines.has("traced.py", n)
    }


@pytest.fixture
def tracer(tmp_path, monkeypatch):
    (tmp_path / "traced.py").write_text(SOURCE)
    (tmp_path / "table.txt").write_text("1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path.with_suffix(".cache")))
    tracer = Tracer()
    tracer.start(str(tmp_path), [str(tmp_path)])
    with tracer.set_up():
        tracer.project = importlib.import_module("traced")
    yield tracer
    del sys.modules["traced"]


def test_set_up_counts_only_where_it_serves_the_call(tracer):
    with tracer.set_up():
        tracer.project.launch(x := tracer.project.make_inputs())
    with tracer.call():
        tracer.project.launch(x)
    trace = tracer.take()
    assert (marks(trace.called), marks(trace.prepared)) == ({"small"}, {"small", "cached"})
    assert "table.txt" in trace.opened and trace.set_up == {"traced.py"}


def test_a_closures_maker_counts_but_not_what_shares_its_decorator(tracer):
    with tracer.set_up():
        scale, x = tracer.project.make_scaler(), tracer.project.make_inputs()
    with tracer.call():
        scale(x)
    trace = tracer.take()
    assert (marks(trace.called), marks(trace.prepared)) == ({"closure"}, {"factory"})


@pytest.mark.parametrize(("first", "expected"), [("maker", set()), ("benchmark", {"inputs"})])
def test_what_a_benchmark_itself_calls_on_import_is_set_up(tracer, tmp_path, first, expected):
    (tmp_path / "maker.py").write_text("import traced\nX = traced.make_inputs()")
    (tmp_path / "benchmark.py").write_text("import maker")
    importlib.invalidate_caches()
    with tracer.set_up():
        runpy.run_module(first)
    sys.modules.pop("maker", None)
    assert marks(tracer.take().prepared) == expected


def test_a_tensor_that_does_not_know_its_size_yet_can_be_made(tracer):
    with tracer.set_up():
        assert tracer.project.Packed(4).numel() == 8


def test_only_a_functions_first_calls_are_looked_into(tracer):
    x, y = torch.ones(8), torch.ones(2)
    with tracer.call():
        for each in [x] * 1000 + [y] * 1000:
            tracer.project.launch(each)
    handed = tracer.take().handed["traced.py", tracer.project.launch.__code__.co_firstlineno]
    assert (handed.calls, handed.elements) == (2000, 16000)


def test_it_leaves_nothing_behind_to_slow_the_timed_calls(tracer, tmp_path):
    before = sys.gettrace(), builtins.open
    with tracer.set_up(), tracer.call():
        with tracer.paused():
            assert (sys.gettrace(), builtins.open) == before
            tracer.project.launch(torch.ones(8))
        shutil.rmtree(shutil.copytree(tmp_path, tmp_path.with_suffix(".copy")))
    assert (sys.gettrace(), builtins.open) == before and not tracer.take().called


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_backward_pass_is_seen(tracer, device):
    with tracer.call():
        tracer.project.Twice.apply(torch.ones(1, device=device, requires_grad=True)).backward()
    assert marks(tracer.take().called) == {"backward"}


def test_the_lines_that_torch_compile_reads_are_seen(tracer, monkeypatch):
    compiler = importlib.import_module("torch._dynamo.convert_frame")
    monkeypatch.setattr(compiler, "_compile", compiler._compile)
    monkeypatch.setattr(tracer.project, "choose", lambda: None)
    tracer.watch_dynamo(compiler)
    with tracer.call():
        torch.compile(tracer.project.launch, backend="eager", fullgraph=True)(torch.ones(8))
    assert marks(tracer.take().called) == {"large"}


@pytest.mark.parametrize(("is_fast", "mark"), [(True, "fast"), (False, "slow")])
def test_a_kernel_has_only_the_branch_that_was_compiled(tracer, is_fast, mark):
    triton = pytest.importorskip("triton", minversion="3.3")
    signature = {"x": "*fp32", "FAST": "constexpr"}
    source = triton.compiler.ASTSource(tracer.project.kernel, signature, {"FAST": is_fast})
    kernel = triton.compile(source, target=triton.backends.compiler.GPUTarget("cuda", 90, 32))
    kernel._init_handles = lambda: None  # there may be no GPU to load it on
    with tracer.call():
        kernel.launch_metadata((1,), None)
    assert marks(tracer.take().compiled) == {mark}
    (handed,) = tracer.take().handed.values()
    assert handed == (1, 0, zlib.crc32(b"[1, 0, 1]"))  # the grid, and nothing of its code


@pytest.mark.gpu
def test_a_kernel_under_torch_compile_is_seen(tracer, monkeypatch):
    compiler = importlib.import_module("torch._dynamo.convert_frame")
    monkeypatch.setattr(compiler, "_compile", compiler._compile)
    tracer.watch_dynamo(compiler)
    kernel = tracer.project.kernel

    def launch(x):
        kernel[(1,)](x, True)

    with tracer.call():
        torch.compile(launch, fullgraph=True)(torch.ones(1, device="cuda"))
    assert tracer.take().wrapped.has("traced.py", kernel.fn.__code__.co_firstlineno)


@given(st.sets(st.integers(1, 80)), st.integers(1, 80), st.integers(0, 9))
def test_lines_behave_as_a_set(numbers, first, more):
    lines = Lines()
    for number in numbers:
        lines.add("a", number)
    expected = any(first <= number <= first + more for number in numbers)
    assert Lines.union([lines, Lines()]).has("a", first, first + more) == expected


def test_a_function_is_followed_past_a_pause_such_as_a_librarys_import(tracer):
    with tracer.call():
        tracer.project.around(tracer.paused()(list))
    assert marks(tracer.take().called) == {"resumed"}


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Python 3.10 has no columns")
@pytest.mark.parametrize("names", [["cache"] * 99, ["cache"] * 99 + [""], ["", "cache"]])
def test_a_line_that_has_run_before_still_shows_each_new_part(tracer, names):
    with tracer.set_up():
        tracer.project.either(["wraps"])
        with tracer.call():
            tracer.project.either(names)
    trace, lines = tracer.take(), SOURCE.splitlines()
    parts = {lines[line - 1][start:end] for _, (line, start, end) in trace.parts}
    assert marks(trace.called) == {"either"}
    assert {"name", "getattr"} <= parts and ("ALONE" in parts) == ("" in names)


def test_a_line_that_looks_up_computed_names_shows_every_one(tracer):
    with tracer.call():
        for name in ["launch"] * 99 + ["around"]:
            tracer.project.member(tracer.project, name)
    (found,) = tracer.take().lookups.values()
    assert found == {("traced.py", "launch"), ("traced.py", "around")}
