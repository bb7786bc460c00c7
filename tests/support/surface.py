"""Everything that a program may rely on, as a flat list of facts.

`PYTHONPATH=tests python -m support.surface > tests/released/surface.txt` pins a release.
"""

import importlib
import inspect
import sys
from pathlib import Path

import msgspec
import typer

from kernelwatch import KernelBenchmark
from kernelwatch.cli.app import app
from kernelwatch.config import Settings
from kernelwatch.history.traces import IssueLink, Trace
from kernelwatch.records.result import Record
from kernelwatch_reports.comparison import Comparison

# The modules that the docs name, that list their exports, or that the benchmarks import.
MODULES = [
    "kernelwatch",
    "kernelwatch.asv_plugin",
    "kernelwatch.config",
    "kernelwatch.history.detection",
    "kernelwatch.pytest_plugin",
    "kernelwatch_reports.comparison",
    "lowbit",
    "lowbit.casts.kernels",
    "lowbit.casts.reference",
    "lowbit.gemm.reference",
    "lowbit.training.reference",
    "lowbit.tune",
]


def facts():
    found = [*_names(), *_options(), *_versions()]
    for document in (Settings, Comparison, Record, Trace, IssueLink):
        found += _fields(document.__name__, msgspec.inspect.type_info(document))
    return sorted(set(found))


def _names():
    for module in map(importlib.import_module, MODULES):
        yield f"module {module.__name__}"
        for name, value in vars(module).items():
            if not name.startswith("_") and _is_exported(module, name, value):
                yield from _member(f"{module.__name__}.{name}", value)


def _is_exported(module, name, value):
    if hasattr(module, "__all__"):
        return name in module.__all__
    return getattr(value, "__module__", None) == module.__name__


def _member(path, value):
    yield f"name {path}"
    if inspect.isfunction(value):
        for position, parameter in enumerate(inspect.signature(value).parameters.values()):
            place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else position
            yield f"parameter {path} {place} {parameter.name}"
            if parameter.default is not parameter.empty:
                yield f"default {path} {parameter.name} = {parameter.default!r}"
    elif inspect.isclass(value):
        for name, member in vars(value).items():
            if not name.startswith("_") or name == "__init__":
                yield from _member(f"{path}.{name}", member)


def _options():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"command {name}"
        for option in command.params:
            for spelling in (*option.opts, *option.secondary_opts):
                yield f"option {name} {spelling}"


def _versions():
    sys.path.insert(0, str(Path(__file__).parents[2]))
    for family in ("casts", "gemm", "training"):
        for name, value in vars(importlib.import_module(f"benchmarks.{family}")).items():
            is_benchmark = inspect.isclass(value) and issubclass(value, KernelBenchmark)
            if is_benchmark and not name.startswith("_") and not inspect.isabstract(value):
                yield f"version {family}.{name} {value.version}"
    del sys.path[0]


def _fields(path, schema):
    if isinstance(schema, msgspec.inspect.StructType):
        for field in schema.fields:
            yield f"field {path}.{field.encode_name}"
            yield from _fields(f"{path}.{field.encode_name}", field.type)
    elif isinstance(schema, msgspec.inspect.LiteralType):
        yield from (f"value {path} {value}" for value in schema.values)
    else:
        parts = (getattr(schema, name, None) for name in ("item_type", "value_type"))
        for part in (*filter(None, parts), *getattr(schema, "types", ())):
            yield from _fields(path, part)


if __name__ == "__main__":
    print(*facts(), sep="\n")
