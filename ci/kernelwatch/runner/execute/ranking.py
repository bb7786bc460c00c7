"""The candidates of a ranking, each seat in a fresh worker of its own."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kernelwatch.caches import cache_folder, sweep
from kernelwatch.checks import Checking
from kernelwatch.devices.device import Device
from kernelwatch.devices.finding import find_device
from kernelwatch.devices.processor import core_count
from kernelwatch.files import slug
from kernelwatch.ranking.files import Candidate, Job, Named
from kernelwatch.ranking.heats import Arena, Ceilings, Heat
from kernelwatch.runner.context import scratch_folder
from kernelwatch.runner.execute.processes import ForkServer, Worker, ask_all, dismiss
from kernelwatch.runner.execute.workers import DEFAULT_VARIABLES
from kernelwatch.runner.faults import refuse_fault_of_machine
from kernelwatch.runner.progress import Progress
from kernelwatch.worker import protocol
from kernelwatch.worker.protocol import Failed, Reading
from kernelwatch_reports.render.formatting import count_of

_DRIVER = "kernelwatch.ranking.driver:RankDriver"
_NOT_ITS_OWN = "The inputs or the reference failed before it was tried."


@dataclass(frozen=True)
class Venue:
    """What the arenas of all sizes share."""

    server: ForkServer
    scratch: Path
    device: Device
    progress: Progress
    timeout: float
    # A CUDA context is slow to end, so the next heat's workers start meanwhile.
    dying: list[Worker] = field(default_factory=list)


@contextmanager
def open_venue(timeout: float) -> Iterator[Venue]:
    """Holds the device's lock, and leaves no process behind."""
    variables = {**DEFAULT_VARIABLES, **os.environ}
    preload = ["torch", "triton", _DRIVER.partition(":")[0]]
    with (
        scratch_folder() as scratch,
        closing(ForkServer(sys.executable, scratch, variables, preload)) as server,
    ):
        sweep()
        progress, device = Progress(), find_device()
        with device.held(progress.say):
            yield Venue(server, scratch, device, progress, timeout)


class WorkerArena(Arena[Worker]):
    has_bound, seconds = True, 120.0

    def __init__(self, venue: Venue, job: Job, calls: Mapping[str, Named]) -> None:
        self._venue, self._job, self._calls = venue, job, calls
        self._workers: list[Worker] = []
        self._ceilings: Ceilings | None = None

    def run(self, heat: Heat) -> tuple[dict[str, list[Reading]], dict[str, Failed]]:
        count = count_of(len(heat.names), "candidate")
        again = f"Timing {count} in {heat.seats} more processes each"
        self._venue.progress.say(f"Compiling and checking {count}" if heat.checks else again)
        return super().run(heat)

    def open(self, names: Sequence[str], heat: Heat) -> list[Worker | Failed]:
        seats: list[Worker | Failed] = []
        if len(names) == 1:  # if it lacks memory, that will be taken as its own fault
            self._dismiss([])
        for group in (names[: core_count()], names[core_count() :]):
            jobs = [self._start(name, heat) for name in group]
            for (worker, _), reply in zip(jobs, self._ask(jobs), strict=True):
                if isinstance(reply, Failed) and not worker.found:
                    reply = replace(reply, message=f"{_NOT_ITS_OWN} {reply.message}")
                seats.append(reply if isinstance(reply, Failed) else worker)
            if names[0] == heat.stand_in and isinstance(seats[0], Failed):
                break
        # One that has failed may have left a thread or a kernel running.
        self._dismiss([worker for worker in self._workers if worker not in seats])
        self._workers = [worker for worker in self._workers if worker in seats]
        return seats

    def sample(self, seat: Worker) -> float | Failed:
        reply: protocol.Sampled | Failed = self._ask([(seat, protocol.Sample())])[0]
        return reply if isinstance(reply, Failed) else reply.value

    def finish(self, seat: Worker) -> Reading | Failed:
        reading: Reading | Failed = self._ask([(seat, protocol.Collect(0.0))])[0]
        if isinstance(reading, Reading) and reading.timer != "host" and not self._ceilings:
            maths = [reading.work["math"]] if reading.work["flops"] else []
            reply = self._ask([(seat, protocol.MeasureCeilings(maths))])[0]
            self._ceilings = None if isinstance(reply, Failed) else reply
        return reading

    def close(self) -> None:
        dismiss([worker for worker in self._workers if worker.retired])
        for worker in (worker for worker in self._workers if not worker.retired):
            worker.kill()
            self._venue.dying.append(worker)
        self._workers = []

    def _dismiss(self, workers: list[Worker]) -> None:
        dismiss([*self._venue.dying, *workers])
        self._venue.dying.clear()

    def ceilings(self, math: str) -> Ceilings:
        return self._ceilings or (None, {})

    def were_crowded(self, failures: Sequence[Failed]) -> list[Failed]:
        """One that hangs keeps the others' autotuners, and its kernel the others', from the GPU."""
        late = [failure for failure in failures if failure.kind == "timeout"]
        is_jam = len(late) > 1 and self._venue.device.identity is not None
        return super().were_crowded(failures) + late * is_jam

    def _start(self, name: str, heat: Heat) -> tuple[Worker, protocol.Prepare]:
        venue, call, first = self._venue, self._calls[name], self._calls.get(heat.stand_in or "")
        on_gpu = heat.timer not in (None, "host")
        candidate = Candidate(
            _DRIVER, name, name, job=self._job, call=call, stand_in=first, on_gpu=on_gpu
        )
        # Compilers' keys miss some constants, and an extension's folder goes by its name alone.
        own = venue.scratch / str(list(self._calls).index(name))
        caches = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR")
        variables = {cache: str(own / cache.lower()) for cache in caches}
        (own / "triton_cache_dir").mkdir(parents=True, exist_ok=True)
        store = os.environ.get("TRITON_CACHE_DIR") or cache_folder("triton")
        variables["_KERNELWATCH_TRITON_STORE"] = str(Path(store).resolve())
        rules = protocol.ImportRules([str(Path.cwd())], "", str(own), [], str(Path.cwd()))
        log = Path(tempfile.mkdtemp(dir=venue.scratch), "log")
        log.touch()
        tuning = cache_folder("tuning", slug(f"{venue.device.model} {venue.device.driver}"))
        paths = map(str, (log, venue.scratch, tuning, log.with_suffix(".libraries")))
        fingerprints = heat.checks and venue.device.identity is not None
        setup = protocol.WorkerSetup(rules, variables, *paths, takes_fingerprints=fingerprints)
        self._workers.append(worker := venue.server.fork(setup))
        info = protocol.BenchmarkInfo(name="rank", entry=candidate, version="", is_kernel=True)
        checking = Checking.USUAL if heat.checks else Checking.NONE
        return worker, protocol.Prepare(protocol.CaseRef(info, {}, None), heat.capture, checking)

    def _ask(self, jobs: Sequence[tuple[Worker, object]]) -> list[Any]:
        timeout = self._venue.timeout
        replies = ask_all(jobs, timeout)
        for place, reply in enumerate(replies):
            refuse_fault_of_machine(reply, self._venue.scratch)
            if isinstance(reply, protocol.Skipped):
                replies[place] = Failed("error", reply.reason)
            elif isinstance(reply, Failed) and reply.kind == "timeout":
                message = f"Timed out after {timeout:g} s. If it needs longer, raise --timeout."
                replies[place] = replace(reply, message=message)
        return replies
