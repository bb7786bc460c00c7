"""What the executor carries from one step of a case to the next."""

import threading
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from kernelwatch.caches import Memo
from kernelwatch.metrics import PROBED
from kernelwatch.runner.execute import executor, probing
from kernelwatch.runner.execute.jobs import Needs
from kernelwatch.runner.steps import Baselines, Probe, ProbeResults, Wave
from kernelwatch.worker.protocol import Failed
from support.executors import plan_of


def executor_for(monkeypatch, cache):
    monkeypatch.setenv("KERNELWATCH_CACHE_DIR", str(cache))
    config = SimpleNamespace(asv=SimpleNamespace(project="p"))
    run = SimpleNamespace(config=config, device=SimpleNamespace(model="GPU"))
    return executor.ProcessExecutor(SimpleNamespace(run=run))


@pytest.mark.parametrize(("cores", "footprint"), [(16, 0.01), (8, None)])
def test_with_cores_to_spare_a_wave_starts_from_an_earlier_runs_memory(
    monkeypatch, tmp_path, cores, footprint
):
    known, running, plan = [], executor_for(monkeypatch, tmp_path), plan_of()
    Memo("footprints", dict[str, float], "p", "GPU").write({plan.label: 0.01})
    monkeypatch.setattr(executor, "core_count", lambda: cores)
    monkeypatch.setattr(executor, "run_wave", lambda _, jobs, *__: known.append(jobs[0].needs))
    running.run({plan: Wave(variants=plan.variants, processes=4, number=0)}, "", print)
    assert known[0].footprint == footprint


def test_baselines_know_the_memory_of_a_case_that_chose_events_itself(monkeypatch, tmp_path):
    def run_wave(workers, jobs, *_):
        jobs[0].needs.footprint = 0.2

    known = {}
    monkeypatch.setattr(executor, "run_wave", run_wave)
    monkeypatch.setattr(executor.extras, "time_baselines", lambda _, s, n, *__: known.update(n))
    running, plan = executor_for(monkeypatch, tmp_path), plan_of()
    running.run({plan: Wave(variants=plan.variants, processes=4, number=0)}, "", print)
    baselines = Baselines(variants=(plan.head,), capture=False, with_peers=False)
    running.run({plan: baselines}, "", print)
    assert known[plan].footprint == 0.2


def test_probes_that_lack_memory_go_again_with_fewer_and_later_ones_know_how_many(monkeypatch):
    def run_in_groups(_, tasks, done):
        crowds.append(tasks[0].at_once)
        failures = {"error": Failed("memory", "Out of memory.")} if crowds[-1] > 4 else {}
        for task in tasks:
            task.results = dict.fromkeys(plan.variants, ProbeResults({}, failures))

    crowds, found, plan, needs = [], [], plan_of(info={"is_kernel": True}), Needs()
    monkeypatch.setattr(probing, "_run_in_groups", run_in_groups)
    monkeypatch.setattr(probing, "core_count", lambda: 16)
    progress = SimpleNamespace(stage=lambda *_: nullcontext())
    config = SimpleNamespace(settings=SimpleNamespace(workers=8))
    workers = SimpleNamespace(run=SimpleNamespace(progress=progress, config=config))
    steps = {plan: Probe(variants=plan.variants, kinds=tuple(PROBED[:1]))}
    for _ in range(2):
        probing.run_probes(workers, steps, {plan: needs}, "", lambda _, each: found.append(each))
    assert crowds == [16, 4, 4]
    assert not any(r.failures for each in found for side in each.results.values() for r in side)


def test_probes_of_different_sizes_share_the_gpu_as_far_as_they_fit(monkeypatch):
    def take(pool, task, slots):
        if task.at_once > 1:
            together.wait()  # which breaks unless all three are here at once
        taken.append((task.at_once, len(slots)))

    together, taken = threading.Barrier(3, timeout=30), []
    monkeypatch.setattr(probing, "_take", take)
    plan = plan_of(info={"is_kernel": True})
    step = Probe(variants=plan.variants, kinds=tuple(PROBED[:1]))
    tasks = [probing._Task(plan, step, PROBED[:1], 0, at_once) for at_once in (1, 4, 8, 16)]
    probing._run_in_groups(SimpleNamespace(run=None), tasks, lambda _: None)
    assert (sorted(taken[:3]), taken[3:]) == ([(4, 2), (8, 2), (16, 2)], [(1, 1), (1, 1)])
