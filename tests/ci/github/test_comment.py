import copy

import pytest

from kernelwatch_reports.comparison import Case, Device, Revision, Shard
from support.comparisons import HEAD, comparison, many
from support.pull_requests import NEW_HEAD, NUMBER, example, result
from support.rendered_markdown import Rendered

H100 = "kernelwatch / NVIDIA H100 80GB HBM3"
B200 = Device(kind="gpu", name="B200")
SLOWER = "Blocked: 1 case got slower (1.04x)."
FINE = "Nothing got worse: 1 case is unchanged."
FAILED = "Blocked: the comparison failed before anything was measured."


def test_a_forks_result_becomes_a_comment_a_status_and_a_summary(scene, github):
    link = "https://example.com/report.html"
    assert scene.post(result("slower"), "--report-url", link).status == 0
    assert scene.headings == [SLOWER]
    assert github.comments[0]["issue"] == NUMBER
    assert github.statuses == [
        {
            "commit": HEAD,
            "state": "failure",
            "context": H100,
            "description": SLOWER,
            "target_url": link,
        }
    ]
    shown = Rendered(scene.bodies[0])
    assert shown.text.strip().startswith(f"🔴 {SLOWER}")
    assert shown.tables[0][1][1] == "1.04x slower\n[1.038, 1.048]"
    assert f"[Full report](<{link}>)" in scene.bodies[0]
    assert Rendered(scene.summary.read_text()).tables == shown.tables


def test_without_a_report_address_the_status_links_to_the_run(scene, github):
    run = scene.run_completed()
    scene.post(result("unchanged"), "--report-url", "")
    assert github.statuses[0]["target_url"] == run["html_url"]


def test_a_job_can_post_its_own_result_or_name_the_pull_request(scene, monkeypatch):
    scene.pull_request_event()
    assert scene.post(result("slower")).status == 0
    monkeypatch.delenv("GITHUB_EVENT_PATH")
    assert "--pr" in scene.post(result("unchanged")).err
    assert scene.post(result("unchanged"), "--pr", NUMBER).status == 0
    assert scene.headings == [FINE]


def test_a_dry_run_needs_no_token_and_sends_nothing(scene, github, monkeypatch):
    monkeypatch.delenv("GITHUB_TOKEN")
    outcome = scene.post(result("slower"), "--dry-run")
    assert (outcome.status, github.requests) == (0, [])
    assert outcome.out.splitlines()[1] == f"### 🔴 {SLOWER}"


def test_each_gpu_model_keeps_one_comment_updated_in_place(scene, github):
    scene.post(result("slower"))
    scene.post(result("unchanged", device=B200))
    identifiers = [comment["id"] for comment in github.comments]
    scene.push(NEW_HEAD)
    scene.run_completed(NEW_HEAD, 20)
    scene.post(result("unchanged", NEW_HEAD))
    scene.post(result("slower", NEW_HEAD, device=B200))
    assert [comment["id"] for comment in github.comments] == identifiers
    assert scene.headings == [FINE, SLOWER]
    assert scene.states(NEW_HEAD) == {H100: "success", "kernelwatch / B200": "failure"}


def test_our_comment_is_found_on_a_later_page_among_null_users_and_copies(scene, github):
    scene.post(result("slower"))
    ours = github.comments.pop()
    for index in range(230):
        github.add_comment(NUMBER, ours["body"], None if index % 2 else "copycat")
    github.add_comment(NUMBER, f"Another workflow quotes {ours['body']}", github.login)
    others = copy.deepcopy(github.comments)
    github.comments.append(ours)
    scene.post(result("unchanged"))
    assert github.comments[:-1] == others
    assert FINE in ours["body"]


def test_when_set_to_changed_it_stays_quiet_but_clears_its_own_alarm(scene):
    scene.configure(when="changed")
    scene.post(result("unchanged"))
    assert (scene.bodies, scene.states()) == ([], {H100: "success"})
    scene.post(result("slower"))
    assert scene.headings == [SLOWER]
    scene.post(result("unchanged"))
    assert scene.headings == [FINE]


def test_another_account_is_told_to_set_the_author(scene, github):
    github.login = "perf-app[bot]"
    assert 'comment.author to "perf-app[bot]"' in scene.post(result("slower")).err
    scene.configure(author="perf-app[bot]")
    assert scene.post(result("unchanged")).status == 0
    assert scene.headings == [FINE]


def test_5000_cases_and_an_odd_device_name_fit_githubs_limits(scene):
    document = many(5000, slower=4000)
    for case, verdict in zip(
        document.cases, ["wrong", "broken", "faster", "fixed"] * 9, strict=False
    ):
        case.verdict = verdict
    document.error = "Interrupted."
    document.device = Device(kind="gpu", name="🚀 --> " * 100)
    assert scene.post(document).status == 0
    assert "Left out for length" in scene.bodies[0]
    assert list(scene.states().values()) == ["error"]
    assert 65_536 < scene.summary.stat().st_size <= 2**20


@pytest.mark.parametrize("own_job", [False, True])
@pytest.mark.parametrize("late", [result("unchanged"), None])
def test_a_slow_run_for_an_old_head_changes_nothing(scene, github, own_job, late):
    scene.push(NEW_HEAD)
    scene.run_completed(NEW_HEAD, 20)
    scene.post(result("slower", NEW_HEAD))
    scene.push(HEAD)
    scene.pull_request_event() if own_job else scene.run_completed(HEAD, 10)
    scene.push(NEW_HEAD)
    github.requests.clear()
    outcome = scene.post(late)
    assert (outcome.status, github.writes) == (0, [])
    assert "Nothing to post" in outcome.out


def test_an_earlier_run_of_the_same_head_changes_nothing(scene):
    scene.run_completed(HEAD, 20)
    scene.post(result("slower"))
    scene.run_completed(HEAD, 10)
    scene.post(result("unchanged"))
    assert (scene.headings, scene.states()) == ([SLOWER], {H100: "failure"})


def test_a_branch_of_the_same_name_in_another_repository_is_not_ours(scene, github):
    scene.pull["head"]["repo"]["full_name"] = "contributor/other"
    scene.post(result("slower"))
    assert github.writes == []


@pytest.mark.parametrize(
    ("document", "told"),
    [
        (None, "left no result"),
        (comparison(error="No merge base.", head=Revision()), "No merge base."),
        (comparison(), "No case was measured."),
        (result("unchanged", "d" * 40), "is not a result for this head"),
    ],
)
def test_a_run_that_measured_nothing_replaces_every_old_green_comment(scene, document, told):
    scene.push(NEW_HEAD)
    scene.run_completed(NEW_HEAD, 5)
    scene.post(result("unchanged", NEW_HEAD))
    scene.post(result("unchanged", NEW_HEAD, device=B200))
    scene.push(HEAD)
    scene.run_completed(HEAD, 10, conclusion="failure")
    scene.post(document)
    assert scene.headings == [FAILED, FAILED]
    assert told in Rendered(scene.bodies[0]).text
    assert scene.states() == {H100: "error", "kernelwatch / B200": "error"}


def test_one_gpus_failure_neither_hides_nor_is_hidden_by_anothers_result(scene):
    scene.post(result("unchanged"))
    scene.post(None)
    scene.post(result("unchanged"))
    assert scene.headings == [FINE, FAILED]
    assert scene.states() == {H100: "success", "kernelwatch": "error"}


def test_a_rerun_that_works_withdraws_the_failure(scene):
    assert scene.post(None).status == 2
    scene.run_completed(HEAD, 20)
    scene.post(result("unchanged"))
    assert scene.headings == [FINE]
    assert set(scene.states().values()) == {"success"}


def failed_build(head):
    return comparison(Case(name="build", verdict="broken"), head=Revision(commit=head))


def test_a_failed_build_replaces_the_old_green_comment(scene):
    scene.post(result("unchanged"))
    scene.push(NEW_HEAD)
    scene.run_completed(NEW_HEAD, 20)
    scene.post(failed_build(NEW_HEAD))
    assert (scene.headings, scene.states(NEW_HEAD)) == (
        ["Blocked: 1 case is broken."],
        {H100: "failure"},
    )


@pytest.mark.parametrize("first", [failed_build(HEAD), comparison(left_out=["casts.Nvfp4"])])
def test_a_result_leaves_no_comment_of_a_head_that_never_reached_the_gpu(scene, first):
    scene.post(first)
    assert len(scene.headings) == 1
    scene.push(NEW_HEAD)
    scene.run_completed(NEW_HEAD, 20)
    scene.post(result("slower", NEW_HEAD))
    assert (scene.headings, scene.states(NEW_HEAD)) == ([SLOWER], {H100: "failure"})


def test_a_name_gives_one_status_whatever_the_run_knew(scene):
    scene.post(None, "--name", "gpu")
    assert scene.states() == {"kernelwatch / gpu": "error"}
    scene.post(comparison(left_out=["casts.Fp8.track_time"]), "--name", "gpu")
    assert scene.states() == {"kernelwatch / gpu": "success"}
    assert "casts.Fp8.track_time" in scene.bodies[0]


def test_one_shard_of_two_never_passes(scene):
    scene.post(result("unchanged", shard=Shard(index=1, count=2, total_cases=2)))
    assert scene.states() == {H100: "error"}
    assert "Shard 2 of 2 is missing." in scene.bodies[0]


def test_a_job_refuses_to_post_another_commits_file(scene, github):
    scene.pull_request_event()
    assert scene.post(result("unchanged", NEW_HEAD)).status == 2
    assert github.writes == []


@pytest.mark.parametrize(
    "fields", [{"event": "push"}, {"conclusion": "action_required"}, {"head_repository": None}]
)
def test_a_run_that_is_no_finished_pull_request_posts_nothing(scene, github, fields):
    scene.run_completed(**fields)
    assert (scene.post(None).status, github.requests) == (0, [])


def test_a_merge_queue_entry_gets_a_status_and_no_comment(scene):
    payload = example("merge_group", "checks_requested")
    scene.set_event(payload)
    head = payload["merge_group"]["head_sha"]
    assert scene.post(result("unchanged", head)).status == 0
    assert (scene.bodies, scene.states(head)) == ([], {H100: "success"})
