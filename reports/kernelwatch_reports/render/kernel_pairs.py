"""The kernels that base and head launch, side by side, and what their differences suggest."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass

from kernelwatch_reports.comparison import Case, LaunchedKernel
from kernelwatch_reports.render.formatting import NO_VALUE, clip, count_of, format_value


def _number(value: int | None) -> str:
    return NO_VALUE if value is None else str(value)


def _dimensions(sizes: list[int] | None) -> str:
    return "×".join(map(str, sizes)) if sizes else NO_VALUE


def _size(count: int | None) -> str:
    return NO_VALUE if count is None or abs(count) > 2**60 else format_value(count, "bytes")


# In the order in which a difference is likely to be the cause of a change.
_PROPERTIES: dict[str, Callable[[LaunchedKernel], str]] = {
    "time": lambda kernel: format_value(kernel.seconds, "seconds"),
    "launches": lambda kernel: str(kernel.launches),
    "spills": lambda kernel: _number(kernel.spills),
    "registers": lambda kernel: _number(kernel.registers),
    "grid": lambda kernel: _dimensions(kernel.grid),
    "block": lambda kernel: _dimensions(kernel.block),
    "shared memory": lambda kernel: _size(kernel.shared_memory),
    "config": lambda kernel: kernel.config or NO_VALUE,
}


@dataclass(frozen=True)
class Property:
    name: str
    base: str
    head: str

    @property
    def differs(self) -> bool:
        """Times always differ a little, and a figure that one side lacks is no difference."""
        known = NO_VALUE not in (self.base, self.head)
        return known and self.name != "time" and self.base != self.head


@dataclass(frozen=True)
class KernelPair:
    name: str
    status: str  # "added", "gone", "same machine code", "different machine code", or empty
    properties: list[Property]


def kernel_pairs(case: Case) -> list[KernelPair]:
    """Head's kernels in launch order, each with base's of that name, then those that are gone."""
    base = case.base.kernels if case.base else []
    head = case.head.kernels if case.head else []
    unmatched: dict[str, deque[LaunchedKernel]] = defaultdict(deque)
    for kernel in base:
        unmatched[kernel.name].append(kernel)
    # A side without any kernels was not profiled, so nothing is known to be added or gone.
    both = bool(base and head)
    pairs = [
        _pair(new.name, unmatched[new.name].popleft() if unmatched[new.name] else None, new, both)
        for new in head
    ]
    return pairs + [_pair(old.name, old, None, both) for rest in unmatched.values() for old in rest]


def likely_cause(pairs: list[KernelPair]) -> str:
    """The main differences in a few words. Empty where nothing is known."""
    findings = []
    for status in ("added", "gone"):
        names = [pair.name for pair in pairs if pair.status == status]
        if len(names) == 1:
            findings.append(f"kernel {clip(names[0], 50)} {status}")
        elif names:
            findings.append(f"{count_of(len(names), 'kernel')} {status}")
    for pair in pairs:
        findings += [
            "another Triton config"
            if item.name == "config"
            else f"{item.name} {item.base} → {item.head}"
            for item in pair.properties
            if item.differs
        ]
    statuses = {pair.status for pair in pairs}
    if not findings and "different machine code" in statuses:
        return "different machine code"
    if not findings and statuses == {"same machine code"}:
        return "same machine code and launches"
    return ", ".join(list(dict.fromkeys(findings))[:3])


def _pair(
    name: str, base: LaunchedKernel | None, head: LaunchedKernel | None, both_profiled: bool
) -> KernelPair:
    status = ""
    if base and head:
        if base.code_hash and head.code_hash:
            status = f"{'same' if base.code_hash == head.code_hash else 'different'} machine code"
    elif both_profiled:
        status = "added" if head else "gone"
    properties = [
        Property(title, read(base) if base else NO_VALUE, read(head) if head else NO_VALUE)
        for title, read in _PROPERTIES.items()
    ]
    return KernelPair(name, status, [item for item in properties if _says_something(item)])


def _says_something(item: Property) -> bool:
    usual = {NO_VALUE, "1"} if item.name == "launches" else {NO_VALUE}
    return not {item.base, item.head} <= usual
