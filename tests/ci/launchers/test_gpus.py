import json
import os
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.devices.device import Device
from kernelwatch.runner.plan.shares import deal
from support.executors import plan_of
from support.shards import LABELS, VERDICTS, places_of, sized_project, visits
from support.slurm import wait_until

TWO = "H100,H100"


def cases(labels):
    return [plan_of(label) for label in labels]


@given(st.lists(st.floats(0.01, 100), max_size=30), st.integers(1, 8), st.randoms())
def test_shards_get_like_work_in_listed_order_whatever_that_order_is(seconds, count, random):
    costs = {f"case{n}": cost for n, cost in enumerate(seconds)}
    listed = random.sample(list(costs), len(costs))
    shards = [[case.label for case in shard] for shard in deal(cases(listed), count, costs)]
    assert sorted(label for shard in shards for label in shard) == sorted(costs)
    assert all(shard == sorted(shard, key=listed.index) for shard in shards)
    others = deal(cases(costs), count, costs)
    assert [{case.label for case in shard} for shard in others] == list(map(set, shards))
    loads = [sum(map(costs.get, shard)) for shard in shards]
    assert max(loads) - min(loads) <= max(seconds, default=0) + 1e-6


def test_a_new_case_is_taken_to_cost_what_its_benchmarks_others_do():
    dear = [plan_of("dear", {"n": n}) for n in "12"]
    costs = {"dear(1)": 9.0, "a": 1.0, "b": 1.0, "c": 1.0}
    shards = deal([*dear, *cases("abc")], 3, costs)
    assert [len(shard) for shard in shards] == [1, 1, 3]


def test_two_gpus_give_one_report_from_one_checkout_and_one_build(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELWATCH_LOCK_DIR", str(tmp_path / "locks"))
    build = f"python -c \"open('{tmp_path}/builds', 'a').write('x')\""
    project = sized_project(tmp_path, "H100,L4,H100", asv={"build_command": build})
    with Device("GPU-stand-in-0").held(pytest.fail):
        process = project.start("continuous", "--gpus", "0,2", "--out", tmp_path / "out")
        wait_until(lambda: visits(project) or process.poll() is not None)
        assert {place for _, place, _ in visits(project)} == {"GPU-stand-in-2"}
    _, stderr = process.communicate(timeout=300)
    report = json.loads((tmp_path / "out" / "comparison.json").read_text())
    assert process.returncode == 1, stderr
    assert [case["verdict"] for case in report["cases"]] == list(VERDICTS.values())
    assert (report["false_alarm_bound"], report["shard"], report["error"]) == (0.01, None, None)
    assert [places_of(project, n) for n in range(4)] == [["GPU-stand-in-0"], ["GPU-stand-in-2"]] * 2
    assert len({file for *_, file in visits(project)}) == 2
    assert (tmp_path / "builds").read_text() == "xx"
    assert stderr.count("Checking out") == 1
    (costs,) = (tmp_path / "cache/memos/costs").glob("*.json")
    assert sorted(json.loads(costs.read_text())) == LABELS


def test_known_costs_decide_the_shares_and_a_machine_can_be_one_shard_of_two(tmp_path):
    project = sized_project(tmp_path, TWO)
    runs = [project.continuous("--gpus", "all", "--shard", f"{n}/2") for n in (1, 2)]
    assert runs[1].comparison["shard"] == {"index": 2, "count": 2, "total_cases": 4}
    assert project.report("merge", *(run.out for run in runs)).verdicts == VERDICTS

    (costs,) = (tmp_path / "cache/memos/costs").glob("*.json")
    costs.write_text(json.dumps(dict(zip(LABELS, [1, 1, 1, 9], strict=True))))
    (tmp_path / "places").unlink()
    project.continuous("--gpus", "all", "--quick")
    assert [places_of(project, n)[0][-1] for n in range(4)] == ["1", "1", "1", "0"]


def test_a_shard_that_dies_twice_is_missing_and_never_passes(tmp_path):
    project = sized_project(tmp_path, TWO)
    (tmp_path / "kill").touch()
    run = project.continuous("--gpus", "all")
    assert (run.status, list(run.verdicts)) == (2, LABELS[1::2])
    assert run.stderr.count("is run again") == 1
    assert "(GPU 0) was lost twice. The process was killed by SIGKILL" in run.comparison["error"]


def test_a_head_that_does_not_build_is_one_broken_case(tmp_path):
    build = "python -c \"import sys; sys.exit('2' in open('{build_dir}/sizes.py').read())\""
    run = sized_project(tmp_path, TWO, asv={"build_command": build}).continuous("--gpus", "all")
    assert (run.status, run.verdicts) == (1, {"build": "broken"})


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_however_the_run_is_stopped_the_gpus_are_let_go(tmp_path, monkeypatch, stop):
    monkeypatch.setenv("KERNELWATCH_LOCK_DIR", str(tmp_path / "locks"))
    project = sized_project(tmp_path, TWO)
    project.environment["TMPDIR"] = str(tmp_path)
    (tmp_path / "hold").touch()
    with project.start("continuous", "--gpus", "all", "--out", tmp_path / "out") as process:
        wait_until(lambda: places_of(project, 0) and places_of(project, 3))
        # The shard that is not held up has then measured its cases, but may not have ended.
        # Unlike `Path.glob`, a walk passes over the folders that vanish under it.
        wait_until(
            lambda: any(
                f.endswith("shard-2") and "part.result" in names
                for f, _, names in os.walk(tmp_path)
            )
        )
        process.send_signal(stop)
        process.communicate(timeout=60)
    wait_until(lambda: not Device("GPU-stand-in-0").is_held(), 60)
    wait_until(lambda: not list(tmp_path.glob("kernelwatch-*")), 60)
    if stop == signal.SIGINT:
        report = json.loads((tmp_path / "out" / "comparison.json").read_text())
        assert (process.returncode, "interrupted" in report["error"]) == (2, True)
        assert "unchanged" in [case["verdict"] for case in report["cases"]]


def test_run_records_whole_commits_on_slices_and_finds_them_again(tmp_path):
    project = sized_project(tmp_path, "A100:1g.5gb:1g.5gb")
    project.git("branch", "--force", "main")
    assert project.run("run", "ALL", "--gpus", "all").status == 0
    records = [json.loads(p.read_text()) for p in project.root.glob(".asv/history/records/*/*")]
    values = sorted([result["value"] for result in record["results"]] for record in records)
    assert values == [[1, 1, 1, 1], [1, 1, 2, 1]]
    assert all(record["hardware"].endswith("A100 MIG 1g.5gb") for record in records)
    assert [len(places_of(project, n)) for n in range(4)] == [1] * 4
    assert len({file for *_, file in visits(project)}) == 2
    assert "0 commits to measure; 2 already done" in project.run("run", "ALL").stdout


def test_a_scripts_call_stays_with_the_peers_that_it_is_set_against(tmp_path):
    script = """
        import time, timers, sizes
        for n in (1, 2):
            for provider in ("ours", "theirs", "others"):
                timers.bench(sizes.work if provider == "ours" else lambda: sum(range(50)))
    """
    timers = {"timers.bench": {"closure": "fn", "unit": "ms"}}
    project = sized_project(tmp_path, TWO, timers=timers, scripts=["bench/speed.py"])
    files = {"bench/speed.py": script, "bench/timers.py": "def bench(fn): return 1.0"}
    project.commit({**files, "sizes.py": "def work(): return sum(range(50))"})
    run = project.run("run", "HEAD^!", "--gpus", "all")
    assert run.status == 0, run.stdout + run.stderr
    (record,) = (json.loads(p.read_text()) for p in project.root.glob(".asv/history/records/*/*"))
    peers = [sorted(result.get("speedups", {})) for result in record["results"]]
    assert peers == [["others", "theirs"], [], []] * 2
