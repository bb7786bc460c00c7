"""The parent of all workers: it imports torch once, never touches CUDA, and forks on request.

Both sides share it, so they share a hash seed and an address layout. When the controller's
socket closes, however that came about, it kills every worker and removes the scratch folder.
"""

import ctypes
import gc
import importlib
import os
import shutil
import signal
import socket
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from kernelwatch.bytecode import compiling_ahead
from kernelwatch.devices.processor import core_count
from kernelwatch.internals.triton_cache import own_library_key
from kernelwatch.worker.libraries import import_for_workers
from kernelwatch.worker.protocol import Spare, WorkerSetup
from kernelwatch.worker.serving import serve

_PR_SET_PDEATHSIG = 1
# Workers import twice as much of these as the server does, once they compile or differentiate.
_LARGE_LIBRARIES = ("torch", "triton", "sympy")
_FEWEST_HELPERS, _MOST_HELPERS = 4, 12  # fewer would take longer than the import does
_USUAL_DRIVER = "kernelwatch.suites.asv.driver"


def main(control_fd: int, scratch: str, bytecode: Path, preload: list[str]) -> None:
    control = Connection(control_fd)
    children: set[int] = set()
    try:
        helpers = min(core_count() - 2, _MOST_HELPERS)
        is_worth_it = "torch" in preload and helpers >= _FEWEST_HELPERS
        ahead = compiling_ahead(bytecode, _LARGE_LIBRARIES if is_worth_it else (), helpers)
        with ahead, _keeping_everything():
            _preload(preload)
        while True:
            command, argument = control.recv()
            if command == "share":
                with _keeping_everything():
                    control.send(import_for_workers(*argument))
            elif command == "fork":
                children.add(pid := _fork(control, argument))
                control.send(pid)
            elif command == "status":
                control.send(_status(argument, children))
            elif command == "kill":
                _kill(doomed := children.intersection(argument))
                children -= doomed
                control.send(None)
            elif command == "stop":
                return
    except (EOFError, OSError):
        _kill(children)
        children.clear()
        shutil.rmtree(scratch, ignore_errors=True)
    finally:
        _kill(children)


@contextmanager
def _keeping_everything() -> Iterator[None]:
    """Imports make much and drop little, so neither we nor any worker should walk over that."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


def _preload(modules: list[str]) -> None:
    for name in (*modules, _USUAL_DRIVER):
        # A worker that needs the module meets the same error, and reports it for its case.
        with suppress(Exception):
            importlib.import_module(name)
    if "torch" in sys.modules:
        with suppress(Exception):
            importlib.import_module("kernelwatch.worker.timed_case")
    if "triton" in sys.modules and Path("/dev/nvidiactl").exists():
        with suppress(Exception):
            own_library_key()


def _fork(control: Connection, setup: WorkerSetup | Spare) -> int:
    with socket.socket(fileno=os.dup(control.fileno())) as carrier:
        _, descriptors, _, _ = socket.recv_fds(carrier, 1, 1)
    if not descriptors:
        raise EOFError
    pid = os.fork()
    if pid == 0:
        control.close()
        _become_worker(descriptors[0], setup)
    os.close(descriptors[0])
    # A group of its own lets us kill whatever it starts. Both set it, as either may run first.
    with suppress(OSError):
        os.setpgid(pid, pid)
    return pid


def _become_worker(descriptor: int, setup: WorkerSetup | Spare) -> NoReturn:
    try:
        os.setpgid(0, 0)
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        os.set_inheritable(descriptor, False)
        connection = Connection(descriptor)
        if isinstance(setup, Spare):
            if "torch" in sys.modules:
                from kernelwatch.worker.spares import warm_up

                warm_up(takes_fingerprints=setup.takes_fingerprints)
            connection.send(None)
        serve(connection, connection.recv() if isinstance(setup, Spare) else setup)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _status(pid: int, children: set[int]) -> int | None:
    """The exit code of a worker that has ended, negative for a signal."""
    ended, status = os.waitpid(pid, os.WNOHANG)
    if not ended:
        return None
    _kill({pid})
    children.discard(pid)
    return os.waitstatus_to_exitcode(status)


def _kill(pids: set[int]) -> None:
    for pid in pids:
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
    for pid in pids:
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], Path(sys.argv[3]), sys.argv[4:])
    os._exit(0)  # unloading torch takes a second
