"""Tests whose ids give only a value's position, as `shape0` does for a tuple."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from kernelwatch.records.pytest_names import split_node_id
from kernelwatch.worker.look_alikes import LookAlikes


def numbered_tests(items: Mapping[str, Any]) -> LookAlikes:
    """`items` holds a file's tests by node id."""
    numbers: dict[str, re.Pattern[str]] = {}  # by test function
    values = {}
    for node_id, item in items.items():
        if params := getattr(getattr(item, "callspec", None), "params", None):
            values[node_id], names = params, "|".join(map(re.escape, params))
            numbers[split_node_id(node_id)[0]] = re.compile(rf"\b({names}|lambda>)\d+\b")

    def stem(node_id: str) -> str:
        name, case = split_node_id(node_id)
        if case is None or name not in numbers:
            return node_id
        return name + "[" + numbers[name].sub(r"\1", case) + "]"

    return LookAlikes(values, stem)
