"""Starts kernelwatch and its fork server by forking processes that have done their imports.

Most of a small run goes to those imports. All else is as in a cold start: the same modules run as
`__main__`, in processes of their own. A command starts cold if it sets a variable that is read
at start-up, and so does every command on a machine with a GPU.
"""

import atexit
import fcntl
import gc
import importlib
import json
import os
import pkgutil
import runpy
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import types
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

# Not every one of torch's and triton's, since their compilers set some in the tests' own process.
_READ_AT_START = ("PYTHON", "LD_", "MALLOC_", "LANG", "LC_", "OMP_", "TORCH_LOGS", "TRITON_INTERP")
_VARIABLES = dict(os.environ)  # before any test has changed them
_SERVER = ["kernelwatch.worker.serving", "kernelwatch.suites.asv.driver"]
_IMPORTS = {
    "controller": ["kernelwatch.cli.app", "kernelwatch.cli.output", "kernelwatch.commands.*"],
    "server": _SERVER,
    "torch-server": [*_SERVER, "torch", "triton", "kernelwatch.worker.timed_case"],
}


class Forked:
    """As much of a `Popen` as its callers use. `files` maps its descriptors to ours."""

    def __init__(self, address, module, arguments, *, cwd, env, files, new_session=False):
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(address)
        socket.send_fds(self._socket, [b"f"], list(files.values()))
        request = [module, list(map(str, arguments)), str(cwd), env, list(files), new_session]
        self._socket.sendall(json.dumps(request).encode() + b"\n")
        self._replies = self._socket.makefile()
        self.pid, self.returncode = int(self._replies.readline()), None

    def wait(self, timeout=None):
        if self.returncode is None:
            self._socket.settimeout(timeout)
            self.returncode = int(self._replies.readline())
            self._replies.close()
            self._socket.close()
        return self.returncode

    def kill(self):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


def can_start_warm(env):
    from kernelwatch.devices.torch_probe import has_gpu_driver

    return not has_gpu_driver() and _starts_alike(env)


def run_warm(arguments, cwd, env, timeout):
    """Returns the status of `python -m kernelwatch`, and what it wrote to each stream."""
    with (
        Path(os.devnull).open() as stdin,
        tempfile.TemporaryFile("a+") as stdout,
        tempfile.TemporaryFile("a+") as stderr,
    ):
        files = dict(enumerate(file.fileno() for file in (stdin, stdout, stderr)))
        address = f"{_parents()}/controller"
        process = Forked(address, "kernelwatch", arguments, cwd=cwd, env=env, files=files)
        try:
            status = process.wait(timeout)
        finally:
            process.kill()
        stdout.seek(0)
        stderr.seek(0)
        return status, stdout.read(), stderr.read()


def _starts_alike(env):
    return not any(name.startswith(_READ_AT_START) for name, _ in env.items() ^ _VARIABLES.items())


@cache
def _parents():
    """Each waits at a socket in one folder, and ends when this process does."""
    folder = tempfile.mkdtemp(prefix="warm-", dir="/tmp")  # a socket's path must be short
    parents = []
    for kind in _IMPORTS:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"{folder}/{kind}")
            listener.listen()
            flags = ["-u"] * (kind != "controller")
            command = [sys.executable, *flags, __file__, str(listener.fileno())]
            streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
            parents.append(
                subprocess.Popen(command, env=_VARIABLES, pass_fds=[listener.fileno()], **streams)
            )
    atexit.register(shutil.rmtree, folder)
    atexit.register(lambda: [parent.communicate() for parent in parents])
    return folder


def _start_server(folder, command, *, env, pass_fds, stdout, **options):
    """Stands in for the `Popen` with which a warm controller starts a fork server."""
    module, (python, _, _, *arguments) = "kernelwatch.worker.forkserver", command
    if python != sys.executable or not _starts_alike(env):
        return subprocess.Popen(command, env=env, pass_fds=pass_fds, stdout=stdout, **options)
    kind = "torch-server" if {"torch", "triton"} <= set(arguments) else "server"
    with Path(os.devnull).open() as stdin:
        files = {0: stdin.fileno(), 1: stdout.fileno(), 2: stdout.fileno()}
        files |= {descriptor: descriptor for descriptor in pass_fds}
        place = {"cwd": Path.cwd(), "env": env, "files": files, "new_session": True}
        return Forked(f"{folder}/{kind}", module, arguments, **place)


@cache
def _prepare(address):
    folder, kind = os.path.split(address)
    gc.disable()
    for name in _IMPORTS[kind]:
        package = importlib.import_module(name.removesuffix(".*"))
        for module in pkgutil.iter_modules(package.__path__) if name.endswith(".*") else ():
            importlib.import_module(name.replace("*", module.name))
    if kind == "controller":
        starting = {**vars(subprocess), "Popen": partial(_start_server, folder)}
        processes = importlib.import_module("kernelwatch.runner.execute.processes")
        processes.subprocess = types.SimpleNamespace(**starting)
    gc.freeze()
    gc.enable()


def _await_command(listener):
    """Returns only in a new process, with its request and the descriptors that came with it."""
    while sys.stdin not in select.select([listener, sys.stdin], [], [], 0.5)[0]:
        with suppress(ChildProcessError):
            os.waitpid(-1, os.WNOHANG)
        if not select.select([listener], [], [], 0)[0]:
            continue
        _prepare(listener.getsockname())
        with listener.accept()[0] as client:
            if os.fork() == 0:
                listener.close()
                return _fork_and_watch(client)
    os._exit(0)


def _fork_and_watch(client):
    descriptors = socket.recv_fds(client, 1, 8)[1]
    with client.makefile() as lines:
        request = json.loads(lines.readline())
    if (pid := os.fork()) == 0:
        return request, descriptors
    try:
        for descriptor in descriptors:
            os.close(descriptor)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        client.sendall(b"%d\n" % pid)
        client.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def _become(request, descriptors):
    module, arguments, cwd, env, numbers, new_session = request
    # Out of the way first, since one may have arrived at another's number.
    spares = [fcntl.fcntl(each, fcntl.F_DUPFD, max(numbers) + 1) for each in descriptors]
    for descriptor in descriptors:
        os.close(descriptor)
    for spare, number in zip(spares, numbers, strict=True):
        os.dup2(spare, number)
        os.close(spare)
    if new_session:
        os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path[:0] = [] if new_session else [cwd]  # a fork server goes without
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    del sys.path[0]
    _become(*_await_command(socket.socket(fileno=int(sys.argv[1]))))
