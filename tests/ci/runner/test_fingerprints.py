"""What the controller makes of fingerprints, in real workers whose GPU is a stand-in."""

import itertools
from collections import Counter
from pathlib import Path

import pytest

from kernelwatch.commands import find
from kernelwatch.config import load_config
from kernelwatch.devices.device import Device
from kernelwatch.history.store import Store
from kernelwatch.records.result import Record
from kernelwatch.runner import context, unreached
from kernelwatch.runner.comparison import compare_revisions
from kernelwatch.runner.execute import lanes
from kernelwatch.runner.execute.workers import keeping_server
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.recording import measure_revision
from support.histories import timing
from support.projects import Project

# Each case takes its fingerprint, its time and its faults from the project's table.
BENCHMARKS = """
import os, time
from types import SimpleNamespace

import torch

import references
import table
from kernelwatch import KernelBenchmark
from kernelwatch.fingerprints import taking
from kernelwatch.fingerprints.fingerprint import PARTS, Fingerprint
from kernelwatch.timing.errors import NotCapturable
from kernelwatch.measuring import measure
from kernelwatch.timing import hardware, host
from kernelwatch.worker.tuning import Tuning

now = SimpleNamespace()
real_timer = measure.build_timer


def log(what, seconds=0.0):
    started = time.time()
    time.sleep(seconds)
    with open({log!r}, "a") as file:
        print(now.name, what, taking._modules is not None, started, time.time(), file=file)
    with open({log!r} + ".servers", "a") as file:
        print(os.getppid(), file=file)


def build_timer(workload, capture):
    log("prepare", 0.01)
    with open({log!r} + ".calls." + now.name, "a") as file:
        print(workload.most_calls, file=file)
    if now.fault == "uncapturable" and capture:
        raise NotCapturable("it waits")
    timer = real_timer(workload)
    timer.name = "graph" if capture else "events"
    timer.mean = now.seconds
    timer.sample = lambda: log("sample") or now.seconds
    object.__setattr__(timer.rotation, "peak_memory", now.memory)
    return timer


def take_fingerprint(timer):
    if taking._modules is None:
        return None
    if now.fault == "crash":
        os.abort()
    if now.fault == "crowded" and not os.path.exists({log!r} + ".crowded"):
        open({log!r} + ".crowded", "w").close()
        raise MemoryError
    if now.fault == "unknown":
        return Fingerprint(unknown="it is odd")
    return Fingerprint(dict.fromkeys(PARTS, "") | dict(code=now.code), origin=os.getpid())


measure.build_timer, measure.take_fingerprint = build_timer, take_fingerprint
Tuning.choices = lambda tuning: dict(k=tuning.favoured.get("k", now.code))
host.launch_time = lambda *_: now.launch
host.loop_sampler = lambda *_: lambda: 1e-5
measure.mean_of_calls = lambda means, *_: means[0]
hardware.describe_device = lambda _: dict(kind="gpu", name="Stand-in", versions=dict())


class Work(KernelBenchmark):
    params = list(table.CASES)

    def setup(self, name):
        usual = dict(code="a", seconds=1e-3, launch=1e-5, memory=100, fault=None)
        vars(now).update(usual | table.CASES[name], name=name)

    def inputs(self, name):
        return torch.ones(4)

    def call(self, x):
        return x + (now.fault == "wrong" or (now.fault == "race" and bool(taking._modules)))

    def reference(self, x):
        return references.copy(x) if now.name == "other_reference" else x + 0

    def baselines(self, name):
        log("baselines")
        return dict()
"""
HEAD = {
    "same": {},
    "a_little_off": {"seconds": 1.015e-3},
    "crowded": {"fault": "crowded"},
    "other_reference": {},
    "rewritten": {"code": "b"},
    "slower": {"code": "b", "seconds": 2e-3},
    "unseen": {"seconds": 1.03e-3},
    "slow_to_launch": {"launch": 2e-5},
    "hungry": {"memory": 101},
    **{fault: {"fault": fault} for fault in ("unknown", "crash", "wrong", "race", "uncapturable")},
}


def table(cases):
    return {"table.py": f"CASES = {cases!r}"}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("identity")
    project = Project(folder)
    base = {"benchmarks/b.py": BENCHMARKS.format(log=str(folder / "log"))}
    base |= table({name: {} for name in HEAD}) | {"references.py": "def copy(x): return x + 1"}
    project.pull_request(base, table(HEAD) | {"references.py": "def copy(x): return x + 0"})
    project.config = load_config(project.root / "asv.conf.json")
    project.ends = project.git("rev-parse", "main", "change").split()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNELWATCH_CACHE_DIR", str(folder / "cache"))
        patch.setenv("KERNELWATCH_LOCK_DIR", str(folder / "locks"))
        patch.setattr(context, "find_device", lambda: Device("stand-in", "Stand-in"))
        patch.setattr(lanes, "core_count", lambda: 16)
        yield project


def compare(project, **options):
    (project.folder / "log").write_text("")
    options = RunOptions(explain=False, **options)
    report = compare_revisions(project.config, *project.ends, options).comparison
    log = [line.split() for line in (project.folder / "log").read_text().splitlines()]
    return {case.params["param1"].strip("'"): case for case in report.cases}, log


@pytest.fixture(scope="module")
def compared(project):
    return compare(project)


@pytest.mark.parametrize("name", ["same", "a_little_off"])
def test_an_identical_case_has_figures_but_no_wave_and_no_baselines(compared, name):
    cases, log = compared
    case = cases[name]
    assert (case.verdict, case.identical, case.measured_because) == ("unchanged", True, None)
    assert (case.base.value, case.head.value) == (1e-3, HEAD[name].get("seconds", 1e-3))
    assert case.interval is None and {m.verdict for m in case.metrics} == {"unchanged"}
    steps = Counter(what for who, what, *_ in log if who == name)
    assert (steps["prepare"], steps["baselines"]) == (2, 0)
    assert any(line[:2] == ["slower", "baselines"] for line in log)


@pytest.mark.parametrize(
    ("name", "verdict", "words"),
    [
        ("rewritten", "unchanged", "different machine code"),
        ("slower", "slower", "different machine code"),
        ("unseen", "slower", "brief timings disagreed"),
        ("slow_to_launch", "unchanged", "launch time differs"),
        ("hungry", "unchanged", "peak memory differs"),
        ("unknown", "unchanged", "no fingerprint, because it is odd"),
        ("uncapturable", "unchanged", "not timed in a CUDA graph"),
        ("crash", "unchanged", "did not run cleanly"),
        ("wrong", "wrong", "did not run cleanly"),
        ("other_reference", "fixed", "did not run cleanly"),
        ("race", "wrong", "did not run cleanly"),
    ],
)
def test_any_other_case_is_measured_in_full_and_says_why(compared, name, verdict, words):
    case = compared[0][name]
    assert (case.verdict, case.identical, case.flaky) == (verdict, False, False)
    assert words in case.measured_because
    assert len((case.head if verdict == "fixed" else case.base).samples) >= 4


def test_a_slow_calls_waves_take_fewer_calls_a_sample_on_both_sides(project, compared):
    counts = (project.folder / "log.calls.slower").read_text().split()
    assert counts[:10] == ["128"] * 2 + ["20"] * 8


def test_heads_tuner_is_told_what_bases_chose(compared):
    cases = compared[0]
    assert cases["rewritten"].head.samples and not cases["rewritten"].notes


def test_a_case_that_lacked_memory_in_a_lane_is_tried_alone(compared):
    cases, log = compared
    assert cases["crowded"].identical and not cases["crowded"].flaky
    assert [line[0] for line in log if line[1:3] == ["prepare", "True"]].count("crowded") == 4


def test_launch_time_and_peak_memory_get_their_verdicts(compared):
    slower = {
        (name, metric.name)
        for name, case in compared[0].items()
        for metric in case.metrics
        if metric.verdict == "slower"
    }
    assert slower == {("slow_to_launch", "launch_time"), ("hungry", "peak_memory")}


def test_the_readings_that_chose_a_case_take_no_part_in_its_verdict(compared):
    cases, log = compared
    in_waves = sum(line[:3] == ["slower", "prepare", "False"] for line in log)
    assert len(cases["slower"].base.samples) + len(cases["slower"].head.samples) == in_waves


def test_lanes_prepare_together_but_nothing_runs_beside_a_sample(compared):
    spans = [(float(a), float(b), what) for _, what, brief, a, b in compared[1] if brief == "True"]
    assert any(what == "sample" for *_, what in spans)
    for one, other in itertools.combinations(spans, 2):
        if one[0] < other[1] and other[0] < one[1]:
            assert one[2] == other[2] == "prepare"


def test_measure_all_takes_no_fingerprint(project):
    cases, log = compare(project, measure_all=True, patterns=["'same"], baselines=False)
    assert not cases["same"].identical and len(cases["same"].head.samples) == 4
    assert all(brief == "False" for _, _, brief, *_ in log)


def test_one_revision_gets_fingerprints_and_is_never_broken_by_them(project, compared):
    options = RunOptions(patterns=["same|crash|unknown|uncapturable"], baselines=False)
    measured = measure_revision(
        project.config, project.ends[1], options, processes=2, fingerprints=True
    )
    results = {result.params["param1"].strip("'"): result for result in measured.results}
    assert {name: len(result.samples) for name, result in results.items()} == dict.fromkeys(
        ["same", "unknown", "crash", "uncapturable"], 2
    )
    found = {name: result.fingerprint for name, result in results.items() if result.fingerprint}
    assert found == {"same": compared[0]["same"].head.fingerprint}


def test_a_search_asks_the_history_before_it_takes_a_fingerprint(project, compared):
    same, slower = (compared[0][name] for name in ("same", "slower"))
    stored = timing(1.0, same.name, params=same.params, fingerprint="stored")
    record = {"format": 1, "source": "kernelwatch", "hardware": "Stand-in", "results": [stored]}
    Store.of(project.config).add(Record(commit=project.ends[1], **record))
    identify = find.fingerprints(project.config, RunOptions(), ["Stand-in"])
    found = identify(project.ends[1], [same.label, slower.label])
    assert found == {same.label: "stored", slower.label: slower.head.fingerprint}


def test_runs_that_keep_their_server_share_one_and_leave_nothing_behind(project):
    (log := project.folder / "log.servers").write_text("")
    with keeping_server():
        for commit in project.ends:
            measure_revision(project.config, commit, RunOptions(patterns=["'same"], quick=True))
        (server,) = set(log.read_text().split())
        assert Path(f"/proc/{server}/task/{server}/children").read_text() == ""
        scratch = Path(f"/proc/{server}/cmdline").read_text().split("\0")[4]
        assert Path(scratch).is_dir()
    assert not Path(f"/proc/{server}").exists() and not Path(scratch).exists()


def test_a_case_that_was_proven_identical_leaves_its_trace_as_evidence(project):
    project.git("checkout", "-q", "-b", "prose", "main")
    project.commit({"README.md": "Words."})
    ends, options = project.git("rev-parse", "main", "prose").split(), RunOptions(gate=True)
    first, second = (compare_revisions(project.config, *ends, options).comparison for _ in "12")
    sound = [case.label for case in first.cases if case.identical]
    assert len(sound) > 10
    assert [case.label for case in second.cases if case.unreached] == sound


def test_base_is_traced_in_lanes_and_nothing_is_timed_for_that(project, monkeypatch, tmp_path):
    monkeypatch.setenv("KERNELWATCH_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(unreached, "_WORTH_TRACING", 2)
    project.git("checkout", "-q", "-b", "comment", "main")
    project.commit({"references.py": "def copy(x): return x + 1  # Why."})
    (project.folder / "log").write_text("")
    ends = project.git("rev-parse", "main", "comment").split()
    report = compare_revisions(project.config, *ends, RunOptions(gate=True)).comparison
    timed = {line.split()[0] for line in (project.folder / "log").read_text().splitlines()}
    assert timed == {"other_reference"}  # which is wrong on base
    assert sum(case.unreached for case in report.cases) == len(HEAD) - 1
    assert report.device.name == "Stand-in"
