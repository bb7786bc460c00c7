"""Time `kernelwatch publish` beside `asv publish`, on one generated history.

Both read the same results_dir. kernelwatch is also timed on the same history in its own store,
which holds every sample, and on ten times the cases. CPU time includes child processes.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from kernelwatch.history.detection.noise import Floats
from kernelwatch.history.store import Store
from kernelwatch.records.result import Record, Result
from kernelwatch_reports.comparison import Work

SHAPES = [str(2**power) for power in range(10)]
COLUMNS = ["result", "params", "version", "started_at", "duration"]
COLUMNS += [f"stats_{name}" for name in ("ci_99_a", "ci_99_b", "q_25", "q_75", "number", "repeat")]
FIRST_DATE = 1_700_000_000


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    megabytes: float

    def row(self, name: str) -> str:
        return f"| {name} | {self.wall:.1f} s | {self.cpu:.1f} s | {self.megabytes:.0f} MB |"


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


def name_of(benchmark: int) -> str:
    return f"family{benchmark % 8}.Kernel{benchmark}.track_time"


def write_asv_results(folder: Path, commits: int, cases: int) -> None:
    hashes, values = make_repository(folder, commits), draw(commits, cases)
    machine = folder / "results" / "box"
    machine.mkdir(parents=True)
    (machine / "machine.json").write_text(json.dumps({"machine": "box", "version": 1}))
    common = {"params": [SHAPES], "param_names": ["n"], "unit": "seconds", "version": "1"}
    names = [name_of(benchmark) for benchmark in range(values.shape[1])]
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


def write_store(folder: Path, commits: int, cases: int) -> None:
    hashes, values = make_repository(folder, commits), draw(commits, cases)
    store, scatter = Store(folder / ".asv" / "history"), np.linspace(0.99, 1.01, 36).reshape(4, 9)
    for commit, table in zip(hashes, values, strict=True):
        results = [
            Result(
                name=name_of(benchmark),
                params={"n": SHAPES[shape]},
                unit="seconds",
                value=float(value),
                samples=(value * scatter).round(11).tolist(),
                work=Work(bytes=1e7),
                speedups={"bf16": 1.7, "vendor": 1.1},
            )
            for (benchmark, shape), value in np.ndenumerate(table)
        ]
        store.add(
            Record(format=1, source="kernelwatch", hardware="H100", commit=commit, results=results)
        )


def publish(tool: str, folder: Path) -> Cost:
    # The peak that the kernel reports for a child starts at its parent's size, so a small
    # process of its own starts the tool and reports on it.
    reporter = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "used = resource.getrusage(resource.RUSAGE_CHILDREN);"
        "print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1000)"
    )
    command = [sys.executable, "-c", reporter, sys.executable, "-m", tool, "publish"]
    started = time.monotonic()
    cpu, megabytes = map(float, subprocess.check_output(command, cwd=folder).split())
    return Cost(time.monotonic() - started, cpu, megabytes)


def seconds_to_open(folder: Path) -> float:
    """From navigation to the frame after the overview is drawn; the median of five."""
    painted = """() => new Promise((done) => {
        const finish = () => setTimeout(() => done(performance.now()));
        const look = () =>
            requestAnimationFrame(() => (document.querySelector(".headline") ? finish() : look()));
        look();
    })"""
    times = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(5):
            page = browser.new_page()
            page.goto(
                (folder / "kernelwatch-dashboard" / "index.html").as_uri(), wait_until="commit"
            )
            times.append(page.evaluate(painted) / 1000)
            page.close()
    return float(statistics.median(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commits", type=int, default=2000)
    parser.add_argument("--cases", type=int, default=200, help="a multiple of ten")
    options = parser.parse_args()
    commits, cases = options.commits, options.cases
    with tempfile.TemporaryDirectory() as scratch:
        plain, own, large = (Path(scratch) / name for name in ("plain", "own", "large"))
        write_asv_results(plain, commits, cases)
        write_store(own, commits, cases)
        write_asv_results(large, commits, 10 * cases)
        print(f"| {commits:,} commits | Wall | CPU | Peak memory |\n|---|--:|--:|--:|")
        costs = []
        for name, tool, folder in (
            (f"asv, {cases:,} cases", "asv", plain),
            (f"kernelwatch, {cases:,} cases", "kernelwatch", plain),
            (f"kernelwatch, {cases:,} cases, from its own store", "kernelwatch", own),
            (f"kernelwatch, {10 * cases:,} cases", "kernelwatch", large),
        ):
            costs.append(publish(tool, folder))
            print(costs[-1].row(name), flush=True)
        asv, ours, stored, tenfold = costs
        print()
        for name, slow, fast in (
            ("asv over kernelwatch", asv, ours),
            ("asv over kernelwatch's own store", asv, stored),
            ("Ten times the cases", tenfold, ours),
        ):
            print(f"{name}: {slow.wall / fast.wall:.1f}x wall, {slow.cpu / fast.cpu:.1f}x CPU")
        print(
            f"The overview opens in {seconds_to_open(plain):.2f} s, and with ten times the cases "
            f"in {seconds_to_open(large):.2f} s. Load average: {os.getloadavg()[0]:.1f}"
        )


if __name__ == "__main__":
    main()
