"""asv-runner's private names. asv's own are in asv_plugin.py, which subclasses its Environment."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

from asv_runner._aux import update_sys_path as update_sys_path
from asv_runner.benchmarks._base import _get_first_attr, _validate_params
from asv_runner.discovery import _get_benchmark

from kernelwatch.internals import replacing

build_benchmark = _get_benchmark


def attribute_of(benchmark: Any, name: str) -> Any:
    """From its function, its class or its module, whichever has it first."""
    return _get_first_attr(benchmark._attr_sources, name, None)


def for_one_case(
    benchmark: Any, attribute: str, positions: Sequence[int], values: Sequence[Any] = ()
) -> Any:
    """A new benchmark on a new instance, which has only the value at each of these positions.

    asv-runner's own way describes every value, and walks through every combination, for each case.
    """
    function, *holders = benchmark._attr_sources
    axes = benchmark._params
    if len(holders) == 2:  # an instance and a module
        instance = holders[0] = type(holders[0])()
        function = getattr(instance, attribute)
        # Values that an instance makes for itself may refer to it.
        if "params" in getattr(instance, "__dict__", ()) and not hasattr(function, "params"):
            axes, _ = _validate_params(instance.params, [], benchmark.name)
    axes = values or axes
    one = SimpleNamespace(params=[[axis[at]] for axis, at in zip(axes, positions, strict=True)])
    case = type(benchmark)(benchmark.name, function, [one, function, *holders])
    case.set_param_idx(0)
    return case


def parameter_values(benchmark: Any) -> list[list[Any]]:
    """The objects themselves, where the public `params` has their text."""
    return [list(axis) for axis in benchmark._params]


def override_attributes(benchmark: Any, holder: object) -> None:
    benchmark._attr_sources.insert(0, holder)


def current_params(benchmark: Any) -> tuple[Any, ...]:
    return tuple(benchmark._build_params())


def wrapping_setups(benchmark: Any, wrap: Callable[[Any], Any]) -> AbstractContextManager[None]:
    return replacing(benchmark, "_setups", list(map(wrap, benchmark._setups)))
