"""A comparison as strict JSON that reads back as the same document."""

from __future__ import annotations

import json
import math
from typing import Any

import msgspec

from kernelwatch_reports.comparison import Comparison


def encode_comparison(comparison: Comparison) -> bytes:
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
    if field in ("speedups", "flops_ceilings", "params", "versions"):
        return {name: item for name, item in value.items() if _is_finite(item)}
    if isinstance(value, dict):
        return {name: _finite(item, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [
            item if isinstance(item, float) else _finite(item) for item in value if _is_finite(item)
        ]
    return value if _is_finite(value) else None
