"""What the executor carries from one step of a case to the next."""

from contextlib import nullcontext
from types import SimpleNamespace

from kernelwatch.metrics import PROBED
from kernelwatch.runner.execute import executor, probing
from kernelwatch.runner.execute.jobs import Needs
from kernelwatch.runner.steps import Baselines, Probe, ProbeResults, Wave
from kernelwatch.worker.protocol import Failed
from support.executors import plan_of


def test_baselines_know_the_memory_of_a_case_that_chose_events_itself(monkeypatch):
    def run_wave(workers, jobs, *_):
        jobs[0].needs.footprint = 0.2

    known = {}
    monkeypatch.setattr(executor, "run_wave", run_wave)
    monkeypatch.setattr(executor.extras, "time_baselines", lambda _, s, n, *__: known.update(n))
    running, plan = executor.ProcessExecutor(SimpleNamespace(run=None)), plan_of()
    running.run({plan: Wave(variants=plan.variants, processes=4, number=0)}, "", print)
    baselines = Baselines(variants=(plan.head,), capture=False, with_peers=False)
    running.run({plan: baselines}, "", print)
    assert known[plan].footprint == 0.2


def test_probes_that_lack_memory_go_again_with_fewer_and_later_ones_know_how_many(monkeypatch):
    def run_side_by_side(_, tasks, done):
        crowds.append(tasks[0].at_once)
        failures = {"error": Failed("memory", "Out of memory.")} if crowds[-1] > 4 else {}
        for task in tasks:
            task.results = dict.fromkeys(plan.variants, ProbeResults({}, failures))

    crowds, found, plan, needs = [], [], plan_of(info={"is_kernel": True}), Needs()
    monkeypatch.setattr(probing, "_run_side_by_side", run_side_by_side)
    monkeypatch.setattr(probing, "core_count", lambda: 16)
    progress = SimpleNamespace(stage=lambda *_: nullcontext())
    config = SimpleNamespace(settings=SimpleNamespace(workers=8))
    workers = SimpleNamespace(run=SimpleNamespace(progress=progress, config=config))
    steps = {plan: Probe(variants=plan.variants, kinds=tuple(PROBED[:1]))}
    for _ in range(2):
        probing.run_probes(workers, steps, {plan: needs}, "", lambda _, each: found.append(each))
    assert crowds == [16, 4, 4]
    assert not any(r.failures for each in found for side in each.results.values() for r in side)
