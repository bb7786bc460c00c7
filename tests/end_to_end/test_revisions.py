"""Which code is measured, and what is said when that cannot be worked out."""

import shlex
import subprocess

import pytest

from support.projects import Project

BENCHMARK = {"benchmarks/b.py": "import sample\ndef track_size(): return sample.SIZE"}


def size(value):
    return {"sample/__init__.py": f"SIZE = {value}"}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path).pull_request({**size(10), **BENCHMARK}, size(20))


def test_head_is_compared_with_the_merge_base_and_not_the_tip(project):
    fork_point, head = project.git("rev-parse", "main", "change").split()
    project.git("checkout", "--quiet", "main")
    project.commit(size(40))
    run = project.continuous("main..change")
    assert [run.comparison[side]["commit"] for side in ("base", "head")] == [fork_point, head]
    assert run.cases["b.track_size"]["ratio"] == 2


def test_a_config_that_follows_head_still_compares_with_the_main_branch(project):
    project.configure(asv={"branches": ["HEAD"]})
    assert project.continuous().cases["b.track_size"]["ratio"] == 2


def test_the_working_tree_is_measured_and_left_as_it_was(project):
    project.write({"sample/__init__.py": "from .new import SIZE", "sample/new.py": "SIZE = 30"})

    def state():
        files = (path for path in project.root.rglob("*") if path.is_file())
        return {path: path.read_bytes() for path in files}

    before = state()
    run = project.continuous()
    assert state() == before
    assert (run.comparison["head"]["commit"], run.cases["b.track_size"]["ratio"]) == (None, 3)
    assert "working tree" in run.stdout


def test_the_default_report_folder_stays_out_of_git_status(project):
    assert project.run("continuous", "--quick").status == 0
    assert (project.root / "kernelwatch-report/report.html").exists()
    assert project.git("status", "--porcelain") == ""


def test_the_reproduce_command_selects_exactly_its_case(project):
    grid = """
        import sample
        def track_size(name): return sample.SIZE
        track_size.params = ["a.b", "axb", "it's $(x) [1]"]
    """
    project.commit({"benchmarks/b.py": grid})
    cases = project.continuous("main", "HEAD", "--quick", "-b", r"size\(").cases
    assert len(cases) == 3
    for label, case in cases.items():
        _, *arguments = shlex.split(case["reproduce"])
        assert list(project.report(*arguments, "--quick").cases) == [label]


def test_an_editable_install_never_stands_in_for_a_revision(tmp_path):
    project = Project(tmp_path)
    base = {"python/sample.py": "SIZE = 1", **BENCHMARK}
    project.pull_request(base, {"python/sample.py": "SIZE = 2"})
    project.environment["PYTHONPATH"] = str(project.root / "python")
    refused = project.continuous()
    assert refused.status == 2
    assert "outside the checkout" in refused.stderr and "source_dirs" in refused.stderr
    project.configure(source_dirs=["python"])
    assert project.continuous().cases["b.track_size"]["ratio"] == 2


def test_a_package_that_base_lacks_is_not_borrowed_from_the_working_tree(tmp_path):
    project = Project(tmp_path).pull_request({}, {**size(1), **BENCHMARK})
    project.environment["PYTHONPATH"] = str(project.root)
    assert project.continuous().verdicts == {"b.track_size": "added"}


THROUGH_FILE = """
    import runpy, sys
    from pathlib import Path

    ROOT = Path(__file__).parent / ".."
    sys.path.insert(0, str(ROOT))
    import sample

    def track_size(): return sample.SIZE
    def track_script(): return runpy.run_path(str(ROOT / "sample/__init__.py"))["SIZE"]
"""


@pytest.mark.parametrize("edit", ["", "# edited on head"])
def test_a_benchmark_that_finds_the_code_beside_itself_finds_its_own_revisions(tmp_path, edit):
    base = {**size(10), "benchmarks/b.py": THROUGH_FILE}
    project = Project(tmp_path).pull_request(base, {**size(20), "benchmarks/__init__.py": edit})
    run = project.continuous()
    assert [case["ratio"] for case in run.cases.values()] == [2, 2]
    assert run.comparison["warnings"] == []


def test_code_that_moved_is_found_through_each_revisions_own_config(tmp_path):
    project = Project(tmp_path, source_dirs=["lib"])
    project.commit({"lib/sample.py": "SIZE = 1", **BENCHMARK})
    project.write({"lib/sample.py": None, "python/sample.py": "SIZE = 2"})
    project.configure(source_dirs=["python"])
    assert project.continuous().cases["b.track_size"]["ratio"] == 2


def test_a_run_that_never_touches_the_checkouts_code_says_so(project):
    assert project.continuous("--quick").comparison["warnings"] == []
    project.write({"benchmarks/b.py": "def track_size(): return 1"})
    hidden, warning = project.continuous("--quick").comparison["warnings"]
    assert hidden["loosened"] and "hides a change" in hidden["message"]
    assert "No case imported" in warning["message"] and "source_dirs" in warning["remedy"]


def test_parameters_pair_up_whatever_addresses_and_paths_their_reprs_hold(tmp_path):
    benchmarks = """
        import sample
        def track_alike(pair): return pair[0]()
        track_alike.params = [[(lambda: 1, "a"), (lambda: 5, "a")]]
        def track_module(module): return module.SIZE
        track_module.params = [sample]
    """
    project = Project(tmp_path).pull_request({**size(1), "benchmarks/b.py": benchmarks}, size(2))
    cases = project.continuous().cases.values()
    assert [(c["base"]["value"], c["head"]["value"]) for c in cases] == [(1, 1), (5, 5), (1, 2)]


def test_a_folder_that_became_a_link_is_followed(project):
    (project.root / "sample").rename(project.root / "real")
    (project.root / "sample").symlink_to("real")
    assert project.continuous().cases["b.track_size"]["ratio"] == 2


def test_a_reader_that_stops_early_changes_nothing(project, tmp_path):
    with project.start("continuous", "HEAD", "--out", tmp_path / "out") as process:
        process.stdout.close()
        process.stderr.close()
        assert process.wait(timeout=200) == 0
    assert (tmp_path / "out/report.html").exists()


def refused(run, *phrases):
    message = run.stderr[run.stderr.index("kernelwatch: ") :]
    assert run.status == 2 and "Traceback" not in run.stderr
    assert len(message.splitlines()) == 2 and all(phrase in message for phrase in phrases)


@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        (["mian"], ["'mian'", "git branch"]),
        (["main", "nope"], ["'nope'", "git fetch"]),
        (["main...change", "HEAD"], ["is a range", "BASE HEAD"]),
        (["-b", "nothing"], ["No benchmark matches -b 'nothing'", "b.track_size"]),
        (["-b", "size("], ["not a regular expression", "backslash"]),
        (["-b", "a{99999999999999999999}"], ["not a regular expression", "too large"]),
        (["--pytest", "test_a.py::Class"], ["names a test", "-b"]),
        (["--shard", "3/2"], ["names no shard", "2/4"]),
        (["--config", "missing.json"], ["Cannot read the config", "--config"]),
    ],
)
def test_bad_usage_gets_one_message_with_cause_and_remedy(project, arguments, phrases):
    run = project.continuous(*arguments)
    refused(run, *phrases)


def test_a_failure_before_measuring_replaces_an_earlier_report(project):
    out = project.continuous("--quick").out
    run = project.run("continuous", "mian", "--out", out, out=out)
    assert run.comparison["cases"] == [] and "'mian'" in run.comparison["error"]


def test_an_unwritable_report_folder_is_refused_before_measuring(project):
    run = project.run("continuous", "--out", project.root / "asv.conf.json/out")
    refused(run, "Cannot write to", "--out")
    assert "Measuring" not in run.stderr


def test_outside_a_repository_and_without_a_config(project, tmp_path):
    refused(project.continuous(cwd=tmp_path), "not in a git repository", "git init")
    project.write({"asv.conf.json": None})
    refused(project.continuous(), "no asv.conf.json", "kernelwatch init")


def test_a_shallow_clone_without_the_merge_base(project, tmp_path):
    clone = ["git", "clone", "-q", "--depth=1", "--no-single-branch", project.root.as_uri(), "thin"]
    subprocess.run(clone, cwd=tmp_path, check=True)
    refused(project.continuous(cwd=tmp_path / "thin"), "shallow clone", "--unshallow")
