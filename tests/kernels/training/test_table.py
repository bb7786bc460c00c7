"""The training benchmarks, and the table that is made of them."""

import itertools
from pathlib import Path

import pytest
import torch

from kernelwatch.benchmark import workload_of
from kernelwatch.checks.before_timing import check_output
from kernelwatch.formats.kernel_table import render_kernel_table
from kernelwatch.records.result import Result
from kernelwatch_reports.comparison import Work
from support.rendered_markdown import Rendered
from training.cases import errors

STEP = "training.OneMoeBlockOnOneGpu.track_time"


def step_row(recipe, seconds=0.016, **fields):
    defaults = {"work": Work(tokens=8192), "speedups": {}, "name": STEP}
    params = {"recipe": repr(recipe), "experts": "'1 of 16'"}
    return Result(params=params, value=seconds, **{**defaults, **fields})


def test_steps_get_a_table_of_their_own_with_tokens_speedup_and_memory():
    kernel = Result(
        name="training.GroupedLinear.track_time",
        params={"recipe": "'bf16'"},
        value=0.005,
        work=Work(flops=4e12),
        speedups={"torchao": 1.5},
        speedup_intervals={"torchao": (1.488, 1.503)},
    )
    rows = [
        kernel,
        step_row("fp8_rowwise", speedups={"torch bf16": 1.414}, peak_memory=3 * 2**29),
        step_row("mxfp8", None, work=None, notes=["Out of memory."]),
    ]
    assert render_kernel_table(rows, None).splitlines() == [
        "| Kernel | Case | Time | Rate | Of ceiling | vs `torchao` |",
        "| --- | --- | ---: | ---: | ---: | ---: |",
        "| `GroupedLinear` | `'bf16'` | 5.00 ms | 800 TFLOP/s | – | 1.50x ±0.8% |",
        "",
        "`OneMoeBlockOnOneGpu`: one step on one device. Peak memory is what the step allocates: "
        "weights, optimiser state and other inputs are not counted.",
        "",
        "| Recipe | Experts | Step | Tokens/s | vs `torch bf16` | Peak memory |",
        "| --- | --- | ---: | ---: | ---: | ---: |",
        "| `fp8_rowwise` | `1 of 16` | 16.0 ms | 512,000 | 1.41x | 1.50 GiB |",
        "| `mxfp8` | `1 of 16` | – | – | – | – |",
        "",
        "- `OneMoeBlockOnOneGpu 'mxfp8' '1 of 16'`: Out of memory.",
    ]


def test_a_steps_parameters_stay_text():
    hostile = "a|b <img src=x> @everyone"
    row = step_row("bf16")
    row.params = {hostile: repr(hostile)}
    page = Rendered(render_kernel_table([row], None))
    head, cells = page.tables[0]
    assert head[0].lower() == cells[0] == hostile
    assert "img" not in page.tags and "@everyone" not in page.text_outside_code


@pytest.fixture
def suite(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3])
    from benchmarks import training

    return training


@pytest.mark.parametrize("name", ["GroupedLinear", "OneMoeBlockOnOneGpu"])
def test_each_case_matches_its_reference_and_does_its_baselines_work(suite, name):
    benchmark = getattr(suite, name)()
    for params in itertools.product(*benchmark.params):
        assert ("mxfp8" in params[0]) == ("emulated" in params[0])
        workload = workload_of(benchmark, params)
        assert check_output(workload).wrong is None
        ours = workload.call(*workload.first_inputs())
        theirs = benchmark.baselines(*params)["torch bf16"](*workload.first_inputs())
        assert max(errors(ours, theirs)) < (0.01 if params[0] == "bf16" else 0.1)


def test_only_fp8_is_set_against_the_fp8_ceiling(suite):
    benchmark, ceilings = suite.GroupedLinear(), []
    for label in suite.RECIPES:
        benchmark.setup(label, suite.SHAPE)
        ceilings.append(benchmark.math)
    assert ceilings == ["bf16", "fp8", "bf16"]


def test_the_benchmarks_step_is_adamws(suite):
    benchmark = suite.OneMoeBlockOnOneGpu()
    workload = workload_of(benchmark, ("bf16", "1 of 16"))
    (trainer, x, grad), twin = workload.first_inputs(), workload.first_inputs()[0].block
    # From zero, since a step this small would be lost in rounding any other bf16 weight.
    trainer.block.down.data.zero_(), twin.down.data.zero_()
    benchmark.call(trainer, x, grad)
    twin(x).backward(grad)
    torch.optim.AdamW(twin.parameters(), fused=True, **suite.ADAMW).step()
    assert twin.down.any()
    assert all(map(torch.equal, trainer.block.parameters(), twin.parameters()))
