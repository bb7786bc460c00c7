"""`find`, `confirm` and `alert` on a step in a metric, over a model of paired runs."""

from types import SimpleNamespace

import pytest

from kernelwatch.commands import find
from kernelwatch.commands.alert import open_issues
from kernelwatch.commands.confirm import confirm_steps
from kernelwatch.runner.options import RunOptions
from kernelwatch_reports.comparison import Case, Metric
from support.github_server import github  # noqa: F401
from support.histories import GPU, Past, timing

CAUSE = "It waits for the GPU, or copies to the host, in `a.py:3` (`@team.item()`)."


@pytest.fixture
def past(tmp_path, monkeypatch):
    """Commit 5 adds a sync, and only it reaches the case. Every fourth is recorded."""
    past = Past(tmp_path, 13)
    past.fields = {"verdict": "slower", "head": 1}
    for number in range(0, 13, 4):
        past.add(number, timing(1e-3, "a", metrics={"syncs": int(number >= 5)}))

    def compare(config, base, head, options):
        is_reached = past.commits.index(base) < 5 <= past.commits.index(head)
        is_taken = is_reached and (options.metrics is None or "syncs" in options.metrics)
        metric = Metric(name="syncs", unit="", base=0, blocking=True, cause=CAUSE, **past.fields)
        case = Case(name="a", verdict="unchanged", ratio=1.0, metrics=[metric] * is_taken)
        return SimpleNamespace(comparison=SimpleNamespace(cases=[case]))

    monkeypatch.setattr(find, "compare_revisions", compare)
    return past


def test_find_names_the_commit_that_added_a_sync_and_its_line(past, capsys):
    assert find.find_culprits(past.config, f"{past.commits[0]}..main", RunOptions()) == 1
    said = capsys.readouterr().out
    assert f"against its parent: {past.commits[5][:8]}" in said
    assert f"syncs of a: worse. {CAUSE}" in said


def test_a_step_in_a_metric_is_confirmed_and_becomes_an_issue(past, github):  # noqa: F811
    assert confirm_steps(past.config, GPU, None, RunOptions(), again=False) == 1
    (change,) = past.history().changes
    assert change.outcome == "confirmed"
    assert past.history().commits[change.position].id == past.commits[5]
    open_issues(past.config)
    (issue,) = github.issues
    assert issue["title"].endswith("a worse in syncs") and CAUSE in issue["body"]


@pytest.mark.parametrize(
    ("fields", "outcome", "is_open"),
    [
        ({"verdict": "unchanged", "head": 0}, "environment", False),
        ({"verdict": "slower", "head": 1, "minor": True}, "harmless", False),
        ({"verdict": "inconclusive", "head": 1}, "undecided", True),
    ],
)
def test_a_step_that_would_not_block_side_by_side_is_closed(past, fields, outcome, is_open):
    past.fields = fields
    assert confirm_steps(past.config, GPU, None, RunOptions(), again=False) == 0
    assert [(each.outcome, each.open) for each in past.history().changes] == [(outcome, is_open)]
