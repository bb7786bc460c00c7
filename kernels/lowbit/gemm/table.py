"""Tuning tables: one JSON file a GPU model, one line an entry, sorted, with no timings in it."""

import json
import re
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from lowbit.common.device import Gpu
from lowbit.gemm.config import Config, check_config
from lowbit.gemm.problem import OPS, Op, Problem

# The key's M is the bound: the largest M that the entry serves.
Table = dict[Problem, Config]
MAX_TABLE_BYTES = 4 * 2**20

_Size = Annotated[int, msgspec.Meta(gt=0)]


class _Entry(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    op: Op
    g: _Size
    n: _Size
    k: _Size
    max_m: _Size
    block_m: _Size
    block_n: _Size
    block_k: _Size
    stages: _Size
    splits: _Size = 1


class _Document(msgspec.Struct, forbid_unknown_fields=True):
    schema: Literal[1]
    gpu: str
    entries: list[_Entry]


def table_path(gpu_name: str) -> Path:
    slug = "-".join(re.findall(r"[a-z0-9]+", gpu_name.lower()))
    return Path(__file__).with_name("tables") / f"{slug}.json"


def read_table(path: Path, gpu: Gpu) -> Table:
    """Empty if there is no such file. Raises ValueError if the file cannot be used on `gpu`."""
    if not path.exists():
        return {}
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise ValueError(f"it is larger than {MAX_TABLE_BYTES >> 20} MiB")
        text = path.read_text(encoding="utf-8-sig")
        return _entries(msgspec.json.decode(text, type=_Document), gpu)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise ValueError(
            f"cannot use the tuning table {path}: {error}. "
            "Correct it, or delete it and run python -m lowbit.tune."
        ) from None


def _entries(document: _Document, gpu: Gpu) -> Table:
    if document.gpu != gpu.name:
        raise ValueError(f"it is for the {document.gpu}, and this GPU is the {gpu.name}")
    table: Table = {}
    for entry in document.entries:
        problem = Problem(entry.op, entry.g, entry.n, entry.k, entry.max_m)
        config = Config(entry.block_m, entry.block_n, entry.block_k, entry.stages, entry.splits)
        try:
            if problem in table:
                raise ValueError("there are two entries")
            if not problem.grouped and problem.g != 1:
                raise ValueError(f"g is {problem.g}, and must be 1")
            check_config(config, problem, gpu)
        except ValueError as error:
            raise ValueError(f"for {problem}, {error}") from None
        table[problem] = config
    return table


def format_table(table: Table, gpu: Gpu) -> str:
    problems = sorted(table, key=lambda problem: (OPS.index(problem.op), problem))
    entries = [_Entry(*problem[:5], *table[problem]) for problem in problems]
    lines = ",\n".join(f"    {json.dumps(msgspec.to_builtins(entry))}" for entry in entries)
    return (
        f'{{\n  "schema": 1,\n  "gpu": {json.dumps(gpu.name)},\n  "entries": [\n{lines}\n  ]\n}}\n'
    )


def write_table(path: Path, table: Table, gpu: Gpu) -> None:
    """An interruption leaves either the old file or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.tmp")
    draft.write_text(format_table(table, gpu), encoding="utf-8")
    draft.replace(path)
