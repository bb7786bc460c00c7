import json
import signal

import pytest

from kernelwatch.errors import UserError
from kernelwatch.launchers.slurm import sbatch_options
from support.shards import LABELS, VERDICTS, places_of, sized_project
from support.slurm import running_slurm, wait_until, why_unavailable

NO_GPU = {"gpus-per-node": None}


@pytest.fixture(scope="module")
def slurm():
    if reason := why_unavailable():
        pytest.skip(reason)
    with running_slurm() as cluster:
        yield cluster


@pytest.fixture
def project(slurm, tmp_path):
    project = sized_project(tmp_path, slurm=NO_GPU)
    project.environment |= slurm.environment
    return project


def read_until(stream, words):
    said = ""
    for line in stream:
        if words in line:
            return line
        said += line
    pytest.fail(f"it never said {words!r}, but:\n{said}")


def report_of(project):
    return json.loads((project.folder / "out" / "comparison.json").read_text())


def test_the_setting_adds_to_one_gpu_a_node_and_null_drops_an_option():
    given = {"cpus-per-task": 8, "exclusive": True, "job_name": "mine", "nice": 0, "hold": False}
    wanted = {"cpus_per_task": 8, "exclusive": True, "job_name": "mine", "nice": 0}
    assert sbatch_options(given) == {"gpus_per_node": 1, **wanted}
    assert sbatch_options(given | NO_GPU) == wanted


@pytest.mark.parametrize("given", [{"array": "1-9"}, {"p": "gpu"}, {"comment": "a\nb"}])
def test_an_option_that_cannot_work_is_refused(given):
    with pytest.raises(UserError, match=repr(*given)):
        sbatch_options(given)


def test_a_job_that_slurm_refuses_is_explained(project, slurm):
    project.configure()  # this cluster has no GPU to give
    run = project.continuous("--slurm", 2)
    assert (run.status, slurm.jobs()) == (2, [])
    assert run.stderr.startswith("kernelwatch: Slurm refused the job: sbatch: error:")
    assert "generic resource" in run.stderr


def test_a_wait_is_shown_and_a_preempted_job_is_run_again(project, slurm):
    (project.folder / "hold").touch()
    project.configure(slurm={**NO_GPU, "cpus-per-task": 4})  # so one job runs at a time
    with project.start("continuous", "--slurm", 2, "--out", project.folder / "out") as process:
        read_until(process.stderr, "waiting in the queue (Resources)")
        wait_until(lambda: places_of(project, 0))
        slurm("sbatch", "--partition=urgent", "--output=/dev/null", "--wrap=true")
        assert "It was preempted" in read_until(process.stderr, "is run again")
        (project.folder / "hold").unlink()
        process.communicate(timeout=300)
    assert process.returncode == 1
    assert [case["verdict"] for case in report_of(project)["cases"]] == list(VERDICTS.values())
    assert [len(places_of(project, n)) for n in range(4)] == [2, 1, 1, 1]
    assert list((project.folder / "cache" / "slurm").iterdir()) == []


def test_a_job_that_dies_twice_is_missing_and_never_passes(project):
    (project.folder / "kill").touch()
    run = project.continuous("--slurm", 2)
    assert (run.status, list(run.verdicts)) == (2, LABELS[1::2])
    assert len(places_of(project, 0)) == 2
    assert "Shard 1 of 2 is missing" in run.comparison["error"]


def test_ctrl_c_cancels_running_and_waiting_jobs(project, slurm):
    (project.folder / "hold").touch()
    project.configure(slurm={**NO_GPU, "cpus-per-task": 4})
    with project.start("continuous", "--slurm", 2, "--out", project.folder / "out") as process:
        wait_until(lambda: places_of(project, 0) and len(slurm.jobs()) == 2)
        jobs = slurm.jobs()
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    wait_until(lambda: set(jobs) <= set(slurm.jobs("CANCELLED")))
    assert (process.returncode, "interrupted" in report_of(project)["error"]) == (2, True)


def test_a_backfill_keeps_whole_commits_only_and_resumes_under_the_nodes_name(project):
    # Only a job sees a GPU, as from a login node.
    site = project.folder / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text(
        "import os\nif 'SLURM_JOB_ID' in os.environ: os.environ['STAND_IN_GPUS'] = 'H100'"
    )
    project.environment["PYTHONPATH"] += f":{site}"
    project.git("branch", "--force", "main")

    def records():
        return [json.loads(p.read_text()) for p in project.root.glob(".asv/history/records/*/*")]

    first = project.run("run", "ALL", "--slurm", 2, "--budget", 0)
    assert "1 commit left for later" in first.stdout, first.stderr
    (record,) = records()
    assert [result["value"] for result in record["results"]] == [1, 1, 2, 1]
    assert record["hardware"].endswith("with H100")

    (project.folder / "kill").touch()
    lost = project.run("run", "ALL", "--slurm", 2)
    assert (lost.status, records()) == (2, [record])
    assert "1 commit to measure; 1 already done" in lost.stdout
    assert "was lost twice" in lost.stderr

    (project.folder / "kill").unlink()
    resumed = project.run("run", "ALL", "--slurm", 2, "-m", record["hardware"])
    assert (resumed.status, len(records())) == (0, 2)
