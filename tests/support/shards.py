"""A project whose cases tell where they ran, and a machine of stand-in GPUs to run it on."""

import os
from pathlib import Path

from support.projects import Project

STAND_INS = Path(__file__).with_name("stand_in_gpus")
# While the file `hold` exists, the case of size 0 waits. While `kill` does, it ends its shard.
BENCHMARKS = """
    import os, signal, time
    from pathlib import Path
    import sizes
    folder = Path({folder!r})

    def track_size(n):
        place = os.environ.get("SLURM_JOB_ID") or os.environ.get("CUDA_VISIBLE_DEVICES")
        with (folder / "places").open("a") as log:
            print(n, place, sizes.__file__, file=log)
        while n == 0 and (folder / "hold").exists():
            time.sleep(0.05)
        if n == 0 and (folder / "kill").exists():
            fork_server = Path(f"/proc/{{os.getppid()}}/stat").read_text()
            os.kill(int(fork_server.rpartition(")")[2].split()[1]), signal.SIGKILL)
        return sizes.SIZES[n]
    track_size.params = [0, 1, 2, 3]
"""
LABELS = [f"sizes_of.track_size({n})" for n in range(4)]
VERDICTS = dict(zip(LABELS, ["unchanged", "unchanged", "slower", "unchanged"], strict=True))


def sized_project(folder, gpus="", **settings):
    project = Project(folder, **settings)
    paths = filter(None, [str(STAND_INS), os.environ.get("PYTHONPATH")])
    project.environment.pop("CUDA_VISIBLE_DEVICES", None)
    project.environment |= {
        "PYTHONPATH": os.pathsep.join(paths),
        "STAND_IN_GPUS": gpus,
        "KERNELWATCH_LOCK_DIR": str(folder / "locks"),
    }
    base = {"benchmarks/sizes_of.py": BENCHMARKS.format(folder=str(folder))}
    return project.pull_request(
        {**base, "sizes.py": "SIZES = 1, 1, 1, 1"}, {"sizes.py": "SIZES = 1, 1, 2, 1"}
    )


def visits(project):
    """Of each run of a case: its size, its GPU or job, and the file of the code under test."""
    log = project.folder / "places"
    return [line.split() for line in log.read_text().splitlines()] if log.exists() else []


def places_of(project, size):
    return list(dict.fromkeys(place for n, place, _ in visits(project) if n == str(size)))
