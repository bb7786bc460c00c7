"""Two pull requests of one branch, into main and into release."""

import copy

import pytest

from kernelwatch_reports.comparison import Revision
from support.pull_requests import LABEL, NUMBER, at, result

SECOND = 3
ON_MAIN, ON_RELEASE = Revision(commit="1" * 40), Revision(commit="2" * 40)


@pytest.fixture(autouse=True)
def second(scene, github):
    scene.pull["base"]["ref"] = "main"
    pull = github.pulls[SECOND] = copy.deepcopy(scene.pull) | {"number": SECOND}
    pull["base"] |= {"ref": "release", "sha": "3" * 40}
    github.merge_bases = {"main": ON_MAIN.commit, "release": ON_RELEASE.commit}
    return pull


def verdicts(scene):
    numbers = [comment["issue"] for comment in scene.github.comments]
    return dict(zip(numbers, (heading.split(":")[0] for heading in scene.headings), strict=True))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "release",
    [ON_RELEASE, Revision(commit="3" * 40), Revision(commit="4" * 40, label="origin/release")],
)
def test_each_gets_its_own_result_and_their_one_status_is_the_worse(scene, github, order, release):
    runs = [result("slower", base=ON_MAIN), result("unchanged", base=release)][::order]
    for minute, run in enumerate(runs, 10):
        scene.run_completed(minute=minute)
        assert scene.post(run).status == 0
    assert verdicts(scene) == {NUMBER: "Blocked", SECOND: "Nothing got worse"}
    assert list(scene.states().values()) == ["failure"]
    assert github.statuses[-1]["description"].startswith({1: "In #2: ", -1: "Blocked"}[order])


def test_each_needs_its_own_label(scene, github):
    for base in (ON_MAIN, ON_RELEASE):
        scene.post(result("slower", base=base))
    for number, expected in [(SECOND, "failure"), (NUMBER, "success")]:
        github.add_label(number, LABEL, at(30))
        assert scene.kernelwatch("comment", "--recheck-label").status == 0
        assert verdicts(scene)[number] == "Accepted"
        assert list(scene.states().values()) == [expected]


def test_the_result_of_one_that_was_closed_does_not_go_to_the_other(scene, github, second):
    second["state"] = "closed"
    assert "Nothing to post" in scene.post(result("unchanged", base=ON_RELEASE)).out
    assert github.writes == []


def test_a_result_of_neither_base_is_refused_and_one_of_no_base_fails_both(scene, github):
    refused = scene.post(result("unchanged"))
    assert (refused.status, github.writes) == (2, [])
    assert "Pull requests 2 and 3 have this head" in refused.err
    scene.post(None)
    assert verdicts(scene) == {NUMBER: "Blocked", SECOND: "Blocked"}
