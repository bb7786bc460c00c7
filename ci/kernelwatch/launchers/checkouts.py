"""Checking out and building once, for all the shards."""

from __future__ import annotations

import pickle
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from kernelwatch.files import write_atomically
from kernelwatch.runner.plan.shares import Checkouts, Prepared


def prepared_once(
    folder: Path, prepare: Callable[[Path], Prepared[Checkouts]]
) -> Prepared[Checkouts]:
    """Whoever comes first prepares `folder`, while the others wait."""
    finished = folder / "prepared.pickle"
    with FileLock(folder.with_suffix(".lock")):
        if not finished.exists():
            shutil.rmtree(folder, ignore_errors=True)  # what a job that died left
            folder.mkdir()
            write_atomically(finished, pickle.dumps(prepare(folder)))
    prepared: Prepared[Checkouts] = pickle.loads(finished.read_bytes())
    return prepared
