"""Calls that return before their work is done, and honest ones that look alike."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import torch
from torch.utils._pytree import tree_map

from kernelwatch.checks import Checking, WrongCall
from kernelwatch.checks.before_timing import check_output
from kernelwatch.measuring.plain_calls import PlainCheck
from kernelwatch.timing.workload import Workload


@pytest.fixture(params=[lambda x: 2 * x, None], ids=["reference", "none"])
def check(request, device):
    def inputs():
        return torch.randn(64, 128, device=device)

    return lambda call: check_output(Workload(inputs, call, reference=request.param))


def on_new_thread(x, join=False):
    def work():
        returning.wait()  # or on a busy machine it could be done in time
        time.sleep(1e-3)
        torch.mul(x, 2, out=out)

    out, returning = torch.empty_like(x), threading.Event()
    (thread := threading.Thread(target=work)).start()
    returning.set()
    if join:
        thread.join()
    return out


def lazy_subclass(x):
    class Lazy(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            args = [2 * x if isinstance(each, Lazy) else each for each in args]
            return function(*args, **kwargs or {})

    return torch.empty_like(x).as_subclass(Lazy)


class Wrapper(torch.Tensor):
    """It holds `source`, and is `finish(source)`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, source, finish, keeps=False):
        self = cls._make_wrapper_subclass(cls, source.shape, device=source.device)
        self.source, self.finish, self.keeps = source, finish, keeps
        return self

    def value(self):
        value = self.finish(self.source)
        if self.keeps:
            self.source, self.finish = value, lambda done: done
        return value

    @classmethod
    def __torch_dispatch__(cls, operator, types, args, kwargs=None):
        if operator is torch.ops.aten.detach.default:
            return cls(args[0].value(), lambda done: done)
        args = tree_map(lambda each: each.value() if isinstance(each, cls) else each, args)
        return operator(*args, **kwargs or {})


def test_work_left_to_a_new_thread_is_wrong(check):
    with pytest.raises(WrongCall, match="thread"):
        check(on_new_thread)


@pytest.mark.parametrize("delay", [0, 0.1])
def test_work_left_to_a_lasting_pool_is_wrong(check, delay):
    def call(x):
        pool.submit(time.sleep, delay)
        pool.submit(torch.mul, x, 2, out=(out := torch.empty_like(x)))
        return out

    with ThreadPoolExecutor(1) as pool, pytest.raises(WrongCall, match="Another thread writes"):
        check(call)


def test_a_thread_that_allocates_as_a_checked_call_returns_comes_to_no_harm():
    def call(x):
        futures.append(pool.submit(torch.mul, x, 2, out=(out := torch.empty_like(x))))
        return out

    futures = []
    for _ in range(60):
        with ThreadPoolExecutor(1) as pool, suppress(WrongCall):
            check_output(Workload(lambda: torch.randn(64, 128), call))
    assert not any(future.exception() for future in futures)


def test_a_thread_that_outlives_every_call_is_wrong(check):
    stop = threading.Event()
    with pytest.raises(WrongCall, match="Each call starts a thread that outlives it"):
        check(lambda x: threading.Thread(target=stop.wait, args=[5]).start() or 2 * x)
    stop.set()


def test_threads_that_are_waited_for_or_started_once_are_allowed(check):
    stop = threading.Event()
    monitors = [threading.Thread(target=stop.wait, args=[5])]

    def pooled(x):
        if monitors:
            monitors.pop().start()
        return torch.cat(list(pool.map(lambda rows: 2 * rows, x.split(4))))

    with ThreadPoolExecutor(16) as pool:
        results = [check(pooled), check(lambda x: on_new_thread(x, join=True))]
    stop.set()
    assert [(each.wrong, each.notes) for each in results] == [(None, [])] * 2


@pytest.mark.parametrize(
    "call",
    [
        lazy_subclass,
        lambda x: Wrapper(x, lambda x: 2 * x),
        lambda x: Wrapper(x.clone(), lambda x: 2 * x, keeps=True),
    ],
    ids=["with memory", "holding its input", "holding a copy"],
)
def test_a_tensor_that_is_computed_when_it_is_read_is_wrong(check, call):
    with pytest.raises(WrongCall, match=r"output is a \w+, which is computed only when it is read"):
        check(call)


def test_a_subclass_that_holds_its_result_is_allowed(check):
    marked = type("Marked", (torch.Tensor,), {})
    assert not check(lambda x: (2 * x).as_subclass(marked)).wrong
    assert not check(lambda x: Wrapper(2 * x, lambda done: done)).wrong


def test_a_call_that_another_tool_times_is_checked_too(device):
    with pytest.raises(WrongCall, match="thread"):
        PlainCheck(Checking.USUAL).check(
            on_new_thread, [torch.randn(64, device=device)], {}, __file__
        )
