"""What an interpreter has installed, whether it is ours or another."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kernelwatch.errors import UserError
from kernelwatch_reports.render.formatting import clip, one_line

_PROBE = """
import sys
if sys.version_info < (3, 10):
    sys.exit("it is Python %d.%d" % sys.version_info[:2])
sys.path = [folder for folder in sys.path if folder]
import json, os, platform
versions = {}
for folder in reversed(sys.path):
    for entry in sorted(os.listdir(folder)) if os.path.isdir(folder) else []:
        if entry.endswith((".dist-info", ".egg-info")):
            name, version = (entry.rpartition(".")[0].split("-") + [""])[:2]
            versions[name.lower()] = version
print("\\n" + json.dumps([sys.path, dict(versions, python=platform.python_version())]))
"""
_PROBE_SECONDS = 60
_MOST_TELLING = ("python", "torch", "triton")
_CHANGES_NAMED = 8


@dataclass(frozen=True)
class Interpreter:
    path: str
    import_path: list[str]
    versions: dict[str, str]  # of Python itself and of each package


def find_python(name: str) -> str:
    """`name` may be a program on PATH, an interpreter's path, or its environment's folder."""
    path = Path(name).expanduser()
    found = shutil.which(path / "bin" / "python" if path.is_dir() else path)
    if found is None and os.sep in name:
        found = shutil.which(path.absolute())
    if found is None:
        raise UserError(
            f"There is no Python at {name}.", "Name an interpreter or a virtual environment."
        )
    # Following its link would lead out of a virtual environment.
    return describe_python(str(Path(found).absolute())).path


@cache
def describe_python(path: str) -> Interpreter:
    try:
        done = subprocess.run(
            [path, "-c", _PROBE],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PROBE_SECONDS,
        )
        problem = done.stderr.strip().rpartition("\n")[2]
        if done.returncode == 0:
            return Interpreter(path, *json.loads(done.stdout.splitlines()[-1]))
    except (OSError, subprocess.TimeoutExpired) as error:
        problem = str(error)
    except (LookupError, TypeError, ValueError):
        problem = ""
    raise UserError(
        f"{path} cannot run benchmarks: {clip(one_line(problem), 200) or 'it is not Python'}.",
        "Name an interpreter of Python 3.10 or later.",
    )


def describe_upgrade(base: str, head: str) -> str:
    old, new = describe_python(base).versions, describe_python(head).versions
    names = sorted(old.keys() | new.keys(), key=lambda name: (name not in _MOST_TELLING, name))
    changes = [
        f"{name} {old.get(name, 'absent')} → {new.get(name, 'absent')}"
        for name in names
        if old.get(name) != new.get(name)
        and (name in _MOST_TELLING or (name in old and name in new))
    ]
    if len(changes) > _CHANGES_NAMED:
        changes[_CHANGES_NAMED:] = [f"and {len(changes) - _CHANGES_NAMED} more"]
    return ", ".join(changes) or "the packages that both have are of the same versions"
