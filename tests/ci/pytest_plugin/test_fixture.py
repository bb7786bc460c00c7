import json
import subprocess
import sys
import textwrap

import pytest

from support.projects import Project

ON_THE_CPU = """
    import dataclasses
    import time
    import pytest
    import torch

    @pytest.mark.benchmark(group="naps", min_rounds=7)
    def test_nap(kernel_benchmark):
        kernel_benchmark.extra_info["note"] = "kept"
        assert kernel_benchmark(lambda seconds: time.sleep(seconds) or "woke", 0.003) == "woke"

    def test_in_place(kernel_benchmark):
        kernel_benchmark.group = "updates"
        x = torch.zeros(4)
        assert kernel_benchmark(torch.Tensor.add_, x, 1) is x
        assert x.tolist() == [1, 1, 1, 1]

    def test_layout(kernel_benchmark):
        whole = torch.ones(8, 8).to(torch.float8_e4m3fn)
        seen, weight = set(), torch.ones(1).requires_grad_() * 2
        def call(view, shape, *, other, weight):
            assert shape.numel() == 64
            shared = view.untyped_storage().data_ptr() == other.untyped_storage().data_ptr()
            seen.add((view.stride(), view.storage_offset(), shared, weight.requires_grad))
        kernel_benchmark(call, whole[1::2].t(), whole.shape, other=whole, weight=weight)
        assert seen == {((1, 16), 8, True, True)}

    def test_dataclass(kernel_benchmark):
        state = dataclasses.make_dataclass("State", ["x"])(torch.zeros(1))
        kernel_benchmark(lambda state: state.x.add_(1), state)
        assert state.x == 1

    def test_reset(kernel_benchmark):
        def call(x):
            assert x.item() == 0
            return x.add_(1)
        assert kernel_benchmark.measure(call, lambda: torch.zeros(1), reset=torch.Tensor.zero_) == 1

    def test_plain(benchmark):
        benchmark.pedantic(sum, args=([1, 2],), rounds=2)
"""

ON_THE_GPU = """
    import time
    import torch

    def test_slow_on_the_host(kernel_benchmark):
        x = torch.ones(1 << 22, device="cuda")
        assert kernel_benchmark(lambda x: time.sleep(0.002) or x * 2, x).sum() == 2 << 22

    def test_slow_on_the_device(kernel_benchmark):
        x = torch.ones(1 << 26, device="cuda")
        kernel_benchmark(lambda x: torch.cuda._sleep(4_000_000) or x * 2, x)

    def test_waits_for_the_device(kernel_benchmark):
        x = torch.ones(1 << 22, device="cuda")
        assert kernel_benchmark(lambda x: x.sum().item(), x) == 1 << 22
"""

COMPARED = """
import torch
import sample
from kernelwatch.measuring import measure
from dataclasses import replace
from kernelwatch.metrics.memory import PEAK_MEMORY

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":  # where no metric applies
    probe = lambda *_: sample.SCRATCH
    measure.SAMPLED = [replace(PEAK_MEMORY, probe=probe)]

def test_it(kernel_benchmark):
    kernel_benchmark(sample.negate, torch.ones(1 << 16, device=DEVICE))
"""
SAMPLE = """
SCRATCH = {}

def negate(x):
    scratch = x.new_empty(SCRATCH)
    return -x
"""


def run_pytest(folder, source, *arguments):
    (folder / "pytest.ini").write_text("[pytest]\naddopts = -p kernelwatch.pytest_plugin\n")
    (folder / "test_it.py").write_text(textwrap.dedent(source))
    command = [sys.executable, "-m", "pytest", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=200)


def saved(folder, source):
    run = run_pytest(folder, source, "--benchmark-json=out.json")
    assert run.returncode == 0, run.stdout + run.stderr
    benchmarks = json.loads((folder / "out.json").read_text())["benchmarks"]
    return {benchmark["name"]: benchmark for benchmark in benchmarks}, run.stdout


def test_the_json_holds_our_timers_samples_and_the_tests_own_options(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    results, _ = saved(tmp_path, ON_THE_CPU)
    nap = results["test_nap"]
    assert (nap["group"], nap["stats"]["rounds"]) == ("naps", 7)
    assert nap["stats"]["min"] >= 0.003
    assert nap["options"]["timer"] == "kernelwatch"
    assert nap["extra_info"]["note"] == "kept"
    assert nap["extra_info"]["kernelwatch"]["timer"] == "host"
    assert results["test_in_place"]["stats"]["rounds"] == 25
    assert results["test_in_place"]["group"] == "updates"
    assert results["test_plain"]["options"]["timer"] == "perf_counter"


@pytest.mark.gpu
def test_the_json_holds_device_times_not_the_hosts(tmp_path):
    results, output = saved(tmp_path, ON_THE_GPU)
    print(output)
    timers = {name: r["extra_info"]["kernelwatch"]["timer"] for name, r in results.items()}
    assert timers == {
        "test_slow_on_the_host": "graph",
        "test_slow_on_the_device": "graph",
        "test_waits_for_the_device": "events",
    }
    assert "cannot be captured in a CUDA graph" in output
    # Each call sleeps for about 2 ms: one on the host, which must not count, and one on the GPU.
    assert 0 < results["test_slow_on_the_host"]["stats"]["median"] < 0.001
    assert results["test_slow_on_the_device"]["stats"]["median"] > 0.001
    assert results["test_slow_on_the_host"]["extra_info"]["kernelwatch"]["device"]["kind"] == "gpu"


def test_the_plugin_leaves_torch_alone_and_names_a_missing_pytest_benchmark(tmp_path):
    source = """
        import sys

        def test_other():
            assert not {"torch", "numpy"} & sys.modules.keys()

        def test_kernel(kernel_benchmark):
            pass
    """
    run = run_pytest(tmp_path, source, "-p", "no:benchmark")
    assert "1 passed, 1 error" in run.stdout
    assert "pip install pytest-benchmark" in run.stdout


@pytest.mark.parametrize(
    ("names", "variables"),
    [
        (["peak_memory"], {"CUDA_VISIBLE_DEVICES": ""}),
        pytest.param(["launch_time", "peak_memory"], {}, marks=pytest.mark.gpu),
    ],
)
def test_a_comparison_has_the_tests_metrics_and_can_block_on_them(tmp_path, names, variables):
    base = {"tests/test_it.py": COMPARED, "sample/__init__.py": SAMPLE.format(1 << 10)}
    project = Project(tmp_path).pull_request(base, {"sample/__init__.py": SAMPLE.format(1 << 20)})
    project.environment.update(variables)
    project.configure(pytest=["tests"], block_on=["peak_memory"], factor=100)
    run = project.continuous("main", "HEAD")
    (case,) = run.cases.values()
    assert [metric["name"] for metric in case["metrics"]][: len(names)] == names
    assert (case["metrics"][len(names) - 1]["verdict"], run.status) == ("slower", 1)
