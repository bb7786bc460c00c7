"""From stored records to series, steps and notices."""

import json

import numpy as np
import pytest

from kernelwatch.formats.asv_writer import derive_asv_files
from kernelwatch.history.traces import Trace, TracedCase
from kernelwatch.records.result import Result
from kernelwatch_reports.comparison import Device, Failure
from support.histories import FIRST_DATE, GPU, Past, timing


def with_step(past, at, **fields):
    for number in range(len(past.commits)):
        past.add(number, timing(2.0 if number >= at else 1.0), **fields)
    return past


def test_steps_follow_git_order_when_the_dates_run_backwards(tmp_path):
    past = with_step(Past(tmp_path, 10, dates=range(FIRST_DATE, FIRST_DATE - 10, -1)), 6)
    history = past.history()
    (change,) = history.changes
    assert [commit.id for commit in history.commits] == past.commits
    assert (change.position, change.since, change.worse, change.open) == (6, 5, True, True)


def test_runners_with_one_gpu_model_share_a_series(tmp_path):
    past = Past(tmp_path, 4)
    for number in range(4):
        past.add(number, timing(1.0), host=f"runner-{number}")
    past.add(3, timing(0.5), hardware="NVIDIA H200")
    tracks = past.history().tracks
    assert [(t.name, t.positions) for t in tracks] == [(GPU, [0, 1, 2, 3]), ("NVIDIA H200", [3])]


def test_a_later_run_of_a_commit_replaces_only_the_cases_that_it_has(tmp_path):
    past = Past(tmp_path, 1)
    past.add(0, timing(3.0, "a"), measured_at=2, selection=["a"])
    past.add(0, timing(1.0, "a"), timing(2.0, "b"), measured_at=1)
    assert {s.name: s.values[0] for s in past.history().series} == {"a": 3.0, "b": 2.0}


def test_a_step_at_the_change_of_timer_is_marked_though_older_records_name_none(tmp_path):
    past = Past(tmp_path, 10)
    for number in range(10):
        versions = {"torch": "2.11"} | ({"timer": "2"} if number >= 5 else {})
        device = Device(kind="gpu", name=GPU, versions=versions)
        past.add(number, timing(1.0 + (number >= 5)), device=device)
    assert [change.marks for change in past.history().changes] == [["timer 1 → 2"]]


def test_a_step_is_marked_with_a_new_driver_or_an_edit_and_older_results_stay(tmp_path):
    past = Past(tmp_path, 15)
    for number in range(15):
        result = timing(2.0 ** (number // 5), version="new" if number >= 10 else "old")
        past.add(number, result, driver="570" if number >= 5 else "550")
    history = past.history()
    assert [c.marks for c in history.changes] == [["driver 550 → 570"], ["benchmark edited"]]
    assert history.series[0].values.tolist() == [1.0] * 5 + [2.0] * 5 + [4.0] * 5


def test_faint_steps_are_gathered_at_the_commit_that_most_cases_name(tmp_path):
    past, random = Past(tmp_path, 80), np.random.default_rng(0)
    for number in range(80):
        values = np.exp(random.normal(0.025 * (number >= 40), 0.01, 20))
        past.add(number, *(timing(float(v), f"case{n}") for n, v in enumerate(values)))
    positions = [c.position for c in past.history().changes if not c.provisional]
    assert positions.count(40) >= 19


def test_unknown_commits_go_by_date_and_are_counted(tmp_path):
    past = with_step(Past(tmp_path, 3), 9)
    past.add("f" * 40, timing(1.0), committed_at=FIRST_DATE + 1800)
    past.add(None, timing(1.0), measured_at=FIRST_DATE + 9000, source="csv")
    past.add(past.commits[1][:9], timing(1.0, "other"), source="csv")
    history = past.history()
    places = [commit.place for commit in history.commits]
    assert places == ["branch", "unknown", "branch", "branch", "unknown"]
    assert "Git does not know 2 of the 5 commits" in history.notices[0]


def test_commits_of_another_branch_are_shown_but_make_no_step(tmp_path):
    past = with_step(Past(tmp_path, 8), 99)
    past.git("checkout", "--quiet", "-b", "slow")
    for _ in range(4):
        past.add(past.commit(), timing(5.0))
    history = past.history()
    assert (len(history.commits), history.changes) == (12, [])
    assert "4 commits" in history.notices[0]


def test_failures_keep_their_reason(tmp_path):
    past = Past(tmp_path, 4)
    past.add(0, timing(1.0))
    past.add(1, failure=Failure(message="The build failed."))
    for number in (2, 3):
        past.add(number, timing(None, failure=Failure(message="Out of memory")))
    history = past.history()
    (gap,) = history.series[0].gaps
    assert (gap.first, gap.last, gap.failed, gap.reason) == (2, 3, True, "Out of memory")
    assert history.tracks[0].failures == {1: "The build failed."}


@pytest.mark.parametrize(
    ("newest", "stays_open"),
    [(timing(1.0, "other"), False), (Result(name="casts", failure=Failure(message="x")), True)],
    ids=["removed", "its module does not import"],
)
def test_a_regression_closes_only_when_its_case_is_really_gone(tmp_path, newest, stays_open):
    past = Past(tmp_path, 9)
    for number in range(8):
        past.add(number, timing(1.0 + (number >= 4)))
    past.add(8, newest)
    assert past.history().changes[0].open == stays_open


def test_settings_give_the_threshold_and_the_direction(tmp_path):
    past = with_step(Past(tmp_path, 8, benchmarks={"Cast": {"higher_is_better": True}}), 4)
    assert not past.history().changes[0].worse
    past.configure(factor=3)
    assert past.history().changes == []


@pytest.mark.parametrize(("first", "is_open"), [(3, True), (4, False), (None, False)])
def test_asvs_setting_accepts_the_regressions_up_to_a_commit(tmp_path, first, is_open):
    past = with_step(Past(tmp_path, 8), 4)
    past.configure(asv={"regressions_first_commits": {"casts": first and past.commits[first]}})
    assert past.history().changes[0].open == is_open


def test_a_confirmed_step_moves_to_its_culprit_though_that_has_no_results(tmp_path):
    past = Past(tmp_path, 40)
    for number in range(0, 40, 5):
        past.add(number, timing(1.0 + (number >= 18)))
    traced(past, 15, 20, culprit(past, 18, 1.0, 2.0))
    history = past.history()
    assert history.commits[history.changes[0].position].id == past.commits[18]


def test_an_asv_project_is_read_as_it_is_without_git(tmp_path):
    past = Past(tmp_path, 1)
    (past.root / ".git").rename(tmp_path / "elsewhere")
    machine = past.root / "results" / "box"
    machine.mkdir(parents=True)
    for number, value in enumerate([1, 1, 0, 1, float("nan"), float("inf"), 1, 2, 2, 2]):
        content = {"commit_hash": f"{9 - number:040}", "date": (FIRST_DATE + number) * 1000}
        content |= {"params": {"machine": "box"}, "results": {"time_a": value}, "version": 1}
        (machine / f"{number}-env.json").write_text(json.dumps(content))
    (machine / "cut-env.json").write_text('{"commit_hash": "ab')

    run = past.run("publish", "--out", tmp_path / "site")

    assert run.status == 0 and (tmp_path / "site" / "index.html").exists()
    assert "cut-env.json" in run.stderr and "Git does not know 10 of the 10" in run.stdout
    assert [change.position for change in past.history().changes] == [7]


def test_publish_says_what_to_do_without_results(tmp_path):
    run = Past(tmp_path, 1).run("publish")
    assert run.status == 2 and "kernelwatch run" in run.stderr


def test_publish_replaces_its_own_site_but_nobody_elses(tmp_path):
    past = with_step(Past(tmp_path, 2), 9)
    out = tmp_path / "site"
    out.mkdir()
    (out / "index.html").write_text("Our home page")
    assert past.run("publish", "--out", out).status == 2
    assert (out / "index.html").read_text() == "Our home page"

    (out / "index.html").rename(out / "home.html")
    assert [past.run("publish", "--out", out).status for _ in range(2)] == [0, 0]
    assert (out / "home.html").exists()


def culprit(past, number, before, after):
    parent, commit = past.commits[number - 1 : number + 1]
    figures = {"before": before, "after": after, "ratio": after / before}
    label = timing(1).label
    return TracedCase(label=label, outcome="confirmed", parent=parent, commit=commit, **figures)


def traced(past, good, bad, *cases):
    good, bad = past.commits[good], past.commits[bad]
    trace = Trace(format=1, hardware=GPU, good=good, bad=bad, measured_at=1, cases=list(cases))
    past.store.write("traces", GPU, bad, trace)


def test_two_culprits_of_one_step_each_get_their_own_share_and_issue(tmp_path):
    past = Past(tmp_path, 40)
    for number in range(0, 40, 5):
        past.add(number, timing(3.0 if number >= 20 else 1.0))
    traced(past, 15, 20, culprit(past, 17, 1.0, 1.5), culprit(past, 19, 1.5, 3.0))
    history = past.history()
    assert [(history.commits[c.position].id, c.before, c.after) for c in history.changes] == [
        (past.commits[17], 1.0, 1.5),
        (past.commits[19], 1.5, 3.0),
    ]
    assert "2 issues to open" in past.run("alert", "--dry-run").stdout
    assert "1 case over 8 commits" in past.run("publish").stdout


@pytest.mark.parametrize(
    ("around", "dismissed"),
    [((1.5, 1.2), (9, 10)), ((1.0, 0.7), (11, 12))],
    ids=["slow, just before it", "fast, at its commit"],
)
def test_a_spike_beside_a_regression_does_not_get_it_dismissed(tmp_path, around, dismissed):
    past = Past(tmp_path, 20)
    for number, value in enumerate([1.0] * 10 + [*around] + [1.2] * 8):
        past.add(number, timing(value))
    traced(past, *dismissed, TracedCase(label=timing(1).label, outcome="environment"))
    (change,) = past.history().changes
    assert change.likely[0] < 11 <= change.likely[1]
    assert (change.outcome, change.open) == (None, True)


def test_a_derived_file_stands_in_for_its_damaged_record_in_the_same_series(tmp_path):
    past = Past(tmp_path, 3)
    paths = [past.add(number, timing(number + 1.0)) for number in range(3)]
    derive_asv_files(past.store.root, past.config.results_dir, pytest.fail)
    paths[1].write_text("{")
    history = past.history()
    assert [track.name for track in history.tracks] == [GPU]
    assert history.series[0].values.tolist() == [1.0, 2.0, 3.0]


def test_a_name_that_is_not_unicode_does_not_stop_the_dashboard(tmp_path):
    past = Past(tmp_path, 1)
    content = {"commit_hash": past.commits[0], "results": {"time_\udce9\U0001f600": 1.0}}
    past.write({"results/box/0-env.json": json.dumps(content)})
    assert [series.name for series in past.history().series] == ["time_?\U0001f600"]
    past.publish()


@pytest.mark.parametrize(
    ("work", "outcome"),
    [
        ("aaaaaaaa", "environment"),
        ("abbbbbbc", "environment"),
        ("aaaabbbb", None),
        ("aaa--aaa", None),
    ],
)
def test_a_step_between_equal_fingerprints_is_the_environments(tmp_path, work, outcome):
    past = Past(tmp_path, len(work))
    for number, letter in enumerate(work):
        past.add(number, timing(1.0 + (number >= 4), fingerprint=letter.strip("-") or None))
    (change,) = past.history().changes
    assert (change.position, change.outcome, change.open) == (4, outcome, outcome is None)
    assert ("same GPU work" in change.marks) == bool(outcome)
