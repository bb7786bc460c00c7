"""The benchmarks of quantised weights and of `Linear` check what they time."""

import importlib
import itertools
from pathlib import Path

import pytest

from kernelwatch.benchmark import workload_of
from kernelwatch.checks.before_timing import check_output


@pytest.mark.parametrize(
    "name",
    [
        "inference.Nvfp4Gemm",
        "inference.GroupedNvfp4",
        "inference.Decoding",
        "training.DenseLinear",
        "training.FrozenLinear",
        "gemm.Blockwise",
        "gemm.GroupedBlockwise",
    ],
)
def test_each_case_matches_its_reference_and_its_baselines_run(name, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    module, kind = name.split(".")
    benchmark = getattr(importlib.import_module(f"benchmarks.{module}"), kind)()
    for params in itertools.product(*benchmark.params):
        workload = workload_of(benchmark, params)
        assert check_output(workload).wrong is None
        ours = workload.call(*workload.first_inputs())
        for rival in benchmark.baselines(*params).values():
            theirs = (
                rival(*workload.first_inputs()) if callable(rival) else rival.call(*rival.inputs())
            )
            assert [t.shape for t in theirs] == [t.shape for t in ours]
