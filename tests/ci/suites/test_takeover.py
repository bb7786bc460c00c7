"""What the timing functions' stand-ins make of their arguments."""

from types import SimpleNamespace

import pytest

from kernelwatch.suites.script.takeover import Takeover


class Listener:
    def wants(self, caller):
        return True

    def timing_call(self, timed, caller):
        self.timed = timed
        return [0.001, 0.002, 0.006]


def do_bench(fn, warmup=25, rep=100, grad_to_none=None, quantiles=None, return_mode="mean"):
    raise AssertionError("the real one ran")


@pytest.mark.parametrize("name", ["do_bench", "do_bench_proton", "do_bench_cudagraph_proton"])
@pytest.mark.parametrize(
    ("options", "result"),
    [
        ({}, 3),
        ({"return_mode": "max"}, 6),
        ({"return_mode": "all"}, [1, 2, 6]),
        ({"quantiles": [0.5]}, 2),
        ({"quantiles": (0.5, 0, 1)}, [2, 1, 6]),
    ],
)
def test_tritons_timers_give_what_they_are_asked_for(name, options, result):
    testing = SimpleNamespace(Mark=SimpleNamespace(run=print), **{name: do_bench})
    Takeover(Listener(), ())._take_triton(testing)
    assert getattr(testing, name)(print, **options) == pytest.approx(result)


def test_inductors_timers_pass_their_options_on():
    class Benchmarker:
        def benchmark(self, fn, fn_args=None, fn_kwargs=None, **kwargs): ...
        def benchmark_gpu(self, _callable, return_mode="min", grad_to_none=None): ...

    listener, timer = Listener(), Benchmarker()
    module = SimpleNamespace(Benchmarker=Benchmarker, benchmarker=timer)
    Takeover(listener, ())._take_benchmarker(module)
    assert timer.benchmark_gpu(print, grad_to_none=["x"]) == 1
    assert listener.timed.grad_to_none == ["x"]
    assert timer.benchmark(abs, (-4,), return_mode="all", grad_to_none=["y"]) == [1, 2, 6]
    assert (listener.timed.closure(), listener.timed.grad_to_none) == (4, ["y"])


def test_a_reports_table_holds_what_its_points_returned():
    class Mark:
        def __init__(self, fn, benchmarks):
            self.fn, self.benchmarks = fn, benchmarks

        def run(self, return_df=False, **kwargs):
            return [self.fn(x=x) for x in self.benchmarks]

    listener = Listener()
    listener.run_report = lambda mark, options, is_whole: [2.5, 7.0][: 2 * is_whole]
    Takeover(listener, ())._take_triton(SimpleNamespace(Mark=Mark))
    assert Mark(print, [1, 2]).run(return_df=True) == [2.5, 7.0]
    assert Mark(print, [1, 2]).run() is None
