"""`inspect`, as a whole. Each run holds many kernels, since starting one is what takes time."""

import json

import pytest

from support.projects import Project

pytest.importorskip("triton", minversion="3.6")

OPS = """
import torch
import triton
import triton.language as tl

from sample import consts
{above}

@triton.jit
def _untouched(x):
    tl.store(x + tl.arange(0, 64), 1.0){above}

@triton.jit
def _through_a_module(x):
    at = tl.arange(0, 1024)
    tl.store(x + at * consts.STRIDE, 1.0)

@triton.jit
def _backward(grad, total, rows{rows}):
    {add}(total + tl.arange(0, 64), tl.load(grad + tl.arange(0, 64)) * rows)

@triton.jit
def _product(x, N: tl.constexpr):
    at = tl.arange(0, N)[:, None] * N + tl.arange(0, 16)[None, :]
    total = tl.zeros((N, N), tl.float32)
    for step in range(64):
        left = tl.load(x + at + step * 16)
        total = tl.dot(left, tl.load(x + at + step * 32).T, total)
    tl.store(x + tl.arange(0, N), tl.sum(total, 0))

@triton.autotune([triton.Config({{"N": n}}) for n in {tiles}], key=[])
@triton.jit
def _tuned(x, N: tl.constexpr):
    tl.static_assert(N < 100)
    tl.store(x + tl.arange(0, N), 1.0)

@triton.jit
def _retried(x, N: tl.constexpr):
    tl.static_assert(N < 100)
    tl.store(x + tl.arange(0, N), 1.0)

def retried(x):
    for size in {tiles}:
        try:
            return _retried[(1,)](x, size)
        except triton.CompilationError:
            pass

@triton.jit
def _never_launched(x):
    tl.store(x, {value})

def fill(x):
    assert x.is_cuda and x.device.type == "cuda"
    _untouched[(1,)](x)
    _tuned[(1,)](x)
    return x

@torch.library.custom_op("sample::strided", mutates_args=("x",), device_types="cuda")
def strided(x: torch.Tensor) -> None:
    _through_a_module[(1,)](torch.empty(4096, device=x.device))

class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return fill(torch.empty_like(x))

    @staticmethod
    def backward(ctx, grad):
        total = torch.zeros(grad.shape, device=grad.device)
        _backward[(1,)](grad.contiguous(), total, len(grad))
        return total

def product(x):
    if torch.cuda.get_device_capability() == (8, 9):
        _product[(1,)](x, 64, num_stages={stages})

@triton.jit
def _steering(x):
    tl.store(x, 1.0)

def steered(x):
    _steering[(1,)](x)
    if fill(x).sum().item() > 0:
        _never_launched[(1,)](x)
"""
TESTS = """
import torch
from sample import ops

def test_gradient():
    x = torch.randn(1 << 20, 1 << 12).to("cuda").requires_grad_()  # 16 GiB
    y = ops.Double.apply(x)
    torch.testing.assert_close(y, 2 * x)
    assert (y > 5).float().mean() > 0.5
    y.sum().backward()

def test_operator():
    torch.library.opcheck(ops.strided, [torch.ones(4).cuda()])

def test_fallback():
    ops.retried(torch.ones(128, device="cuda"))

def test_product():
    ops.product(torch.ones(64, device="cuda"))

def test_steered():
    ops.steered(torch.ones(64, device="cuda"))
"""
BASE = {"above": "", "rows": "", "add": "tl.store", "tiles": (32,), "value": 1, "stages": 2}
HEAD = {"above": "\n# a comment", "rows": ": tl.constexpr", "add": "tl.atomic_add"}
HEAD |= {"tiles": (128, 32), "value": 2, "stages": 16}


def package(values, stride):
    consts = f"import triton.language as tl\nSTRIDE = tl.constexpr({stride})\n"
    return {"sample/ops.py": OPS.format(**values), "sample/consts.py": consts}


def by_name(run):
    kernels = run.comparison["inspection"]["kernels"]
    return {(kernel["name"], kernel["architecture"]): kernel for kernel in kernels}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("inspect"), tests=["tests"], architectures=["sm_89"])
    files = {"sample/__init__.py": "", "tests/test_ops.py": TESTS, **package(BASE, 1)}
    return project.pull_request(files, package(HEAD, 2))


@pytest.fixture(scope="module")
def run(project):
    return project.report("inspect", "--budget", 600)


@pytest.fixture(scope="module")
def kernels(run):
    return {name: kernel for (name, _), kernel in by_name(run).items()}


def test_a_kernel_that_only_moved_is_the_same_and_is_not_compiled(kernels):
    assert (kernels["_untouched"]["verdict"], kernels["_untouched"]["head"]) == ("same", None)


def test_a_constant_in_another_module_changes_the_kernel_of_a_custom_operator(kernels):
    assert kernels["_through_a_module"]["harms"] == ["narrower stores (128 → 32 bits)"]


def test_a_test_gets_past_its_checks_to_the_harms_in_its_backward_pass(kernels, run):
    atomics, constant = kernels["_backward"]["harms"]
    assert atomics.startswith("new atomics")
    assert constant.startswith("`rows` became a compile-time constant")
    assert kernels["_backward"]["case"] == "tests/test_ops.py::test_gradient"
    assert "tt.atomic_rmw" in (run.out / "report.html").read_text()


def test_a_kernel_that_no_longer_fits_the_gpu_that_it_is_chosen_for_blocks(kernels, run):
    assert kernels["_product"]["verdict"] == "broken"
    assert "Hardware limit: 101376" in kernels["_product"]["failure"]["message"]
    assert run.status == 1
    assert run.stdout.startswith("Blocked: 1 kernel does not compile or fit")


@pytest.mark.parametrize("name", ["_tuned", "_retried"])
def test_a_build_that_a_tuner_or_the_project_would_pass_over_does_not_block(kernels, name):
    assert (kernels[name]["verdict"], kernels[name]["harms"]) == ("changed", [])


def test_what_an_uncomputed_output_hid_is_named_and_never_called_the_same(kernels, run):
    assert "_never_launched" not in kernels and kernels["_steering"]["verdict"] == "unknown"
    assert [each["name"] for each in run.comparison["unmeasured"]] == ["_never_launched"]
    (astray,) = run.comparison["inspection"]["astray"]
    assert astray["cases"] == ["tests/test_ops.py::test_steered"]
    assert astray["reason"].startswith("sample/ops.py:")


def test_the_bot_posts_it_under_a_name_of_its_own(project, run):
    from kernelwatch.formats.comparison import read_comparison
    from kernelwatch.github.acceptance import Acceptance
    from kernelwatch.github.event import Trigger
    from kernelwatch.github.message import Message, stamp_for
    from kernelwatch.verdicts.shards import merge

    comparison = merge([read_comparison(run.out / "comparison.json")])
    message = Message.of(comparison, stamp_for(comparison, Trigger(), None, None))
    status = message.status(Acceptance())
    assert (status["context"], status["state"]) == ("kernelwatch / inspect", "failure")
    assert "new atomics" in message.details and "predicts no time" in message.details


def test_a_second_run_starts_no_worker_and_says_the_same(project, run):
    again = project.report("inspect", "--budget", 0, "--json")
    assert json.loads(again.stdout)["inspection"] == run.comparison["inspection"]
    assert "Running" in run.stderr and "Running" not in again.stderr


def test_a_run_that_launches_nothing_is_an_error_and_not_a_pass(project):
    idle = project.report(
        "inspect", "--arch", "sm_90", "--tests", "tests/test_ops.py::test_product"
    )
    assert idle.status == 2 and "No kernel was launched" in idle.comparison["error"]


def test_an_unknown_architecture_is_refused_with_the_known_ones(project):
    refused = project.report("inspect", "--arch", "h100")
    assert refused.status == 2 and "sm_90" in refused.stderr


SCRIPT = """
import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.tools.tensor_descriptor import TensorDescriptor

@triton.jit
def copy(source, x):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(x + at, {load})

@gluon.jit
def scale(x):
    at = gl.arange(0, 128, gl.BlockedLayout([1], [32], [4], [0]))
    gl.store(x + at, gl.load(x + at){widen} * 1.1)

x = torch.randn(32, 32, device="cuda")
assert x.sum() == 7
triton.testing.do_bench(lambda: copy[(1,)](TensorDescriptor.from_tensor(x, [32, 32]), x))
if not torch.version.hip:
    scale[(1,)](x)
"""


def test_a_scripts_own_kernels_are_compared_with_tma_gluon_and_amds_code(tmp_path):
    base = SCRIPT.format(load="source.load([0, 0])", widen="")
    head = SCRIPT.format(load="tl.atomic_add(x + at, 1.0)", widen=".to(gl.float64)")
    project = Project(tmp_path).pull_request({"bench.py": base}, {"bench.py": head})
    run = project.report("inspect", "--script", "bench.py", "--arch", "sm_90,gfx942")
    harms = {place: " ".join(kernel["harms"]) for place, kernel in by_name(run).items()}
    assert (run.status, run.comparison["inspection"]["astray"]) == (0, [])
    assert harms.keys() == {("copy", "sm_90"), ("copy", "gfx942"), ("scale", "sm_90")}
    assert "no TMA copies" in harms["copy", "sm_90"]
    assert "new atomics" in harms["copy", "gfx942"]
    assert "new float64 instructions" in harms["scale", "sm_90"]
    assert "_atomic_add" in by_name(run)["copy", "gfx942"]["head"]["code_diffs"]["AMDGCN"]


UNUSUAL_OPS = """
import triton
import triton.language as tl

def steered(x):
    fine[(1,)](x)
    x[0].item()
    after_a_guess[(1,)](x)

def overworked(x):
    for _ in range(1 + MORE):
        repeated[(1,)](x)
    widened[(1, 1 + MORE)](x)
"""
FILL = "@triton.jit\ndef {}(x):\n    tl.store(x + tl.arange(0, {}), {})\n"
UNUSUAL_TESTS = """
import numpy, pytest, torch, triton, unittest
from sample import ops

@pytest.fixture
def x():
    return torch.ones(64, device="cuda")

@pytest.mark.parametrize("n", range(4))
def test_gives_up(x, n):
    ops.before_giving_up[(1,)](x)
    pytest.fail("wrong")

def test_branches(x):
    ops.in_a_branch[(1,)](x)
    if x[0] > 0:
        ops.fine[(1,)](x)

def test_expects_a_failure(x):
    with pytest.raises(triton.CompilationError):
        ops.never_compiles[(1,)](x)

def test_fails_later_on_base(x):
    ops.before_a_failure[(1,)](x)
    ops.never_compiles[(1,)](x)

def test_guesses(x):
    ops.steered(x)

def test_leaves_it_to_a_helper(x, launch_and_compare):
    launch_and_compare(x)

class Works(unittest.TestCase):
    def test_works(self):
        ops.fine[(1,)](x := torch.ones(64, device="cuda"))
        self.assertGreater(x.sum().item(), 64)
        numpy.testing.assert_array_less(1, x.cpu().numpy())
        with self.assertRaises(IndexError):
            x[64]
        ops.overworked(x)
"""
HELPER = """
import pytest
from sample import ops

@pytest.fixture
def launch_and_compare():
    return lambda x: (ops.fine[(1,)](x), x.max().item(), ops.fine[(1,)](x))
"""


@pytest.fixture(scope="module")
def unusual(tmp_path_factory):
    def ops(size):
        sizes = {"fine": 64, "before_giving_up": 64, "in_a_branch": 64, "never_compiles": 63}
        sizes |= {"after_a_guess": size, "before_a_failure": size, "repeated": 64, "widened": 64}
        kernels = (FILL.format(name, n, at) for at, (name, n) in enumerate(sizes.items()))
        return {"sample/ops.py": f"MORE = {64 - size}{UNUSUAL_OPS}{''.join(kernels)}"}

    files = {"sample/__init__.py": "", "tests/test_ops.py": UNUSUAL_TESTS, **ops(64)}
    files["tests/conftest.py"] = HELPER
    project = Project(tmp_path_factory.mktemp("unusual"), tests=["tests"])
    run = project.pull_request(files, ops(63)).report("inspect", "--arch", "sm_90")
    verdicts = {name: kernel["verdict"] for (name, _), kernel in by_name(run).items()}
    astray = run.comparison["inspection"]["astray"]
    harms = {name: kernel["harms"] for (name, _), kernel in by_name(run).items()}
    return verdicts, {case.partition("::")[2] for each in astray for case in each["cases"]}, harms


def test_a_build_that_worked_on_base_blocks_whatever_else_its_test_meets(unusual):
    broken = {name for name, verdict in unusual[0].items() if verdict == "broken"}
    assert broken == {"after_a_guess", "before_a_failure"}


def test_a_test_that_gives_up_or_branches_on_an_output_vouches_for_nothing(unusual):
    verdicts, astray, _ = unusual
    assert verdicts["before_giving_up"] == verdicts["in_a_branch"] == "unknown"
    assert astray == {"test_branches", *(f"test_gives_up[{n}]" for n in range(4))}


def test_more_work_for_the_same_code_is_a_likely_harm(unusual):
    harms = unusual[2]
    assert harms["repeated"] == ["more launches in one case (1 → 2)"]
    assert harms["widened"] == ["a larger grid for the same code (1 → 2 programs)"]
    assert not harms["fine"]


def test_a_suite_is_run_until_every_kernel_near_the_change_was_seen(tmp_path):
    def ops(warps):
        launchers = "".join(
            f"{FILL.format(f'{name}_kernel', 64, 1)}def {name}(x):\n"
            f"    {name}_kernel[(1,)](x, num_warps={given})\n"
            for name, given in (("near", "warps()"), ("far", "warps()"), ("apart", 1))
        )
        text = f"import triton, triton.language as tl\ndef warps():\n    return {warps}\n"
        return {"sample/ops.py": text + launchers}

    test = "import torch\nfrom sample import ops\ndef test():\n    ops.{}(torch.ones(64).cuda())\n"
    files = {
        "tests/test_also_here.py": test.format("apart") + "    raise KeyError\n",
        "tests/test_far.py": test.format("far"),
        "tests/test_warps.py": test.format("near"),
    }
    project = Project(tmp_path, tests=["tests"])
    project.pull_request({"sample/__init__.py": "", **files, **ops(1)}, ops(2))
    for budget, counts in (("0", (1, 0)), ("600", (0, 1))):
        run = project.report("inspect", "--arch", "sm_90", "--budget", budget)
        found = run.comparison["inspection"]
        assert {name for name, _ in by_name(run)} == {"near_kernel", "far_kernel"}
        assert (found["files_left"], found["unrelated"]) == counts
        assert not found["astray"]


SLOW_TESTS = """
import pytest, time, torch
from sample import ops

@pytest.mark.parametrize("n", range(4))
def test_slow(n):
    if n == 0:
        pytest.skip()
    ops.fine[(n,)](torch.ones(64).cuda())
    clock = time.monotonic
    time.monotonic = lambda: clock() + 1000

def test_later():
    ops.later[(1,)](torch.ones(64).cuda())

@pytest.mark.xfail
@pytest.mark.parametrize("n", range(4))
def test_slow_to_fail(n):
    clock = time.monotonic
    time.monotonic = lambda: clock() + 1000
    raise RuntimeError("It needs eight GPUs.")
"""


def test_a_slow_file_runs_each_function_once_and_says_what_it_left(tmp_path):
    def ops(value):
        kernels = FILL.format("fine", 64, 1) + FILL.format("later", 64, value)
        return {"sample/ops.py": f"import triton, triton.language as tl\n{kernels}"}

    files = {"sample/__init__.py": "", "tests/test_ops.py": SLOW_TESTS, **ops(1)}
    project = Project(tmp_path, tests=["tests"]).pull_request(files, ops(2))
    run = project.report("inspect", "--arch", "sm_90")
    verdicts = {name: kernel["verdict"] for (name, _), kernel in by_name(run).items()}
    assert verdicts == {"fine": "same", "later": "changed"}
    assert run.comparison["inspection"]["tests_left"] == 2 + 3
    assert "some tests were not run" in run.stdout
