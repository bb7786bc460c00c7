"""A script's peers: its timing calls that run none of the project's code.

A change to the project cannot move them, so a comparison times them in one process a side, and
only the first of those that differ in nothing but their sizes.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from kernelwatch.runner.measurement import Measurement, SideMeasurement
from kernelwatch.runner.pool import Pool
from kernelwatch.verdicts.decision import typical
from kernelwatch.worker.protocol import CaseRef, Reach

# One process a side is off by far less, so beyond this the case is measured in full after all.
_LARGEST_DISAGREEMENT = 1.1
_WORD = re.compile("[a-zA-Z]{2}")


def reach_case(
    pool: Pool, measurement: Measurement, slots: Mapping[int, tuple[SideMeasurement, CaseRef]]
) -> list[int]:
    """Has the scripts run up to the case, all at once. Returns the slots that are to time it."""
    run, case = pool.run, next(iter(slots.values()))[1]
    leads = list({side: slot for slot, (side, _) in slots.items()}.values())
    if measurement.is_spared:
        return [s for s in leads if not (measurement.is_untimed or slots[s][0].unfinished_wave)]
    is_new = measurement.is_peer is None
    # Where base falls back to its own benchmark, it also has its own config's variables.
    is_pair = len(leads) == 2 and len({ascii(s.source.variables) for s in measurement.sides}) == 1
    may_spare = is_new and is_pair and run.options.spares_peers
    # Under another copy of the script, a call that looks the same may run something else.
    family = (case.benchmark.entry, case.family)
    if may_spare and family in run.peer_families:
        measurement.is_peer = measurement.is_spared = measurement.is_untimed = True
        return []
    going = slots if measurement.at_once is None else leads[:1]
    requests = {slot: Reach(slots[slot][1], is_new and slot in leads) for slot in going}
    replies = pool.ask(requests, run.workers.timeout(case))
    # Preparing the case meets any failure again, and knows what to make of it.
    if any(pool.worker(slot).retired for slot in going):
        pool.renew()
    if is_new:
        measurement.is_peer = all(replies.get(slot) is True for slot in leads)
        measurement.is_spared = may_spare and measurement.is_peer
    if measurement.is_spared and case.family:
        run.peer_families.add(family)
    return leads if measurement.is_spared else list(slots)


def stop_sparing_if_sides_disagree(measurement: Measurement) -> None:
    values = [typical(side.medians()) for side in measurement.sides if side.waves]
    if measurement.is_spared and values and max(values) > _LARGEST_DISAGREEMENT * min(values):
        measurement.is_spared = False
        measurement.start_again()


def fill_in_speedups(measurements: Sequence[Measurement]) -> None:
    """Sets each of the project's calls against the peers that differ from it in one word."""
    timed = [m for m in measurements if m.is_peer is not None and m.head and m.head.waves]
    alike = defaultdict(list)
    for measurement in timed:
        for name, value in measurement.params.items():
            if _WORD.search(value):
                others = {**measurement.params, name: ""}
                alike[measurement.name, tuple(others.items())].append(
                    (value.strip("'"), measurement)
                )
    for members in alike.values():
        sides = [(word, m.is_peer, m.sides[0]) for word, m in members]
        peers = {word: typical(side.medians()) for word, is_peer, side in sides if is_peer}
        for word, is_peer, side in sides:
            for peer in _counterparts(word, list(peers)) if not is_peer else ():
                side.speedups[peer] = peers[peer] / typical(side.medians())


def peer_group(measurement: Measurement) -> str:
    """Alike for all calls that may be set against each other, so that one shard gets them all."""
    case = measurement.case
    if case and case.look_alikes:  # each shard may number such values in an order of its own
        values = enumerate(measurement.params.values())
        return f"{measurement.name}{[v for at, v in values if at not in case.look_alikes]}"
    if case is None or case.order is None:
        return measurement.label
    sizes = [value for value in measurement.params.values() if not _WORD.search(value)]
    return f"{measurement.name}{sizes}"


def _counterparts(word: str, peers: list[str]) -> list[str]:
    """`fused_bwd` goes with `naive_bwd`, and `fused` with `naive`."""
    mismatch = {peer: len(_qualifiers(peer) ^ _qualifiers(word)) for peer in peers}
    return [peer for peer in peers if mismatch[peer] == min(mismatch.values())]


def _qualifiers(word: str) -> set[str]:
    return set(re.findall("fwd|bwd|forward|backward", word.lower()))
