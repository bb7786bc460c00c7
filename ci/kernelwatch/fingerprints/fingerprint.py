"""A case's fingerprint as the controller sees it, and how two are compared."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field

# The parts of a fingerprint, each with what it means that two differ in it. Causes come first.
PARTS = {
    "code": "The sides launch different kernels, or different machine code.",
    "launches": "The sides launch their kernels with different grids, attributes or order.",
    "arguments": "The sides give their kernels different arguments.",
    "data": "The data that the kernels are given differs between the sides.",
    "result": "The sides return values of different shapes, strides or types.",
    "context": "The sides leave the CUDA context with different settings.",
}
NO_GRAPH = "It has no fingerprint, because it is not timed in a CUDA graph."
OTHER_OUTPUTS = "The sides' outputs differ."


class NotUnderstood(Exception):
    """Its text ends the sentence "It has no fingerprint, because ..."."""


@dataclass(frozen=True)
class Fingerprint:
    parts: dict[str, str] = field(default_factory=dict)
    outputs: str | None = None  # a checksum of the outputs; None if it varies from call to call
    origin: int = 0  # the address at which this process's GPU memory begins
    unknown: str | None = None  # why there are no parts
    kernels: dict[str, str] = field(default_factory=dict)  # by symbol, a digest of each one's code

    @property
    def digest(self) -> str | None:
        """What the history keeps. It is the same in any process that does the same work."""
        return None if self.unknown else digest_of([self.parts, self.outputs])[:32]


def difference(base: Fingerprint | None, head: Fingerprint | None) -> str | None:
    """A sentence on why the sides' work is not known to be the same, or None if it is."""
    if base is None or head is None:
        return NO_GRAPH
    if unknown := head.unknown or base.unknown:
        return f"It has no fingerprint, because {unknown}."
    for name, sentence in PARTS.items():
        if base.parts[name] != head.parts[name]:
            return sentence
    if base.outputs != head.outputs:
        return OTHER_OUTPUTS
    # A pointer that was not recognised shows as a difference only if the addresses differ.
    if base.origin == head.origin:
        return "Both sides' memory lies at the same addresses, which could hide a pointer."
    return None


def digest_of(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
