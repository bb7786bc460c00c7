"""Autotuners under measurement: alone on the GPU, once for each case, and the same on both sides.

Workers prepare at the same time, holding a shared lock that an autotuner trades for an
exclusive one. Its timings are kept across runs, keyed by the kernel's source, so two sides with
the same kernel choose the same config rather than differ by the tuner's noise.
"""

import fcntl
import hashlib
import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import Any

from kernelwatch.files import write_atomically
from kernelwatch.internals import torch as torch_internals
from kernelwatch.internals import triton as triton_internals
from kernelwatch.worker.import_hooks import when_imported

_STEERS_TRITON = re.compile(r"TRITON_(?!CACHE_DIR)|PTXAS_|DISABLE_(LLVM|MMA|PTXAS)")


class Tuning:
    def __init__(self, shared_dir: Path, records: Path) -> None:
        self._records = records
        self._lock = (shared_dir / "gpu.lock").open("a")
        self._held = fcntl.LOCK_UN
        self._case = ""
        self._autotuners: dict[int, Any] = {}
        when_imported(triton_internals.AUTOTUNER, self._manage_triton)
        when_imported(torch_internals.INDUCTOR_TIMERS, self._manage_inductor)
        when_imported(torch_internals.INDUCTOR_TUNER, self._manage_inductor_tuner)
        when_imported(torch_internals.DYNAMO_COMPILER, self._manage_dynamo)

    def begin_case(self, label: str) -> None:
        self._case = label

    def end_case(self) -> None:
        """Forgets the choices: a tuner keyed on K would let this case's M choose for the next."""
        for autotuner in self._autotuners.values():
            autotuner.cache.clear()
        self._autotuners.clear()

    def choices(self) -> dict[str, str]:
        return {
            autotuner.base_fn.__name__: "; ".join(map(str, autotuner.cache.values()))
            for autotuner in self._autotuners.values()
        }

    @contextmanager
    def holding_gpu(self, mode: int = fcntl.LOCK_SH) -> Iterator[None]:
        before = self._held
        self._hold(mode)
        try:
            yield
        finally:
            self._hold(before)

    def _hold(self, mode: int) -> None:
        if mode != self._held:
            # Letting go first means that two workers that both want it alone cannot deadlock.
            fcntl.flock(self._lock, fcntl.LOCK_UN)
            fcntl.flock(self._lock, mode)
            self._held = mode

    def _manage_triton(self, module: Any) -> None:
        triton_internals.wrap_autotuner_timing(module, self._timing_once)

    def _timing_once(self, bench: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(bench)
        def bench_once(autotuner: Any, *args: Any, config: Any, **meta: Any) -> Any:
            self._autotuners[id(autotuner)] = autotuner
            source = triton_internals.tuned_source(autotuner)
            record = self._record(source, config, [*args, *meta.values()])
            return self._once(record, lambda: bench(autotuner, *args, config=config, **meta))

        return bench_once

    def _manage_inductor(self, module: Any) -> None:
        torch_internals.wrap_inductor_timer(module, self.holding_gpu(fcntl.LOCK_EX))

    def _manage_inductor_tuner(self, module: Any) -> None:
        def time_once(source: str, config: Any, arguments: Any, bench: Callable[[], Any]) -> Any:
            return self._once(self._record(source, config, arguments), bench)

        torch_internals.around_inductor_tuning(module, time_once)

    def _manage_dynamo(self, module: Any) -> None:
        # Compiling takes seconds and no GPU, so it should not keep another worker's tuner waiting.
        torch_internals.wrap_dynamo_compile(module, self.holding_gpu(fcntl.LOCK_UN))

    def _once(self, record: Path, measure: Callable[[], Any]) -> Any:
        if (timing := _read(record)) is None:
            with self.holding_gpu(fcntl.LOCK_EX):
                if (timing := _read(record)) is None:
                    timing = measure()
                    write_atomically(record, json.dumps(timing).encode())
        return timing

    def _record(self, source: Any, config: Any, arguments: Sequence[Any]) -> Path:
        compiler = [sys.executable, sys.modules["triton"].__version__]
        variables = sorted(pair for pair in os.environ.items() if _STEERS_TRITON.match(pair[0]))
        facts = [self._case, compiler, variables, source, str(config), *map(_describe, arguments)]
        return self._records / hashlib.sha256(ascii(facts).encode()).hexdigest()


def _read(record: Path) -> Any:
    with suppress(OSError, ValueError):
        return json.loads(record.read_bytes())
    return None


def _describe(argument: Any) -> Any:
    if isinstance(argument, int | float | str | None):
        return argument
    strides = argument.stride() if hasattr(argument, "stride") else None
    return [strides, *(str(getattr(argument, name, None)) for name in ("dtype", "shape"))]
