"""From a graph's nodes to the parts of a fingerprint. Nothing here touches the GPU."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from kernelwatch.fingerprints.fingerprint import NotUnderstood
from kernelwatch.fingerprints.graphs import Function, Graph, Node
from kernelwatch.fingerprints.memory import MemoryMap

# For the index of each node that an operator of torch's added, that call's facts.
Attributions = Mapping[int, Sequence[str | int]]

_TORCHS_OWN = "_ZN2at"  # how a name in its C++ namespace is mangled


def describe_graph(
    graph: Graph,
    memory: MemoryMap,
    attributions: Attributions,
    code_of: Callable[[Function], str],
) -> dict[str, list[Any]]:
    nodes = graph.nodes
    launches = [
        (node.shape, memory.argument(node.attributes), node.function and node.function.attributes)
        for node in nodes
    ]
    return {
        "code": [code_of(node.function) if node.function else node.kind for node in nodes],
        "launches": [launches, graph.edges],
        "arguments": [
            named(attributions[index], memory) if index in attributions else _given(node, memory)
            for index, node in enumerate(nodes)
        ],
    }


def named(facts: Iterable[str | int], memory: MemoryMap) -> list[str]:
    return [fact if isinstance(fact, str) else memory.pointer(fact) for fact in facts]


def vouched_for(timed: Graph, watched: Graph, attributions: Attributions) -> Attributions:
    """The timed graph's nodes that torch's operators launched, which `watched` has described.

    The graphs need not match node for node: a watched backward pass works less often in place.
    """
    by_operators = {watched.nodes[index].function for index in attributions}
    others = {n.function for index, n in enumerate(watched.nodes) if index not in attributions}
    return {
        index: ()
        for index, node in enumerate(timed.nodes)
        if (function := node.function) and function not in others
        if function in by_operators or (attributions and function.name.startswith(_TORCHS_OWN))
    }


def _given(node: Node, memory: MemoryMap) -> list[Any]:
    if node.arguments is None:
        name = node.function and node.function.name
        raise NotUnderstood(f"the arguments of {name:.80} could not be read")
    return [*map(memory.argument, node.arguments), *map(memory.pointer, node.addresses)]
