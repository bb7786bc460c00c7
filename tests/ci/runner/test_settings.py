"""Thresholds, budgets, shards and paths, through the command line."""

import pytest

from kernelwatch.config import Settings
from kernelwatch.config.rules import rules_for
from kernelwatch.config.settings import BenchmarkSettings
from kernelwatch.runner.plan.selection import affected_patterns
from support.computed_suites import CAST_AND_GEMM
from support.in_process import InProcessProject


@pytest.fixture
def project(tmp_path):
    return InProcessProject(tmp_path).pull_request(CAST_AND_GEMM, {"casts.py": "SECONDS = 1.03"})


def test_a_factor_replaces_the_default_threshold(project):
    assert project.continuous("-b", "cast").verdicts == {"b.track_cast": "unchanged"}
    assert project.continuous("-b", "cast", "-f", "1.02").verdicts == {"b.track_cast": "slower"}


def test_a_spent_budget_leaves_a_doubtful_case_inconclusive(project):
    # Each revision gives 1, 2, 3, 4 in turn: a wide spread, with the sides overlapping.
    counting = """
        import os, pathlib
        def track_wide():
            tally = pathlib.Path(os.environ["ASV_BUILD_DIR"], "tally")
            tally.write_text(tally.read_text() + "x" if tally.exists() else "x")
            return tally.stat().st_size
    """
    project.write({"benchmarks/noisy.py": counting})
    run = project.continuous("-b", "wide", "--budget", "0")
    assert (run.status, run.verdicts) == (0, {"noisy.track_wide": "inconclusive"})
    assert "after 4 processes a side; raise --budget" in run.cases["noisy.track_wide"]["reason"]
    assert project.continuous("-b", "wide", "--budget", "0", "--strict").status == 1


def test_a_spent_budget_does_not_let_a_plain_slowdown_pass(project):
    run = project.continuous("-b", "cast", "--factor", "1.01", "--budget", "0")
    assert (run.status, run.verdicts) == (1, {"b.track_cast": "slower"})


def test_shards_split_the_cases_and_know_the_total(project):
    shards = [project.continuous("--quick", "--shard", f"{index}/2") for index in (1, 2)]
    assert [list(shard.cases) for shard in shards] == [
        ["b.track_cast", "b.track_gemm(2)"],
        ["b.track_gemm(1)"],
    ]
    assert shards[1].comparison["shard"] == {"index": 2, "count": 2, "total_cases": 3}


def test_paths_leave_out_what_a_change_cannot_affect(project):
    project.configure(paths={"casts.py": ["cast"], "asv.conf.json": []})
    run = project.continuous("--quick")
    assert (list(run.cases), run.comparison["left_out"]) == (["b.track_cast"], ["b.track_gemm"])
    project.configure(paths={"casts.py": [], "asv.conf.json": []})
    run = project.continuous()
    assert (run.status, run.cases) == (0, {})


@pytest.mark.parametrize(
    ("changed", "patterns"),
    [
        (["kernels/gemm/table.json", "README.md"], ["gemm", "training"]),
        (["docs/a/b.md"], []),
        (["kernels/gemm/a.py", "unlisted.py"], None),
        (["kernels/gemm_other.py"], None),
        ([], None),
    ],
)
def test_a_path_that_no_rule_covers_may_affect_anything(changed, patterns):
    paths = {"kernels/gemm": ["gemm", "training"], "**/*.md": []}
    assert affected_patterns(paths, changed) == patterns


def test_the_most_specific_factor_wins():
    class Benchmark:
        factor = 1.3

    settings = Settings(factor=1.1, benchmarks={"^special": BenchmarkSettings(factor=1.4)})
    factors = [
        rules_for(settings, "plain", "seconds", None).factor,
        rules_for(settings, "plain", "seconds", 1.2).factor,
        rules_for(settings, "plain", "seconds", 1.2, Benchmark).factor,
        rules_for(settings, "special", "seconds", 1.2, Benchmark).factor,
    ]
    assert factors == [1.1, 1.2, 1.3, 1.4]


def test_calibrate_prints_each_cases_noise_and_detectable_change(project):
    noisy = "import random\ndef track_noisy(): return random.lognormvariate(0, 0.2)"
    project.write({"benchmarks/noisy.py": noisy})
    run = project.report("calibrate", "-b", "cast|noisy", "--factor", "1.5")
    rows = {line.split()[0]: line.split()[-3:] for line in run.stdout.splitlines()[1:3]}
    assert rows["b.track_cast"] == ["0.00%", "50.0%", "50.0%"]
    noise, _, detectable = (float(figure[:-1]) for figure in rows["noisy.track_noisy"])
    assert 5 < noise < 45 and detectable > 50
