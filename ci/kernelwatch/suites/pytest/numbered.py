"""Tests whose ids give only a value's position, as `shape0` does for a tuple."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from kernelwatch.records.pytest_names import split_node_id
from kernelwatch.worker import look_alikes
from kernelwatch.worker.protocol import LookAlike


class NumberedTests:
    def __init__(self, items: Mapping[str, Any]) -> None:
        """`items` holds a file's tests by node id."""
        self._numbers: dict[str, re.Pattern[str]] = {}  # by test function
        self._groups: dict[str, dict[str, str]] = defaultdict(dict)
        for node_id, item in items.items():
            if values := getattr(getattr(item, "callspec", None), "params", None):
                names = "|".join(map(re.escape, values))
                self._numbers[split_node_id(node_id)[0]] = re.compile(rf"\b({names}|lambda>)\d+\b")
                if (stem := self._stem(node_id)) != node_id:
                    self._groups[stem][node_id] = look_alikes.digest(values)
        self.look_alikes: dict[str, LookAlike] = {}
        for group in self._groups.values():
            digests = tuple(group.values())
            self.look_alikes |= {name: LookAlike(digests, at) for at, name in enumerate(group)}

    def as_named_here(self, node_id: str, wanted: LookAlike | None) -> str:
        """The id of the test that has the wanted values. It is empty if there is none."""
        group = self._groups.get(self._stem(node_id))
        if wanted is None or group is None:
            return node_id
        position = look_alikes.find(wanted, list(group.values()))
        return "" if position is None else list(group)[position]

    def _stem(self, node_id: str) -> str:
        name, case = split_node_id(node_id)
        if case is None or name not in self._numbers:
            return node_id
        stem = self._numbers[name].sub(r"\1", case)
        return f"{name}[{stem}]"
