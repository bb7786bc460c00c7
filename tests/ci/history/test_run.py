"""`kernelwatch run`."""

import json
import signal
import time

import pytest

from kernelwatch.history.store import Store


def records(project):
    store = Store(project.root / ".asv" / "history")
    return list(store.records(lambda error: pytest.fail(str(error))))


def measured(project, commits):
    return sorted(commits.index(record.commit) for record in records(project))


def test_it_starts_at_the_tip_then_catches_up_newest_first_within_its_budget(project):
    commits = project.costing(1, 1)
    assert project.run("run", "").status == 0  # as from a variable that is not set
    assert measured(project, commits) == [1]

    commits += project.costing(1, 1, 1)
    assert "2 commits left" in project.run("run", "--budget", 0).stdout
    assert measured(project, commits) == [1, 4]
    project.run("run")
    assert measured(project, commits) == [1, 2, 3, 4]
    assert "0 commits to measure" in project.run("run").stdout
    assert project.git("status", "--porcelain") == ""


def test_a_backfill_takes_every_nth_first_parent_commit(project):
    commits = project.costing(1, 1, 1)
    project.git("checkout", "--quiet", "-b", "side", commits[0])
    project.commit({"notes": "a"})
    project.git("checkout", "--quiet", "main")
    project.git("merge", "--quiet", "--no-ff", "-m", "Merge", "side")
    commits += [project.git("rev-parse", "HEAD"), *project.costing(1)]
    project.run("run", "ALL", "--every", 3)
    assert measured(project, commits) == [0, 3, 4]


def test_a_range_that_a_shallow_clone_cuts_short_gets_a_warning(project, tmp_path):
    commits = project.costing(1, 1, 1)
    project.git("clone", "--quiet", "--depth=2", project.root.as_uri(), str(tmp_path / "thin"))
    cut = project.run("run", "ALL", "--quick", cwd=tmp_path / "thin")
    assert cut.status == 0 and f"commits before {commits[1][:8]} are left out" in cut.stderr
    whole = project.run("run", "HEAD~..HEAD", "--quick", cwd=tmp_path / "thin")
    assert whole.status == 0 and "shallow" not in whole.stderr


def test_a_killed_run_resumes_without_loss_or_repetition(project):
    commits = project.costing(1, 2, 3)
    with project.start("run", "main") as process:
        while not records(project):
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(signal.SIGKILL)
    assert project.run("run", "main").status == 0
    assert measured(project, commits) == [0, 1, 2]
    assert len(list(project.root.glob("results/*/*-kernelwatch.json"))) == 3


def test_a_record_has_each_process_the_versions_and_why_a_case_failed(project):
    commits = project.costing(3, None)
    run = project.run("run", "main", "-m", "Test GPU", real=True)
    good, bad = sorted(records(project), key=lambda record: commits.index(record.commit))
    assert run.status == 1
    assert (good.hardware, "python" in good.device.versions) == ("Test GPU", True)
    assert [(r.params, r.value, len(r.samples)) for r in good.results] == [
        ({"n": "1"}, 3, 4),
        ({"n": "2"}, 6, 4),
    ]
    assert all("OSError: no" in result.failure.message for result in bad.results)


def test_measuring_some_cases_does_not_count_as_measuring_all(project):
    project.costing(1)
    for _ in range(2):
        project.run("run", "-b", r"\(1\)")
    project.run("run")
    assert sorted(len(record.results) for record in records(project)) == [1, 2]


def test_stock_asv_reads_the_derived_files_and_publish_does_not_read_them_twice(project):
    old, new = project.costing(1, 2)
    project.run("run", "main", "-m", "Test GPU")

    table = project.run("compare", old, new, "-m", "test-gpu", program="asv")
    assert table.status == 0, table.stderr
    assert table.stdout.count(" 2 ") + table.stdout.count("2.00 ") >= 2
    assert project.run("publish", program="asv").status == 0
    (graph,) = project.root.glob("html/graphs/*/machine-test-gpu/suite.Kernel.track_cost.json")
    assert [values for _, values in json.loads(graph.read_text())] == [[1, 2], [2, 4]]

    project.run("publish")
    index = project.root / "kernelwatch-dashboard" / "kernelwatch-site" / "index.js"
    assert "test-gpu" not in index.read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nowhere..main"], "no commit, branch or tag"),
        (["main..main"], "holds no commits"),
        (["-b", "("], "not a regular expression"),
        (["-b", "misspelt"], "No benchmark matches"),
    ],
)
def test_a_mistake_is_explained_and_stores_nothing(project, arguments, cause):
    project.costing(1)
    run = project.run("run", *arguments)
    assert (run.status, records(project)) == (2, [])
    assert cause in run.stderr and "Traceback" not in run.stderr


def test_a_fault_of_the_runner_is_not_held_against_a_commit_but_its_own_is(project):
    project.costing(1)
    project.run("run")
    (commit,) = project.costing(2)
    healthy = project.environment
    # One stops the job, and the other fails every case.
    for variable in ("KERNELWATCH_CACHE_DIR", "WEATHER"):
        project.environment = {**healthy, variable: str(project.root / "asv.conf.json")}
        run = project.run("run")
        assert (run.status, len(records(project))) == (2, 1)
        assert "fails on this machine" in run.stderr

    project.environment = healthy
    assert project.run("run").status == 0
    empty = project.commit({"benchmarks/suite.py": None})
    assert project.run("run").status == 1
    by_commit = {record.commit: record for record in records(project)}
    assert by_commit[commit].results[0].value == 2
    assert "benchmark" in by_commit[empty].failure.message
