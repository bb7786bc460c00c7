"""`kernelwatch find`, `confirm` and `alert`, with a GitHub on loopback."""

import pytest

from kernelwatch.commands.alert import open_issues
from kernelwatch.commands.confirm import _in_words
from kernelwatch.commands.find import _outcome
from kernelwatch.config import load_config
from kernelwatch.history.loading import load_history
from kernelwatch.history.traces import Trace, TracedCase
from kernelwatch.records.units import may_be_speed
from kernelwatch_reports.comparison import Case
from support.github_server import Fault, github  # noqa: F401
from support.histories import GPU, Past, timing


def changes(project):
    return load_history(load_config(project.root / "asv.conf.json"), pytest.fail).changes


def test_find_steps_over_a_commit_that_does_not_run_and_confirms_the_culprit(project):
    commits = project.costing(1, 1, None, 1, 2)
    run = project.run("find", f"{commits[0]}..main", "-b", r"cost\(1\)", real=True)
    assert run.status == 1, run.stderr
    assert f"Culprit, confirmed against its parent: {commits[4][:8]}" in run.stdout
    assert f"Measuring {commits[4][:8]} against {commits[3][:8]}" in run.stdout
    assert "suite.Kernel.track_cost(1): 2.00x slower" in run.stdout


def test_find_says_so_when_nothing_changed(project):
    commits = project.costing(1, 1, 1)
    run = project.run("find", f"{commits[0]}..main", "-b", "cost")
    assert run.status == 0
    assert "Nothing changed" in run.stdout and "Culprit" not in run.stdout


def test_a_regression_between_measured_commits_becomes_one_issue(project, github):  # noqa: F811
    commits = project.costing(1, 1, 1, 1, 1, 2, 2)
    project.environment |= github.environment
    project.run("run", "ALL", "--every", 2)

    healthy = dict(project.environment)
    project.environment["KERNELWATCH_CACHE_DIR"] = str(project.root / "asv.conf.json")
    assert project.run("confirm").status == 2  # the runner's fault settles nothing
    project.environment = healthy
    assert project.run("confirm").status == 1
    assert "0 new steps" in project.run("confirm").stdout
    assert commits[5] in project.run("alert", "--dry-run").stdout
    assert github.requests == []
    assert [project.run("alert").status for _ in range(2)] == [0, 0]

    (issue,) = github.issues
    assert issue["title"].startswith(f"Regression at {commits[5][:8]}: suite.Kernel.track_cost")
    assert issue["body"].count("2.00x slower") == 2
    assert {change.issue for change in changes(project)} == {issue["html_url"]}


def test_a_step_that_a_paired_run_does_not_show_is_put_down_to_the_environment(project):
    project.costing(1, 1)
    project.run("run", "ALL")
    project.costing(1, 1)
    project.environment["WEATHER"] = "1.5"
    project.run("run")

    run = project.run("confirm")
    assert run.status == 0 and "put down to the environment" in run.stdout
    assert {(c.outcome, c.open) for c in changes(project)} == {("environment", False)}
    assert "0 issues" in project.run("alert", "--dry-run").stdout


def test_a_rise_from_zero_is_confirmed_as_worse(tmp_path):
    past = Past(tmp_path, 1, {0: "Spill"})
    case = TracedCase(label="a", outcome="confirmed", commit=past.commits[0], before=0, after=4)
    assert _in_words(past.config, case) == f"worse, confirmed at {past.commits[0][:8]} Spill"


@pytest.mark.parametrize(
    ("unit", "ratio", "word"),
    [("ms", 2.0, "slower"), ("GB/s", 0.5, "slower"), ("dB", 0.5, "worse"), ("error", 2.0, "worse")],
)
def test_only_a_time_or_a_rate_is_called_slower(tmp_path, github, unit, ratio, word):  # noqa: F811
    figures = {"unit": unit, "ratio": ratio, "higher_is_better": ratio < 1}
    past = confirmed(tmp_path, **figures)
    case = TracedCase(label="a", outcome="confirmed", commit=past.commits[3], **figures)
    assert _in_words(past.config, case).startswith(f"2.00x {word}, confirmed")
    open_issues(past.config)
    (issue,) = github.issues
    assert issue["title"].endswith(f"2.00x {word}") and issue["body"].count(f"2.00x {word}") == 2


@pytest.mark.parametrize(("unit", "words"), [("ms", "slower faster"), ("error", "worse better")])
def test_find_calls_a_score_worse_or_better(unit, words):
    fields = {"name": "a", "unit": unit, "is_speed": may_be_speed(unit)}
    cases = Case(verdict="slower", ratio=2.0, **fields), Case(verdict="faster", ratio=0.5, **fields)
    assert list(map(_outcome, cases)) == [f"2.00x {word}" for word in words.split()]


def confirmed(folder, costs=(1, 1, 1, 2, 2, 2), names=("a",), subject="Slow down", **figures):
    past = Past(folder, len(costs), {3: subject})
    good, bad = past.commits[2:4]
    for hardware in (GPU, "NVIDIA H200"):
        for number, cost in enumerate(costs):
            past.add(number, *(timing(cost, name) for name in names), hardware=hardware)
        fields = {"outcome": "confirmed", "parent": good, "commit": bad, "ratio": 2.0} | figures
        cases = [TracedCase(label=name, **fields) for name in names]
        trace = Trace(format=1, hardware=hardware, good=good, bad=bad, measured_at=1, cases=cases)
        past.store.write("traces", hardware, bad, trace)
    return past


def test_two_gpus_and_a_lost_answer_still_give_one_issue(tmp_path, github):  # noqa: F811
    github.faults.append(Fault("POST issues", 502, lands=True))
    open_issues(confirmed(tmp_path).config)
    (issue,) = github.issues
    assert "H100" in issue["body"] and "H200" in issue["body"]


def test_a_closed_issue_is_not_opened_again_from_another_store(tmp_path, github):  # noqa: F811
    open_issues(confirmed(tmp_path / "first").config)
    github.issues[0]["state"] = "closed"
    open_issues(confirmed(tmp_path / "second").config)
    assert len(github.issues) == 1


def test_a_regression_that_was_reverted_gets_no_issue(tmp_path, github):  # noqa: F811
    open_issues(confirmed(tmp_path, (1, 1, 1, 2, 2, 2, 1, 1, 1)).config)
    assert github.issues == []


def test_an_issue_fits_and_keeps_names_as_text(tmp_path, github):  # noqa: F811
    names = [f"{number}{'|' * 900}@team" for number in range(60)]
    open_issues(confirmed(tmp_path, names=names, subject="Fix #1 `@all` <b>").config)
    (issue,) = github.issues  # the server refuses one that is too long
    assert "`Fix #1 '@all' <b>`" in issue["body"]
    assert "\\|@team`" in issue["body"]
