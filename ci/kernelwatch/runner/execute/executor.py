"""The executor that runs cases in worker processes."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property

from kernelwatch.caches import Memo
from kernelwatch.devices.processor import core_count
from kernelwatch.runner.cases import CaseList, CasePlan
from kernelwatch.runner.context import Run
from kernelwatch.runner.execute import extras
from kernelwatch.runner.execute.jobs import Job, Needs
from kernelwatch.runner.execute.lanes import run_in_lanes
from kernelwatch.runner.execute.listing import list_cases
from kernelwatch.runner.execute.pacing import calls_for
from kernelwatch.runner.execute.pool import Pool
from kernelwatch.runner.execute.probing import run_probes
from kernelwatch.runner.execute.waves import run_wave
from kernelwatch.runner.execute.workers import Workers
from kernelwatch.runner.steps import (
    Baselines,
    Deliver,
    Explain,
    Fingerprint,
    Probe,
    Sampling,
    Step,
    Tracing,
)
from kernelwatch.suites.source import Source
from kernelwatch.worker.protocol import Failed, MeasureCeilings

_TIMERS_MEMORY = 0.02  # of the GPU's, for the input sets and the graph that one call goes without


@contextmanager
def open_executor(run: Run) -> Iterator[ProcessExecutor]:
    """Leaves no process behind."""
    with closing(Workers(run)) as workers:
        yield ProcessExecutor(workers)


class ProcessExecutor:
    def __init__(self, workers: Workers) -> None:
        self.workers, self._run = workers, workers.run
        self._needs: dict[tuple[CasePlan, bool], Needs] = defaultdict(Needs)  # for each timer
        self._bandwidth: float | None = None
        self._flops: dict[str, float | None] | None = None  # None until the ceilings are measured

    def expect(self, source: Source) -> None:
        self.workers.warm_up(source)

    def list_cases(self, *sources: Source) -> Sequence[CaseList]:
        return list_cases(self.workers, sources)

    def run(self, steps: Mapping[CasePlan, Step], title: str, deliver: Deliver) -> None:
        needs = {plan: self._needs[plan, step.capture] for plan, step in steps.items()}
        jobs = [Job(p, step, needs[p]) for p, step in steps.items() if isinstance(step, Sampling)]
        self._recall_footprints(jobs)
        if jobs and jobs[0].step.takes_fingerprints:
            self._take_fingerprints(jobs, title, deliver)
        elif jobs and isinstance(jobs[0].step, Tracing):
            self._trace(jobs, title, deliver)
        elif jobs:
            run_wave(self.workers, jobs, title, deliver, self._measure_ceilings)
        elif probes := {plan: step for plan, step in steps.items() if isinstance(step, Probe)}:
            run_probes(self.workers, probes, needs, title, deliver)
        elif isinstance(next(iter(steps.values())), Explain):
            extras.list_launches(self.workers, steps, title, deliver)
        else:
            timed = {plan: step for plan, step in steps.items() if isinstance(step, Baselines)}
            # A benchmark that asks for events itself has had steps that would have allowed a graph.
            needs |= {p: self._needs[p, True] for p in timed if needs[p].footprint is None}
            extras.time_baselines(self.workers, timed, needs, title, deliver)

    def ceilings(self) -> tuple[float | None, dict[str, float]]:
        return self._bandwidth, {math: rate for math, rate in (self._flops or {}).items() if rate}

    @cached_property
    def _footprints(self) -> Memo[dict[str, float]]:
        """The memory that each case took is kept for next time. A wrong figure only costs a try."""
        run = self._run
        return Memo("footprints", dict[str, float], run.config.asv.project, run.device.model)

    def _recall_footprints(self, jobs: list[Job]) -> None:
        """With cores to spare, no worker need go ahead to compile or to show how many fit."""
        new = [j for j in jobs if j.needs.footprint is None and not isinstance(j.step, Fingerprint)]
        known = (new and self._footprints.read()) or {}
        for job in new:
            if core_count() >= 2 * job.step.processes * len(job.step.variants):
                job.needs.footprint = known.get(job.plan.label)

    def _trace(self, jobs: list[Job], title: str, deliver: Deliver) -> None:
        known = self._footprints.read() or {}
        run_in_lanes(self.workers, jobs, known, title, deliver)
        readings = ((j, r) for j in jobs for v in j.step.variants for r in j.readings(v))
        new = {j.plan.label: r.most_memory + _TIMERS_MEMORY for j, r in readings if r.most_memory}
        if new:
            self._footprints.update(new | known)

    def _take_fingerprints(self, jobs: list[Job], title: str, deliver: Deliver) -> None:
        step, known = jobs[0].step, self._footprints.read() or {}
        try:
            if isinstance(step, Fingerprint):
                run_in_lanes(self.workers, jobs, known, title, deliver, self._measure_ceilings)
            else:
                run_wave(self.workers, jobs, title, deliver, self._measure_ceilings)
        finally:
            for job in jobs:
                readings = [job.readings(variant) for variant in job.step.variants]
                if shares := [side[0].most_memory for side in readings if side]:
                    known[job.plan.label] = statistics.mean(shares)
                # Of the rest, nothing holds without the fingerprint's work and the other lanes.
                footprint = job.needs.footprint if all(readings) else None
                is_brief = isinstance(step, Fingerprint) and all(readings)
                most_calls = calls_for(job.needs.rough_time) if is_brief else None
                self._needs[job.plan, job.step.capture] = Needs(footprint, most_calls=most_calls)
            self._footprints.update(known)

    def _measure_ceilings(self, pool: Pool, jobs: Sequence[Job]) -> None:
        """Those that these cases' rates need, in a worker that is there anyway."""
        readings = [r for job in jobs for v in job.step.variants for r in job.readings(v)]
        works = [reading.work for reading in readings if reading.work and reading.timer != "host"]
        maths = sorted({work["math"] for work in works if "flops" in work} - {*(self._flops or ())})
        if self._run.options.quick or not works or (self._flops is not None and not maths):
            return
        reply = pool.ask({0: MeasureCeilings(maths)}, extras.SHORTEST_TIMEOUT)[0]
        pool.release([0], extras.SHORTEST_TIMEOUT, "Measuring the ceilings")
        if isinstance(reply, Failed):
            self._run.progress.say(f"The GPU's ceilings could not be measured: {reply.message}")
            reply = self._bandwidth, {}
        self._bandwidth = reply[0]
        self._flops = {**(self._flops or {}), **dict.fromkeys(maths), **reply[1]}
