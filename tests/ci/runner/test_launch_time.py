"""A kernel that got slower on the GPU must not seem slower to launch as well."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch

from kernelwatch.measuring import measure
from kernelwatch.runner.execute.jobs import Job, Needs
from kernelwatch.runner.execute.sampling import sample_case
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.steps import Fingerprint, Wave
from kernelwatch.timing import host
from kernelwatch.timing.host import HostTimer
from kernelwatch.timing.workload import Workload
from kernelwatch.worker import protocol, timed_case
from kernelwatch.worker.serving import _Worker
from support.executors import plan_of

ON_GPU = {"base": 220e-6, "head": 400e-6}
INFO = protocol.BenchmarkInfo(
    name="b", entry=protocol.Entry("", "b", "b"), version="", is_kernel=True
)
CASE = protocol.CaseRef(INFO, {}, None)


class Workers:
    """A pool whose workers run in this process, with made-up times on the GPU."""

    shares_gpu = False

    def __init__(self, slots, folder):
        self.slots, self.calls, self._workers = slots, [[] for _ in slots], {}
        self.workers = SimpleNamespace(ready=lambda _, case: case, timeout=lambda _: 1)
        device = SimpleNamespace(note_state=lambda busy: None)
        options = RunOptions()
        self.run = SimpleNamespace(device=device, options=options, scratch=folder)

    def ask(self, requests, timeout):
        return {slot: self._answer(slot, request) for slot, request in requests.items()}

    def _answer(self, slot, request):
        if not isinstance(request, protocol.Prepare):
            return _Worker._do(self._workers[slot], request)
        case = timed_case.TimedCase(Workload(tuple, lambda: self.calls[slot].append(1)))
        case.prepare(protocol.Prepare(CASE, False, False, is_brief=True), [])
        case.measurer._timer.sample = lambda: ON_GPU[self.slots[slot].name]
        scope = SimpleNamespace(tuning=SimpleNamespace(choices=dict))
        self._workers[slot] = SimpleNamespace(_timed=case, _scope=scope, _traces=False)
        self.calls[slot].clear()
        return 0.0

    def release(self, slots, timeout, label):
        return {}


@pytest.mark.parametrize("kind", [partial(Wave, number=0), partial(Fingerprint, margin=0.01)])
def test_all_processes_time_equally_many_launches(monkeypatch, tmp_path, kind):
    monkeypatch.setattr(host, "gpu_available", lambda: True)
    monkeypatch.setattr(measure, "build_timer", lambda workload, capture: HostTimer(workload))
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    plan = plan_of(info={"is_kernel": True})
    job = Job(plan, kind(variants=plan.variants, processes=2), Needs(at_once=1))
    pool = Workers([variant.source for variant in plan.variants] * 2, tmp_path)
    assert sample_case(pool, job)
    assert set(map(len, pool.calls)) in ({5}, {9})
    assert all(job.results[variant][0].metrics["launch_time"] for variant in plan.variants)
