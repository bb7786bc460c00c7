"""What the executor carries from one step of a case to the next."""

from types import SimpleNamespace

from kernelwatch.runner.execute import executor
from kernelwatch.runner.steps import Baselines, Wave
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
