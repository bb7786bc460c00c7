import subprocess
import sys

import pytest

from kernelwatch.config.loading import config_from_data
from kernelwatch.config.unhonoured import unhonoured_settings
from kernelwatch.errors import UserError
from kernelwatch.git import Repository
from kernelwatch.revisions.checkout import check_out
from kernelwatch.revisions.interpreters import find_python
from support.projects import Project

TRACK = "import {0}\ndef track_cost():\n    return {0}.COST\n"
LOCAL = ("-c", "protocol.file.allow=always")


def values(run):
    assert "b.track_cost" in run.cases, run.stdout + run.stderr
    return [run.cases["b.track_cost"][side]["value"] for side in ("base", "head")]


def test_an_asv_project_with_its_config_in_a_subfolder_needs_no_changes(tmp_path):
    config = """{
        // JSON5, as asv's template has it
        version: 1, project: "sample", repo: "..", repo_subdir: "python",
        benchmark_dir: "suite", environment_type: "conda", matrix: {req: {numpy: []}},
    }"""
    base = {
        "asv.conf.json": None,
        "perf/asv.conf.json": config,
        "perf/suite/b.py": TRACK.format("sample"),
        "python/src/sample/__init__.py": "COST = 1",
    }
    project = Project(tmp_path).pull_request(base, {"python/src/sample/__init__.py": "COST = 2"})
    run = project.continuous("--quick")
    assert values(run) == [1, 2]
    (warning,) = run.comparison["warnings"]
    assert "does not honour matrix and environment_type" in warning["message"]


def test_settings_that_say_nothing_or_are_acknowledged_draw_no_warning(tmp_path):
    raw = {
        "matrix": {"req": {}},
        "environment_type": "existing",
        "pythons": ["3.9"],
        "kernelwatch": {"ignore_asv": ["pythons"]},
    }
    assert unhonoured_settings(config_from_data(tmp_path / "asv.conf.json", raw)) == []


@pytest.fixture
def nested(tmp_path):
    """A project whose submodule has a submodule, and the commit before that one changed."""
    inner, outer, project = (Project(tmp_path, name) for name in ("inner", "outer", "project"))
    inner.commit({"cost.py": "COST = 1"})
    outer.git(*LOCAL, "submodule", "add", "-q", str(inner.root), "in ner")
    outer.commit()
    project.git(*LOCAL, "submodule", "add", "-q", str(outer.root), "third/outer")
    project.git(*LOCAL, "submodule", "update", "-q", "--init", "--recursive")
    project.configure(source_dirs=["third/outer/in ner"])
    project.commit({"benchmarks/b.py": TRACK.format("cost")})
    return project


def test_each_revision_has_its_own_submodules_and_builds_can_ask_git_for_them(nested):
    command = "git -c protocol.file.allow=always submodule update --init --recursive third/outer"
    nested.configure({"build_command": command}, source_dirs=["third/outer/in ner"])
    nested.write({"third/outer/in ner/cost.py": "COST = 2"})
    before = nested.git("status", "--porcelain=2")
    assert values(nested.continuous("--quick")) == [1, 2]
    assert nested.git("status", "--porcelain=2") == before


def test_a_submodule_that_was_removed_is_still_there_for_older_commits(nested, tmp_path):
    old = nested.git("rev-parse", "HEAD")
    nested.git("rm", "-q", "third/outer")
    nested.commit()
    checkout = check_out(Repository(nested.root), old, tmp_path / "copy")
    assert (checkout.root / "third/outer/in ner/cost.py").read_text() == "COST = 1"


def test_a_submodules_missing_commit_is_named(nested, tmp_path):
    nested.git("update-index", "--cacheinfo", f"160000,{'a' * 40},third/outer")
    nested.git("commit", "-qm", "Move it")
    with pytest.raises(UserError, match="submodule third/outer lacks the commit aaaa"):
        check_out(Repository(nested.root), nested.git("rev-parse", "HEAD"), tmp_path / "copy")


def test_a_submodule_that_the_clone_lacks_is_warned_of(nested, tmp_path):
    nested.configure()
    nested.commit(
        {"benchmarks/b.py": "import one\ndef track_cost():\n    return 1\n", "one.py": ""}
    )
    nested.git("clone", "-q", ".", str(tmp_path / "clone"))
    run = nested.continuous("--quick", cwd=tmp_path / "clone")
    assert run.status == 0
    assert [w["message"] for w in run.comparison["warnings"]] == [
        "Submodules that this clone lacks were left empty: third/outer."
    ]


def bare_python(folder, version, cost):
    """It has one dependency, and neither kernelwatch nor asv-runner."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    site = next(folder.glob("lib/*/site-packages"))
    (site / "triton.py").write_text(f"COST = {cost}")
    (site / f"triton-{version}.dist-info").mkdir()
    return folder


def test_one_commit_is_compared_under_two_interpreters(tmp_path):
    project = Project(tmp_path)
    commit = project.commit({"benchmarks/b.py": TRACK.format("triton")})
    old, new = bare_python(tmp_path / "old", "3.6", 10), bare_python(tmp_path / "new", "3.7", 12)
    run = project.continuous("main", "--base-python", old, "--head-python", new / "bin/python")
    assert (values(run), run.verdicts["b.track_cost"], run.status) == ([10, 12], "slower", 1)
    assert run.comparison["base"]["commit"] == run.comparison["head"]["commit"] == commit
    assert "triton 3.6 → 3.7" in run.comparison["warnings"][0]["message"]
    assert f"--head-python {new}/bin/python" in run.cases["b.track_cost"]["reproduce"]


@pytest.mark.parametrize(
    ("python", "cause"), [("/no/python", "There is no Python at"), ("true", "it is not Python")]
)
def test_an_interpreter_that_is_none_is_refused(python, cause):
    with pytest.raises(UserError, match=cause):
        find_python(python)
