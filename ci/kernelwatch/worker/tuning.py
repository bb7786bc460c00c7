"""Autotuners under measurement: alone on the GPU, once for each case, and the same on both sides.

Workers prepare at the same time, holding a shared lock that an autotuner trades for an
exclusive one. Its timings are kept across runs, keyed by the code that it would launch, so two
sides with the same kernel choose the same config rather than differ by the tuner's noise. Where
that code cannot be seen, timings serve one revision only.
"""

import hashlib
import inspect
import json
import math
import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum
from functools import partial, wraps
from operator import length_hint
from pathlib import Path
from typing import Any

from kernelwatch.devices.processor import core_count
from kernelwatch.files import write_atomically
from kernelwatch.fingerprints.code import Module
from kernelwatch.internals import helion, quack, triton_cache
from kernelwatch.internals import torch as torch_internals
from kernelwatch.internals import triton as triton_internals
from kernelwatch.internals.triton_cache import compiles_for, side_by_side
from kernelwatch.tracing.tracer import TRACER
from kernelwatch.worker.import_hooks import when_imported
from kernelwatch.worker.turns import ALONE, NONE, Turns

_STEERS_TRITON = re.compile(r"TRITON_(?!CACHE_DIR)|PTXAS_|DISABLE_(LLVM|MMA|PTXAS)")
_OPAQUE = "an object of type"
_BEHIND = 1.005  # times the best config so far, in a brief timing
_TIE = 1.03  # Triton's timer cannot tell configs apart that lie this close
_MOST_COMPILES = 8  # at once, in one worker


@dataclass
class _Search:
    """One autotuner's, for one key."""

    is_settled: bool = False  # in a hurry, a config has been taken
    compiled: Sequence[Any] = ()  # the configs that were last compiled ahead
    best: float = math.inf


class Tuning:
    def __init__(self, shared_dir: Path, records: Path, own_code: Sequence[str]) -> None:
        self._records, self._own_code = records, (*own_code, str(shared_dir))
        self._own_records = Path(os.environ["TRITON_CACHE_DIR"])  # which is this revision's
        self._trials: Counter[str] = Counter()
        self.turns = Turns(shared_dir)
        self._case = ""
        # While it is set, Triton takes the first config that compiles, and times none.
        self.is_hurried = False
        self.favoured: Mapping[str, str] = {}  # base's `choices`, which win a tie
        self._searches: dict[tuple[int, int], _Search] = defaultdict(_Search)
        self._is_left_alone = False
        self.may_search = True  # Helion's and QuACK's searches can take minutes for each size
        self._autotuners: dict[int, Any] = {}
        when_imported(triton_internals.AUTOTUNER, self._manage_triton)
        when_imported(helion.TUNER_CACHE, self._manage_helion)
        when_imported(quack.AUTOTUNER, self._manage_quack)
        when_imported(torch_internals.INDUCTOR_TIMERS, self._manage_inductor)
        when_imported(torch_internals.INDUCTOR_TUNER, self._manage_inductor_tuner)
        # Compiling takes seconds and no GPU, so it should keep nobody waiting. Helion forks
        # Triton's compiles while it has the GPU alone, and a fork would give up its parent's lock.
        away = self.turns.holding(NONE)
        for name, wrap, resting in (
            (torch_internals.DYNAMO_COMPILER, torch_internals.wrap_dynamo_compile, away),
            (torch_internals.INDUCTOR_COMPILER, torch_internals.wrap_inductor_compile, away),
            (triton_cache.COMPILER_PACKAGE, triton_cache.wrap_compile, self.turns.resting()),
        ):
            when_imported(name, partial(wrap, wrap=resting))

    def begin_case(self, label: str) -> None:
        self._case = label

    def end_case(self) -> None:
        """Forgets the choices: a tuner keyed on K would let this case's M choose for the next."""
        for autotuner in self._autotuners.values():
            autotuner.cache.clear()
        self._autotuners.clear()
        self._trials.clear()
        self._searches.clear()

    def choices(self) -> dict[str, str]:
        return {
            autotuner.base_fn.__name__: "; ".join(map(str, autotuner.cache.values()))
            for autotuner in self._autotuners.values()
        }

    @contextmanager
    def left_alone(self) -> Iterator[None]:
        """Autotuners time every config, as on a new machine. Their choices are not kept."""
        self._is_left_alone = True
        try:
            with self.turns.fixed():
                yield
        finally:
            self._is_left_alone = False

    def _manage_triton(self, module: Any) -> None:
        triton_internals.wrap_autotuner_timing(module, partial(_around, self._triton_trial))

    def _triton_trial(self, tuner: Any, config: Any, given: Any, bench: Callable[..., Any]) -> Any:
        if triton_internals.has_own_store(tuner):
            return bench() if self._is_left_alone else self._kept_trial(tuner, config, given, bench)
        self._autotuners[id(tuner)], search = tuner, self._search_of(tuner)
        if self.is_hurried:
            if search.is_settled or not triton_internals.launches_of_trial(tuner, bench)[0]:
                return [math.inf] * 3
            search.is_settled = True
            return [0.0] * 3
        if self._is_left_alone:
            return bench()
        timing = self._kept_trial(tuner, config, given, bench)
        search.best = min(search.best, _seconds(timing))
        is_favoured = str(config) in self.favoured.get(tuner.base_fn.__name__, "").split("; ")
        return _favouring(timing) if is_favoured else timing

    def _search_of(self, tuner: Any) -> _Search:
        return self._searches[id(tuner), length_hint(tuner.cache)]

    def _kept_trial(self, tuner: Any, config: Any, given: Any, bench: Callable[..., Any]) -> Any:
        """A revision looks once at what a trial launches, and notes which record that leads to."""
        with self._own_record(tuner.base_fn, config, given) as note:
            known = _read(note)
            if (timing := _read(Path(known)) if isinstance(known, str) else known) is not None:
                return timing
            self._compile_ahead(tuner, config, dict(given[1]), bench)
            launches, failure = triton_internals.launches_of_trial(tuner, bench)
            if not launches:
                return self._once(note, lambda: failure or bench())
            hooks = map(_source_of, triton_internals.timed_functions(tuner, config))
            record = self._record([*map(_describe_launch, launches), *hooks], config, [])
            timing = self._once(record, partial(self._raced, tuner, bench))
            write_atomically(note, json.dumps(str(record)).encode(), flush=False)
            return timing

    def _raced(self, tuner: Any, bench: Callable[[], Any]) -> Any:
        """Only the best config counts, so one that is behind needs no exact time."""
        best = self._search_of(tuner).best
        brief = best < math.inf and triton_internals.brief_trial(tuner, bench)
        return brief if brief and _seconds(brief) > _BEHIND * best else bench()

    def _compile_ahead(
        self, tuner: Any, config: Any, options: dict[str, Any], bench: Callable[..., Any]
    ) -> None:
        """Triton compiles a tuner's configs one by one, which is most of what tuning costs."""
        search, processes = self._search_of(tuner), min(core_count() // 2, _MOST_COMPILES)
        if config in search.compiled or processes < 2:
            return
        # Not all, since a project's own kind of tuner may try only a few of hundreds.
        configs = triton_internals.configs_from(tuner, config, options)[: 6 * processes]
        search.compiled = configs
        look = partial(triton_internals.launches_of_trial, tuner)
        compiles = compiles_for(partial(look, partial(bench, config=each)) for each in configs)
        with self.turns.holding(NONE):
            side_by_side(compiles, processes)

    def _manage_helion(self, module: Any) -> None:
        def record(code: str, values: list[Any]) -> Path:
            if _OPAQUE in ascii(described := _describe(values)):
                return self._own_records / _digest([code, described, self._records])
            return self._records / _digest([code, described, _compiler("helion")])

        alone = partial(self.turns.holding, ALONE)
        helion.manage_searches(module, record, alone, lambda: self.may_search)
        # One side's search serves both, so a change to Helion's own tuner is not measured.
        helion.wrap_search(module, TRACER.paused())

    def _manage_quack(self, module: Any) -> None:
        quack.wrap_autotuner_timing(module, partial(_around, self._quack_trial))

    def _quack_trial(self, tuner: Any, config: Any, given: Any, bench: Callable[[], Any]) -> Any:
        """Only an installed library's function, on plain arguments, is the same on both sides."""

        def timing(record: Path) -> Any:
            return self._once(record, bench) if self.may_search else _read(record) or [0.0] * 3

        function = inspect.unwrap(tuner.fn)
        file = getattr(getattr(function, "__code__", None), "co_filename", "")
        is_installed = Path(file).is_file() and not file.startswith(self._own_code)
        if is_installed and _OPAQUE not in ascii(_describe(given)):
            source = file, Path(file).stat().st_mtime, function.__qualname__
            return timing(self._record(source, config, [given]))
        with self._own_record(function, config, given) as record:
            return timing(record)

    @contextmanager
    def _own_record(self, function: Any, config: Any, given: Any) -> Iterator[Path]:
        """For this revision alone. Trials that look alike are told apart by their order."""
        name = [getattr(function, part, None) for part in ("__module__", "__qualname__")]
        trial = self._record([self._records, name], config, [given]).name
        yield self._own_records / f"{trial}.{self._trials[trial]}.trial"
        self._trials[trial] += 1

    def _manage_inductor(self, module: Any) -> None:
        torch_internals.wrap_inductor_timer(module, self.turns.holding(ALONE))

    def _manage_inductor_tuner(self, module: Any) -> None:
        def time_once(source: str, config: Any, arguments: Any, bench: Callable[[], Any]) -> Any:
            return self._once(self._record(source, config, arguments), bench)

        torch_internals.around_inductor_tuning(module, time_once)

    def _once(self, record: Path, measure: Callable[[], Any]) -> Any:
        if self._is_left_alone:
            return measure()
        if (timing := _read(record)) is None:
            with self.turns.holding(ALONE):
                if (timing := _read(record)) is None:
                    timing = measure()
                    write_atomically(record, json.dumps(timing).encode())
        return timing

    def _record(self, source: Any, config: Any, arguments: Sequence[Any]) -> Path:
        facts = [self._case, _compiler("torch"), source, str(config), _describe(list(arguments))]
        return self._records / _digest(facts)


def _seconds(timing: Any) -> float:
    """A project's own timer may give anything that can be ordered."""
    first = timing[0] if timing and isinstance(timing, list | tuple) else timing
    return first if isinstance(first, float) else math.inf


def _favouring(timing: Any) -> Any:
    if isinstance(timing, list | tuple):
        return type(timing)(map(_favouring, timing))
    return timing / _TIE if isinstance(timing, float) else timing


def _around(trial: Callable[..., Any], bench: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(bench)
    def bench_through(tuner: Any, *args: Any, config: Any, **meta: Any) -> Any:
        measure = partial(bench, tuner, *args, config=config, **meta)
        return trial(tuner, config, [args, list(meta.items())], measure)

    return bench_through


def _compiler(library: str) -> list[Any]:
    versions = [getattr(sys.modules.get(name), "__version__", "") for name in ("triton", library)]
    variables = sorted(pair for pair in os.environ.items() if _STEERS_TRITON.match(pair[0]))
    return [sys.executable, versions, variables]


def _digest(facts: list[Any]) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _read(record: Path) -> Any:
    with suppress(OSError, ValueError):
        return json.loads(record.read_bytes())
    return None


def _describe_launch(launch: Any) -> list[Any]:
    """Without line numbers, which an edit elsewhere in the file moves."""
    kernel, grid, arguments = launch
    code = Module(kernel.kernel).digest(kernel.name) if "cubin" in kernel.asm else kernel.kernel
    return [code, triton_internals.launch_settings(kernel), _describe([grid, arguments])]


def _source_of(function: Any) -> str:
    with suppress(OSError, TypeError):
        return inspect.getsource(function)
    return type(function).__name__


def _describe(value: Any) -> Any:
    """The same in every process: never an address, nor a tensor's contents."""
    kind = type(value).__name__
    if isinstance(value, int | float | str | None):
        return value
    if isinstance(value, tuple | list):
        return [_describe(item) for item in value]
    if kind == "dtype" or isinstance(value, Enum):
        return str(value)
    if kind == "constexpr":
        return _describe(value.value)
    if hasattr(value, "block_shape") and hasattr(value, "base"):  # a TMA descriptor
        return _describe([value.base, value.shape, value.strides, value.block_shape])
    if hasattr(value, "dtype") and hasattr(value, "shape"):
        strides = value.stride() if hasattr(value, "stride") else None
        return [str(value.dtype), str(value.shape), strides]
    return f"{_OPAQUE} {kind} {getattr(value, '__qualname__', '')}"
