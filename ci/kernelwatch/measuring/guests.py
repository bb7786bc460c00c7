"""Workers for a run in which the two sides have different interpreters.

The sides cannot then share a fork server. With one each, its hash seed and address layout would
bias all of a side's processes alike, so every worker gets a new one and imports torch for itself.
"""

from __future__ import annotations

import importlib.util
import os
from pathlib import Path

from kernelwatch.measuring.processes import ForkServer, Worker
from kernelwatch.worker.protocol import WorkerSetup

# All that a worker needs. They are pure Python, and the other interpreter may lack them.
_LENT_PACKAGES = ("kernelwatch", "asv_runner", "pympler")


class Guests:
    def __init__(self, scratch: Path) -> None:
        self._scratch, self._lent = scratch, scratch / "lent"
        self._servers: dict[ForkServer, Worker | None] = {}

    def start_worker(self, python: str, setup: WorkerSetup) -> Worker:
        for server, worker in list(self._servers.items()):
            if worker and worker.connection.closed:
                del self._servers[server]
                server.close()
        server = ForkServer(python, self._scratch, self._environment())
        self._servers[server] = None  # so that it is closed even if it cannot fork
        worker = self._servers[server] = server.fork(setup)
        return worker

    def close(self) -> None:
        for server in self._servers:
            server.close()

    def _environment(self) -> dict[str, str]:
        if not self._lent.exists():
            self._lent.mkdir()
            for spec in filter(None, map(importlib.util.find_spec, _LENT_PACKAGES)):
                (self._lent / spec.name).symlink_to(Path(str(spec.origin)).parent)
        folders = filter(None, [str(self._lent), os.environ.get("PYTHONPATH")])
        return {**os.environ, "PYTHONPATH": os.pathsep.join(folders)}
