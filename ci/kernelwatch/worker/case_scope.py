"""What a worker sets up around a case, and undoes after it."""

import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from kernelwatch.worker.heap import keep_freed_memory
from kernelwatch.worker.isolation import Isolation, forget_dynamo
from kernelwatch.worker.leftovers import LeftoverCheck
from kernelwatch.worker.protocol import CaseRef
from kernelwatch.worker.tuning import Tuning


class CaseScope:
    """It covers at most one case at a time."""

    def __init__(self, shared_dir: Path, own_code: list[str], tuning_dir: str) -> None:
        self.tuning = Tuning(shared_dir, Path(tuning_dir), own_code)
        self.teardown: Callable[[], None] | None = None  # the case's own
        self.shared_dir, self._own_code = shared_dir, own_code
        self._isolation = Isolation()
        self._leftovers: LeftoverCheck | None = None
        self._cleanup = ExitStack()

    def enter_folder(self, folder: str | None = None) -> None:
        """Changes to `folder`, or else to an empty one."""
        self._cleanup.callback(os.chdir, self.shared_dir)
        temporary = tempfile.TemporaryDirectory(dir=self.shared_dir, ignore_cleanup_errors=True)
        empty = self._cleanup.enter_context(temporary)
        os.chdir(folder or empty)

    def begin(self, case: CaseRef, *, keep_memory: bool = True) -> None:
        """Call it once the case's module is imported. `restore_worker` undoes what follows."""
        if keep_memory:
            keep_freed_memory()
        self._isolation.begin_case()
        self.tuning.begin_case(f"{case.benchmark.name}{case.params}")

    def watch_for_leftovers(self, benchmark_dir: str = "") -> None:
        self._leftovers = LeftoverCheck(self._own_code, benchmark_dir)

    def tear_down(self) -> None:
        teardown, self.teardown = self.teardown, None
        if teardown is not None:
            teardown()

    def forget_compiles(self) -> None:
        self.tuning.end_case()
        forget_dynamo()

    def restore_worker(self) -> bool:
        """False if the case left something behind that cannot be undone."""
        leftovers, self._leftovers = self._leftovers, None
        if leftovers and leftovers.found_any():
            return False
        self._cleanup.close()
        self.tuning.end_case()
        self._isolation.end_case()
        return True
