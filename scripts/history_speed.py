"""Time `kernelwatch publish` beside `asv publish`, on one generated history.

Both read the same results_dir, and kernelwatch is also timed on ten times the cases.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from kernelwatch.history.detection.noise import Floats

SHAPES = [str(2**power) for power in range(10)]
COLUMNS = ["result", "params", "version", "started_at", "duration"]
COLUMNS += [f"stats_{name}" for name in ("ci_99_a", "ci_99_b", "q_25", "q_75", "number", "repeat")]
FIRST_DATE = 1_700_000_000


def make_repository(folder: Path, commits: int) -> list[str]:
    git = ["git", "-C", str(folder)]
    folder.mkdir()
    subprocess.run([*git, "init", "--quiet", "--initial-branch=main"], check=True)
    script = "".join(
        f"commit refs/heads/main\ncommitter A <a@example.org> {FIRST_DATE + n * 3600} +0000\n"
        f"data <<END\nChange number {n}\nEND\n"
        for n in range(commits)
    )
    subprocess.run([*git, "fast-import", "--quiet"], input=script.encode(), check=True)
    config = {"version": 1, "project": "speed", "repo": ".", "branches": ["main"]}
    (folder / "asv.conf.json").write_text(json.dumps(config))
    return subprocess.check_output([*git, "rev-list", "--reverse", "main"], text=True).split()


def draw(commits: int, cases: int) -> Floats:
    """Seconds by commit, benchmark and shape: 1% noise, and three 10% steps in each benchmark."""
    random = np.random.default_rng(0)
    logarithms = random.normal(0, 0.01, (commits, cases // len(SHAPES), len(SHAPES)))
    for benchmark in range(logarithms.shape[1]):
        for place in random.integers(0, commits, 3):
            logarithms[place:, benchmark] += random.choice([-0.1, 0.1])
    return 1e-5 * np.exp(logarithms)


def write_asv_results(folder: Path, commits: int, cases: int) -> None:
    hashes, values = make_repository(folder, commits), draw(commits, cases)
    machine = folder / "results" / "box"
    machine.mkdir(parents=True)
    (machine / "machine.json").write_text(json.dumps({"machine": "box", "version": 1}))
    common = {"params": [SHAPES], "param_names": ["n"], "unit": "seconds", "version": "1"}
    names = [f"family{n % 8}.Kernel{n}.track_time" for n in range(values.shape[1])]
    index = {name: {"name": name, "type": "track", "code": "", **common} for name in names}
    (machine.parent / "benchmarks.json").write_text(json.dumps({**index, "version": 2}))
    for number, commit in enumerate(hashes):
        results = {}
        for name, row in zip(names, values[number], strict=True):
            bounds = [(row * factor).round(9).tolist() for factor in (0.99, 1.01, 0.995, 1.005)]
            counts = [[1] * len(SHAPES), [10] * len(SHAPES)]
            results[name] = [row.tolist(), [SHAPES], "1", 0, 1.0, *bounds, *counts]
        content = {
            **{"version": 2, "commit_hash": commit, "date": (FIRST_DATE + number * 3600) * 1000},
            **{"env_name": "env", "params": {"machine": "box"}, "python": "3", "requirements": {}},
            **{"result_columns": COLUMNS, "results": results},
        }
        (machine / f"{commit[:8]}-env.json").write_text(json.dumps(content))


def publish(tool: str, folder: Path) -> tuple[float, float]:
    """Its seconds, and its peak memory in megabytes."""
    # The peak that the kernel reports for a child starts at its parent's size, so a small
    # process of its own starts the tool and reports on it.
    reporter = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000)"
    )
    command = [sys.executable, "-c", reporter, sys.executable, "-m", tool, "publish"]
    started = time.monotonic()
    megabytes = float(subprocess.check_output(command, cwd=folder))
    return time.monotonic() - started, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commits", type=int, default=2000)
    parser.add_argument("--cases", type=int, default=200, help="a multiple of ten")
    options = parser.parse_args()
    print(f"| {options.commits:,} commits | Time | Peak memory |\n|---|--:|--:|")
    for factor, tools in ((1, ["asv", "kernelwatch"]), (10, ["kernelwatch"])):
        with tempfile.TemporaryDirectory() as scratch:
            folder, cases = Path(scratch, "project"), factor * options.cases
            write_asv_results(folder, options.commits, cases)
            for tool in tools:
                seconds, megabytes = publish(tool, folder)
                print(f"| {tool}, {cases:,} cases | {seconds:.1f} s | {megabytes:.0f} MB |")


if __name__ == "__main__":
    main()
