import pytest
import torch

from kernelwatch.timing.workload import Workload
from support.probed import compared, figure_of

pytestmark = pytest.mark.gpu


def rows():
    return (torch.randn(4096, 1024, device="cuda"),)


def by_event(x):
    event = torch.cuda.Event()
    event.record()
    event.synchronize()


@pytest.mark.parametrize(
    ("call", "count"),
    [
        (lambda x: x + 1, 0),
        (lambda x: x.sum().item(), 1),
        (lambda x: x[0].cpu(), 1),
        (lambda x: x[0].to("cpu", non_blocking=True), 1),
        (lambda x: x[x > 0].sum().item(), 2),
        (lambda x: torch.cuda.synchronize(), 1),
        (lambda x: torch.cuda.current_stream().synchronize(), 1),
        (by_event, 1),
    ],
)
def test_syncs_are_counted_exactly(call, count):
    figure = figure_of("syncs", Workload(rows, call))["syncs"]
    assert figure.parts == {"": count}
    assert all("test_probes_on_gpu.py:" in name for _, name in figure.causes)


def test_a_call_that_is_slower_only_when_compiled_blocks():
    def wider_when_compiled(x):
        return (x.double() if torch.compiler.is_compiling() else x).erfc().lgamma().float()

    sides = (Workload(rows, call) for call in (lambda x: x.erfc().lgamma(), wider_when_compiled))
    metric = compared("compiled_time", *sides)
    assert metric.verdict == "slower" and "more fp64 arithmetic in `triton_" in metric.cause
