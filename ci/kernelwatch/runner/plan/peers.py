"""Which of a script's calls are set against which of its peers, the calls that run no project."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from kernelwatch.records.result import Result
from kernelwatch.runner.cases import CasePlan

_WORD = re.compile("[a-zA-Z]{2}")


def add_speedups(results: Sequence[tuple[Result, dict[str, str], bool | None]]) -> None:
    """Takes each one's parameters, and whether it is a peer. It differs from its own in a word."""
    alike = defaultdict(list)
    for result, params, is_peer in results:
        for name, word in params.items():
            if is_peer is not None and result.value and _WORD.search(word):
                key = result.name, tuple({**params, name: ""}.items())
                alike[key].append((word.strip("'"), is_peer, result, result.value))
    for members in alike.values():
        peers = {word: value for word, is_peer, _, value in members if is_peer}
        for word, is_peer, result, value in members:
            for peer in _counterparts(word, list(peers)) if not is_peer else ():
                result.speedups[peer] = peers[peer] / value


def peer_group(plan: CasePlan) -> str:
    """Alike for all calls that may be set against each other, so that one shard gets them all."""
    case = plan.case
    if case and case.look_alikes:  # each shard may number such values in an order of its own
        values = enumerate(plan.params.values())
        return f"{plan.name}{[v for at, v in values if at not in case.look_alikes]}"
    if plan.script is None:
        return plan.label
    return f"{plan.name}{[value for value in plan.params.values() if not _WORD.search(value)]}"


def _counterparts(word: str, peers: list[str]) -> list[str]:
    """`fused_bwd` goes with `naive_bwd`, and `fused` with `naive`."""
    mismatch = {peer: len(_qualifiers(peer) ^ _qualifiers(word)) for peer in peers}
    return [peer for peer in peers if mismatch[peer] == min(mismatch.values())]


def _qualifiers(word: str) -> set[str]:
    return set(re.findall("fwd|bwd|forward|backward", word.lower()))
