"""Everything that one run owns: its scratch folder, the GPU's lock and the fork server."""

from __future__ import annotations

import itertools
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

from kernelwatch.caches import compiler_environment, drop_stale_inductor_caches
from kernelwatch.config import Config
from kernelwatch.gpu.health import HealthLog
from kernelwatch.gpu.lock import gpu_identity, holding_gpu
from kernelwatch.gpu.nvml import find_gpu
from kernelwatch.measuring.guests import Guests
from kernelwatch.measuring.options import RunOptions
from kernelwatch.measuring.preloading import modules_to_preload
from kernelwatch.measuring.processes import ForkServer, Worker, ask, dismiss
from kernelwatch.measuring.progress import Progress
from kernelwatch.revisions.source import Source
from kernelwatch.signals import interruptible
from kernelwatch.worker.protocol import CaseRef, Failed, FillCache, Skipped, WorkerSetup
from kernelwatch_reports.comparison import Notice

_WORKER_DEFAULTS = {
    "ASV": "true",
    # Each worker would otherwise start a pool of compilers as large as the machine.
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    # NVML numbers GPUs this way, and the lock must be on the one that is used.
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
}


class Lab:
    def __init__(
        self, config: Config, options: RunOptions, scratch: Path, exits: ExitStack
    ) -> None:
        self.config, self.options, self.scratch = config, options, scratch
        self.progress = Progress(silent=options.silent)
        self.health = HealthLog(find_gpu())
        self.notices: list[Notice] = []  # on how the revisions were set up
        self._exits = exits
        self._guests = exits.enter_context(closing(Guests(scratch)))
        self._unbudgeted = 0.0
        self._servers: dict[str, ForkServer] = {}
        self._numbers = itertools.count()
        self._setup_caches: dict[tuple[Source, str], str | Failed | Skipped] = {}
        exits.enter_context(holding_gpu(gpu_identity(self.health.gpu), self.progress.say))
        self.health.note_idle()
        self._started = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    @property
    def over_budget(self) -> bool:
        budget = self.options.budget
        spent = self.elapsed - self._unbudgeted
        return spent >= (self.config.settings.budget if budget is None else budget)

    @contextmanager
    def outside_budget(self) -> Iterator[None]:
        """A long build must not leave the measuring without time."""
        started = time.monotonic()
        yield
        self._unbudgeted += time.monotonic() - started

    def timeout(self, case: CaseRef | None = None) -> float:
        return (case and case.benchmark.timeout) or self.config.asv.default_benchmark_timeout

    def start_worker(self, source: Source) -> Worker:
        log = self.scratch / f"worker-{next(self._numbers):06}.log"
        log.touch()
        environment = {
            **{name: value for name, value in _WORKER_DEFAULTS.items() if name not in os.environ},
            **compiler_environment(source.content_id),
            # torch names a JIT-built extension's folder after the extension alone.
            "TORCH_EXTENSIONS_DIR": str(self.scratch / "extensions" / source.content_id),
            **source.environment,
            "ASV_CONF_DIR": str(self.config.folder),
            "ASV_PROJECT": self.config.asv.project,
            "ASV_BUILD_DIR": str(source.checkout.root),
            "ASV_COMMIT": source.checkout.commit or "",
        }
        setup = WorkerSetup(source.rules, environment, str(log), str(self.scratch))
        if self.options.pythons:
            return self._guests.start_worker(source.python, setup)
        return self.fork_server(source).fork(setup)

    def warm_up(self, source: Source) -> None:
        if not self.options.pythons:
            self.fork_server(source)

    def fork_server(self, source: Source) -> ForkServer:
        if source.python not in self._servers:
            server = self._servers[source.python] = ForkServer(source.python, self.scratch)
            self._exits.callback(server.close)
            chosen = self.config.settings.preload
            server.preload(modules_to_preload(source) if chosen is None else chosen)
        return self._servers[source.python]

    def with_setup_cache(self, source: Source, case: CaseRef) -> CaseRef | Failed | Skipped:
        """As in asv, `setup_cache` runs once for each revision, in a process of its own."""
        info = case.benchmark
        if info.setup_cache_key is None:
            return case
        key = source, info.setup_cache_key
        if key not in self._setup_caches:
            folder = tempfile.mkdtemp(prefix="cache-", dir=self.scratch)
            worker = self.start_worker(source)
            timeout = info.setup_cache_timeout or self.timeout(case)
            reply = ask(worker, FillCache(replace(case, cache_dir=folder)), timeout)
            dismiss([worker])
            self._setup_caches[key] = reply or folder
        cache = self._setup_caches[key]
        return replace(case, cache_dir=cache) if isinstance(cache, str) else cache


@contextmanager
def open_lab(config: Config, options: RunOptions) -> Iterator[Lab]:
    drop_stale_inductor_caches()
    with ExitStack() as exits:
        exits.enter_context(interruptible())
        scratch = tempfile.TemporaryDirectory(prefix="kernelwatch-", ignore_cleanup_errors=True)
        yield Lab(config, options, Path(exits.enter_context(scratch)).resolve(), exits)
