import re
import shutil
import subprocess
import venv
import zipfile
from pathlib import Path

import pytest
from msgspec.structs import replace

from kernelwatch.commands.init import set_up
from kernelwatch.formats.comparison import encode_comparison
from kernelwatch.scaffold.workflows import render_workflows
from kernelwatch_reports.comparison import InspectedKernel, Inspection, Shard
from support.projects import Project
from support.pull_requests import LABEL, NUMBER, at, result
from support.workflow_steps import OURS, PATH, ROOT, Workflows

WORKFLOWS = OURS.folder


@pytest.mark.parametrize("command", [["actionlint"], ["zizmor", "--offline", ".github/workflows"]])
def test_the_workflows_pass_the_linter(command):
    program = shutil.which(command[0], path=PATH)
    if program is None:
        pytest.skip(f"needs {command[0]}: run .ci/run")
    files = sorted(WORKFLOWS.glob("*.yml")) if command[0] == "actionlint" else []
    done = subprocess.run([program, *command[1:], *files], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_action_is_pinned_to_a_commit():
    text = "".join(path.read_text() for path in WORKFLOWS.glob("*.yml"))
    uses = re.findall(r"\buses: (\S+)", text)
    assert uses
    assert [action for action in uses if not re.search(r"@[0-9a-f]{40}$", action)] == []


@pytest.mark.parametrize("name", ["measure", "inspect"])
def test_a_job_that_runs_a_pull_requests_code_cannot_write(name):
    assert OURS[name]["jobs"][name]["permissions"] == {"contents": "read"}
    assert "secrets." not in (WORKFLOWS / f"{name}.yml").read_text()


def test_another_base_is_measured_and_other_edits_cancel_no_run():
    measure = OURS["measure"]
    assert {"synchronize", "edited"} <= set(measure[True]["pull_request"]["types"])
    condition = measure["jobs"]["measure"]["if"]
    assert "changes.base" in condition and condition in measure["concurrency"]["group"]


def test_the_gpu_tests_cannot_write_and_run_no_forks_pull_request():
    workflow = OURS["gpu-tests"]
    (job,) = workflow["jobs"].values()
    assert set(workflow[True]) == {"pull_request", "merge_group", "push", "workflow_dispatch"}
    assert job["if"].endswith("pull_request.head.repo.full_name == github.repository")
    assert job["permissions"] == {"contents": "read"}
    assert "secrets." not in str(workflow)


def test_the_poster_waits_for_the_right_workflows_and_gpus():
    poster, measure = OURS["comment"], OURS["measure"]
    triggers = poster[True]  # YAML 1.1 reads the key `on` as true
    assert triggers["workflow_run"]["workflows"] == [
        OURS[name]["name"] for name in ("measure", "inspect", "label")
    ]
    gpus = measure["jobs"]["measure"]["strategy"]["matrix"]["gpu"]
    assert poster["jobs"]["comment"]["strategy"]["matrix"]["gpu"] == gpus


def upload(folder, document, shard, attempt=1):
    """To where the poster downloads it."""
    name = OURS.step("measure", "measure", "actions/upload-artifact")["with"]["name"]
    values = {"matrix.gpu": "gpu", "strategy.job-index": shard, "github.run_attempt": attempt}
    name = re.sub(r"\$\{\{ (\S+) \}\}", lambda match: str(values[match[1]]), name)
    pattern = OURS.step("comment", "comment", "actions/download-artifact")["with"]["pattern"]
    assert Path(name).match(pattern.replace("${{ matrix.gpu }}", "gpu"))
    path = folder / "shards" / name / "comparison.json"
    path.parent.mkdir(parents=True)
    path.write_bytes(encode_comparison(document))


def shard(index, verdict):
    part = result(verdict, shard=Shard(index=index, count=2, total_cases=2))
    part.cases[0].name += str(index)
    return part


def test_the_posters_steps_merge_and_post(scene, tmp_path):
    for index, verdict in enumerate(["slower", "unchanged"], 1):
        upload(tmp_path, shard(index, verdict), index)
    assert OURS.post(tmp_path) == 0
    assert scene.headings == ["Blocked: 1 case got slower (1.04x) and 1 is unchanged."]
    uploaded = OURS.step("comment", "comment", "actions/upload-artifact")["with"]["path"]
    assert uploaded == "${{ runner.temp }}/report-${{ matrix.gpu }}-${{ github.run_attempt }}.html"
    assert scene.headings[0] in (tmp_path / "report-gpu-2.html").read_text()
    assert scene.states() == {"kernelwatch / gpu": "failure"}


def test_an_inspection_is_posted_beside_the_measurement_under_its_own_status(scene, tmp_path):
    upload(tmp_path / "gpu", result("unchanged"), 0)
    assert OURS.post(tmp_path / "gpu") == 0
    kernel = InspectedKernel(file="a.py", name="k", architecture="sm_89", verdict="broken")
    found = Inspection(architectures=["sm_89"], kernels=[kernel])
    name = OURS.step("inspect", "inspect", "actions/upload-artifact")["with"]["name"]
    pattern = OURS.step("comment", "inspection", "actions/download-artifact")["with"]["pattern"]
    (gpu,) = OURS["comment"]["jobs"]["inspection"]["strategy"]["matrix"]["gpu"]
    assert Path(name).match(pattern.replace("${{ matrix.gpu }}", gpu))
    document = replace(result("unchanged"), cases=[], false_alarm_bound=None, inspection=found)
    upload(tmp_path, document, 0)
    OURS.run("comment", "inspection", "Merge the shards", tmp_path, GPU=gpu)
    assert OURS.run("comment", "inspection", "Post", tmp_path, GPU=gpu, REPORT_URL="") == 0
    assert scene.headings[1] == "Blocked: 1 kernel does not compile or fit."
    assert scene.states() == {"kernelwatch / gpu": "success", "kernelwatch / inspect": "failure"}


def test_the_posters_steps_report_a_run_that_uploaded_nothing(scene, tmp_path):
    assert OURS.post(tmp_path) == 2
    assert scene.states() == {"kernelwatch / gpu": "error"}


def test_two_shards_measure_a_real_change_and_the_poster_reports_it(scene, github, tmp_path):
    benchmarks = "import sizes\ndef track_a(): return sizes.A\ndef track_b(): return sizes.B\n"
    project = Project(tmp_path).pull_request(
        {"sizes.py": "A = B = 100", "benchmarks/sizes_of.py": benchmarks},
        {"sizes.py": "A, B = 100, 150"},
    )
    head = project.git("rev-parse", "HEAD")
    for index in (1, 2):
        temp = tmp_path / "shards" / str(index)
        variables = {"BASE": "main", "HEAD": head, "SHARD": f"{index}/2"}
        variables["KERNELWATCH_CACHE_DIR"] = str(tmp_path / "cache")
        assert OURS.run("measure", "measure", "Measure", temp, project.root, **variables) == 0
    scene.push(head)
    scene.run_completed(head)
    assert OURS.post(tmp_path) == 0
    assert scene.headings == ["Blocked: 1 case got slower (1.50x) and 1 is unchanged."]
    assert f"against merge base `main ({project.git('rev-parse', 'main')[:8]})`" in scene.bodies[0]
    assert scene.states(head) == {"kernelwatch / gpu": "failure"}

    github.add_label(NUMBER, LABEL, at(30))
    (event,) = OURS["label"][True]
    scene.run_completed(head, 30, event=event)
    assert OURS.run("comment", "label", "Recheck", tmp_path) == 0
    assert scene.states(head) == {"kernelwatch / gpu": "success"}


def test_a_measuring_step_that_cannot_start_fails_and_its_cause_is_posted(scene, tmp_path):
    project = Project(tmp_path).pull_request({}, {})
    variables = {"BASE": "origin/gone", "HEAD": "HEAD", "SHARD": "1/1"}
    temp = tmp_path / "shards"
    assert OURS.run("measure", "measure", "Measure", temp, project.root, **variables) != 0
    assert OURS.post(tmp_path) == 0
    assert "origin/gone" in scene.bodies[0]
    assert scene.states() == {"kernelwatch / gpu": "error"}


def test_a_rerun_posts_each_shards_latest_attempt(scene, tmp_path):
    upload(tmp_path, shard(1, "faster"), 0, attempt=1)
    upload(tmp_path, shard(2, "unchanged"), 1, attempt=9)
    upload(tmp_path, shard(2, "slower"), 1, attempt=10)
    scene.run_completed(run_attempt=10)
    assert OURS.post(tmp_path) == 0
    assert scene.headings == ["Blocked: 1 case got slower (1.04x) and 1 got faster (1.25x)."]


@pytest.mark.parametrize(("failed_on", "state"), [("gpu", "error"), ("gpu-2", "success")])
def test_a_rerun_that_uploads_nothing_does_not_pass_on_the_earlier_attempts_result(
    scene, github, failed_on, state
):
    name = OURS["measure"]["jobs"]["measure"]["name"].replace("${{ matrix.gpu }}", failed_on)
    github.jobs.append({"name": name, "conclusion": "cancelled"})
    scene.run_completed(run_attempt=2, conclusion="cancelled")
    assert scene.post(result("unchanged"), "--name", "gpu").status == 0
    assert scene.states() == {"kernelwatch / gpu": state}
    github.fail("GET actions", 403)
    scene.post(result("unchanged"), "--name", "gpu")
    assert scene.states() == {"kernelwatch / gpu": "error"}


def test_the_labels_job_can_do_nothing_and_no_trigger_is_one_that_github_blocks():
    label = OURS["label"]
    assert label[True] == {"pull_request": {"types": ["labeled", "unlabeled"]}}
    (job,) = label["jobs"].values()
    assert label["permissions"] == {} and "permissions" not in job
    assert [step["run"].split()[0] for step in job["steps"]] == ["echo"]
    assert not any("pull_request_target" in path.read_text() for path in WORKFLOWS.glob("*.yml"))


def test_the_schedule_takes_back_an_acceptance_when_no_run_woke_for_the_label(
    scene, github, tmp_path
):
    github.add_label(NUMBER, LABEL, at(30))
    scene.post(result("slower"), "--name", "gpu")
    assert scene.states() == {"kernelwatch / gpu": "success"}
    scene.pull["labels"].clear()
    scene.set_event({"schedule": OURS["schedule"][True]["schedule"][1]["cron"]})
    assert OURS.run("schedule", "label", "Recheck", tmp_path) == 0
    assert scene.states() == {"kernelwatch / gpu": "failure"}


def test_only_one_workflow_has_a_schedule_and_its_jobs_name_its_times():
    names = [path.stem for path in WORKFLOWS.glob("*.yml") if "schedule" in OURS[path.stem][True]]
    assert names == ["schedule"] and "workflow_dispatch" in OURS["history"][True]
    nightly, often = (each["cron"] for each in OURS["schedule"][True]["schedule"])
    jobs = OURS["schedule"]["jobs"]
    assert f"== '{nightly}'" in jobs["history"]["if"] and f"!= '{often}'" in jobs["label"]["if"]


@pytest.mark.parametrize("state", ["disabled_inactivity", "disabled_manually", "active"])
def test_a_push_enables_the_schedule_only_if_github_disabled_it(tmp_path, state):
    (tmp_path / "gh").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls; echo {state}')
    (tmp_path / "gh").chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{PATH}", "GITHUB_REPOSITORY": "o/r"}
    assert OURS.run("history", "schedule", "Enable", tmp_path, **variables) == 0
    enabling = "PUT repos/o/r/actions/workflows/schedule.yml/enable"
    assert (enabling in (tmp_path / "calls").read_text()) is (state == "disabled_inactivity")


@pytest.mark.parametrize(
    ("visibility", "variable", "deploys"),
    [
        ("public", "", True),
        ("public", "false", False),
        ("private", "", False),
        ("internal", "", False),
        ("", "", False),
        ("private", "true", True),
    ],
)
def test_a_private_repositorys_dashboard_is_deployed_only_on_request(visibility, variable, deploys):
    condition = OURS.step("history", "report", "actions/upload-pages-artifact")["if"]
    values = {
        "!cancelled()": "True",
        "steps.build.outcome": "'success'",
        "vars.KERNELWATCH_PAGES": repr(variable),
        "github.event.repository.visibility": repr(visibility),
        "&&": "and",
        "||": "or",
    }
    for name, value in values.items():
        condition = condition.replace(name, value)
    assert eval(condition) is deploys
    jobs = OURS["history"]["jobs"]
    assert jobs["report"]["outputs"]["built"] == "${{ steps.upload.outcome }}"
    assert "needs.report.outputs.built == 'success'" in jobs["deploy"]["if"]


def test_a_rerun_deploys_the_one_dashboard_that_was_built_last():
    uploaded = OURS.step("history", "report", "actions/upload-pages-artifact")["with"]["name"]
    assert "${{ github.run_attempt }}" in uploaded
    # The job that deploys may be run again alone, so its own attempt would be the wrong one.
    assert OURS["history"]["jobs"]["report"]["outputs"]["artifact"] == uploaded
    deployed = OURS.step("history", "deploy", "actions/deploy-pages")["with"]
    assert deployed == {"artifact_name": "${{ needs.report.outputs.artifact }}"}


def test_what_main_compiled_and_built_serves_a_pull_request(github, tmp_path):
    saved = OURS.step("history", "record", "actions/cache")["with"]
    assert saved == OURS.step("measure", "measure", "actions/cache")["with"]
    folder = saved["path"].split("/*\n")[0]
    cached = Path(folder.replace("${{ runner.temp }}", str(tmp_path / "temp")))
    benchmark = """
        import os, pathlib
        def track_compiles():
            pathlib.Path(os.environ["TRITON_CACHE_DIR"], "kernel").mkdir(0o777, True, True)
            return 1
    """
    build = f"python -c \"open('{tmp_path}/builds', 'a').write('x')\""
    project = Project(tmp_path, asv={"build_command": build})
    project.pull_request({"benchmarks/b.py": benchmark}, {"change.py": ""})
    where = tmp_path / "temp", project.root
    assert OURS.run("history", "record", "Measure", *where, KERNELWATCH_HISTORY_BRANCH="") == 0
    assert list(cached.rglob("kernel"))

    shutil.make_archive(tmp_path / "saved", "tar", cached)
    shutil.rmtree(tmp_path / "temp")
    cached.mkdir(parents=True)
    subprocess.run(["tar", "-xf", tmp_path / "saved.tar", "-C", cached], check=True)
    variables = {"BASE": "main", "HEAD": "HEAD", "SHARD": "1/1"}
    assert OURS.run("measure", "measure", "Measure", *where, **variables) == 0
    assert (tmp_path / "builds").read_text() == "xx"  # main's and head's


def test_the_install_step_keeps_the_packages_of_a_runners_venv(tmp_path, monkeypatch):
    runner = tmp_path / "runner's venv"
    venv.create(runner)
    (packages,) = runner.glob("lib/*/site-packages")
    (packages / "torch.py").write_text("")
    # The runner has kernelwatch too, since `doctor` was run there.
    command = "[console_scripts]\nkernelwatch = kernelwatch:main"
    files = {
        "kernelwatch.py": "def main():\n import sys, torch\n print(sys.prefix, torch.__file__)",
        "kernelwatch-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: kernelwatch\nVersion: 1",
        "kernelwatch-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true",
        "kernelwatch-1.dist-info/entry_points.txt": command,
        "kernelwatch-1.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(tmp_path / "kernelwatch-1-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
        wheel.extractall(packages)
    monkeypatch.chdir(Project(tmp_path).root)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    list(set_up(None, True, "kernelwatch==1"))
    written = Workflows(Path(".github/workflows"), "kernelwatch-")
    assert written.step("history", "record", "Install") == written.step(
        "measure", "measure", "Install"
    )
    variables = {
        "PATH": f"{runner / 'bin'}:{PATH}",
        "GITHUB_PATH": str(tmp_path / "path"),
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(tmp_path),
    }
    assert written.run("measure", "measure", "Install", tmp_path, **variables) == 0
    installed = Path((tmp_path / "path").read_text().strip(), "kernelwatch")
    said = subprocess.check_output(installed, text=True)
    assert said == f"{tmp_path / 'venv'} {packages / 'torch.py'}\n"


def test_our_own_workflows_are_what_the_templates_give():
    rendered = render_workflows(
        prefix="",
        title="",
        sources=["Measure", "Inspect"],
        without_gpu="'.[kernels]'",
        inspected=" --script tests/kernels/launch_everything.py --arch sm_89,sm_90,sm_100,sm_120",
        requirement=None,
        with_kernels="'.[kernels]'",
        without_kernels="-c constraints.txt .",
        branch="main",
        has_submodules=False,
        config_option="",
    )
    folder = Path(__file__).parents[3] / ".github" / "workflows"
    assert rendered == {name: (folder / name).read_text() for name in rendered} != {}
