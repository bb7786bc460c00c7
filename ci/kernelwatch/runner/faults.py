"""Failures that say nothing about either revision, and so end the run."""

from __future__ import annotations

import shutil
from pathlib import Path

from kernelwatch.caches import cache_folder
from kernelwatch.config.settings import SOURCE_DIRS_REMEDY
from kernelwatch.errors import MachineFault, UserError
from kernelwatch.worker.protocol import Failed

_FULL_DISK_BYTES = 1 << 20


def refuse_outside_code(outcome: object) -> None:
    """Code from outside the checkout is a fault of the set-up."""
    if isinstance(outcome, Failed) and outcome.kind == "outside":
        raise UserError(outcome.message, SOURCE_DIRS_REMEDY)


def refuse_fault_of_machine(outcome: object, scratch: Path) -> None:
    if not isinstance(outcome, Failed):
        return
    if outcome.kind == "machine":
        raise MachineFault(
            f"The machine failed while a benchmark ran: {outcome.message.rstrip('.')}.",
            "Check its disks and its GPU with `kernelwatch doctor`, and run again.",
        )
    refuse_full_disk(scratch)


def refuse_full_disk(scratch: Path) -> None:
    """A full disk also shows as a crash, or as a compiler's error that does not name it."""
    for folder in (scratch, cache_folder()):
        usage = shutil.disk_usage(folder)
        if usage.total and usage.free < _FULL_DISK_BYTES:
            raise MachineFault(f"The disk that holds {folder} is full.", "Free some space.")
