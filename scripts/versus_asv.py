"""kernelwatch beside stock asv, on one GPU, on the same cases with planted slowdowns.

A scratch repository wraps four of lowbit's casts at 12 sizes each. Its second commit has 15 of
the 48 cases cast 2%, 6% or 20% more rows. asv runs with its fork server and the same timer.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
CASTS = ["fp8_rowwise", "mxfp8", "nvfp4", "fp8_tensorwise"]
ROWS = [100, 200, 400, 800, 1600, 2000, 2400, 3200, 4800, 6400, 9600, 12800]
PLANTED = {
    **dict.fromkeys(zip(CASTS, [1600, 3200, 6400, 12800], strict=True), 0.02),
    **dict.fromkeys(zip(CASTS, [9600, 2000, 2400, 4800], strict=True), 0.06),
    **dict.fromkeys(zip(CASTS, [4800, 12800, 1600, 2000], strict=True), 0.2),
    **{("mxfp8", 400): 0.02, ("nvfp4", 200): 0.06, ("fp8_rowwise", 100): 0.20},
}
PROMISED_FROM_SECONDS = 10e-6

CONFIG = {
    "version": 1,
    "project": "planted",
    "repo": ".",
    "branches": ["main"],
    "plugins": [".kernelwatch.asv_plugin"],
    "environment_type": "checkout",
    "launch_method": "forkserver",
    "default_benchmark_timeout": 300,
    "env_dir": ".asv/env",
    "results_dir": ".asv/results",
}
PROJECT = """
import lowbit

EXTRA = {extra!r}


def cast(name, x, rows):
    return getattr(lowbit, "quantize_" + name)(x[: round(rows * (1 + EXTRA.get((name, rows), 0)))])
"""
BENCHMARK = f"""
import torch

import planted
from kernelwatch import KernelBenchmark
from lowbit.casts import reference


class Cast(KernelBenchmark):
    params = [{CASTS}, {ROWS}]
    param_names = ["cast", "rows"]
    tolerance = 0.0

    def inputs(self, name, rows):
        # The spare rows repeat the first, so casting them too changes no tensor-wide scale.
        x = torch.randn(rows, 8192, dtype=torch.bfloat16, device=self.device)
        return name, torch.cat([x, x[: rows // 5]]), rows

    def call(self, name, x, rows):
        return planted.cast(name, x, rows)[0][:rows]

    def reference(self, name, x, rows):
        return getattr(reference, "quantize_" + name)(x[:rows])[0]
"""


def make_repository(folder: Path) -> None:
    def git(*arguments: str) -> None:
        identity = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@localhost"]
        subprocess.run(["git", *identity, *arguments], cwd=folder, check=True)

    shutil.copytree(ROOT / "kernels/lowbit", folder / "lowbit")
    (folder / "benchmarks").mkdir()
    (folder / "benchmarks/__init__.py").touch()
    (folder / "benchmarks/casts.py").write_text(BENCHMARK)
    (folder / "asv.conf.json").write_text(json.dumps(CONFIG))
    (folder / ".gitignore").write_text("__pycache__\n")
    git("init", "--quiet", "--initial-branch=main")
    for message, extra in (("Base", {}), ("Plant slowdowns", PLANTED)):
        (folder / "planted.py").write_text(PROJECT.format(extra=extra))
        git("add", "--all")
        git("commit", "--quiet", "-m", message)


def timed(folder: Path, program: str, *arguments: str) -> tuple[float, str]:
    started = time.monotonic()
    command = [sys.executable, "-m", program, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode not in (0, 1):
        sys.exit(f"{program} failed:\n{done.stdout}{done.stderr}")
    return time.monotonic() - started, done.stdout


def compare(folder: Path, out: Path, *arguments: str) -> tuple[float, list[dict[str, Any]]]:
    seconds, _ = timed(folder, "kernelwatch", "continuous", *arguments, "--out", str(out))
    return seconds, json.loads((out / "comparison.json").read_bytes())["cases"]


def planted_in(case: dict[str, Any]) -> float:
    return PLANTED.get((case["params"]["cast"].strip("'"), int(case["params"]["rows"])), 0.0)


def report_planted(seconds: float, cases: list[dict[str, Any]]) -> bool:
    planted = sorted(filter(planted_in, cases), key=planted_in)
    for case in planted:
        print(
            f"  {planted_in(case):3.0%} more work  {' '.join(case['params'].values()):24}"
            f"{case['base']['value'] * 1e6:7.1f} µs  {case['ratio']:.4f}  {case['verdict']}"
        )
    promised = [case for case in planted if case["base"]["value"] >= PROMISED_FROM_SECONDS]
    caught = sum(case["verdict"] == "slower" for case in promised)
    others = [case["verdict"] for case in cases if not planted_in(case)]
    print(f"kernelwatch: {len(cases)} cases in {seconds:.1f} s")
    print(f"  caught {caught} of the {len(promised)} planted cases of 10 µs or more")
    print(f"  untouched cases: { {verdict: others.count(verdict) for verdict in set(others)} }")
    print(f"  proven identical: {sum(case['identical'] for case in cases)}")
    return caught == len(promised) and "slower" not in others


def time_asv(folder: Path, rows: list[int], our_seconds: float) -> bool:
    """Times two subsets, so that asv's start-up is counted once and not scaled with the cases."""
    timed(folder, "asv", "machine", "--yes")
    runs = []
    for pattern, count in (
        (rf"'{CASTS[0]}', {rows[0]}\)", 1),
        (rf", ({'|'.join(map(str, rows))})\)", len(rows) * len(CASTS)),
    ):
        seconds, output = timed(folder, "asv", "continuous", "HEAD~", "HEAD", "-b", pattern)
        if "failed" in output or ("BENCHMARKS" not in output and "PERFORMANCE" not in output):
            sys.exit(f"asv did not measure:\n{output}")
        print(f"asv continuous: {count} of the cases in {seconds:.1f} s")
        runs.append((count, seconds))
    (few, short), (many, long) = runs
    whole = long + (long - short) / (many - few) * (len(CASTS) * len(ROWS) - many)
    print(f"  so {whole:.0f} s for all; kernelwatch took {our_seconds / whole:.3f} of that")
    return our_seconds <= whole / 5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("kernelwatch-report/versus-asv"))
    parser.add_argument("--asv-rows", type=int, nargs="*", default=ROWS, choices=ROWS)
    parser.add_argument("--self-comparisons", type=int, default=10)
    options = parser.parse_args()
    out = options.out.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        make_repository(folder)
        # Both tools then find every kernel compiled.
        compare(folder, folder / "warm-up", "HEAD~", "HEAD", "--quick")
        seconds, cases = compare(folder, out, "HEAD~", "HEAD")
        passed = report_planted(seconds, cases)
        if options.asv_rows:
            passed &= time_asv(folder, options.asv_rows, seconds)
        for number in range(1, options.self_comparisons + 1):
            seconds, cases = compare(folder, folder / "self", "HEAD", "HEAD", "--measure-all")
            verdicts = [case["verdict"] for case in cases]
            counts = {verdict: verdicts.count(verdict) for verdict in set(verdicts)}
            print(f"Against itself, {number}: {counts} in {seconds:.1f} s")
            passed &= "slower" not in verdicts
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
