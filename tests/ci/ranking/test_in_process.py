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


def test_a_tolerance_admits_a_coarser_result():
    candidates = {"coarse": FAULTY["is torch.bfloat16"]}
    assert kernelwatch.rank(candidates, inputs=inputs, reference=slow).best is None
    assert kernelwatch.rank(candidates, inputs=inputs, reference=slow, tolerance=0.01).best


def test_each_size_is_given_to_the_inputs():
    candidates = {"slow": slow, "short": lambda x, y: (x + y)[:8]}
    ranking = kernelwatch.rank(candidates, inputs=inputs, sizes=[8, (16, 4)])
    assert [(size, each.best) for size, each in ranking.sizes.items()] == [
        ("8", "short"),
        ("(16, 4)", "slow"),
    ]
    assert ranking.best == "slow"


def test_names_stay_text_in_a_notebook_and_a_terminal():
    ranking = kernelwatch.rank({"<b>\x1b[2J": torch.add}, inputs=inputs)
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
