"""Stand-ins for the timing functions that scripts call.

Each hands the closure to a `Listener`, and returns the times that it gets back in the form that the
real function would.
"""

from __future__ import annotations

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, wraps
from statistics import fmean, median
from types import FrameType, FunctionType
from typing import Any, Protocol

import numpy as np

from kernelwatch.internals.torch import INDUCTOR_TIMERS, INDUCTOR_UTILS, task_of_timer
from kernelwatch.suites.script.calls import TimerSpec
from kernelwatch.timing.host import on_threads
from kernelwatch.worker.import_hooks import when_imported

_TRITONS = ("do_bench", "do_bench_cudagraph", "do_bench_proton", "do_bench_cudagraph_proton")
_STATISTICS: dict[str, Callable[[list[float]], Any]] = {
    "min": min,
    "max": max,
    "mean": fmean,
    "median": median,
    "all": list,
}
_INDUCTORS_METHODS = ("benchmark_gpu", "benchmark_gpu_with_cuda_graph", "benchmark_cpu")


@dataclass(frozen=True)
class Timed:
    closure: Callable[[], Any]
    grad_to_none: Sequence[Any] = ()
    name: str | None = None
    labels: Mapping[str, Any] = field(default_factory=dict)
    threads: int | None = None

    def forget_gradients(self, *_: Any) -> None:
        for tensor in self.grad_to_none:
            tensor.grad = None


class Listener(Protocol):
    def wants(self, caller: FrameType) -> bool: ...

    def timing_call(self, timed: Timed, caller: FrameType) -> list[float]:
        """The seconds that each of a few calls took."""

    def run_report(self, mark: Any, options: Mapping[str, Any], *, is_whole: bool) -> list[Any]:
        """What each point returned. Unless the report must be whole, it may leave points out."""

    def script_file(self) -> str: ...


# From a call's arguments, by name, to what is timed, and to how its seconds become the result.
_Read = tuple[Timed, Callable[[list[float]], Any]]
_Reader = Callable[[Mapping[str, Any]], _Read]


class Takeover:
    def __init__(self, listener: Listener, timers: Sequence[TimerSpec]) -> None:
        self._listener, self._timers = listener, {timer.name: timer for timer in timers}

    def install(self) -> None:
        when_imported("triton.testing", self._take_triton)
        when_imported("torch.utils.benchmark", self._take_timer)
        when_imported(INDUCTOR_TIMERS, self._take_benchmarker)
        when_imported(INDUCTOR_UTILS, self._take_inductor_utils)
        for name in self._timers:
            module, _, function = name.rpartition(".")
            if module:
                when_imported(module, partial(self._take_named, name, function))

    def decorate_own_timers(self, script: ast.Module, names: dict[str, Any]) -> None:
        """A function that the script defines cannot be replaced from outside before it is used."""
        names["__kernelwatch_timer__"] = lambda real: self._own(self._timers[real.__name__], real)
        for node in ast.walk(script):
            if isinstance(node, ast.FunctionDef) and node.name in self._timers:
                decorator = ast.Name("__kernelwatch_timer__", ast.Load())
                node.decorator_list.insert(0, ast.copy_location(decorator, node))

    def _replace(self, holder: Any, name: str, read: _Reader) -> None:
        if real := getattr(holder, name, None):
            setattr(holder, name, self._stand_in(real, read))

    def _stand_in(self, real: Callable[..., Any], read: _Reader) -> Callable[..., Any]:
        @wraps(real)
        def stand_in(*args: Any, **kwargs: Any) -> Any:
            caller = sys._getframe(1)
            if not self._listener.wants(caller):
                return real(*args, **kwargs)
            arguments = inspect.signature(real).bind(*args, **kwargs)
            arguments.apply_defaults()
            timed, answer = read(arguments.arguments)
            return answer(self._listener.timing_call(timed, caller))

        return stand_in

    def _take_triton(self, module: Any) -> None:
        for name in _TRITONS:
            self._replace(module, name, lambda given: _read_options(given["fn"], given, "mean"))
        real_run = module.Mark.run

        @wraps(real_run)
        def run(mark: Any, *args: Any, **kwargs: Any) -> Any:
            if not self._listener.wants(sys._getframe(1)):
                return real_run(mark, *args, **kwargs)
            arguments = inspect.signature(real_run).bind(mark, *args, **kwargs).arguments
            options = dict(arguments.get("kwargs", {}))
            for of_the_table in ("diff_col", "save_precision"):
                options.pop(of_the_table, None)
            # Tables and plots need pandas and matplotlib, so they are made only on request.
            is_whole = bool(arguments.get("return_df"))
            results = iter(self._listener.run_report(mark, options, is_whole=is_whole))
            finished = module.Mark(lambda **_: next(results), mark.benchmarks)
            return real_run(finished, *args, **kwargs) if is_whole else None

        module.Mark.run = run

    def _take_timer(self, module: Any) -> None:
        def read(arguments: Mapping[str, Any]) -> _Read:
            spec, names = task_of_timer(arguments["self"])
            with on_threads(spec.num_threads):
                closure = _statement(spec.stmt, spec.setup, names, self._listener)
            labels = {name: getattr(spec, name) for name in ("sub_label", "description", "env")}
            number, callback = arguments.get("number"), arguments.get("callback")

            def measurement(seconds: list[float]) -> Any:
                times = [number * median(seconds)] if number else seconds
                if callback:
                    callback(1, times[-1])
                return module.Measurement(number or 1, times, spec)

            timed = Timed(closure, name=spec.label, labels=labels, threads=spec.num_threads)
            return timed, measurement

        for name in ("timeit", "blocked_autorange", "adaptive_autorange"):
            self._replace(module.Timer, name, read)

    def _take_benchmarker(self, module: Any) -> None:
        def read(arguments: Mapping[str, Any]) -> _Read:
            given = (arguments.get("fn_args") or (), arguments.get("fn_kwargs") or {})
            function = arguments.get("fn") or arguments["_callable"]
            options = {**arguments, **arguments.get("kwargs", {})}
            if quantiles := options.get("quantiles"):
                options["quantiles"] = quantiles[:1]  # it returns only the first
            return _read_options(partial(function, *given[0], **given[1]), options, "median")

        for holder in (module.benchmarker, *vars(module).values()):
            if isinstance(holder, module.Benchmarker) or (
                isinstance(holder, type) and issubclass(holder, module.Benchmarker)
            ):
                for name in {"benchmark", *_INDUCTORS_METHODS} & vars(holder).keys():
                    self._replace(holder, name, read)

    def _take_inductor_utils(self, module: Any) -> None:
        def read_model(arguments: Mapping[str, Any], *, is_total: bool) -> _Read:
            model, inputs = list(arguments.values())[:2]
            times = arguments["times"] if is_total else 1
            return Timed(partial(model, *inputs)), lambda seconds: times * median(seconds)

        for name in ("do_bench_using_profiling", "fp8_bench"):
            self._replace(module, name, lambda given: _read_options(given["fn"], {}, "mean"))
        for name in ("timed", "print_performance"):
            self._replace(module, name, partial(read_model, is_total=name == "timed"))

    def _take_named(self, name: str, function: str, module: Any) -> None:
        if not hasattr(module, function):
            raise AttributeError(f'The setting "timers" names {name}, which does not exist.')
        real = getattr(module, function)
        stand_in = self._own(self._timers[name], real)
        # The script may import it from where it is defined, or from where it is exported.
        for holder in (module, sys.modules.get(real.__module__)):
            if getattr(holder, function, None) is real:
                setattr(holder, function, stand_in)

    def _own(self, timer: TimerSpec, real: Callable[..., Any]) -> Callable[..., Any]:
        parameters = inspect.signature(real).parameters
        for argument in filter(None, (timer.closure, timer.args, timer.kwargs)):
            if argument not in parameters:
                raise TypeError(
                    f'The setting "timers" names the argument {argument!r} of {timer.name}, which '
                    f"has only {', '.join(parameters)}."
                )

        def read(arguments: Mapping[str, Any]) -> _Read:
            args, kwargs = (arguments.get(name or "") for name in (timer.args, timer.kwargs))
            closure = partial(arguments[timer.closure], *args or (), **kwargs or {})
            return Timed(closure), answer

        def answer(seconds: list[float]) -> float | list[float]:
            time = median(seconds) / timer.seconds
            return time if timer.returns is None else [time] * timer.returns

        return self._stand_in(real, read)


def _read_options(closure: Callable[[], Any], options: Mapping[str, Any], mode: str) -> _Read:
    """For `do_bench`, and the timers that take its options. `mode` is their default statistic."""
    quantiles, mode = options.get("quantiles"), options.get("return_mode", mode)
    if mode not in _STATISTICS:
        raise ValueError(f"return_mode is {mode!r}, and not one of {', '.join(_STATISTICS)}.")

    def milliseconds(seconds: list[float]) -> Any:
        times = [1e3 * each for each in seconds]
        if quantiles is None:
            return _STATISTICS[mode](times)
        found = np.quantile(times, list(quantiles)).tolist()
        return found[0] if len(found) == 1 else found

    gradients = options.get("grad_to_none")
    return Timed(closure, [] if gradients is None else list(gradients)), milliseconds


def _statement(stmt: str, setup: str, given: dict[str, Any], listener: Listener) -> FunctionType:
    """A Timer's statement as a function of the script's, which returns its value if it has one."""
    names = dict(given)
    exec(textwrap.dedent(setup), names)
    try:
        code = compile(stmt.strip(), listener.script_file(), "eval")
    except SyntaxError:
        code = compile(textwrap.dedent(stmt), listener.script_file(), "exec")
    return FunctionType(code.replace(co_name="statement"), names)
