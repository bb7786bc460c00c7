"""Stand-ins for the timing functions that scripts call.

Each hands the closure to a `Listener`, and then returns a made-up time in the form that the real
function would. The time is always the same, so a script that acts on it acts alike on both sides.
"""

from __future__ import annotations

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, wraps
from types import FrameType, FunctionType
from typing import Any, Protocol

from kernelwatch.internals.torch import INDUCTOR_TIMERS, INDUCTOR_UTILS, task_of_timer
from kernelwatch.suites.script.calls import TimerSpec
from kernelwatch.worker.import_hooks import when_imported

_SECONDS = 1e-3
_MILLISECONDS = 1e3 * _SECONDS
_INDUCTORS_METHODS = ("benchmark_gpu", "benchmark_gpu_with_cuda_graph", "benchmark_cpu")


@dataclass(frozen=True)
class Timed:
    closure: Callable[[], Any]
    grad_to_none: Sequence[Any] = ()
    name: str | None = None
    labels: Mapping[str, Any] = field(default_factory=dict)


class Listener(Protocol):
    def wants(self, caller: FrameType) -> bool: ...

    def timing_call(self, timed: Timed, caller: FrameType) -> None: ...

    def run_report(self, mark: Any, options: Mapping[str, Any]) -> None: ...

    def script_file(self) -> str: ...


# From a call's arguments, by name, to what is timed and what the function returns.
_Reader = Callable[[Mapping[str, Any]], tuple[Timed, Any]]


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
            timed, result = read(arguments.arguments)
            self._listener.timing_call(timed, caller)
            return result

        return stand_in

    def _take_triton(self, module: Any) -> None:
        for name in ("do_bench", "do_bench_cudagraph"):
            self._replace(module, name, _read_do_bench)
        real_run = module.Mark.run

        @wraps(real_run)
        def run(mark: Any, *args: Any, **kwargs: Any) -> Any:
            if not self._listener.wants(sys._getframe(1)):
                return real_run(mark, *args, **kwargs)
            arguments = inspect.signature(real_run).bind(mark, *args, **kwargs).arguments
            options = dict(arguments.get("kwargs", {}))
            for of_the_table in ("diff_col", "save_precision"):
                options.pop(of_the_table, None)
            self._listener.run_report(mark, options)
            # Tables and plots need pandas and matplotlib, so they are made only on request.
            blank = module.Mark(lambda **_: _MILLISECONDS, mark.benchmarks)
            return real_run(blank, *args, **kwargs) if arguments.get("return_df") else None

        module.Mark.run = run

    def _take_timer(self, module: Any) -> None:
        def read(arguments: Mapping[str, Any]) -> tuple[Timed, Any]:
            spec, names = task_of_timer(arguments["self"])
            closure = _statement(spec.stmt, spec.setup, names, self._listener)
            labels = {name: getattr(spec, name) for name in ("sub_label", "description", "env")}
            times = [_SECONDS] * 4  # enough for a Measurement to have its quartiles
            result = module.Measurement(number_per_run=1, raw_times=times, task_spec=spec)
            return Timed(closure, name=spec.label, labels=labels), result

        for name in ("timeit", "blocked_autorange", "adaptive_autorange"):
            self._replace(module.Timer, name, read)

    def _take_benchmarker(self, module: Any) -> None:
        def read(arguments: Mapping[str, Any]) -> tuple[Timed, Any]:
            given = (arguments.get("fn_args") or (), arguments.get("fn_kwargs") or {})
            function = arguments.get("fn") or arguments["_callable"]
            return Timed(partial(function, *given[0], **given[1])), _MILLISECONDS

        for holder in (module.benchmarker, *vars(module).values()):
            if isinstance(holder, module.Benchmarker) or (
                isinstance(holder, type) and issubclass(holder, module.Benchmarker)
            ):
                for name in {"benchmark", *_INDUCTORS_METHODS} & vars(holder).keys():
                    self._replace(holder, name, read)

    def _take_inductor_utils(self, module: Any) -> None:
        def read_model(arguments: Mapping[str, Any]) -> tuple[Timed, Any]:
            model, inputs = list(arguments.values())[:2]
            return Timed(partial(model, *inputs)), _SECONDS

        for name in ("do_bench_using_profiling", "fp8_bench"):
            self._replace(module, name, lambda given: (Timed(given["fn"]), _MILLISECONDS))
        for name in ("timed", "print_performance"):
            self._replace(module, name, read_model)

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

        def read(arguments: Mapping[str, Any]) -> tuple[Timed, Any]:
            args, kwargs = (arguments.get(name or "") for name in (timer.args, timer.kwargs))
            time = _SECONDS / timer.seconds
            closure = partial(arguments[timer.closure], *args or (), **kwargs or {})
            return Timed(closure), time if timer.returns is None else [time] * timer.returns

        return self._stand_in(real, read)


def _read_do_bench(arguments: Mapping[str, Any]) -> tuple[Timed, Any]:
    timed = Timed(arguments["fn"], list(arguments.get("grad_to_none") or ()))
    quantiles = arguments.get("quantiles")
    if quantiles is not None and len(quantiles) > 1:
        return timed, [_MILLISECONDS] * len(quantiles)
    wants_all = quantiles is None and arguments.get("return_mode") == "all"
    return timed, [_MILLISECONDS] * 4 if wants_all else _MILLISECONDS


def _statement(stmt: str, setup: str, given: dict[str, Any], listener: Listener) -> FunctionType:
    """A Timer's statement as a function of the script's, which returns its value if it has one."""
    names = dict(given)
    exec(textwrap.dedent(setup), names)
    try:
        code = compile(stmt.strip(), listener.script_file(), "eval")
    except SyntaxError:
        code = compile(textwrap.dedent(stmt), listener.script_file(), "exec")
    return FunctionType(code.replace(co_name="statement"), names)
