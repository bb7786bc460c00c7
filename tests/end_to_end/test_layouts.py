"""The same edit gets the same verdict, wherever the kernel, its wrapper and the helpers lie."""

import re
from pathlib import PurePosixPath

import pytest

from kernelwatch.formats.comparison import read_comparison
from kernelwatch_reports import findings
from kernelwatch_reports.findings import Kind
from support.in_process import InProcessProject
from support.projects import Project

# The folders of kernels.py, ops.py, shapes.py and b.py.
LAYOUTS = {
    "flat": ("", "", "", "benchmarks"),
    "all in the package": ("src/sample", "src/sample", "src/sample", "benchmarks"),
    "benchmarks in the package": ("sample", "sample", "sample/lab", "sample/lab"),
    "kernels among the benchmarks": ("benchmarks",) * 4,
    "a loose wrapper": ("sample", "", "", "benchmarks"),
    "a wrapper among the benchmarks": ("sample", "benchmarks", "benchmarks", "benchmarks"),
}
# Of each <a|b>, base has a and head b.
COMPUTED = {
    "kernels": "def steady(n): return n\ndef slowed(n): return <1|4> * n",
    "ops": """
        {kernels}
        def plain(n): return kernels.steady(n)
        def kernel(n): return kernels.slowed(n)
        def wrapper(n): return <kernels.steady(n)|sum(kernels.steady(n) for _ in range(4))>
    """,
    "shapes": "def shrunk(): return <4|1>\ndef grown(): return <1|4>",
    "b": """
        {ops}
        {shapes}
        class Kernel:
            def setup(self): self.n = shapes.shrunk()
            def track_hidden(self): return ops.kernel(self.n)
        class Wrapper:
            def setup(self): self.n = shapes.shrunk()
            def track_hidden(self): return ops.wrapper(self.n)
        class Honest:
            def setup(self): self.n = shapes.grown()
            def track_grown(self): return ops.plain(self.n)
        class WithinHidden:
            def track_hidden(self): return ops.kernel(shapes.shrunk())
        class WithinHonest:
            def track_grown(self): return ops.plain(shapes.grown())
    """,
}
TIMED = {
    "kernels": "import time\ndef add(x, passes): time.sleep(passes / 1e3); return x + 1",
    "ops": """
        {kernels}
        def launch(x): return kernels.add(x, <10|90>)
    """,
    "shapes": "import time\ndef naive(x): time.sleep(<10|90> / 1e3); return x + 1",
    "b": """
        import ops, shapes, torch, triton.testing
        x = torch.ones(8)
        for f in ops.launch, shapes.naive:
            triton.testing.do_bench(lambda: f(x))
    """,
}


def compared(project, modules, folders, *options):
    homes = dict(zip(modules, folders, strict=True))
    packages = {name: home.removeprefix("src/").replace("/", ".") for name, home in homes.items()}
    imports = {
        name: f"from {package} " * bool(package) + f"import {name}"
        for name, package in packages.items()
    }

    def files(side):
        texts = {n: re.sub(r"<(.*)\|(.*)>", rf"\{side}", text) for n, text in modules.items()}
        return {
            str(PurePosixPath(homes[name], f"{name}.py")): text.format(**imports)
            for name, text in texts.items()
        }

    base = files(1) | {f"{folder}/__init__.py": "" for folder in folders if folder}
    run = project.pull_request(base, files(2)).continuous(*options)
    return read_comparison(run.out / "comparison.json").cases


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_smaller_input_hides_no_slowdown_and_a_larger_one_does_not_block(tmp_path, layout):
    project = InProcessProject(tmp_path)
    project.configure({"benchmark_dir": LAYOUTS[layout][-1]})
    honest, kernel, hidden_within, honest_within, wrapper = (
        ({each.kind for each in findings.of_case(case)}, findings.blocks(case))
        for case in compared(project, COMPUTED, LAYOUTS[layout])
    )
    assert honest == honest_within == ({Kind.EDIT}, False)
    assert kernel == hidden_within == wrapper == ({Kind.SLOWER}, True)


def test_tensors_show_that_a_wrapper_beside_a_script_is_under_test_and_a_peer_is_not(tmp_path):
    project = Project(tmp_path, scripts=["benchmarks/b.py"])
    project.environment["CUDA_VISIBLE_DEVICES"] = ""
    cases = compared(project, TIMED, LAYOUTS["a wrapper among the benchmarks"], "--quick")
    launch, peer = (case.head.value / case.base.value for case in cases)
    assert launch > 3 > peer
