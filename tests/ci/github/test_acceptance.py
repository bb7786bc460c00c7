from datetime import datetime, timedelta, timezone

import pytest

from kernelwatch_reports.comparison import Case, Metric, Revision
from support.comparisons import GPU, HEAD, comparison, timed
from support.pull_requests import LABEL, NEW_HEAD, NUMBER, at, result
from support.workflow_steps import ROOT

QUEUED = "e" * 40


def state(scene, *head):
    (only,) = scene.states(*head).values()
    return only


def recheck(scene, minute=40):
    scene.run_completed(scene.pull["head"]["sha"], minute, name="Label")
    assert scene.kernelwatch("comment", "--recheck-label").status == 0


def test_a_label_accepts_a_posted_slowdown_until_it_is_removed(scene, github):
    scene.post(result("slower"))
    (alarm,) = scene.bodies
    assert f"can accept it with the label `{LABEL}`" in alarm

    github.add_label(NUMBER, LABEL, at(30))
    recheck(scene)
    assert scene.headings == ["Accepted: 1 case got slower (1.04x)."]
    assert "`maintainer` accepted this" in scene.bodies[0]
    assert "`casts.Nvfp4`" in scene.bodies[0]
    assert (state(scene), github.statuses[-1]["description"]) == ("success", scene.headings[0])

    scene.pull["labels"].clear()
    recheck(scene)
    assert (scene.bodies, state(scene)) == ([alarm], "failure")


def test_a_label_given_while_measuring_counts_and_survives_a_rerun(scene, github):
    scene.configure(accept_label="Perf OK")
    github.add_label(NUMBER, "perf ok", at(11))
    scene.post(result("slower"))
    assert state(scene) == "success"
    scene.run_completed(minute=50)
    scene.post(result("slower"))
    assert state(scene) == "success"


def test_a_label_given_while_posting_is_not_missed(scene, github):
    def label():
        github.add_label(NUMBER, LABEL, at(30))

    github.fail("POST issues", 502, then=label)
    scene.post(result("slower"))
    assert state(scene) == "success"


def test_a_label_does_not_carry_over_to_the_next_head(scene, github):
    github.add_label(NUMBER, LABEL, at(15))
    scene.post(result("slower"))
    scene.push(NEW_HEAD)
    recheck(scene, 20)
    assert scene.states(NEW_HEAD) == {}

    scene.run_completed(NEW_HEAD, 20)
    scene.post(result("slower", NEW_HEAD))
    assert state(scene, NEW_HEAD) == "failure"
    assert "was given before this head" in scene.bodies[0]

    github.add_label(NUMBER, LABEL, at(25))
    recheck(scene)
    assert state(scene, NEW_HEAD) == "success"


def test_a_label_given_on_a_head_that_was_forced_away_does_not_count(scene, github):
    scene.post(result("slower"))
    github.add_label(NUMBER, LABEL, at(20))
    github.add_event(NUMBER, "head_ref_force_pushed", at(25))
    recheck(scene)
    assert state(scene) == "failure"


@pytest.mark.parametrize("verdict", ["wrong", "broken"])
def test_wrong_and_broken_cannot_be_accepted(scene, github, verdict):
    github.add_label(NUMBER, LABEL, at(30))
    document = result("slower")
    document.cases.append(timed("other", verdict, 1.0))
    scene.post(document)
    assert state(scene) == "failure"
    assert "cannot accept a wrong or broken case" in scene.bodies[0]


def test_an_unfinished_run_cannot_be_accepted(scene, github):
    github.add_label(NUMBER, LABEL, at(30))
    scene.post(result("slower", error="Interrupted."))
    assert state(scene) == "error"


@pytest.mark.parametrize("login", ["triager", None])
def test_only_someone_with_write_access_can_accept(scene, github, login):
    github.add_label(NUMBER, LABEL, at(30), login)
    scene.post(result("slower"))
    assert state(scene) == "failure"
    assert "only from someone with write access" in scene.bodies[0]


def test_a_label_that_cannot_be_checked_does_not_count(scene, github):
    github.add_label(NUMBER, LABEL, at(30))
    github.fail("GET issues/2/events", 403)
    scene.post(result("slower"))
    assert state(scene) == "failure"
    assert "could not be checked" in scene.bodies[0]


@pytest.mark.parametrize(
    ("labelled", "verdict", "expected"),
    [(True, "slower", "success"), (False, "slower", "failure"), (True, "wrong", "failure")],
)
def test_the_merge_queue_honours_an_accepted_slowdown(scene, github, labelled, verdict, expected):
    if labelled:
        github.add_label(NUMBER, LABEL, at(15))
    scene.post(result("slower"))
    before = scene.bodies
    branch = f"gh-readonly-queue/main/pr-{NUMBER}-{'f' * 40}"
    scene.run_completed(QUEUED, 30, event="merge_group", head_branch=branch)
    scene.post(result(verdict, QUEUED))
    assert (state(scene, QUEUED), scene.bodies) == (expected, before)


def accept(scene, *cases):
    scene.post(comparison(*cases, device=GPU))
    scene.github.add_label(NUMBER, LABEL, at(15))
    recheck(scene)
    assert state(scene) == "success"


def state_in_queue(scene, *cases, options=()):
    branch = f"gh-readonly-queue/main/pr-{NUMBER}-{'f' * 40}"
    scene.run_completed(QUEUED, 30, event="merge_group", head_branch=branch)
    scene.post(comparison(*cases, head=Revision(commit=QUEUED), device=GPU), *options)
    return state(scene, QUEUED)


def memory(ratio):
    figures = {"name": "peak_memory", "unit": "bytes", "base": 1, "head": ratio, "ratio": ratio}
    return [Metric(**figures, verdict="slower", blocking=True)]


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (timed("small", "slower", 1.035), "success"),
        (timed("large", "slower", 2.2), "success"),
        (timed("doubt", "slower", 1.025), "success"),
        (timed("hungry", "unchanged", 1.0, metrics=memory(1.5)), "success"),
        (timed("small", "slower", 1.06), "failure"),
        (timed("small", "slower", 1.02, shape="(8, 8)"), "failure"),
        (timed("small", "slower", 1.02, metrics=memory(1.01)), "failure"),
        (timed("steady", "slower", 1.02), "failure"),
        (timed("other", "slower", 3.0), "failure"),
        (timed("hungry", "unchanged", 1.0, metrics=memory(3)), "failure"),
        (Case(name="small.track_time", verdict="removed", required=True), "failure"),
    ],
)
def test_the_queue_inherits_only_the_cases_and_about_the_sizes_shown(scene, found, expected):
    accept(
        scene,
        timed("small", "slower", 1.02),
        timed("large", "slower", 2.0),
        timed("doubt", "inconclusive", 1.015),
        timed("steady", "unchanged", 1.0),
        timed("hungry", "unchanged", 1.0, metrics=memory(1.5)),
    )
    assert state_in_queue(scene, found) == expected
    told = "more than was accepted" in scene.github.statuses[-1]["description"]
    assert told == ("accepted less than the queue" in scene.summary.read_text())
    assert told == (expected == "failure")


def test_thousands_of_slowdowns_are_accepted_by_benchmark(scene):
    cases = [timed(f"family{n % 450}", "slower", 1.1, shape=str(n)) for n in range(2000)]
    accept(scene, *cases)
    assert state_in_queue(scene, *cases) == "success"
    assert state_in_queue(scene, timed("family0", "slower", 1.5, shape="0")) == "failure"


def test_a_label_does_not_accept_a_worse_run_of_the_same_head(scene, github):
    accept(scene, timed("cast", "slower", 1.02))
    scene.run_completed(minute=45)
    scene.post(None, "--name", GPU.name)
    for minute in (50, 51):
        scene.run_completed(minute=minute)
        scene.post(comparison(timed("cast", "slower", 3.0), device=GPU))
        assert state(scene) == "failure"
    assert "was given for a result that was less bad" in scene.bodies[0]
    github.add_label(NUMBER, LABEL, at(55))
    recheck(scene, 56)
    assert state(scene) == "success"


@pytest.mark.parametrize(("verdict", "ratio"), [("slower", 1.02), ("unchanged", 1.0)])
def test_a_label_given_during_a_rerun_accepts_only_what_was_shown(scene, github, verdict, ratio):
    def minutes_ago(minutes):
        return (datetime.now(timezone.utc) - timedelta(minutes=minutes)).isoformat()

    scene.run_completed(created_at=minutes_ago(30), run_started_at=minutes_ago(30))
    scene.post(comparison(timed("cast", verdict, ratio), device=GPU))
    github.add_label(NUMBER, LABEL, minutes_ago(5))
    scene.run_completed(created_at=minutes_ago(30), run_started_at=minutes_ago(10), run_attempt=2)
    scene.post(comparison(timed("cast", "slower", 3.0), device=GPU))
    assert state(scene) == "failure"
    github.add_label(NUMBER, LABEL, minutes_ago(0))
    recheck(scene)
    assert state(scene) == "success"


@pytest.mark.parametrize(
    ("when", "was_green", "failed_runs"),
    [("always", True, 2), ("changed", True, 0), ("changed", True, 1), ("always", False, 2)],
)
def test_a_label_accepts_the_first_result_but_no_slowdown_after_a_green_one(
    scene, github, when, failed_runs, was_green
):
    scene.configure(when=when)
    github.add_label(NUMBER, LABEL, at(11))
    documents = [result("unchanged")] * was_green + [None] * failed_runs + [result("slower")]
    for minute, document in enumerate(documents, 20):
        scene.run_completed(created_at=at(10), run_started_at=at(minute))
        scene.post(document, "--name", GPU.name)
    assert state(scene) == ("failure" if was_green else "success")


@pytest.mark.parametrize("request_", ["POST statuses", "PATCH"])
def test_a_retry_does_not_accept_after_the_label_is_gone(scene, github, request_):
    scene.post(result("slower"))
    before = scene.bodies
    github.add_label(NUMBER, LABEL, at(30))
    github.fail(request_, 502, then=scene.pull["labels"].clear)
    recheck(scene)
    assert scene.bodies == before
    assert {status["state"] for status in github.statuses} == {"failure"}


@pytest.mark.parametrize("is_added", [False, True])
def test_a_status_that_lands_after_the_label_changed_is_corrected(scene, github, is_added):
    def change_label():
        github.add_label(NUMBER, LABEL, at(35)) if is_added else scene.pull["labels"].clear()

    scene.post(result("slower"))
    if not is_added:
        github.add_label(NUMBER, LABEL, at(30))
    github.fail("POST statuses", 201, lands=True, then=change_label)
    recheck(scene)
    assert state(scene) == ("success" if is_added else "failure")
    assert scene.headings[0].startswith("Accepted" if is_added else "Blocked")


def test_a_status_that_lands_after_a_later_runs_is_corrected(scene, github):
    scene.run_completed(minute=20)
    scene.post(result("slower"))
    later = github.comments.pop()
    scene.run_completed(minute=10)

    def post_later():
        github.comments[0]["body"] = later["body"]

    github.fail("POST statuses", 201, lands=True, then=post_later)
    scene.post(result("unchanged"))
    assert state(scene) == "failure"


def test_an_acceptance_ends_with_its_label_though_the_comment_was_deleted(scene, github):
    accept(scene, timed("cast", "slower", 1.02))
    github.comments.clear()
    theirs = {"context": "lint", "state": "success", "description": "Accepted: all is well."}
    github.statuses.append({"commit": HEAD, **theirs})
    recheck(scene)
    assert list(scene.states().values()) == ["success", "success"]
    scene.pull["labels"].clear()
    recheck(scene)
    assert list(scene.states().values()) == ["failure", "success"]
    assert github.statuses[-1]["description"] == "Blocked: 1 case got slower (1.02x)."


@pytest.mark.parametrize(
    "run",
    [
        {"conclusion": "action_required"},
        {"conclusion": "skipped"},
        {"conclusion": None},
        {"head_sha": "b" * 40, "head_branch": "main"},
        {"event": "push"},
    ],
    ids=str,
)
def test_the_label_is_followed_both_ways_whatever_became_of_the_run_that_woke(scene, github, run):
    scene.post(result("slower"))
    scene.run_completed(minute=30, name="Label", **run)
    for change, expected in [
        (lambda: None, "failure"),
        (lambda: github.add_label(NUMBER, LABEL, at(30)), "success"),
        (scene.pull["labels"].clear, "failure"),
    ]:
        change()
        assert scene.kernelwatch("comment", "--recheck-label").status == 0
        assert state(scene) == expected


@pytest.mark.parametrize("login", ["maintainer", "triager", None])
def test_a_scheduled_recheck_writes_nothing_while_the_status_is_right(scene, github, login):
    if login:
        github.add_label(NUMBER, LABEL, at(30), login)
    scene.post(result("slower"))
    scene.set_event({"schedule": "7 * * * *"})
    assert "Every status agrees" in scene.kernelwatch("comment", "--recheck-label").out
    assert len(github.statuses) == 1


def test_a_label_from_a_bot_does_not_count_whatever_its_access(scene, github):
    github.permissions |= dict.fromkeys(["labeler[bot]", "labeler%5Bbot%5D"], "write")
    github.add_label(NUMBER, LABEL, at(30), "labeler[bot]")
    scene.post(result("slower"))
    assert state(scene) == "failure"


def test_a_label_accepts_a_different_output_only_once_it_was_shown(scene, github):
    case = timed("casts.Nvfp4", "unchanged", 1.0, output_differs=True, output_required=True)
    github.add_label(NUMBER, LABEL, at(15))
    scene.run_completed(run_started_at=at(20))
    scene.post(comparison(case, head=Revision(commit=HEAD), device=GPU))
    assert state(scene) == "failure"
    github.add_label(NUMBER, LABEL, at(30))
    recheck(scene)
    assert state(scene) == "success"


def test_an_old_comment_is_accepted_and_updated_but_gives_the_queue_no_sizes(scene, github):
    posted = (ROOT / "tests" / "released" / "comment.txt").read_text("utf-8")
    github.add_comment(NUMBER, posted, github.login)
    github.add_label(NUMBER, LABEL, at(15))
    recheck(scene)
    assert scene.headings == ["Accepted: 2 cases got slower (up to 1.50x) and 1 is unchanged."]
    assert scene.states() == {"kernelwatch / gpu": "success"}

    named = ["--name", "gpu"]
    assert state_in_queue(scene, timed("gemm.Fp8", "slower", 1.5), options=named) == "failure"

    scene.pull["labels"].clear()
    recheck(scene)
    assert (scene.bodies, state(scene)) == ([posted], "failure")
    scene.run_completed(minute=50)
    scene.post(result("unchanged"), *named)
    assert scene.headings == ["Nothing got worse: 1 case is unchanged."]
