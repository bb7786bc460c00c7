"""NVIDIA's binary utilities, which come with Triton and with the CUDA toolkit."""

import importlib.util
import os
import shutil
import subprocess
from pathlib import Path

_TIMEOUT = 60


class Unreadable(Exception):
    """Why compiled code could not be read, as a sentence."""


def run_tool(name: str, *arguments: str, folder: str) -> str:
    """The tool's output. Triton's copy may be too old for a cubin, so each copy is tried."""
    problem = f"{name} was not found. It comes with Triton and with the CUDA toolkit."
    for program in _copies(name):
        try:
            done = subprocess.run(
                [program, *arguments],
                cwd=folder,
                capture_output=True,
                timeout=_TIMEOUT,
                text=True,
                errors="replace",
            )
        except subprocess.TimeoutExpired:
            raise Unreadable(f"{name} took more than {_TIMEOUT} s.") from None
        if done.returncode == 0:
            return done.stdout
        problem = " ".join(done.stderr.split())[:200] or f"{name} failed."
    raise Unreadable(problem)


def _copies(name: str) -> list[str]:
    triton = importlib.util.find_spec("triton")
    folders = [Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")]
    if triton and triton.origin:
        folders.insert(0, Path(triton.origin).parent / "backends" / "nvidia" / "bin")
    found = [*(shutil.which(name, path=folder) for folder in folders), shutil.which(name)]
    return list(dict.fromkeys(filter(None, found)))
