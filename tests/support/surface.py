"""What programs and stored data may rely on, as a flat list of facts.

`PYTHONPATH=tests python -m support.surface > tests/released/surface.txt` pins a release: the names
that its user docs show, and all that it stores.
"""

import inspect
import re
from importlib import import_module
from pathlib import Path

import msgspec
import torch
import typer

import kernelwatch
import lowbit
from kernelwatch.cli.app import app
from kernelwatch.config import Settings
from kernelwatch.github.stamp import Stamp
from kernelwatch.history.traces import IssueLink, Trace
from kernelwatch.pytest_plugin.fixture import KernelBenchmarkFixture
from kernelwatch.records.result import Record
from kernelwatch_reports.comparison import Comparison
from lowbit.gemm.table import _Document as TuningTable
from lowbit.tune.cli import app as tuner

ROOT = Path(__file__).parents[2]
MODULES = ["kernelwatch.asv_plugin", "kernelwatch_reports.comparison", "lowbit.tune"]
STORED = {
    "comparison": Comparison,
    "record": Record,
    "trace": Trace,
    "issue": IssueLink,
    "stamp": Stamp,
    "tuning": TuningTable,
}


def interface():
    """Each fact, with the name that the docs must show for it to be promised."""
    for module in MODULES:
        yield f"module {import_module(module).__name__}", module
    for package in (kernelwatch, lowbit):
        for name in package.__all__:
            yield from _member(f"{package.__name__}.{name}", getattr(package, name))
    yield from _member("kernel_benchmark.measure", KernelBenchmarkFixture.measure)
    yield from _member("layer.quantized.dequantize", _layer("fp8_weights").quantized.dequantize)
    commands = {**typer.main.get_command(app).commands, "tune": typer.main.get_command(tuner)}
    for name, command in commands.items():
        yield f"command {name}", name
        flags = (flag for option in command.params for flag in option.opts + option.secondary_opts)
        yield from ((f"option {name} {flag}", flag) for flag in flags if flag.startswith("-"))
    for fact in _fields("settings", msgspec.inspect.type_info(Settings)):
        yield fact, re.split("[. ]", fact)[-1]


def stored():
    for name, document in STORED.items():
        yield from _fields(name, msgspec.inspect.type_info(document))
    modules = {recipe: _layer(recipe) for recipe in ("fp8_rowwise", "fp8_weights", "nvfp4_weights")}
    modules["MoeBlock"] = lowbit.MoeBlock(64, 128, 2, recipe="bf16")
    for name, module in modules.items():
        for key, tensor in module.state_dict().items():
            yield f"state {name} {key} {tensor.dtype} {list(tensor.shape)}"
    for family in ("casts", "gemm", "inference", "training"):
        for name, value in vars(import_module(f"benchmarks.{family}")).items():
            is_benchmark = inspect.isclass(value) and issubclass(value, kernelwatch.KernelBenchmark)
            if is_benchmark and not name.startswith("_") and not inspect.isabstract(value):
                yield f"version {family}.{name} {value.version}"


def _layer(recipe):
    return lowbit.convert(torch.nn.Linear(128, 64), recipe)


def _member(path, value):
    yield f"name {path}", path.rpartition(".")[2]
    if inspect.isclass(value):
        for name in vars(value):
            if not name.startswith("_"):
                yield from _member(f"{path}.{name}", getattr(value, name))
    if isinstance(value, bool | int | str) and not path.endswith(".version"):
        yield f"default {path} = {value!r}", path.rpartition(".")[2]
    elif callable(value):
        yield from _parameters(path, value)


def _parameters(path, function):
    given = (
        each for each in inspect.signature(function).parameters.values() if each.name != "self"
    )
    for position, each in enumerate(given):
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            default = "" if each.default is each.empty else f" = {each.default!r}"
            yield f"parameter {path} {each.name}{default}", each.name
        if each.kind is each.POSITIONAL_OR_KEYWORD:
            yield f"position {path} {position} {each.name}", each.name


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
    pages = {ROOT / "README.md", *ROOT.glob("docs/*.md")} - {ROOT / "docs/architecture.md"}
    docs = "".join(page.read_text() for page in pages)
    code = " ".join(re.findall(r"```.*?```|`.*?`", docs, re.DOTALL))
    code += " ".join(lowbit.__all__)  # some are shown only as `dequantize_*`
    shown = (fact for fact, name in interface() if re.search(rf"(?<![\w-]){name}(?![\w-])", code))
    print(*sorted({*shown, *stored()}), sep="\n")
