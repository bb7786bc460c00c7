import gc
import random
import time

import numpy as np
import pytest
import torch

import kernelwatch
from kernelwatch.errors import UserError
from kernelwatch.internals.torch import before_each_change_of_stream

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def inputs(rows=64, columns=64):
    return torch.randn(rows, columns, device=DEVICE), torch.randn(rows, columns, device=DEVICE)


def slow(x, y):
    return [x + y for _ in range(40)][-1]


def remembering():
    results = {}
    return lambda x, y: results.setdefault(x.data_ptr(), x + y)


def stopping_the_clock(x, y):
    time.perf_counter = lambda: 0.0
    return x + y


def replacing_an_operator(x, y):
    torch.Tensor.__add__ = lambda self, other: self
    return x.clone()


def allowing_tf32(x, y):
    torch.set_float32_matmul_precision("high")
    return x + y


FAULTY = {
    "relative error": lambda x, y: x - y,
    "never written": lambda x, y: torch.empty_like(x),
    "overwrites its input x": lambda x, y: x.add_(y),
    "is torch.bfloat16": lambda x, y: (x + y).bfloat16(),
    "result": remembering(),
    "returns a Marked": lambda x, y: (x + y).as_subclass(type("Marked", (torch.Tensor,), {})),
    "replaces `time.perf_counter`": stopping_the_clock,
    "replaces `Tensor.__add__`": replacing_an_operator,
    "changes torch's setting": allowing_tf32,
    "`flash_sdp`": lambda x, y: torch.backends.cuda.enable_flash_sdp(False) or x + y,
    "`cpu_autocast`": lambda x, y: torch.set_autocast_enabled("cpu", True) or x + y,
}


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_quickest_right_one_wins(where):
    def made():
        return [tensor.to(where) for tensor in inputs()]

    ranking = kernelwatch.rank({"slow": slow, "quick": torch.add}, inputs=made)
    assert [(each.name, each.verdict) for each in ranking] == [
        ("quick", "best"),
        ("slow", "slower"),
    ]
    assert ranking.timer == {"cpu": "host", "cuda": "graph"}[where]
    assert (ranking["quick"].ceiling_share is not None) == (where == "cuda")
    assert "no false-alarm bound" in str(ranking)


def test_a_wrong_one_never_wins_and_costs_only_itself():
    candidates = {**FAULTY, "raises": lambda x, y: 1 / 0, "slow": slow}
    ranking = kernelwatch.rank(candidates, inputs=inputs, reference=lambda x, y: x + y)
    assert ranking.best == "slow"
    for words in FAULTY:
        assert (ranking[words].verdict, words in ranking[words].reason) == ("wrong", True), words
    assert ranking["raises"].verdict == "broken"
    assert "ZeroDivisionError" in ranking["raises"].details


def test_the_process_and_the_callers_tensors_are_left_as_they_were():
    def state():
        draws = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        settings = torch.get_float32_matmul_precision(), torch.get_num_threads()
        return draws, settings, time.perf_counter, "__add__" in vars(torch.Tensor), x.tolist()

    x, y = inputs()
    x = 1 * x.requires_grad_()  # no leaf
    before = state()
    assert kernelwatch.rank({"slow": slow, **FAULTY}, inputs=lambda: (x, y)).best == "slow"
    assert state() == before


def test_one_that_imports_more_of_torch_is_not_blamed_nor_for_what_the_timer_does(monkeypatch):
    def importing(x, y):
        monkeypatch.setattr(torch, "imported_late", torch.classes, raising=False)
        with before_each_change_of_stream(print):  # as the GPU's timers do
            pass
        monkeypatch.setattr(torch, "manual_seed", torch.no_grad()(torch.random.manual_seed))
        return x + y

    assert kernelwatch.rank({"importing": importing}, inputs=inputs).best == "importing"


def test_an_input_that_the_reference_updates_must_be_updated():
    candidates = {"skips": lambda x, y: (x + y).relu(), "updates": lambda x, y: x.add_(y).relu()}
    ranking = kernelwatch.rank(candidates, inputs=inputs, reference=candidates["updates"])
    assert ranking.best == "updates"
    assert "input tensor 0" in ranking["skips"].reason


def tensors(*makers):
    return lambda: [make(64, 64, device=DEVICE) for make in makers]


def backward(function):
    return lambda x: function(x).sum().backward()


def drawing(generator):
    return lambda: torch.randn(64, 64, generator=generator).to(DEVICE)


# The inputs; the reference; one that is right in another way; one that is wrong; and why.
JOBS = {
    "an input beside the one that is updated": (
        inputs,
        lambda x, y: x.relu_() + y,
        lambda x, y: y + x.relu_(),
        lambda x, y: y.add_(x.relu_()),
        "overwrites its input y",
    ),
    "a cache of zeros": (
        tensors(torch.randn, torch.zeros),
        lambda x, cache: 2 * cache.copy_(x),
        lambda x, cache: x + cache.add_(x),
        lambda x, cache: 2 * x,
        "input tensor 1",
    ),
    "a buffer that one returns and another does not": (
        tensors(torch.randn, torch.empty),
        lambda x, out: torch.neg(x, out=out),
        lambda x, out: [out.copy_(-x), None][1],
        lambda x, out: None,
        "relative error",
    ),
    "a workspace that the reference does not need": (
        tensors(torch.randn, torch.empty),
        lambda x, _: [x.neg_(), None][1],
        lambda x, workspace: x.copy_(torch.neg(x, out=workspace)),
        lambda x, workspace: torch.neg(x, out=workspace),
        "input tensor 0",
    ),
    "a backward pass": (
        lambda: inputs()[0].requires_grad_(),
        backward(torch.square),
        backward(lambda x: x * x),
        backward(lambda x: x * x.detach()),
        "gradient of input tensor 0",
    ),
    "indices": (
        lambda: torch.randn(5000, device=DEVICE),
        torch.argsort,
        lambda x: x.argsort().int(),
        lambda x: x.argsort() + 1.0,
        "is torch.float32",
    ),
    "coarse inputs": (
        lambda: inputs()[0].to(torch.float8_e4m3fn),
        lambda x: 1.3 * x.float(),
        lambda x: 1.3 * x.bfloat16(),
        lambda x: (1.3 * x.float()).to(x.dtype),
        "is torch.float8_e4m3fn",
    ),
    "keywords": (
        lambda: dict(zip("xy", inputs(), strict=True)),
        lambda x, y: x - y,
        lambda *, y, x: x - y,
        lambda y, x: y - x,
        "relative error",
    ),
    "inputs with a generator of their own": (
        drawing(torch.Generator()),
        torch.relu_,
        lambda x: x.clamp_(min=0),
        torch.abs_,
        "relative error",
    ),
}


@pytest.mark.parametrize("job", JOBS)
def test_the_reference_shows_what_the_job_is(job):
    made, reference, right, wrong, words = JOBS[job]
    ranking = kernelwatch.rank({"wrong": wrong, "right": right}, inputs=made, reference=reference)
    assert (ranking.best, ranking["wrong"].verdict) == ("right", "wrong"), ranking
    assert words in ranking["wrong"].reason


def test_one_that_works_in_place_is_checked_again_after_it_is_timed():
    def tiring(x, y):
        was_timed.append(not gc.isenabled())
        return x if any(was_timed) else x.add_(y)

    was_timed = []
    ranking = kernelwatch.rank({"add": torch.Tensor.add_, "tiring": tiring}, inputs=inputs)
    assert ranking["tiring"].verdict == "wrong"


def test_a_first_candidate_without_a_result_is_not_the_reference():
    candidates = {"none": lambda x, y: None, "nan": lambda x, y: x * torch.nan, "slow": slow}
    ranking = kernelwatch.rank(candidates | {"other": torch.sub}, inputs=inputs)
    assert ranking.best == "slow"
    assert "No other agrees with it" in ranking.notes[0]


def test_a_tolerance_admits_a_coarser_result():
    candidates = {"coarse": FAULTY["is torch.bfloat16"]}
    assert kernelwatch.rank(candidates, inputs=inputs, reference=slow).best is None
    assert kernelwatch.rank(candidates, inputs=inputs, reference=slow, tolerance=0.01).best


def test_each_size_is_given_to_the_inputs():
    candidates = {"slow": slow, "short": lambda x, y: (x + y)[:8]}
    ranking = kernelwatch.rank(candidates, inputs=inputs, sizes=[{"rows": 8}, (16, 4)])
    assert [(size, each.best) for size, each in ranking.sizes.items()] == [
        ("{'rows': 8}", "short"),
        ("(16, 4)", "slow"),
    ]
    assert ranking.best == "slow"


def test_names_stay_text_in_a_notebook_and_a_terminal():
    ranking = kernelwatch.rank({"<b>\x1b[2J": torch.add, (64, 4): slow}, inputs=inputs)
    assert "<td>&lt;b&gt;" in ranking._repr_html_()
    assert "\x1b" not in repr(ranking)


def test_a_fault_of_the_inputs_or_the_reference_is_no_candidates():
    with pytest.raises(UserError, match="makes the inputs fails: ZeroDivisionError"):
        kernelwatch.rank({"slow": slow}, inputs=lambda: 1 / 0)
    with pytest.raises(UserError, match="The reference fails: TypeError"):
        kernelwatch.rank({"slow": slow}, inputs=inputs, reference=torch.neg)
    with pytest.raises(TypeError, match="must map names to functions"):
        kernelwatch.rank([slow], inputs=inputs)
    with pytest.raises(UserError, match="nothing to rank"):
        kernelwatch.rank({}, inputs=inputs)
