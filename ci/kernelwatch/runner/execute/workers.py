"""Starting workers.

Both sides' workers are normally forked from one server. Two interpreters or two sets of variables
cannot share one, and with one each, its hash seed and address layout would bias all of a side's
processes alike. So then every worker gets a new server, and imports torch for itself.
"""

from __future__ import annotations

import importlib.util
import itertools
import os
import re
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from kernelwatch.caches import cache_folder, compiler_environment, revision_cache
from kernelwatch.files import slug
from kernelwatch.git import environment_outside_hooks
from kernelwatch.runner.context import Run, scratch_folder
from kernelwatch.runner.execute.preloading import (
    common_libraries,
    learn_libraries,
    modules_to_preload,
)
from kernelwatch.runner.execute.processes import ForkServer, KeptServer, Worker, ask, dismiss
from kernelwatch.runner.steps import Sampling
from kernelwatch.suites.source import CACHE, Source
from kernelwatch.worker.protocol import CaseRef, Failed, FillCache, Skipped, WorkerSetup

DEFAULT_VARIABLES = {
    "ASV": "true",
    # Each worker would otherwise start a pool of compilers as large as the machine.
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    # NVML numbers GPUs this way, and the lock must be on the one that is used.
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
}
# Triton's interpreter compiles nothing, and Inductor cannot compile for a pretended GPU.
_WITHOUT_GPU = {"CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "0", "TORCHDYNAMO_DISABLE": "1"}
_SETUP_CACHE_TRIES = 2
# All that a worker needs. They are pure Python, and another interpreter may lack them.
_LENT_PACKAGES = ("kernelwatch", "asv_runner", "pympler")

_kept_server: ContextVar[KeptServer | None] = ContextVar("kept_server", default=None)


@contextmanager
def keeping_server(*, even_without_gpu: bool = False) -> Iterator[KeptServer]:
    """The runs on a GPU that are opened meanwhile share one import of torch."""
    with scratch_folder() as folder:
        token = _kept_server.set(kept := KeptServer(folder, even_without_gpu=even_without_gpu))
        try:
            yield kept
        finally:
            _kept_server.reset(token)
            kept.take([])


class Workers:
    def __init__(self, run: Run) -> None:
        self.run, self._config, self._scratch = run, run.config, run.scratch
        # Workers take their server's hash seed and addresses, which could move a CPU's timings.
        kept = _kept_server.get()
        self._kept = kept if kept and (run.device.identity or kept.even_without_gpu) else None
        # Many variables are read only when a process starts, or when it imports torch.
        configs, options = (run.gate.base, run.gate.head) if run.gate else [run.config], run.options
        variables = [{**c.settings.env, **own} for c in configs for own in options.environments]
        self._share_server = not options.pythons and all(v == variables[0] for v in variables)
        self._tuning = cache_folder("tuning", slug(f"{run.device.model} {run.device.driver}"))
        self._starting = threading.Lock()
        self._library_logs: dict[Source, list[Path]] = defaultdict(list)
        self._learning: Sequence[Source] = ()
        self._compilers: dict[Source, dict[str, str]] = {}
        self._shared: ForkServer | None = None
        self._servers: dict[ForkServer, Worker | None] = {}  # each with its only worker, if so
        self._numbers = itertools.count()
        self._favoured: dict[str, dict[str, str]] = {}
        self._setup_caches: dict[tuple[Source, str], str | Failed | Skipped] = {}

    def warm_up(self, source: Source) -> None:
        """Starts the shared server, which imports torch while the caller goes on."""
        if not self._share_server or self._shared is not None:
            return
        kept, chosen, variables = self._kept, self._config.settings.preload, _at_start(source)
        modules = modules_to_preload(source) if chosen is None else chosen
        server = kept.take([source.python, variables, modules]) if kept else None
        if server is None:
            folder = kept.folder if kept else self._scratch
            server = ForkServer(source.python, folder, variables, modules)
        self._shared, self._servers[server] = server, None

    @contextmanager
    def learning_libraries(self, sources: Sequence[Source]) -> Iterator[None]:
        """What the workers import to list these sources, later workers will find imported."""
        # A library may read a side's own variables on import.
        may_share = self._share_server and not any(map(_sets_variables, sources))
        self._learning = sources if may_share and self._config.settings.preload is None else ()
        self.warm_up(sources[0])
        self._share(sources[0])
        yield
        self.share_libraries()
        self._learning = ()

    def share_libraries(self) -> bool:
        """Those that have been learnt so far. Returns whether that has cost all live workers."""
        server = self._shared
        self._learn()
        for source in self._learning[:1]:
            self._share(source)
        return server is not self._shared

    def begin_sharing(self) -> None:
        """Spares `share_libraries` most of its wait."""
        self._learn()
        modules = common_libraries(self._learning)
        if self._shared and modules and self._shared.libraries < set(modules):
            self._shared.begin_sharing(modules, self._project_names())

    def start(self, source: Source, step: Sampling | None = None) -> Worker:
        with self._starting:
            setup = self.setup(source)
            if step:
                setup = replace(
                    setup, takes_fingerprints=step.takes_fingerprints, traces=step.traces
                )
            return self._start(source, setup)

    def start_pretending(self, source: Source, architecture: str) -> Worker:
        """It sees no GPU, and has caches of its own, so that no real run gets what it "tuned"."""
        own = replace(source, content_id=f"{source.content_id}-{architecture}")
        with self._starting:
            setup = self.setup(own)
            self._library_logs[source] += self._library_logs.pop(own)
            environment = {**setup.environment, **_WITHOUT_GPU}
            setup = replace(setup, environment=environment, tuning_dir=setup.shared_dir)
            return self._start(own, replace(setup, traces=True))

    def _learn(self) -> None:
        for source in self._learning:
            learn_libraries(source, self._library_logs[source])

    def _project_names(self) -> list[str]:
        return [name for each in self._learning for name in each.rules.project_names]

    def _share(self, source: Source) -> None:
        project = self._project_names()
        while self._shared:
            modules = common_libraries(self._learning)
            if self._shared.libraries.issubset(modules):
                if not (modules and (unfit := self._shared.share(modules, project))):
                    return
                for each in self._learning:
                    learn_libraries(each, [], [unfit.partition(".")[0]])
                if unfit in common_libraries(self._learning):  # the cache cannot be written
                    self._learning = ()
            del self._servers[self._shared]
            self._shared.close()
            self._shared = None
            self.warm_up(source)

    def setup(self, source: Source) -> WorkerSetup:
        log = self._scratch / f"worker-{next(self._numbers):06}.log"
        log.touch()
        self._library_logs[source].append(libraries := log.with_suffix(".libraries"))
        paths = map(str, (log, self._scratch, self._tuning, libraries))
        return WorkerSetup(source.rules, self._variables(source), *paths)

    def setup_apart(self, source: Source) -> WorkerSetup:
        """For a process that no fork server started, and so lacks the server's variables."""
        setup = self.setup(source)
        return replace(setup, environment={**_at_start(source), **setup.environment})

    def _start(self, source: Source, setup: WorkerSetup) -> Worker:
        self.warm_up(source)
        if self._shared is not None:
            return self._shared.fork(setup)
        for server, worker in list(self._servers.items()):
            if worker and worker.connection.closed:
                del self._servers[server]
                server.close()
        server = ForkServer(source.python, self._scratch, self._lending_environment(source))
        self._servers[server] = None  # so that it is closed even if it cannot fork
        worker = self._servers[server] = server.fork(setup)
        return worker

    def timeout(self, case: CaseRef | None = None) -> float:
        return (case and case.benchmark.timeout) or self._config.asv.default_benchmark_timeout

    def favour(self, case: CaseRef, choices: dict[str, str]) -> None:
        """From now on these configs win a tie, so that the sides differ by no tuner's luck."""
        self._favoured.setdefault(_name_of(case), choices)

    def ready(self, source: Source, case: CaseRef) -> CaseRef | Failed | Skipped:
        """As in asv, `setup_cache` runs once for each revision, in a process of its own."""
        info, case = case.benchmark, replace(case, favoured=self._favoured.get(_name_of(case), {}))
        if info.setup_cache_key is None:
            return case
        key = source, info.setup_cache_key
        for _ in range(0 if key in self._setup_caches else _SETUP_CACHE_TRIES):
            folder = tempfile.mkdtemp(prefix="cache-", dir=self._scratch)
            worker = self.start(source)
            timeout = info.setup_cache_timeout or self.timeout(case)
            reply = ask(worker, FillCache(replace(case, cache_dir=folder)), timeout)
            dismiss([worker])
            self._setup_caches[key] = reply or folder
            if not isinstance(reply, Failed):
                break
        cache = self._setup_caches[key]
        return replace(case, cache_dir=cache) if isinstance(cache, str) else cache

    def close(self) -> None:
        for server in self._servers:
            if self._kept and server is self._shared and server.kill_all():
                self._kept.server = server
            else:
                server.close()

    def _variables(self, source: Source) -> dict[str, str]:
        cache = str(revision_cache(source.content_id))
        chosen = {name: value.replace(CACHE, cache) for name, value in source.variables.items()}
        if source not in self._compilers:  # once, so that all of a side's workers agree
            self._compilers[source] = compiler_environment(source.content_id, source.python, chosen)
        return {
            # torch names a JIT-built extension's folder after the extension alone.
            "TORCH_EXTENSIONS_DIR": str(self._scratch / "extensions" / source.content_id),
            "ASV_ENV_NAME": f"existing-py{source.python.replace(os.sep, '_')}",
            "ASV_ENV_TYPE": "existing",
            "ASV_ENV_DIR": str(Path(source.python).parent.parent),
            **source.environment,
            **chosen,
            **self._compilers[source],
            "ASV_CONF_DIR": str(self._config.folder),
            "ASV_PROJECT": self._config.asv.project,
            "ASV_BUILD_DIR": str(source.checkout.root),
            "ASV_COMMIT": source.checkout.commit or "",
        }

    def _lending_environment(self, source: Source) -> dict[str, str]:
        variables = _at_start(source)
        folders = filter(None, [str(self._lent_packages), variables.get("PYTHONPATH")])
        return {**variables, "PYTHONPATH": os.pathsep.join(folders)}

    @cached_property
    def _lent_packages(self) -> Path:
        lent = self._scratch / "lent"
        lent.mkdir()
        for spec in filter(None, map(importlib.util.find_spec, _LENT_PACKAGES)):
            (lent / spec.name).symlink_to(Path(str(spec.origin)).parent)
        return lent


def _name_of(case: CaseRef) -> str:
    return f"{case.benchmark.name}{case.params}{case.size}"


def _at_start(source: Source) -> dict[str, str]:
    """The variables of a fork server."""
    return {**DEFAULT_VARIABLES, **environment_outside_hooks(), **source.fixed_variables}


def _sets_variables(source: Source) -> bool:
    """A build sets only search paths and asv's own variables."""
    is_built_in = (re.search("PATH$|^ASV_", name) for name in source.environment)
    return source.variables != source.fixed_variables or not all(is_built_in)
