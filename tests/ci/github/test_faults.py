import pytest

from kernelwatch.github.client import GitHub
from support.github_server import TOKEN
from support.pull_requests import NEW_HEAD, NUMBER, result

POST_COMMENT = f"POST issues/{NUMBER}/comments"
SECONDARY = "You have exceeded a secondary rate limit."
SPENT = {
    "x-ratelimit-remaining": 0,
    "x-ratelimit-reset": 1_000_000_090,
    "Date": "Sun, 09 Sep 2001 01:46:40 GMT",  # 1,000,000,000
}


@pytest.mark.parametrize(
    ("status", "details", "pauses"),
    [
        (502, {"times": 3}, [1, 2, 4]),
        (None, {}, [1]),
        (429, {"headers": {"retry-after": 7}}, [7]),
        (403, {"headers": {"retry-after": 7}, "message": SECONDARY}, [7]),
        (403, {"message": SECONDARY, "times": 2}, [60, 120]),
        (403, {"headers": SPENT}, [91]),
    ],
)
@pytest.mark.parametrize("request_", ["GET pulls", POST_COMMENT, "POST statuses"])
def test_a_passing_fault_is_waited_out(scene, github, request_, status, details, pauses):
    github.fail(request_, status, **details)
    assert scene.post(result("slower")).status == 0
    assert (github.pauses, len(github.comments), len(github.statuses)) == (pauses, 1, 1)


@pytest.mark.parametrize("details", [{}, {"status": 504}, {"hangs": True}])
def test_a_post_whose_answer_was_lost_is_not_repeated(scene, github, monkeypatch, details):
    monkeypatch.setattr("kernelwatch.github.client.TIMEOUT", 1.0)
    github.fail(POST_COMMENT, lands=True, **details)
    assert scene.post(result("slower")).status == 0
    assert (github.requests.count(POST_COMMENT), len(github.comments)) == (1, 1)


@pytest.mark.parametrize(("rival_minute", "winner"), [(5, "slower"), (20, "unchanged")])
def test_two_jobs_that_post_at_once_leave_the_newer_comment(scene, github, rival_minute, winner):
    scene.run_completed(minute=rival_minute)
    scene.post(result("unchanged"))
    rival = github.comments.pop()
    scene.run_completed(minute=10)
    github.fail(POST_COMMENT, 502, then=lambda: github.comments.append(rival))
    assert scene.post(result("slower")).status == 0
    (heading,) = scene.headings
    assert winner in heading


def test_a_push_during_a_rate_limit_stops_the_waiting_write(scene, github):
    scene.post(result("slower"))
    before = scene.bodies
    github.fail("PATCH", 429, then=lambda: scene.push(NEW_HEAD))
    assert "Nothing to post" in scene.post(result("unchanged")).out
    assert scene.bodies == before


def test_retries_are_bounded_and_a_failed_comment_does_not_stop_the_status(scene, github):
    github.fail(POST_COMMENT, 500, times=99)
    outcome = scene.post(result("slower"))
    assert (outcome.status, github.requests.count(POST_COMMENT)) == (2, 5)
    assert "The comment was not posted" in outcome.err
    assert list(scene.states().values()) == ["failure"]


def test_a_rate_limit_of_an_hour_is_reported_rather_than_waited_for(scene, github):
    github.fail("GET", 403, headers={"retry-after": 3600})
    outcome = scene.post(result("slower"))
    assert (outcome.status, github.pauses) == (2, [])
    assert "try again in 3600 s" in outcome.err
    assert "1 case got slower" in scene.summary.read_text()


def test_a_read_only_token_writes_the_summary_and_names_what_is_missing(scene, github):
    github.can_write = set()
    outcome = scene.post(result("slower"))
    assert (outcome.status, github.pauses) == (2, [])
    summary = scene.summary.read_text()
    assert "1 case got slower" in summary
    for permission in ("`pull-requests: write`", "`statuses: write`"):
        assert permission in outcome.err
        assert permission in summary


@pytest.mark.parametrize(
    ("variable", "value", "told"),
    [
        ("GITHUB_TOKEN", "", "GITHUB_TOKEN is not set"),
        ("GITHUB_TOKEN", f"{TOKEN}\n{TOKEN}", "characters that no token has"),
        ("GITHUB_TOKEN", f"{TOKEN}-expired", "401 Bad credentials"),
        ("GITHUB_REPOSITORY", "kernels", "OWNER/NAME"),
        ("GITHUB_REPOSITORY", "octo/elsewhere", "404 Not Found"),
        ("GITHUB_API_URL", "127.0.0.1", "not a plain http or https address"),
    ],
)
def test_a_bad_environment_is_explained_and_the_summary_written(
    scene, monkeypatch, variable, value, told
):
    monkeypatch.setenv(variable, value)
    outcome = scene.post(result("slower"))
    assert (outcome.status, told in outcome.err) == (2, True)
    assert "1 case got slower" in scene.summary.read_text()


def test_a_token_that_the_server_echoes_is_not_printed(scene, github):
    github.fail("POST", 422, message=f"Cannot use {TOKEN}")
    assert "Cannot use ***" in scene.post(result("slower")).err
    assert TOKEN not in scene.summary.read_text()


def test_a_redirected_write_is_not_taken_for_done(scene, github):
    github.fail(
        POST_COMMENT, 301, headers={"Location": f"{github.url}/repos/{github.name}/pulls/2"}
    )
    assert scene.post(result("slower")).status == 2


def test_an_answer_that_is_not_the_apis_is_explained(scene, github):
    github.fail("GET", 200)
    assert "not what GitHub's API gives" in scene.post(result("slower")).err


def test_a_listing_follows_every_page_and_keeps_its_filter(github):
    for index in range(450):
        github.add_issue(str(index), state="closed" if index % 2 else "open")
    issues = GitHub.from_environment().get_all("issues", {"state": "closed"})
    assert [int(issue["title"]) for issue in issues] == list(range(449, 0, -2))
