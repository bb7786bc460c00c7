"""Real traces of each kind of case, against a change that they reach only in part."""

import pytest

from support.projects import Project

LIBRARY = """
    import functools, torch

    @functools.cache
    def width(n):
        return {n} * n

    def by_kernel_benchmark(x):
        if len(x) > 99:
            return x + {n}
        return x + 0 * width({n})

    def by_asv(): return torch.ones({n}).sum() * 0
    def by_pytest(): return torch.ones({n}).sum() * 0
    def by_script(): return torch.ones({n}).sum() * 0
    def only_for_inputs(): return torch.ones(4) + 0 * {n}
    def only_in_a_test(): return torch.ones({n})
    def only_in_a_script(): return torch.ones({n})
    def only_as_reference(x): return x * ({n} / {n})
"""
BENCHMARKS = {
    "benchmarks/b.py": """
        import sample
        from kernelwatch import KernelBenchmark

        class Work(KernelBenchmark):
            def inputs(self): return sample.only_for_inputs()
            def call(self, x): return sample.by_kernel_benchmark(x)
            def reference(self, x): return sample.only_as_reference(x)

        def time_it(): sample.by_asv()
    """,
    "tests/test_it.py": """
        import sample

        def test_it(benchmark):
            sample.only_in_a_test()
            benchmark(sample.by_pytest)
    """,
    "bench/run.py": """
        import sample
        from triton.testing import do_bench

        sample.only_in_a_script()
        do_bench(lambda: sample.by_script())
    """,
}
KERNELS = """
    import torch, triton, triton.language as tl

    @triton.jit
    def fill(x, FAST: tl.constexpr):
        if FAST:
            tl.store(x, {n} * 0.0)
        else:
            tl.store(x, tl.sin({n}.0))

    @triton.jit
    def spare(x):
        tl.store(x, {n}.0)

    def run(x):
        fill[(1,)](x, True)
        return x
"""
OF_KERNELS = """
    import sample, torch
    from kernelwatch import KernelBenchmark

    class Fill(KernelBenchmark):
        def inputs(self): return torch.zeros(1, device=self.device)
        def call(self, x): return sample.run(x)
"""


def changed(folder, library, benchmarks, **settings):
    project = Project(folder, **settings)
    base = {"sample/__init__.py": library.format(n=1), **benchmarks}
    return project.pull_request(base, {"sample/__init__.py": library.format(n=2)})


def named(run):
    return {each["name"]: each["kind"] for each in run.comparison["unmeasured"]}


def test_only_what_a_timed_call_ran_counts_as_measured(tmp_path):
    suites = {
        "asv": {"benchmark_dir": "benchmarks"},
        "pytest": ["tests"],
        "scripts": ["bench/run.py"],
    }
    project = changed(tmp_path, LIBRARY, BENCHMARKS, block_on=["unmeasured"], **suites)
    run = project.continuous("--quick")
    untimed = "only_for_inputs", "only_in_a_test", "only_in_a_script", "only_as_reference"
    assert named(run) == {"by_kernel_benchmark": "branch", **dict.fromkeys(untimed, "function")}
    assert run.status == 1 and run.stdout.startswith("Blocked: 5 changes were not measured")
    for text in (run.stdout, *((run.out / n).read_text() for n in ("comment.md", "report.html"))):
        assert "sample/__init__.py:10" in text and "only_as_reference" in text


def test_a_commit_against_itself_says_so_and_paths_exempt_a_file(tmp_path):
    benchmarks = {"benchmarks/b.py": "import other\ndef track_it(): return 1", "other.py": ""}
    project = changed(tmp_path, LIBRARY, benchmarks)
    assert project.continuous("HEAD", "HEAD").stdout.startswith("Not blocked: both sides are the")
    assert project.continuous().stdout.startswith("Not blocked: 9 changes were not measured")
    project.configure(paths={"sample": []})
    assert project.continuous().stdout.startswith("Nothing got worse")


@pytest.mark.parametrize("device", ["interpreter", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_kernels_and_their_branches_are_named_and_listed(tmp_path, device):
    env = {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""} if device == "interpreter" else {}
    project = changed(tmp_path, KERNELS, {"benchmarks/b.py": OF_KERNELS}, env=env)
    run = project.continuous(*["--quick"] * bool(env))
    assert named(run) == {"fill": "compiled_out", "spare": "kernel"}
    assert run.comparison["unmeasured"][0]["lines"] == [9]
    words = " ".join(project.run("coverage").stdout.split())
    assert "1 of 2 kernels" in words and "fill b.Fill.track_time With no case (1)" in words
