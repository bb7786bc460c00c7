"""How the time of `continuous --gpus` falls with the number of GPUs, on benchmarks that sleep.

    python scripts/shard_speed.py [--cases 32] [--gpus 1 2 4]

The GPUs are the tests' stand-ins for NVML, so it runs on any machine.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STAND_INS = Path(__file__).parents[1] / "tests" / "support" / "stand_in_gpus"
# Each case returns a constant, so that every run does the same work whatever the noise.
BENCHMARKS = """
import time

def track_sleep(n):
    time.sleep({seconds} * (1 + n % 3) / 2)
    return 1
track_sleep.params = list(range({cases}))
"""


def make_project(root: Path, cases: int, seconds: float) -> None:
    (root / "benchmarks").mkdir(parents=True)
    (root / "benchmarks" / "sleeping.py").write_text(
        BENCHMARKS.format(cases=cases, seconds=seconds)
    )
    (root / "asv.conf.json").write_text('{"version": 1, "repo": ".", "branches": ["main"]}')
    identity = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@localhost"]
    for command in (["init", "-qb", "main"], ["add", "."], [*identity, "commit", "-qm", "Sleep"]):
        subprocess.run(["git", *command], cwd=root, check=True)


def seconds_on(gpus: int, folder: Path) -> float:
    paths = filter(None, [str(STAND_INS), os.environ.get("PYTHONPATH")])
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(paths),
        "STAND_IN_GPUS": ",".join(["Stand-in"] * gpus),
        "KERNELWATCH_CACHE_DIR": str(folder / "cache"),
        "KERNELWATCH_LOCK_DIR": str(folder / "locks"),
    }
    environment.pop("CUDA_VISIBLE_DEVICES", None)
    # One GPU runs without a launcher, so the launcher's own cost counts against the others.
    command = ["kernelwatch", "continuous", *(["--gpus", "all"] if gpus > 1 else [])]
    started = time.monotonic()
    subprocess.run(
        [sys.executable, "-m", *command, "--out", str(folder / "report")],
        cwd=folder / "project",
        env=environment,
        capture_output=True,
        check=True,
    )
    return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=32)
    parser.add_argument("--sleep", type=float, default=0.2, help="a case's mean, in seconds")
    parser.add_argument("--gpus", type=int, nargs="+", default=[1, 2, 4])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        make_project(Path(name) / "project", arguments.cases, arguments.sleep)
        first = None
        for gpus in arguments.gpus:
            seconds = seconds_on(gpus, Path(name))
            first = first or seconds
            print(f"{gpus} GPUs: {seconds:.1f} s, {seconds / first:.2f} of the first", flush=True)


if __name__ == "__main__":
    main()
