"""A worker's work for one case, in this very process, with its input and output left alone."""

from __future__ import annotations

import os
import pdb
import pickle
import sys
import traceback
from bdb import BdbQuit
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from types import FrameType
from typing import Any, NoReturn

from asv_runner.benchmarks.mark import SkipNotImplemented

from kernelwatch.errors import UserError
from kernelwatch.profiling.profiler_range import profiler_range
from kernelwatch.worker.case_scope import CaseScope
from kernelwatch.worker.driver import CaseEnded, Driver
from kernelwatch.worker.import_guard import apply_import_rules
from kernelwatch.worker.own_kernels import keep_to_own_kernels
from kernelwatch.worker.protocol import CaseRef, Failed, RunWhole, WorkerSetup


@dataclass(frozen=True)
class Job:
    setup: WorkerSetup
    case: CaseRef
    calls: int
    debug: bool = False


def run(job: Job) -> None:
    os.environ.update(job.setup.environment)
    apply_import_rules(job.setup.rules)
    keep_to_own_kernels(job.setup.rules, real_paths=True)
    home = Path.cwd()
    try:
        _Foreground(job).run()
    except SkipNotImplemented as skip:
        raise UserError(f"The case is skipped here: {skip}", "Choose another with -b.") from None
    except BdbQuit:
        pass
    except Exception as error:
        traceback.print_exc()
        if job.debug:
            pdb.post_mortem()
        raise UserError(
            f"The case raised {type(error).__name__}; its traceback is above.",
            "With --pdb, profile stops in the debugger where that happens.",
        ) from None
    finally:
        os.chdir(home)


class _Foreground:
    """It stands in for the controller, to which a script's driver turns at the wanted call."""

    def __init__(self, job: Job) -> None:
        self._job, setup = job, job.setup
        self._scope = CaseScope(Path(setup.shared_dir), setup.rules.own_code, setup.tuning_dir)
        kind = resolve_name(job.case.benchmark.entry.driver)
        self._driver: Driver = kind(setup.rules, self._scope, self)
        self._error: Exception | None = None

    def run(self) -> None:
        with suppress(CaseEnded):
            self._profile()
        if self._error:
            raise self._error
        self._scope.tear_down()

    def report(self, found: Any) -> None:
        pass

    def serve_until(self, is_next: Callable[[CaseRef], bool]) -> NoReturn:
        self.serve_case()
        raise CaseEnded

    def serve_case(self) -> None:
        try:
            self._profile()
        except Exception as error:
            self._error = error

    def _profile(self) -> None:
        job = self._job
        if job.case.benchmark.is_kernel:
            workload = self._driver.open(job.case).at(job.case.size).workload
            inputs = workload.first_inputs()
            workload.call(*inputs)  # it compiles and tunes, so it stays outside the range
            workload.restore(inputs)
            with profiler_range():
                for number in range(job.calls):
                    if number:
                        workload.restore(inputs)
                    self._call(workload.call, *inputs)
            return
        # A case that times itself cannot be taken apart, so the range holds its set-up too.
        with profiler_range():
            for _ in range(job.calls):
                outcome = self._call(self._driver.run, RunWhole(job.case, True, capture=False))
                if isinstance(outcome, Failed):
                    raise AssertionError(f"{outcome.message}\n{outcome.details}")
                self._scope.tear_down()

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if not self._job.debug:
            return function(*arguments)
        debugger = _Debugger(self._job.setup.rules.own_code)
        return debugger.runcall(function, *arguments)


class _Debugger(pdb.Pdb):
    """It first stops in the project's or the benchmark's own code, once that is imported."""

    def __init__(self, own_code: list[str]) -> None:
        super().__init__()
        self._folders: tuple[str, ...] | None = tuple(own_code)

    def stop_here(self, frame: FrameType) -> bool:
        if self._folders:
            is_own = frame.f_code.co_filename.startswith(self._folders)
            callers = (caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame))
            if not is_own or any(name.startswith("<frozen importlib") for name in callers):
                return False
        self._folders = None
        return super().stop_here(frame)


if __name__ == "__main__":
    try:
        run(pickle.loads(Path(sys.argv[1]).read_bytes()))
    except UserError as problem:
        sys.exit(problem.cause)
