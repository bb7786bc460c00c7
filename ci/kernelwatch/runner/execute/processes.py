"""The controller's handles on the fork server and on its workers."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, TypeVar

from kernelwatch.caches import cache_folder
from kernelwatch.devices.processor import core_count
from kernelwatch.errors import MachineFault, UserError
from kernelwatch.worker.protocol import Failed, Progress, Refused, Spare, WorkerSetup

_Result = TypeVar("_Result")

_POLL_SECONDS = 0.25
_WARMING_SECONDS = 30.0
_OUTPUT_KEPT_BYTES = 8000
# As `python -m`, but without the current folder, whose files may hide Python's own or a revision's.
_START = (
    "import sys; sys.path[:] = filter(None, sys.path); import pathlib, runpy; "
    "from kernelwatch.bytecode import cache_bytecode; cache_bytecode(pathlib.Path(sys.argv[3])); "
    "runpy.run_module('kernelwatch.worker.forkserver', run_name='__main__', alter_sys=True)"
)


class ForkServer:
    def __init__(
        self, python: str, scratch: Path, env: dict[str, str], preload: Sequence[str] = ()
    ) -> None:
        self._socket, theirs = socket.socketpair()
        arguments = [str(theirs.fileno()), str(scratch), str(cache_folder("bytecode")), *preload]
        self._log = scratch / "forkserver.log"
        with theirs, self._log.open("ab") as log:
            # In a session of its own, Ctrl-C reaches only the controller, which reports first.
            self._process = subprocess.Popen(
                [python, "-uc", _START, *arguments],
                env=env,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._control = Connection(os.dup(self._socket.fileno()))
        self.recipe: list[Any] = [python, env, list(preload)]
        self.libraries: set[str] = set()
        self._sharing: Future[str | None] | None = None
        self._working: list[int] = []
        self._spares: dict[int, tuple[Spare, Connection]] = {}  # by process
        self._warming: dict[int, tuple[Spare, Connection]] = {}
        self._reply_due = False
        self._turn = threading.RLock()  # both sides are listed at once, each from its own thread

    def begin_sharing(self, modules: list[str], project: list[str]) -> None:
        """While its workers go on. `share` must follow before the next is forked."""
        if not self._sharing:
            self.libraries.update(modules)
            self._sharing = in_background(self._ask, "share", (modules, project))

    def share(self, modules: list[str], project: list[str]) -> str | None:
        """Imports libraries. Returns one that has left the server unfit to fork workers."""
        self.libraries.update(modules)
        begun, self._sharing = self._sharing, None
        unfit: str | None = (begun and begun.result()) or self._ask("share", (modules, project))
        return unfit

    def fork(self, setup: WorkerSetup) -> Worker:
        with self._turn:
            kind = Spare(setup.takes_fingerprints)
            if pid := next((pid for pid, (each, _) in self._spares.items() if each == kind), None):
                connection = self._spares.pop(pid)[1]
                with suppress(OSError):  # `poll` finds that it has died
                    connection.send(setup)
            else:
                pid, connection = self._fork(setup)
            self._working.append(pid)
        return Worker(self, pid, connection, Path(setup.log_file))

    def keep_spares(self, take_fingerprints: Sequence[bool]) -> None:
        """They warm up while the caller goes on. It must wait for them before it forks."""
        present = Counter(kind for kind, _ in (*self._spares.values(), *self._warming.values()))
        for kind in (Counter(map(Spare, take_fingerprints)) - present).elements():
            pid, connection = self._fork(kind)
            self._warming[pid] = kind, connection

    def wait_for_spares(self) -> int:
        """Returns how many there are."""
        deadline = time.monotonic() + _WARMING_SECONDS
        while self._warming:
            pid, (kind, connection) = self._warming.popitem()
            with suppress(EOFError, OSError):
                if connection.poll(max(deadline - time.monotonic(), 0)):
                    connection.recv()
                    self._spares[pid] = kind, connection
                    continue
            self.kill([pid])
        return len(self._spares)

    def _fork(self, setup: WorkerSetup | Spare) -> tuple[int, Connection]:
        ours, theirs = socket.socketpair()
        with theirs:
            return self._ask("fork", setup, theirs.fileno()), Connection(ours.detach())

    def exit_code(self, pid: int) -> int | None:
        if self._sharing and not self._sharing.done():
            return None  # it will be asked again
        code: int | None = self._ask("status", pid)
        return code

    def kill(self, pids: list[int]) -> None:
        # After an interrupt in mid-exchange the replies are out of step; `close` kills them all.
        # A dead server's workers died with it, and its error must not hide an interrupt.
        with self._turn, suppress(UserError):
            if not self._reply_due:
                self._ask("kill", pids)

    def kill_all(self) -> bool:
        """All but the spares. Returns whether it is fit to serve another run."""
        pids, self._working = self._working, []
        with self._turn, suppress(UserError):
            return not self._reply_due and self._ask("kill", pids) is None
        return False

    def close(self) -> None:
        with self._turn:
            if not self._reply_due:
                with suppress(OSError):
                    self._control.send(("stop", None))
            self._control.close()
            self._socket.close()
        self._process.wait()

    def _ask(self, command: str, argument: Any, descriptor: int | None = None) -> Any:
        with self._turn:
            return self._exchange(command, argument, descriptor)

    def _exchange(self, command: str, argument: Any, descriptor: int | None) -> Any:
        self._reply_due = True
        try:
            self._control.send((command, argument))
            if descriptor is not None:
                socket.send_fds(self._socket, [b"w"], [descriptor])
            reply = self._control.recv()
        except (EOFError, OSError):
            output = self._log.read_text(errors="replace")[-_OUTPUT_KEPT_BYTES:]
            raise UserError(
                f"The process that starts workers has died. It printed: {output or 'nothing.'}",
                'Run `kernelwatch doctor`. If an import killed it, set "preload": [].',
            ) from None
        self._reply_due = False
        return reply


class KeptServer:
    """Holds a server between runs."""

    def __init__(self, folder: Path, *, even_without_gpu: bool = False) -> None:
        self.even_without_gpu = even_without_gpu
        self.folder = folder  # of the runs' scratch folders, which it removes if we are killed
        self.server: ForkServer | None = None

    def take(self, recipe: list[Any]) -> ForkServer | None:
        """A server that was started in another way is closed."""
        server, self.server = self.server, None
        if server and server.recipe != recipe:
            server.close()
            return None
        return server


class Worker:
    def __init__(self, server: ForkServer, pid: int, connection: Connection, log: Path) -> None:
        self.server, self.pid, self.connection = server, pid, connection
        self.retired = False  # it has died, or can no longer be trusted
        self.found: list[Any] = []  # what it reported while it worked on the last request
        self._log, self._log_read = log, 0
        self._timeout = self._deadline = 0.0

    def send(self, request: object, timeout: float) -> None:
        self._timeout, self._deadline = timeout, time.monotonic() + timeout
        self.found = []
        with suppress(OSError):  # `poll` finds that it has died
            self.connection.send(request)

    def poll(self) -> tuple[bool, Any]:
        """Whether the request is over, and if so its reply. A death or a hang is a Failed."""
        with suppress(EOFError, OSError):
            while self.connection.poll():
                reply = self.connection.recv()
                if isinstance(reply, Progress):
                    self.found.append(reply.found)
                    self._deadline = time.monotonic() + self._timeout
                    continue
                if isinstance(reply, Refused):
                    raise MachineFault(reply.cause, reply.remedy)
                return True, self._noting(reply) if isinstance(reply, Failed) else reply
        code = self.server.exit_code(self.pid)
        if code is not None:
            return True, self._noting(
                Failed("killed" if code == -signal.SIGKILL else "crash", describe_exit(code))
            )
        if time.monotonic() < self._deadline:
            return False, None
        os.kill(self.pid, signal.SIGUSR1)
        time.sleep(0.1)  # for its traceback to reach the log
        self.server.kill([self.pid])
        remedy = "If it needs longer, raise its `timeout` or `default_benchmark_timeout`."
        message = f"Timed out after {self._timeout:g} s. {remedy}"
        return True, self._noting(Failed("timeout", message))

    def kill(self) -> None:
        """Without waiting for its end, as `dismiss` does afterwards."""
        with suppress(OSError):
            os.killpg(self.pid, signal.SIGKILL)

    def take_output(self) -> str:
        """The end of what it has printed since this was last asked."""
        start, self._log_read = self._log_read, self._log.stat().st_size
        with self._log.open("rb") as log:
            log.seek(max(start, self._log_read - _OUTPUT_KEPT_BYTES))
            return log.read(self._log_read - log.tell()).decode(errors="replace")

    def _noting(self, failure: Failed) -> Failed:
        is_harmed = failure.kind in ("crash", "timeout", "uncapturable") and not failure.is_foreseen
        self.retired |= failure.lacks_memory or is_harmed
        output = self.take_output().strip()
        parts = [failure.details.strip(), output and f"Output:\n{output}"]
        details = "\n\n".join(filter(None, parts))
        return replace(failure, message=_printable(failure.message), details=_printable(details))


def in_background(function: Callable[..., _Result], *arguments: Any) -> Future[_Result]:
    """Unlike an executor's, its thread does not hold up an interrupted run."""
    future: Future[_Result] = Future()

    def work() -> None:
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def ask(worker: Worker, request: object, timeout: float) -> Any:
    return ask_all([(worker, request)], timeout)[0]


def ask_all(jobs: Sequence[tuple[Worker, object]], timeout: float) -> list[Any]:
    """Runs the requests at the same time, at most one for each core, and returns the replies."""
    cores = core_count()
    waiting = list(enumerate(jobs))
    running: dict[int, Worker] = {}
    replies: list[Any] = [None] * len(jobs)
    next_check = time.monotonic() + _POLL_SECONDS
    while waiting or running:
        while waiting and len(running) < cores:
            index, (worker, request) = waiting.pop(0)
            worker.send(request, timeout)
            running[index] = worker
        ready = wait([worker.connection for worker in running.values()], _POLL_SECONDS)
        # A child of a dead worker can keep its socket open, so the quiet ones are checked too.
        check_all = time.monotonic() >= next_check
        for index, worker in list(running.items()):
            if check_all or worker.connection in ready:
                over, replies[index] = worker.poll()
                if over:
                    del running[index]
        if check_all:
            next_check = time.monotonic() + _POLL_SECONDS
    return replies


def dismiss(workers: Sequence[Worker]) -> None:
    for server in {worker.server for worker in workers}:
        server.kill([worker.pid for worker in workers if worker.server is server])
    for worker in workers:
        worker.connection.close()


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"The process exited with status {code}."
    names = {member.value: member.name for member in signal.Signals}
    hint = ", which often means that memory ran out" if -code == signal.SIGKILL else ""
    return f"The process was killed by {names.get(-code, f'signal {-code}')}{hint}."


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
