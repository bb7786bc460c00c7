import itertools
import logging
import random
import time
import warnings
from collections import deque

import pytest
import torch

from kernelwatch.measuring.calls import Call
from kernelwatch.timing.workload import Workload
from support.probed import ProbingExecutor, compared, figure_of, probed_cases


def rows():
    return (torch.randn(16, 512),)


def of_calls(name, base, head):
    return compared(name, Workload(rows, base), Workload(rows, head))


def test_work_that_comes_once_in_a_hundred_calls_is_timed_and_its_line_named():
    calls = itertools.count()

    def now_and_then(x):
        if next(calls) % 100 == 99:
            time.sleep(0.03)
        return -x

    metric = of_calls("eager_time", torch.neg, now_and_then)
    assert metric.verdict == "slower" and metric.head > 3e-4
    assert "test_probes.py:" in metric.cause and "time.sleep(0.03)" in metric.cause


@pytest.mark.parametrize(("kept", "verdict"), [([], "slower"), (deque(maxlen=1024), "unchanged")])
def test_a_leak_is_told_from_a_cache_that_fills_up(kept, verdict):
    metric = of_calls("leak", torch.neg, lambda x: kept.append(-x) or kept[-1])
    assert metric.verdict == verdict
    assert metric.head == pytest.approx(32768 * (verdict == "slower"), rel=0.1)


def test_what_pytest_keeps_of_logs_and_warnings_is_no_leak(recwarn):
    def talkative(x):
        logging.getLogger("library").warning("got %r", [bytearray(1024)])
        warnings.warn(str(x.shape) * 100, DeprecationWarning, stacklevel=1)
        return -x

    warnings.simplefilter("always")
    assert of_calls("leak", torch.neg, talkative).verdict == "unchanged"


def test_a_leak_of_small_python_objects_counts():
    kept = []
    metric = of_calls("leak", torch.neg, lambda x: kept.append(x[0, :50].tolist()))
    assert metric.verdict == "slower"


def test_a_leak_in_every_twentieth_call_counts():
    kept, calls = [], itertools.count()
    metric = of_calls("leak", torch.neg, lambda x: next(calls) % 20 or kept.append(-x))
    assert metric.verdict == "slower"


def test_a_loop_queues_no_more_than_the_gpu_can_do_in_its_time(monkeypatch):
    queued, done = [], []

    def synchronise():
        done.extend(queued)
        queued.clear()

    monkeypatch.setattr("kernelwatch.timing.host.synchronise", synchronise)
    monkeypatch.setattr(time, "perf_counter", lambda: sum(done))
    figure = figure_of("eager_time", Workload(rows, lambda _: queued.append(1.0)))["eager_time"]
    assert figure.parts[""] == 1 and sum(done) < 10


@pytest.mark.parametrize("count", [1, 4, 12, 16, 30, 3000])
def test_no_run_of_new_sizes_crosses_a_power_of_two(count):
    figure = figure_of("compiles", Workload(lambda: torch.randn(count, 2), torch.neg))["compiles"]
    sizes = [length for _, length in figure.parts]
    assert [len({(n - 1).bit_length() for n in run}) for run in (sizes[:7], sizes[7:])] == [1, 1]


def test_a_square_factor_of_a_product_gets_new_sizes_too():
    workload = Workload(lambda: (torch.randn(8, 8), torch.randn(8, 4)), torch.mm)
    assert len(figure_of("compiles", workload)["compiles"].parts) == 14


def test_a_backward_pass_that_cannot_be_resized_is_not_said_to_compile_nothing():
    y = torch.randn(8, 4, requires_grad=True).sin()
    workload = Workload(lambda: y, lambda _: y.sum().backward(retain_graph=True), fixed_inputs=True)
    assert compared("compiles", workload, workload) is None


def repeatability(make_base, make_head):
    def figures(variant, _):
        call = (make_base if variant.is_base else make_head)()
        return figure_of("repeatable", Workload(rows, call))

    return probed_cases(ProbingExecutor(figures))[0].metrics[0]


def in_any_order(x):
    return x[:, random.SystemRandom().sample(range(512), 512)].sum(1)


def seeded_by_a_counter():
    seeds = itertools.count()
    return lambda x: (
        x + 1e-6 * torch.rand(512, generator=torch.Generator().manual_seed(next(seeds)))
    )


def beside_any_order(call):
    return lambda x: (call(x), in_any_order(x))


def test_a_sum_in_any_order_is_no_longer_repeatable():
    metric = repeatability(lambda: lambda x: x.sum(1), lambda: in_any_order)
    assert (metric.verdict, metric.base) == ("slower", 1) and "`output`" in metric.cause


@pytest.mark.parametrize(
    ("base", "head"),
    [
        (lambda: in_any_order, lambda: in_any_order),
        (lambda: torch.neg, lambda: torch.nn.functional.dropout),
        (lambda: torch.neg, seeded_by_a_counter),
        (lambda: beside_any_order(torch.neg), lambda: beside_any_order(seeded_by_a_counter())),
    ],
)
def test_seeded_numbers_and_a_base_that_varied_too_are_no_loss(base, head):
    assert repeatability(base, head).verdict == "unchanged"


def doubled(x):
    return x * 2


def reads_a_value(x):
    scale = 2 if x.abs().max() > 0 else 0
    return x * scale


def fixes_its_size(x):
    return torch.stack([x[row] for row in range(x.shape[0] % 9 + 1)])


def test_a_new_graph_break_is_named():
    metric = of_calls("graph_breaks", doubled, reads_a_value)
    assert (metric.verdict, metric.base, metric.head) == ("slower", 0, 1)
    assert "x.abs().max()" in metric.cause


LOG = logging.getLogger("library")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "head",
    [
        lambda x: LOG.debug("got %s", x.shape) or 2 * x,
        lambda x: logging.getLogger("library").info("here") or 2 * x,
        lambda x: warnings.warn("It is deprecated.", stacklevel=1) or 2 * x,
        lambda x: print("here") or 2 * x,
    ],
)
def test_a_break_at_a_message_is_only_a_note(head):
    metric = of_calls("graph_breaks", doubled, head)
    assert (metric.head, metric.minor, metric.blocking) == (1, True, False)
    assert "or 2 * x" in metric.cause


@pytest.mark.filterwarnings("ignore")
def test_a_message_neither_hides_another_break_nor_takes_its_blame():
    def talkative(x):
        LOG.debug("here")
        return x * (time.perf_counter() > 0)

    metric = of_calls("graph_breaks", doubled, talkative)
    assert metric.blocking and "perf_counter" in metric.cause and "LOG" not in metric.cause


def test_a_size_that_torch_compile_must_fix_is_named():
    metric = of_calls("recompiles", doubled, fixes_its_size)
    assert (metric.verdict, metric.base) == ("slower", 0)
    assert "x.shape" in metric.cause


def test_a_closure_that_compiles_for_each_size_is_counted():
    x = torch.randn(16, 512)

    def closure(dynamic):
        torch.compiler.reset()
        compiled = torch.compile(doubled, backend="eager", dynamic=dynamic)
        return Workload(lambda: x, lambda _: compiled(x), fixed_inputs=True)

    base, head = (figure_of("compiles", closure(d))["compiles"] for d in (None, False))
    assert (sum(base.parts.values()), sum(head.parts.values())) == (0, 12)
    assert x.shape == (16, 512)


def test_only_the_projects_part_of_a_tests_call_is_compiled():
    workload = Call.of(torch.nn.Linear(512, 8), rows(), {}).workload(backward=True)
    counts = figure_of("recompiles", workload)["recompiles"].parts
    assert len(counts) == 14 and not any(counts.values())
