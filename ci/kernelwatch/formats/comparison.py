"""Writing `comparison.json`, and reading one that anyone may have written, such as a fork."""

import json
import math
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from kernelwatch.errors import UserError, explaining_os_errors
from kernelwatch.files import UNICODE, decode_text
from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Case, Comparison, Notice, Side
from kernelwatch_reports.render.formatting import clip, one_line

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 32
MAX_CONTAINERS = 1_000_000  # objects and arrays
MAX_CASES = 50_000
MAX_SHARDS = 256  # the most jobs in a GitHub Actions matrix

_GIVE_THE_REAL_FILE = "Give the comparison.json that kernelwatch wrote to its --out folder."
MEASURE_LESS = "Measure fewer cases at once, with -b or the `paths` setting."
_CASES_KEPT_WHOLE = 200
_DIGITS_ALIKE, _LONG_NUMBER = bytes.maketrans(b"123456789", b"0" * 9), b"0" * 100
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


class _Version(msgspec.Struct):
    schema: int = 1


def read_comparison(path: Path) -> Comparison:
    content = _read_utf8(path)
    _check_nesting(path, content)
    try:
        if (schema := msgspec.json.decode(content, type=_Version).schema) > 1:
            raise UserError(
                f"{path} has schema {clip(str(schema), 12)}, and this kernelwatch reads schema 1.",
                "Upgrade kernelwatch.",
            )
        comparison = msgspec.json.decode(content, type=Comparison)
        if _LONG_NUMBER in content.translate(_DIGITS_ALIKE):  # it may be only in a string
            json.loads(content, parse_int=_short_int)
    except msgspec.ValidationError as error:
        problem = clip(one_line(str(error)), 200)
        raise UserError(f"{path} is not a comparison: {problem}.", _GIVE_THE_REAL_FILE) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is not strict JSON: {error}.", _GIVE_THE_REAL_FILE) from None
    if len(comparison.cases) > MAX_CASES:
        raise UserError(f"{path} has more than {MAX_CASES:,} cases.", MEASURE_LESS)
    shard = comparison.shard
    if shard and not (1 <= shard.index <= shard.count <= MAX_SHARDS and shard.total_cases >= 0):
        raise UserError(
            f"{path} does not name a shard I of N with 1 ≤ I ≤ N ≤ {MAX_SHARDS}.",
            _GIVE_THE_REAL_FILE,
        )
    return comparison


def _short_int(digits: str) -> None:
    """A longer one would overflow whatever divides by it."""
    if len(digits) >= len(_LONG_NUMBER):
        raise msgspec.ValidationError("a number is out of range")


def _read_utf8(path: Path) -> bytes:
    with explaining_os_errors(f"Cannot read {path}", _GIVE_THE_REAL_FILE), path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise UserError(f"{path} is larger than {MAX_BYTES // 2**20} MiB.", MEASURE_LESS)
    if (text := decode_text(content, UNICODE)) is None:
        raise UserError(f"{path} is not strict JSON: it is not Unicode.", _GIVE_THE_REAL_FILE)
    return text.encode()


def _openings(content: bytes) -> NDArray[np.bool_]:
    """For each bracket outside strings, whether it opens. It takes linear time, and no parser."""
    unescaped = content.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), dtype=np.uint8)
    quotes = marks == ord('"')
    brackets = marks[~(np.logical_xor.accumulate(quotes) | quotes)][: 2 * MAX_CONTAINERS + 2]
    return np.isin(brackets, [ord("["), ord("{")])


def _check_nesting(path: Path, content: bytes) -> None:
    opening = _openings(content)
    if np.where(opening, 1, -1).cumsum().max(initial=0) > MAX_DEPTH:
        raise UserError(f"{path} is nested more than {MAX_DEPTH} deep.", _GIVE_THE_REAL_FILE)
    if opening.sum() > MAX_CONTAINERS:
        raise UserError(
            f"{path} holds more than {MAX_CONTAINERS:,} objects and arrays.", MEASURE_LESS
        )


def encode_comparison(comparison: Comparison) -> bytes:
    """A file that would be too large to read back keeps the evidence of its worst cases only."""
    content = _encode(comparison)
    if len(content) <= MAX_BYTES and _openings(content).sum() <= MAX_CONTAINERS:
        return content
    cases = comparison.cases
    by_need = sorted(cases, key=lambda case: findings.of_case(case)[0].order)
    kept = set(map(id, by_need[:_CASES_KEPT_WHOLE]))
    message = (
        f"To stay readable, comparison.json has samples, kernels and tracebacks for only "
        f"{len(kept):,} of its {len(cases):,} cases. No verdict is affected."
    )
    warnings = [*comparison.warnings, Notice(message=message, remedy=MEASURE_LESS)]
    cases = [case if id(case) in kept else _without_evidence(case) for case in cases]
    return _encode(replace(comparison, cases=cases, warnings=warnings))


def _without_evidence(case: Case) -> Case:
    def bare(side: Side | None) -> Side | None:
        if side is None:
            return None
        failure = side.failure and replace(side.failure, details=None)
        return replace(side, samples=[], kernels=[], failure=failure)

    return replace(case, base=bare(case.base), head=bare(case.head))


def _encode(comparison: Comparison) -> bytes:
    """One line a case. A figure that is not finite becomes null, or is left out of its list."""
    document = _finite(msgspec.to_builtins(comparison, enc_hook=_number))
    cases = ",\n".join(f"    {_dump(case)}" for case in document.pop("cases"))
    fields = [f"  {_dump(name)}: {_dump(value)}" for name, value in document.items()]
    fields.append(f'  "cases": [\n{cases}\n  ]' if cases else '  "cases": []')
    # An undecodable file name in a traceback arrives as a lone surrogate.
    return ("{\n" + ",\n".join(fields) + "\n}\n").encode(errors="replace")


def _dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def _number(value: Any) -> Any:
    """numpy's scalars, which statistics return."""
    if not hasattr(value, "item"):
        raise NotImplementedError(f"A comparison cannot hold a {type(value).__name__}.")
    return value.item()


def _is_finite(value: Any) -> bool:
    return not isinstance(value, float) or math.isfinite(value)


def _finite(value: Any, field: str = "") -> Any:
    if field == "interval" and value is not None:
        return list(value) if all(map(_is_finite, value)) else None
    if field == "metrics":
        value = [item for item in value if _is_finite(item["base"]) and _is_finite(item["head"])]
    if field == "speedup_intervals":
        return {name: list(item) for name, item in value.items() if all(map(_is_finite, item))}
    if field in ("speedups", "flops_ceilings", "params", "versions", "arguments"):
        return {name: item for name, item in value.items() if _is_finite(item)}
    if isinstance(value, dict):
        return {name: _finite(item, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [
            item if isinstance(item, float) else _finite(item) for item in value if _is_finite(item)
        ]
    return value if _is_finite(value) else None
