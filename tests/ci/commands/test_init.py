import json
import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
import yaml

from kernelwatch.commands.init import set_up
from kernelwatch.errors import UserError
from kernelwatch.git import Repository
from kernelwatch.revisions.checkout import check_out
from kernelwatch.scaffold.workflows import own_requirement
from support.projects import Project

TOOLS = [Path(sys.executable).parent, Path(__file__).parents[3] / ".tools/conda/bin"]
PATH = os.pathsep.join([*map(str, TOOLS), os.environ["PATH"]])
REQUIREMENT = "kernelwatch @ git+https://example.com/kernelwatch.git@v1#egg=x"


@pytest.fixture
def project(tmp_path, monkeypatch):
    made = Project(tmp_path)
    made.write({"asv.conf.json": None, "benchmarks/__init__.py": None})
    monkeypatch.chdir(made.root)
    return made


def init(requirement=REQUIREMENT):
    return list(set_up(None, True, requirement))


def contents(project):
    files = (p for p in project.root.rglob("*") if p.is_file() and ".git" not in p.parts)
    return {path.relative_to(project.root).as_posix(): path.read_text() for path in files}


def test_the_example_runs_beside_a_folder_of_scripts(project):
    project.commit({"benchmarks/plot.py": "raise SystemExit('A script.')"})
    assert project.run("init", cwd=project.root / "benchmarks").status == 0
    assert (project.root / "kernel_benchmarks/example.py").is_file()
    run = project.continuous("--quick")
    assert run.status == 0, run.stdout + run.stderr
    assert {case["name"] for case in run.cases.values()} == {"example.Softmax.track_time"}
    assert all(case["head"]["value"] > 0 for case in run.cases.values())


def test_an_environment_that_git_does_not_ignore_is_no_part_of_the_project(project, tmp_path):
    project.write({"venv/pyvenv.cfg": "", "venv/lib/asv/template/asv.conf.json": "{}"})
    assert "Wrote asv.conf.json" in init()
    copy = check_out(Repository(project.root), None, tmp_path / "copy").root
    assert (copy / "asv.conf.json").exists()
    assert not (copy / "venv").exists()


def test_a_repository_without_commits_is_told_so(project):
    init()
    run = project.continuous()
    assert (run.status, "has no commits" in run.stderr) == (2, True)


def test_without_benchmarks_the_tests_are_measured(project):
    project.commit({"tests/test_op.py": "import torch"})
    assert any("measures the tests: tests." in line for line in init())
    assert json.loads(contents(project)["asv.conf.json"])["kernelwatch"]["tests"] == ["tests"]
    assert not (project.root / "benchmarks/example.py").exists()


def test_nothing_is_overwritten(project):
    init()
    project.write(dict.fromkeys(contents(project).keys() - {"asv.conf.json"}, "Mine"))
    before = contents(project)
    assert not [line for line in init() if line.startswith("Wrote")]
    assert contents(project) == before


def test_an_asv_project_gets_only_the_workflows_and_a_word_on_its_settings(project):
    config = "{repo: '..', pythons: ['3.9'], /* JSON5 */}"
    project.commit({"perf/asv.conf.json": config, "perf/benchmarks/b.py": ""})
    before, lines = contents(project), init()
    assert {Path(name).parent for name in contents(project).keys() - before.keys()} == {
        Path(".github/workflows")
    }
    assert any("does not honour pythons" in line for line in lines)


def test_the_config_follows_the_projects_layout(project):
    project.git("checkout", "-q", "-b", "trunk")
    project.write(
        {
            "pyproject.toml": "[project]\nversion = '1'\nname = 'fast-ops'\n",
            "setup.py": "setup(ext_modules=[])",
            "python/fast_ops/__init__.py": "",
        }
    )
    assert init()[-1] == "Next: make a first commit, then run `kernelwatch continuous`."
    config = json.loads(contents(project)["asv.conf.json"])
    assert (config["project"], config["branches"]) == ("fast-ops", ["trunk"])
    assert config["kernelwatch"] == {"source_dirs": [".", "src", "python"], "build": "pip"}


def test_the_workflows_install_kernelwatch_and_fit_the_repository(project):
    project.git("checkout", "-q", "-b", "trunk")
    project.write({".gitmodules": ""})
    init()
    workflows = {
        path.stem.removeprefix("kernelwatch-"): yaml.safe_load(path.read_text())
        for path in (project.root / ".github/workflows").iterdir()
    }
    steps = [s for w in workflows.values() for job in w["jobs"].values() for s in job["steps"]]
    installs = [step for step in steps if "pip" in step.get("run", "")]
    assert len(installs) >= 4
    for step in installs:
        assert step["env"]["KERNELWATCH"] == REQUIREMENT
        assert 'install "$KERNELWATCH"' in step["run"]
    whole = [step["with"] for step in steps if "fetch-depth" in step.get("with", {})]
    assert {options["submodules"] for options in whole} == {"recursive"}
    # YAML reads the key `on` as true.
    assert workflows["history"][True]["push"]["branches"] == ["trunk"]
    names = [workflows[name]["name"] for name in ("measure", "label")]
    assert workflows["comment"][True]["workflow_run"]["workflows"] == names
    conditions = " ".join(job["if"] for job in workflows["comment"]["jobs"].values())
    assert all(f"== '{name}'" in conditions for name in names)


@pytest.mark.parametrize("ref", ["HEAD", "origin/main", "origin/HEAD", "refs/heads/main"])
def test_the_history_is_triggered_by_a_branch_whatever_ref_the_config_names(project, ref):
    project.commit({"asv.conf.json": json.dumps({"branches": [ref]})})
    project.git("checkout", "-q", "-b", "adopt")
    init()
    history = yaml.safe_load(contents(project)[".github/workflows/kernelwatch-history.yml"])
    assert history[True]["push"]["branches"] == ["main"]


def test_the_workflows_use_the_config_that_init_was_given(project):
    project.commit({"asv.conf.json": "{}", "gpu perf/asv.conf.json": '{"repo": ".."}'})
    lines = list(set_up(Path("gpu perf/asv.conf.json"), True, REQUIREMENT))
    option = "--config 'gpu perf/asv.conf.json'"
    assert lines[-1] == f"Next: run `kernelwatch continuous {option}`."
    workflows = [yaml.safe_load(p.read_text()) for p in project.root.glob(".github/workflows/*")]
    steps = [s for w in workflows for job in w["jobs"].values() for s in job["steps"]]
    commands = [s["run"] for s in steps if s.get("run", "").startswith("kernelwatch ")]
    assert {command.split()[1] for command in commands if option not in command} == {"merge"}
    assert len(commands) == 9


@pytest.mark.parametrize("name", ["../asv.conf.json", "a #1/asv.conf.json"])
def test_a_config_that_no_workflow_can_name_is_refused(project, name):
    project.write({name: "{}"})
    with pytest.raises(UserError, match="cannot name the config"):
        list(set_up(Path(name), True, REQUIREMENT))
    assert not (project.root / ".github").exists()


@pytest.mark.parametrize(
    "command", [["actionlint", "-ignore", "label .gpu. is unknown"], ["zizmor", "--offline", "."]]
)
def test_the_workflows_pass_the_linter(project, command):
    if (program := shutil.which(command[0], path=PATH)) is None:
        pytest.skip(f"needs {command[0]}: run .ci/run")
    init()
    done = subprocess.run([program, *command[1:]], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("origin", "requirement"),
    [
        (None, "kernelwatch==2.0"),
        ({"url": "https://h/k.whl"}, "kernelwatch @ https://h/k.whl"),
        (
            {"url": "https://h/k", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "kernelwatch @ git+https://h/k@abc",
        ),
    ],
)
def test_ci_installs_what_is_installed_here(tmp_path, monkeypatch, origin, requirement):
    (tmp_path / "METADATA").write_text("Name: kernelwatch\nVersion: 2.0\n")
    if origin:
        (tmp_path / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.setattr(metadata, "distribution", lambda _: metadata.PathDistribution(tmp_path))
    assert own_requirement() == requirement


def test_a_requirement_that_ci_cannot_use_is_warned_of_or_refused(project):
    with pytest.raises(UserError, match="not something that pip can install"):
        init("${{ github.token }}")
    assert contents(project).keys() == {".gitignore"}
    for local in ("kernelwatch @ git+file:///k@abc", "/wheels/kernelwatch.whl"):
        assert any("only this machine has" in line for line in init(local))
        shutil.rmtree(project.root / ".github")


@pytest.mark.parametrize("has_gpu", [True, False])
def test_a_project_with_triton_kernels_gets_the_workflow_that_needs_no_gpu(project, has_gpu):
    tests = "import torch, ops\ndef test_it(): ops.fill(torch.ones(1))"
    project.commit({"ops.py": "import triton", "tests/test_ops.py": tests})
    said = list(set_up(None, True, REQUIREMENT, has_gpu=has_gpu))
    files = contents(project)
    assert json.loads(files["asv.conf.json"])["kernelwatch"]["tests"] == ["tests"]
    poster = yaml.safe_load(files[".github/workflows/kernelwatch-comment.yml"])
    inspector = yaml.safe_load(files[".github/workflows/kernelwatch-inspect.yml"])
    assert inspector["name"] in poster[True]["workflow_run"]["workflows"]
    assert inspector["jobs"]["inspect"]["runs-on"] == "ubuntu-latest"
    for sign in ("self-hosted", "history.yml", "Measure\n"):
        assert any(sign in text for text in files.values()) == has_gpu
    assert ("kernelwatch inspect" in said[-1]) != has_gpu
