"""Plain asv benchmarks mean here what they mean to asv. None of them needs torch."""

import json
from collections import Counter

import pytest

from support.projects import Project

BENCHMARKS = """
import os
import sys
from pathlib import Path

from asv_runner.benchmarks.mark import SkipNotImplemented, skip_for_params

import sample


def note(event):
    with open(os.environ["EVENTS"], "a") as log:
        print(event, os.getpid(), file=log)


class Grid:
    params = [[1, 2], ["a", "b"]]
    param_names = ["n", "letter"]

    def setup(self, n, letter):
        assert not hasattr(self, "n"), "the instance served an earlier case"
        if (n, letter) == (2, "a"):
            raise NotImplementedError("no such pair")
        self.n = n

    @skip_for_params([(1, "b")])
    def track_size(self, n, letter):
        return self.n * sample.SIZE


class Cached:
    def setup_cache(self):
        note("setup_cache")
        Path("data.txt").write_text(str(sample.SIZE))
        return {"extra": 1}

    def setup(self, cache):
        note("setup")

    def teardown(self, cache):
        note("teardown")

    def track_first(self, cache):
        return int(Path("data.txt").read_text()) + cache["extra"]

    def track_second(self, cache):
        return cache["extra"]


class Rate:
    unit = "tokens/s"

    def track_falls(self):
        return 1000 / sample.SIZE


class Score:
    higher_is_better = True

    def track_rises(self):
        return sample.SIZE


class Advice:
    advisory = True

    def track_rises(self):
        return sample.SIZE


def track_declines():
    raise SkipNotImplemented("not today")


def track_samples():
    return {"samples": [1.5, 2.5, 9.5], "number": 1}


def track_torch_imported():
    return int("torch" in sys.modules)


def track_untidy():
    print("noise" * 100_000)
    os.write(2, b"\\xff\\x00")
    leaked = ("LEAK" in os.environ) + Path("leak").exists() + ("leak" in sys.path)
    os.environ["LEAK"] = "1"
    Path("leak").touch()
    sys.path.append("leak")
    return leaked


class Untidy:
    params = [1, 2]

    def track_again(self, _):
        return track_untidy()


class Counter:
    own_process = True
    params = [1, 2]

    def track_calls(self, _):
        sample.calls.append(1)
        return len(sample.calls)


def mem_list():
    return [0] * (1000 * sample.SIZE)


def peakmem_large():
    b"x" * (sample.SIZE << 22)


def peakmem_small():
    pass
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("semantics"), name="mein Prójekt 測試")
    project.environment["EVENTS"] = str(project.folder / "events")
    base = {"src/sample.py": "SIZE = 10\ncalls = []", "benchmarks/b.py": BENCHMARKS}
    return project.pull_request(base, {"src/sample.py": "SIZE = 20\ncalls = []"})


@pytest.fixture(scope="module")
def run(project):
    return project.continuous("main", "HEAD", cwd=project.root / "src")


def values(run, label):
    return tuple(run.cases[label][side]["value"] for side in ("base", "head"))


def test_each_combination_of_parameters_is_a_case(run):
    case = run.cases["b.Grid.track_size(2, 'b')"]
    assert case["params"] == {"n": "2", "letter": "'b'"}
    assert (case["verdict"], case["ratio"], case["interval"]) == ("slower", 2, [2, 2])
    assert run.status == 1


def test_each_way_of_skipping_keeps_its_reason(run):
    skipped = {k: c["reason"] for k, c in run.cases.items() if c["verdict"] == "skipped"}
    assert skipped == {
        "b.Grid.track_size(1, 'b')": "These parameters are skipped.",
        "b.Grid.track_size(2, 'a')": "no such pair",
        "b.track_declines": "not today",
    }


def test_setup_cache_runs_once_a_revision_and_each_setup_is_torn_down(run, project):
    lines = [line.split() for line in (project.folder / "events").read_text().splitlines()]
    counts = Counter(event for event, _ in lines)
    assert counts["setup_cache"] == 2 and counts["setup"] == counts["teardown"] > 0
    assert values(run, "b.Cached.track_first") == (11, 21)
    cases_by_process = Counter(pid for event, pid in lines if event == "setup")
    assert max(cases_by_process.values()) == 2


def test_a_rate_or_an_attribute_makes_higher_better(run):
    assert run.verdicts["b.Rate.track_falls"] == "slower"
    assert run.verdicts["b.Score.track_rises"] == "faster"


def test_a_process_is_summarised_by_the_median_of_its_samples(run):
    assert values(run, "b.track_samples") == (2.5, 2.5)
    assert run.cases["b.track_samples"]["head"]["samples"] == [[1.5, 2.5, 9.5]] * 4


def test_a_project_without_torch_never_has_it_imported(run):
    assert values(run, "b.track_torch_imported") == (0, 0)


def test_a_case_leaves_no_environment_file_or_import_path_to_the_next(run):
    for label in ("b.Untidy.track_again(1)", "b.Untidy.track_again(2)", "b.track_untidy"):
        assert values(run, label) == (0, 0)
    assert "noise" * 2 not in run.stdout + run.stderr


def test_a_benchmark_can_have_a_process_of_its_own(run):
    assert values(run, "b.Counter.track_calls(2)") == (1, 1)


def test_memory_benchmarks_see_only_their_own_case(run):
    assert run.verdicts["b.mem_list"] == run.verdicts["b.peakmem_large"] == "slower"
    assert run.verdicts["b.peakmem_small"] == "unchanged"


def test_an_advisory_case_is_reported_but_does_not_block(project):
    run = project.continuous("main...HEAD", "-b", "Advice")
    assert (run.status, run.verdicts) == (0, {"b.Advice.track_rises": "slower"})


def test_the_reports_say_that_the_cpu_was_timed(run):
    reports = [run.stdout, *((run.out / n).read_text() for n in ("comment.md", "report.html"))]
    assert all("timed the CPU" in report for report in reports)
    json.loads((run.out / "comparison.json").read_text(), parse_constant=pytest.fail)


def test_progress_is_plain_lines_with_an_estimate(run):
    assert " s left\n" in run.stderr and "\x1b" not in run.stderr and "\r" not in run.stderr


def test_show_stderr_shows_what_a_benchmark_prints(project):
    assert "noisenoise" in project.continuous("-b", "track_untidy", "-e", "--quick").stderr


def test_timings_catch_a_large_slowdown_in_process_and_in_a_new_interpreter(tmp_path):
    benchmarks = """
        import sample

        warmup_time, repeat, number = 0, 1, 1

        def time_nap():
            sample.nap()

        def timeraw_nap():
            return "sample.nap()", "import sample"
    """
    code = "import time\ndef nap(): time.sleep({})"
    base = {"sample.py": code.format(0.002), "benchmarks/b.py": benchmarks}
    run = Project(tmp_path).pull_request(base, {"sample.py": code.format(0.06)}).continuous()
    assert run.verdicts == {"b.time_nap": "slower", "b.timeraw_nap": "slower"}
    assert {case["threshold"] for case in run.cases.values()} == {0.05}
