"""What a recording is turned into, run on the CPU with a launcher that only takes notes."""

import gc
import weakref
from types import SimpleNamespace

import pytest
import torch

from lowbit.common import replay, torch_internals, triton_internals


@pytest.fixture
def record(monkeypatch):
    """Records a launch of a call's first tensor, a number, scratch, `extra` and the result."""
    started = []
    kernel = SimpleNamespace(metadata=None, run=None)
    way = (lambda *arguments: started.append(arguments[7:])), ()
    monkeypatch.setattr(triton_internals, "_shortest_way", lambda *_: way)
    monkeypatch.setattr(triton_internals, "_is_watched", lambda _: False)
    monkeypatch.setattr(torch_internals, "current_stream", lambda _: 0)
    monkeypatch.setattr(torch_internals, "empty_on_gpu", torch._C._dynamo.guards._empty_strided_cpu)

    def write(values, *extra):
        out, scratch = torch.empty(3, 2), torch.empty(5)
        launch = kernel, (1,), (values[0], 7, scratch, *extra, out)
        return replay._write_replay(values, replay._Recording([launch], [scratch]), out, -1)

    return SimpleNamespace(write=write, started=started)


def test_a_replay_launches_on_the_new_calls_addresses(record):
    run = record.write((torch.ones(4), "kind"))
    x = torch.ones(4)
    out = run((x, "kind"), -1)
    [(first, number, scratch, last)] = record.started
    assert (first, number, last, out.shape) == (x.data_ptr(), 7, out.data_ptr(), (3, 2))
    assert scratch not in (0, first, last)


@pytest.mark.parametrize(
    ("place", "other"),
    [
        (0, torch.ones(5)[1:]),
        (0, torch.ones(8)[::2]),
        (0, torch.ones(4, dtype=torch.int32)),
        (0, torch.nn.Parameter(torch.ones(4), requires_grad=False)),
        (0, [1.0] * 4),
        (1, True),
        (1, 2),
        (2, (torch.ones(3), None)),
        (2, (torch.ones(2), 0)),
        (2, (torch.ones(2),)),
        (2, [torch.ones(2), None]),
    ],
)
def test_a_call_that_differs_in_anything_but_its_data_is_not_replayed(record, place, other):
    values = [torch.ones(4), 1, (torch.ones(2), None)]
    run = record.write(values)
    assert run(values, -1) is not None
    values[place] = other
    assert run(values, -1) is None and len(record.started) == 1


def test_a_call_that_touches_another_tensor_must_run_in_full(record):
    values = (torch.ones(4),)
    assert record.write(values, torch.ones(1))(values, -1) is NotImplemented


def test_recording_holds_no_tensor_even_until_the_next_collection(record):
    """One that kept its autograd graph alive would break a CUDA graph's capture of that step."""
    x = torch.ones(4)
    held = weakref.ref(x)
    gc.disable()
    try:
        run = record.write((x, (1,)))
        del x
        assert run and held() is None
    finally:
        gc.enable()
