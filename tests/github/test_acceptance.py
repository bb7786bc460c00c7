import pytest

from support.comparisons import timed
from support.pull_requests import LABEL, NEW_HEAD, NUMBER, at, result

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
    assert "casts.Nvfp4.track_time" in scene.bodies[0]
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
