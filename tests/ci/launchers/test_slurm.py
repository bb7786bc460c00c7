import json
import signal
import time

import pytest

from kernelwatch.errors import UserError
from kernelwatch.launchers.slurm import _BatchJob, _Queue, sbatch_options, sbatch_variables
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
    project = sized_project(tmp_path, "H100,H100")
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


@pytest.mark.parametrize(
    "given", [{"array": "1-9"}, {"cluster": "b"}, {"p": "gpu"}, {"comment": "a\nb"}]
)
def test_an_option_that_cannot_work_is_refused(given):
    with pytest.raises(UserError, match=repr(*given)):
        sbatch_options(given)


@pytest.mark.parametrize(
    ("script", "phase", "words"),
    [
        ("echo '7|TIMEOUT|TimeLimit'", "over", 'raise "time"'),
        ("echo '7|NODE_FAIL|NodeDown'", "over", "Its node failed"),
        ("echo '7|FAILED|JobLaunchFailure'", "over", "a shared file system"),
        ("echo '7|SUSPENDED|None'", "waiting", "in the queue"),
        ("echo '7|REQUEUE_HOLD|None'", "waiting", "scontrol release 7"),
        ("echo '7|PENDING|JobHeldUser'", "waiting", "scontrol release 7"),
        ("echo '7|REQUEUED|None'", "waiting", "in the queue"),
        ('[ "$SLURM_CLUSTERS" ] || echo "7|RUNNING|None"', "running", ""),
        ("echo 'Socket timed out' >&2; exit 1", "waiting", "Socket timed out"),
        ("echo 'Invalid job id specified' >&2; exit 1", "over", "without a result"),
    ],
)
def test_states_that_take_a_cluster_minutes_to_reach(tmp_path, monkeypatch, script, phase, words):
    (tmp_path / "squeue").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SLURM_CLUSTERS", "another")
    monkeypatch.setenv("KERNELWATCH_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("kernelwatch.launchers.slurm._FILE_SYSTEM_LAG", -1)
    queue = _Queue()
    queue.watch("7")
    state = _BatchJob("7", tmp_path / "no.log", queue).state()
    assert (state.phase, words in state.words) == (phase, True)


def test_a_job_that_slurm_refuses_is_explained(project, slurm):
    project.configure(slurm={"partition": "absent"})
    run = project.continuous("--slurm", 2)
    assert (run.status, slurm.jobs()) == (2, [])
    assert run.stderr.startswith("kernelwatch: Slurm refused the job: sbatch: error:")
    assert "invalid partition" in run.stderr


def test_the_users_defaults_are_kept_unless_they_would_overrule_an_option(monkeypatch):
    names = ["ACCOUNT", "QOS", "TIMELIMIT", "MEM_PER_CPU", "GRES", "ARRAY_INX", "CLUSTERS", "WAIT"]
    monkeypatch.setattr(
        "os.environ", {f"SBATCH_{name}": "1" for name in names} | {"SLURM_JOB_ID": "1"}
    )
    assert set(sbatch_variables({"time": 5, "mem": "8G"})) == {"SBATCH_ACCOUNT", "SBATCH_QOS"}
    assert "SBATCH_GRES" in sbatch_variables(NO_GPU)


def test_sbatch_hears_of_the_users_partition(project):
    project.environment |= {"SBATCH_PARTITION": "absent", "SLURM_CLUSTERS": "another"}
    assert "invalid partition specified: absent" in project.continuous("--slurm", 1).stderr


def test_a_wait_is_shown_and_a_preempted_job_is_run_again(project, slurm):
    (project.folder / "hold").touch()
    project.configure(slurm={**NO_GPU, "cpus-per-task": 4})  # so one job runs at a time
    with project.start("continuous", "--slurm", 2, "--out", project.folder / "out") as process:
        read_until(process.stderr, "waiting in the queue (Resources)")
        wait_until(lambda: places_of(project, 0))
        preempted_at = time.monotonic()
        slurm("sbatch", "--partition=urgent", "--output=/dev/null", "--wrap=true")
        assert "It was preempted" in read_until(process.stderr, "is run again")
        (project.folder / "hold").unlink()
        process.communicate(timeout=300)
    assert process.returncode == 1
    # The clock of the budget, which gives the duration, starts with each job.
    assert report_of(project)["duration"] < time.monotonic() - preempted_at
    assert [case["verdict"] for case in report_of(project)["cases"]] == list(VERDICTS.values())
    assert [len(places_of(project, n)) for n in range(4)] == [2, 1, 1, 1]
    assert list((project.folder / "cache" / "slurm").iterdir()) == []


def test_a_job_that_dies_twice_is_missing_and_never_passes(project):
    (project.folder / "kill").touch()
    run = project.continuous("--slurm", 2)
    assert (run.status, list(run.verdicts)) == (2, LABELS[1::2])
    assert len(places_of(project, 0)) == 2
    assert "Shard 1 of 2 is missing" in run.comparison["error"]


@pytest.mark.parametrize(("gpus", "told"), [("H100,L4", "never mixed"), ("H100", "saw none")])
def test_jobs_that_get_different_models_are_not_mixed(project, gpus, told):
    project.environment["STAND_IN_GPUS"] = gpus
    # Neither job may end, and free its GPU, before the other has started.
    waiting = f"""
        import os, pathlib, time
        folder = pathlib.Path({str(project.folder)!r})
        (folder / f"job-{{os.environ['SLURM_JOB_ID']}}").touch()
        while len(list(folder.glob("job-*"))) < 2:
            time.sleep(0.05)
    """
    project.write({"benchmarks/__init__.py": waiting})
    run = project.continuous("--slurm", 2)
    assert (run.status, run.verdicts) == (2, {})
    assert told in run.stderr


def test_a_script_named_on_the_command_line_is_shared_among_jobs(project):
    project.configure(timers={"timers.bench": {"closure": "fn", "unit": "ms"}})
    script = "import timers, sizes\nfor n in (1, 2): timers.bench(lambda: sizes.work(n))"
    files = {"bench/speed.py": script, "bench/timers.py": "def bench(fn): return 1.0"}
    base = project.commit({**files, "sizes.py": "def work(n): return n"})
    project.commit({"sizes.py": "def work(n): return 1 / (n - 2)"})
    options = ["--script", "speed.py", "--slurm", 2, "--quick"]
    run = project.continuous(base, *options, cwd=project.root / "bench")
    assert run.status == 1, run.stderr
    assert [verdict == "broken" for verdict in run.verdicts.values()] == [False, True]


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
    project.environment["STAND_IN_GPUS"] = ""
    site = project.folder / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text(
        "import os\nif 'SLURM_JOB_ID' in os.environ: os.environ['STAND_IN_GPUS'] = 'H100,H100'"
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
