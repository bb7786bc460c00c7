"""asv-runner's private names. asv's own are in asv_plugin.py, which subclasses its Environment."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from asv_runner._aux import update_sys_path as update_sys_path
from asv_runner.benchmarks._base import _get_first_attr
from asv_runner.discovery import _get_benchmark

build_benchmark = _get_benchmark


def attribute_of(benchmark: Any, name: str) -> Any:
    """From its function, its class or its module, whichever has it first."""
    return _get_first_attr(benchmark._attr_sources, name, None)


def override_attributes(benchmark: Any, holder: object) -> None:
    benchmark._attr_sources.insert(0, holder)


def current_params(benchmark: Any) -> tuple[Any, ...]:
    return tuple(benchmark._build_params())


@contextmanager
def wrapping_setups(benchmark: Any, wrap: Callable[[Any], Any]) -> Iterator[None]:
    setups = benchmark._setups
    benchmark._setups = [wrap(setup) for setup in setups]
    try:
        yield
    finally:
        benchmark._setups = setups
