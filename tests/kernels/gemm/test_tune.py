"""The tuner, with a stand-in for the GPU whose times and faults each test chooses."""

import itertools
import json
import math

import pytest
import torch
from triton.runtime.errors import OutOfResources
from typer.testing import CliRunner

from gemm.cases import H100
from lowbit.gemm.choice import shortlist
from lowbit.gemm.config import Config
from lowbit.gemm.problem import Problem
from lowbit.gemm.table import read_table, write_table
from lowbit.tune import cli, session
from lowbit.tune.bench import worst_error
from lowbit.tune.inputs import routings
from lowbit.tune.precompile import distinct
from lowbit.tune.search import MAX_ERROR

FIRST, SECOND = (Problem("rowwise", 1, 4096, 5120, m) for m in (16, 4096))
SHAPES = "rowwise:4096x5120:16,4096"
GUESS, RIVAL, OTHER = shortlist(FIRST, H100, 8)[:3]
INCUMBENT = Config(128, 128, 128, 2)


class Rig:
    """Every config takes 10 µs and is right, unless `times` or `errors` says otherwise."""

    def __init__(self, folder):
        self.table, self.journal = folder / "table.json", folder / "table.journal"
        self.times, self.errors, self.checked = {}, {}, []

    def bench(self, problem, gpu, device, timer):
        self.problem, self.timer = problem, timer
        return self

    def error(self, config):
        self.checked.append((self.problem, config))
        outcome = self.errors.get((self.problem, config), 0.004)
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def seconds(self, config):
        micros = self.times.get(config, 10)
        return 1e-6 * (micros if isinstance(micros, int | float) else next(micros))

    def tune(self, *arguments):
        return CliRunner().invoke(cli.app, ["--table", str(self.table), *map(str, arguments)])

    @property
    def entries(self):
        return read_table(self.table, H100)


@pytest.fixture
def rig(tmp_path, monkeypatch):
    rig = Rig(tmp_path)
    monkeypatch.setattr(cli, "_current_gpu", lambda: (torch.device("cpu"), H100))
    monkeypatch.setattr(session, "GpuBench", rig.bench)
    monkeypatch.setattr(session, "precompile", lambda jobs, gpu, processes: (None for _ in jobs))
    return rig


def test_the_fastest_is_written_and_each_shape_is_reported(rig):
    rig.times = {RIVAL: 8, OTHER: 9}
    result = rig.tune(SHAPES)
    assert result.exit_code == 0
    assert rig.entries == {FIRST: RIVAL, SECOND: shortlist(SECOND, H100, 1)[0]}
    assert f"[1/2] {FIRST}: now {RIVAL}: 8.0 µs, 1.25× as fast as {GUESS}\n" in result.output
    assert f"[2/2] {SECOND}: kept" in result.output
    assert not rig.journal.exists()


@pytest.mark.parametrize(
    "rival_times, options, winner",
    [
        ([9.9], [], INCUMBENT),
        ([9.9], ["--margin", 0.005], RIVAL),
        ([9.7], [], RIVAL),
        ([9, 9, 10.5], [], INCUMBENT),
    ],
)
def test_the_incumbent_stays_unless_clearly_and_steadily_beaten(rig, rival_times, options, winner):
    write_table(rig.table, {FIRST: INCUMBENT}, H100)
    rig.times = {RIVAL: itertools.cycle(rival_times)}
    assert rig.tune(*options).exit_code == 0
    assert rig.entries == {FIRST: winner}


def test_a_lucky_screening_time_does_not_win(rig):
    rig.times = {RIVAL: itertools.chain([5, 5], itertools.repeat(10))}
    rig.tune(SHAPES)
    assert rig.entries[FIRST] == GUESS


def test_other_shapes_entries_are_left_alone(rig):
    write_table(rig.table, {SECOND: INCUMBENT}, H100)
    rig.tune("rowwise:4096x5120:16")
    assert rig.entries == {FIRST: GUESS, SECOND: INCUMBENT}


@pytest.mark.parametrize(
    "outcome, reason",
    [(0.5, "wrong result"), (math.nan, "wrong result"), (OutOfResources(2, 1, "x"), "not build")],
)
def test_a_bad_candidate_is_refused_however_fast(rig, outcome, reason):
    rig.times, rig.errors = {RIVAL: 1}, {(FIRST, RIVAL): outcome}
    assert reason in rig.tune(SHAPES).output
    assert rig.entries[FIRST] == GUESS


def test_a_wrong_incumbent_is_replaced_by_a_slower_config(rig):
    write_table(rig.table, {FIRST: INCUMBENT}, H100)
    rig.times, rig.errors = {INCUMBENT: 1, RIVAL: 9}, {(FIRST, INCUMBENT): 1.0}
    assert f"{INCUMBENT} was refused" in rig.tune().output
    assert rig.entries == {FIRST: RIVAL}


def test_nothing_is_written_when_every_candidate_is_wrong(rig):
    rig.errors = {(FIRST, config): 1.0 for config in shortlist(FIRST, H100, 8)}
    result = rig.tune(SHAPES)
    assert (result.exit_code, rig.table.exists()) == (2, False)
    assert "no candidate gave the right result" in result.output


def test_an_interrupted_search_keeps_its_work_and_resumes(rig):
    stop = SECOND, shortlist(SECOND, H100, 8)[3]
    rig.times, rig.errors = {RIVAL: 8}, {stop: KeyboardInterrupt()}
    assert rig.tune(SHAPES).exit_code == 130
    assert rig.entries == {FIRST: RIVAL}
    with rig.journal.open("a") as journal:
        journal.write('{"type":"trial","prob')
    rig.errors, rig.checked = {}, []
    assert "1 of 2 done" in rig.tune(SHAPES).output
    assert rig.checked == [(SECOND, config) for config in shortlist(SECOND, H100, 8)[3:]]
    assert set(rig.entries) == {FIRST, SECOND}


def test_a_candidate_that_faults_is_skipped_on_the_next_run(rig):
    rig.errors = {(FIRST, RIVAL): torch.AcceleratorError("illegal memory access\nmore")}
    assert "faulted (illegal memory access)" in rig.tune(SHAPES).output
    assert rig.tune(SHAPES).exit_code == 0


def test_a_named_journal_is_kept_and_serves_only_its_own_gpu(rig, tmp_path):
    journal = tmp_path / "trials.jsonl"
    rig.tune(SHAPES, "--journal", journal)
    kinds = [json.loads(line)["type"] for line in journal.read_text().splitlines()]
    assert (kinds.count("trial"), kinds.count("decision")) == (len(rig.checked), 2)
    journal.write_text(journal.read_text().replace("H100", "H200"))
    assert "made on another GPU" in rig.tune(SHAPES, "--journal", journal).output


@pytest.mark.parametrize("text", ["my notes\n", "my notes", "\n\nmy notes", "\xff\n"])
def test_a_file_that_is_no_journal_is_not_overwritten(rig, text):
    rig.journal.write_text(text, encoding="latin-1")
    result = rig.tune(SHAPES)
    assert (result.exit_code, rig.journal.read_text(encoding="latin-1")) == (2, text)
    assert "is not a journal entry" in result.output


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([], "no entries to retune"),
        (["4096x5120"], "cannot read the shape"),
        (["dense:4096x5120:16"], "Use one of rowwise, grouped_fp8, grouped_bf16"),
        (["grouped_fp8:4096x5120:16"], "wrong number of sizes"),
        (["rowwise:4096x5000:16"], "multiples of 16"),
        (["rowwise:4096x5120:0"], "sizes must be from 1"),
        (["grouped_bf16:2000x16x16:16"], "G at most 1024"),
        ([SHAPES, "--journal", "/"], "files that you can write"),
    ],
)
def test_bad_usage_exits_2_with_the_remedy(rig, arguments, message):
    result = rig.tune(*arguments)
    assert result.exit_code == 2
    assert message in result.output


def test_the_timer_is_the_one_named_or_else_kernelwatchs_or_else_tritons(rig, monkeypatch):
    def timer_of(*arguments):
        assert rig.tune(SHAPES, *arguments).exit_code == 0
        return rig.timer.__name__

    assert timer_of("--timer", "math:hypot") == "hypot"
    assert timer_of() == "graph_sampler"
    monkeypatch.setattr(cli, "find_spec", lambda name: None)
    assert timer_of() == "tritons_timer"
    assert "cannot import the timer" in rig.tune(SHAPES, "--timer", "math:nothing").output


def test_without_a_gpu_it_says_so(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    result = CliRunner().invoke(cli.app, [SHAPES])
    assert result.exit_code == 2
    assert "torch sees no CUDA GPU" in result.output


def test_one_wrong_element_in_a_million_fails_the_check():
    expected = torch.randn(1000, 1000, generator=torch.Generator().manual_seed(0))
    out = expected.bfloat16().float()
    assert worst_error(out, expected) < MAX_ERROR
    out[3, 4] += 1
    assert worst_error(out, expected) > MAX_ERROR


def test_routings_use_every_row_and_differ_in_balance():
    even, uniform, skewed = (
        offs.diff(prepend=offs.new_zeros(1)) for offs in routings(g=16, m=2050)
    )
    assert even.sum() == uniform.sum() == skewed.sum() == 2050
    assert even.max() == 129 < uniform.max() < 200 < 500 < skewed.max()


def test_shapes_that_share_a_binary_compile_it_once():
    assert len(distinct([(FIRST, GUESS), (SECOND, GUESS), (FIRST, RIVAL)], H100)) == 2
