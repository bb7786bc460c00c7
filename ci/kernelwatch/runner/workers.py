"""Starting workers.

Both sides' workers are normally forked from one server. Two interpreters cannot share one, and
with one each, its hash seed and address layout would bias all of a side's processes alike. So
then every worker gets a new server, and imports torch for itself.
"""

from __future__ import annotations

import importlib.util
import itertools
import os
import tempfile
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from kernelwatch.caches import compiler_environment
from kernelwatch.config import Config
from kernelwatch.runner.preloading import modules_to_preload
from kernelwatch.runner.processes import ForkServer, Worker, ask, dismiss
from kernelwatch.suites.source import Source
from kernelwatch.worker.protocol import CaseRef, Failed, FillCache, Skipped, WorkerSetup

_DEFAULT_VARIABLES = {
    "ASV": "true",
    # Each worker would otherwise start a pool of compilers as large as the machine.
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    # NVML numbers GPUs this way, and the lock must be on the one that is used.
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
}
# All that a worker needs. They are pure Python, and another interpreter may lack them.
_LENT_PACKAGES = ("kernelwatch", "asv_runner", "pympler")


class Workers:
    def __init__(self, config: Config, scratch: Path, *, share_server: bool) -> None:
        self._config, self._scratch, self._share_server = config, scratch, share_server
        self._shared: ForkServer | None = None
        self._servers: dict[ForkServer, Worker | None] = {}  # each with its only worker, if so
        self._numbers = itertools.count()
        self._setup_caches: dict[tuple[Source, str], str | Failed | Skipped] = {}

    def warm_up(self, source: Source) -> None:
        """Starts the shared server, which imports torch while the caller goes on."""
        if self._share_server and self._shared is None:
            self._shared = ForkServer(source.python, self._scratch)
            self._servers[self._shared] = None
            chosen = self._config.settings.preload
            self._shared.preload(modules_to_preload(source) if chosen is None else chosen)

    def start(self, source: Source) -> Worker:
        log = self._scratch / f"worker-{next(self._numbers):06}.log"
        log.touch()
        setup = WorkerSetup(source.rules, self._variables(source), str(log), str(self._scratch))
        self.warm_up(source)
        if self._shared is not None:
            return self._shared.fork(setup)
        for server, worker in list(self._servers.items()):
            if worker and worker.connection.closed:
                del self._servers[server]
                server.close()
        server = ForkServer(source.python, self._scratch, self._lending_environment)
        self._servers[server] = None  # so that it is closed even if it cannot fork
        worker = self._servers[server] = server.fork(setup)
        return worker

    def timeout(self, case: CaseRef | None = None) -> float:
        return (case and case.benchmark.timeout) or self._config.asv.default_benchmark_timeout

    def with_setup_cache(self, source: Source, case: CaseRef) -> CaseRef | Failed | Skipped:
        """As in asv, `setup_cache` runs once for each revision, in a process of its own."""
        info = case.benchmark
        if info.setup_cache_key is None:
            return case
        key = source, info.setup_cache_key
        if key not in self._setup_caches:
            folder = tempfile.mkdtemp(prefix="cache-", dir=self._scratch)
            worker = self.start(source)
            timeout = info.setup_cache_timeout or self.timeout(case)
            reply = ask(worker, FillCache(replace(case, cache_dir=folder)), timeout)
            dismiss([worker])
            self._setup_caches[key] = reply or folder
        cache = self._setup_caches[key]
        return replace(case, cache_dir=cache) if isinstance(cache, str) else cache

    def close(self) -> None:
        for server in self._servers:
            server.close()

    def _variables(self, source: Source) -> dict[str, str]:
        return {
            **{name: value for name, value in _DEFAULT_VARIABLES.items() if name not in os.environ},
            **compiler_environment(source.content_id),
            # torch names a JIT-built extension's folder after the extension alone.
            "TORCH_EXTENSIONS_DIR": str(self._scratch / "extensions" / source.content_id),
            "ASV_ENV_NAME": f"existing-py{source.python.replace(os.sep, '_')}",
            "ASV_ENV_TYPE": "existing",
            "ASV_ENV_DIR": str(Path(source.python).parent.parent),
            **source.environment,
            "ASV_CONF_DIR": str(self._config.folder),
            "ASV_PROJECT": self._config.asv.project,
            "ASV_BUILD_DIR": str(source.checkout.root),
            "ASV_COMMIT": source.checkout.commit or "",
        }

    @cached_property
    def _lending_environment(self) -> dict[str, str]:
        lent = self._scratch / "lent"
        lent.mkdir()
        for spec in filter(None, map(importlib.util.find_spec, _LENT_PACKAGES)):
            (lent / spec.name).symlink_to(Path(str(spec.origin)).parent)
        folders = filter(None, [str(lent), os.environ.get("PYTHONPATH")])
        return {**os.environ, "PYTHONPATH": os.pathsep.join(folders)}
