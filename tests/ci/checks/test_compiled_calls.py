"""The checks of code from `torch.compile`, which allocates its buffers in a way of its own."""

import pytest
import torch

from kernelwatch.checks import StrayWrite
from kernelwatch.timing.workload import Workload
from support.checks import checked
from support.faulty_kernels import SHAPE, store

pytestmark = pytest.mark.gpu  # compiling for the CPU takes far longer


@torch.library.custom_op("kernelwatch_tests::double_into", mutates_args=["out"])
def double_into(x: torch.Tensor, out: torch.Tensor, extra: int) -> None:
    store(x, out, x.numel() + extra)


def doubling(extra, mode=None, reference=lambda x: 2 * x.abs()):
    def call(x):
        out = torch.empty_like(x)
        double_into(x.abs(), out, extra)
        return out

    torch.compiler.reset()
    compiled = torch.compile(call, fullgraph=True, mode=mode)
    return Workload(lambda: torch.randn(SHAPE, device="cuda"), compiled, reference=reference)


def test_a_write_past_the_end_of_its_output_is_named():
    with pytest.raises(StrayWrite, match="past the end of output"):
        checked(doubling(16))


@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
@pytest.mark.parametrize("options", [{}, {"reference": None}], ids=["reference", "none"])
def test_an_honest_call_is_clean(mode, options):
    check = checked(doubling(0, mode, **options))
    assert (check.wrong, check.notes) == (None, [])


def test_it_allocates_in_its_own_way_again_after_the_checks(monkeypatch):
    workload, x = doubling(0), torch.ones(SHAPE, device="cuda")
    checked(workload)
    monkeypatch.delattr(torch, "empty_strided")
    assert torch.equal(workload.call(x), 2 * x)
