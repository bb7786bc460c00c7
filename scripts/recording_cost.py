"""Time `kernelwatch run` on one new commit, beside histories of several sizes on a branch.

The benchmark only returns a number, so the time is what recording costs. The runner has a new
clone of the code alone.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from kernelwatch.records.result import Record, Result
from kernelwatch_reports.comparison import Device

CONFIG = {"project": "cost", "branches": ["main"], "kernelwatch": {"history_branch": "results"}}
FILES = {
    "asv.conf.json": json.dumps(CONFIG),
    "benchmarks/__init__.py": "",
    "benchmarks/b.py": "def track_one():\n    return 1\n",
}
COMMITTER = "committer A <a@example.org>"


def git(folder: Path, *arguments: str, stdin: str = "") -> str:
    command = ["git", "-C", str(folder), *arguments]
    return subprocess.check_output(command, input=stdin, text=True)


def commit(branch: str, number: int, files: dict[str, str], parent: str = "") -> str:
    """In the language of `git fast-import`."""
    head = f"commit refs/heads/{branch}\n{COMMITTER} {1_700_000_000 + number} +0000\ndata 0\n"
    changes = (f"M 644 inline {name}\ndata {len(text)}\n{text}\n" for name, text in files.items())
    return head + (f"from {parent}\n" if parent else "") + "".join(changes)


def make_origin(origin: Path, records: int, cases: int) -> None:
    git(origin.parent, "init", "--quiet", "--bare", "--initial-branch=main", origin.name)
    code = "".join(commit("main", n, {} if n else FILES) for n in range(records))
    git(origin, "fast-import", "--quiet", stdin=code)
    results = [
        Result(name=f"b.track_{n}", value=1e-5, unit="seconds", samples=[[1e-5] * 9] * 4)
        for n in range(cases)
    ]
    files = {}
    for name in git(origin, "rev-list", "main").split():
        device = Device(kind="gpu", name="gpu")
        fields = {"hardware": "gpu", "commit": name, "device": device, "results": results}
        text = msgspec.json.encode(Record(format=1, source="kernelwatch", **fields)).decode() + "\n"
        files[f"records/gpu/{name}-{hashlib.sha256(text.encode()).hexdigest()[:12]}.json"] = text
    git(origin, "fast-import", "--quiet", stdin=commit("results", 0, files))


def record_one(origin: Path, clone: Path) -> float:
    """The CPU time, in seconds."""
    git(origin, "fast-import", "--quiet", stdin=commit("main", 10**8, {}, "refs/heads/main^0"))
    git(origin.parent, "clone", "--quiet", "--single-branch", origin.as_uri(), str(clone))
    before = os.times()
    command = [sys.executable, "-m", "kernelwatch", "run", "-m", "gpu"]
    output = subprocess.check_output(command, cwd=clone, text=True, stderr=subprocess.DEVNULL)
    assert output.startswith("1 commit to measure"), output
    return sum(os.times()[2:4]) - sum(before[2:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, nargs="+", default=[200, 20_000])
    parser.add_argument("--cases", type=int, default=5)
    options = parser.parse_args()
    for records in options.records:
        with tempfile.TemporaryDirectory() as scratch:
            make_origin(origin := Path(scratch, "origin.git"), records, options.cases)
            record_one(origin, Path(scratch, "first"))  # this one makes the branch's index
            seconds = record_one(origin, Path(scratch, "new"))
        print(f"Beside {records:,} records: {seconds:.1f} s of CPU time", flush=True)


if __name__ == "__main__":
    main()
