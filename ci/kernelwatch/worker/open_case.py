"""A case between its `setup` and its `teardown`, in a folder of its own, as under asv."""

import os
import pickle
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from asv_runner.benchmarks.mark import SkipNotImplemented

from kernelwatch.worker.discovery import load_case
from kernelwatch.worker.heap import keep_freed_memory
from kernelwatch.worker.isolation import Isolation
from kernelwatch.worker.leftovers import LeftoverCheck
from kernelwatch.worker.protocol import CaseRef
from kernelwatch.worker.tuning import Tuning

_CACHE_FILE = "cache.pickle"


class _Quick:
    number = repeat = rounds = 1
    warmup_time = 0


def fill_cache(case: CaseRef, own_code: list[str]) -> None:
    benchmark = load_case(case, own_code)
    folder = Path(str(case.cache_dir))
    os.chdir(folder)
    (folder / _CACHE_FILE).write_bytes(pickle.dumps(benchmark.do_setup_cache()))


class CaseHolder:
    """Holds at most one open case."""

    def __init__(self, shared_dir: Path, own_code: list[str]) -> None:
        self._own_code = own_code
        self._leftovers: LeftoverCheck | None = None
        self.tuning = Tuning(shared_dir)
        self._isolation = Isolation()
        self._shared_dir = shared_dir
        self._teardown: Callable[[], None] | None = None
        self._cleanup = ExitStack()

    def open(self, case: CaseRef, *, quick: bool = False) -> Any:
        """asv-runner's benchmark, set up. Raises SkipNotImplemented if it declines."""
        self._cleanup.callback(os.chdir, self._shared_dir)
        temporary = tempfile.TemporaryDirectory(dir=self._shared_dir, ignore_cleanup_errors=True)
        own_folder = self._cleanup.enter_context(temporary)
        os.chdir(case.cache_dir or own_folder)
        benchmark = load_case(case, self._own_code)
        self.begin(case, keep_memory=benchmark.type != "peakmemory")
        self._leftovers = LeftoverCheck(self._own_code)
        if quick:
            benchmark._attr_sources.insert(0, _Quick)
        if case.cache_dir:
            benchmark.set_cache(pickle.loads(Path(_CACHE_FILE).read_bytes()))
        reasons: list[str] = []
        setups = benchmark._setups
        benchmark._setups = [_noting_skip(setup, reasons) for setup in setups]
        declined = benchmark.do_setup()
        benchmark._setups = setups
        self._teardown = benchmark.do_teardown
        if declined:
            raise SkipNotImplemented(reasons[0] if reasons else "These parameters are skipped.")
        return benchmark

    def begin(self, case: CaseRef, *, keep_memory: bool = True) -> None:
        """Call it once the case's module is imported. `restore_worker` undoes what follows."""
        if keep_memory:
            keep_freed_memory()
        self._isolation.begin_case()
        self.tuning.begin_case(f"{case.benchmark.name}{case.values}")

    def tear_down(self) -> None:
        teardown, self._teardown = self._teardown, None
        if teardown is not None:
            teardown()

    def restore_worker(self) -> bool:
        """False if the case left something behind that cannot be undone."""
        leftovers, self._leftovers = self._leftovers, None
        if leftovers and leftovers.found_any():
            return False
        self._cleanup.close()
        self.tuning.end_case()
        self._isolation.end_case()
        return True


def _noting_skip(setup: Callable[..., Any], reasons: list[str]) -> Callable[..., None]:
    # asv-runner prints a skip's reason and returns only that there was one.
    def noting(*params: Any) -> None:
        try:
            setup(*params)
        except NotImplementedError as skip:
            reasons.append(str(skip))
            raise

    return noting
