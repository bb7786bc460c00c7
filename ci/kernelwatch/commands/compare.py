"""`compare`: the comparison of two sets of stored results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from kernelwatch.config import Settings
from kernelwatch.config.loading import matcher
from kernelwatch.config.rules import HOST_THRESHOLD, earlier_name, rules_for
from kernelwatch.errors import UserError
from kernelwatch.formats.common import UNKNOWN_MACHINE
from kernelwatch.formats.result_files import with_hints
from kernelwatch.formats.tables.columns import REMEDY, Hints
from kernelwatch.formats.tables.keys import agree_on_keys
from kernelwatch.history.lookup import Stored
from kernelwatch.records.renames import earlier_names
from kernelwatch.records.result import Record, Result
from kernelwatch.verdicts.ladder import refuse_unmeasured
from kernelwatch.verdicts.stored import (
    case_of,
    direction_notices,
    doubt,
    doubt_direction,
    lacks_direction,
)
from kernelwatch_reports.comparison import Case, Comparison, Device, Notice, case_label
from kernelwatch_reports.render.conditions import version_changes
from kernelwatch_reports.render.formatting import join_words

_SIDE_BY_SIDE = Notice(
    message="These results were not measured side by side in several processes, so they carry "
    "no false-alarm bound, and the default threshold is the wider one, 5%.",
    remedy="Confirm a change with `kernelwatch continuous`.",
)
_DEVICE_UNKNOWN = Notice(message="The results do not say whether they timed a GPU or the CPU.")


@dataclass
class _Track:
    """One side's results on one machine and environment. A later run of a case replaces it."""

    newest: Record
    results: dict[str, Result] = field(default_factory=dict)

    @property
    def name(self) -> str:
        record = self.newest
        return f"{record.hardware}, {record.environment}" if record.environment else record.hardware

    @property
    def device(self) -> Device | None:
        # These tools name the machine's processor, whatever a benchmark ran on.
        source, device = self.newest.source, self.newest.device
        without_fixture = source == "pytest-benchmark" and device and "torch" not in device.versions
        return None if source == "asv" or without_fixture else device

    @property
    def gpu(self) -> str | None:
        record = self.newest
        if record.source in ("csv", "json") and record.hardware != UNKNOWN_MACHINE:
            return record.hardware
        return record.device.name if record.device and record.device.kind == "gpu" else None


def compare_stored(
    base: Stored,
    head: Stored,
    settings: Settings,
    patterns: Sequence[str] = (),
    factor: float | None = None,
    hints: Hints | None = None,
) -> Comparison:
    hints = hints or Hints()
    if (hints.keys or hints.values) and not (base.is_table or head.is_table):
        raise UserError(
            "--key and --value name a table's columns, and neither side is a table.",
            "Leave them out. -b chooses among the cases.",
        )
    notices = [*base.notices, *(notice for notice in head.notices if notice not in base.notices)]
    changes: dict[str, str] = {}
    if base.keyed and head.keyed:
        are_lists = base.records is not base.keyed and head.records is not head.keyed
        (old, new), changes = agree_on_keys(base.keyed, head.keyed, are_lists=are_lists)
        base, head = replace(base, records=old), replace(head, records=new)
        notices += [Notice(message=change, remedy=REMEDY) for change in changes.values()][:1]
    base_tracks, head_tracks = _tracks(base, hints), _tracks(head, hints)
    pairs = _pair(base_tracks, head_tracks)
    paired = {id(track) for pair in pairs for track in pair}
    left = [[t for t in side if id(t) not in paired] for side in (base_tracks, head_tracks)]
    pairs += _moved(*left, are_tables=base.is_table and head.is_table)
    unpaired = [
        t.name
        for t in (*left[0], *left[1])
        if not any(t.name in (a.name, b.name) for a, b in pairs)
    ]
    cases, undirected = [], set()
    for was, now in pairs:
        for case in _cases(was, now, settings, factor):
            if case.base and case.head and _lacks_direction(case.label, (was, now), settings):
                doubt_direction(case)
                undirected.add(id(case))
            if was.gpu and now.gpu and was.gpu != now.gpu:
                doubt(case, f"It was measured on {was.gpu} on base, and on {now.gpu} on head.")
            if case.name in changes:
                doubt(case, changes[case.name])
            if len(pairs) > 1:
                case.params = {**case.params, "measured on": now.name}
            cases.append(case)
    if not any(case.base and case.head for case in cases):
        raise UserError(
            f"{base.revision.label} and {head.revision.label} have no case in common.",
            "Compare two runs of the same benchmarks.",
        )
    is_wanted = matcher(patterns)
    selected = [case for case in cases if is_wanted(case.label)]
    if not selected:
        raise UserError(
            f"-b {' '.join(patterns)} matches none of the {len(cases):,} cases.",
            f"It is searched for in names such as {cases[0].label}.",
        )
    comparison = Comparison(
        schema=1,
        base=base.revision,
        head=head.revision,
        cases=selected,
        device=pairs[0][1].device if len(pairs) == 1 else None,
        warnings=[
            *direction_notices([(c.label, c.unit) for c in selected if id(c) in undirected]),
            *notices,
            *_differences(pairs, unpaired),
            _SIDE_BY_SIDE,
        ],
    )
    if all(now.device is None for _, now in pairs):
        comparison.warnings.append(_DEVICE_UNKNOWN)
    refuse_unmeasured(comparison)
    return comparison


def _tracks(stored: Stored, hints: Hints) -> list[_Track]:
    records = sorted(stored.records, key=lambda record: record.measured_at or 0)
    tracks: dict[tuple[str, str], _Track] = {}
    for record in (record for record in records if record.results):
        track = tracks.setdefault((record.hardware, record.environment), _Track(record))
        track.newest = record
        track.results |= {result.label: with_hints(result, hints) for result in record.results}
    if not tracks:
        failure = records[-1].failure
        raise UserError(
            f"{stored.revision.label} has no results"
            + (f": {failure.message}" if failure else "."),
            "Measure it again, or compare another.",
        )
    return [tracks[key] for key in sorted(tracks)]


def _pair(base: list[_Track], head: list[_Track]) -> list[tuple[_Track, _Track]]:
    """Like with like; failing that, the one pair that there is on a machine, or at all."""
    every = [(was, now) for was in base for now in head]
    if alike := [(was, now) for was, now in every if was.name == now.name]:
        return alike
    one_machine = [(was, now) for was, now in every if was.newest.hardware == now.newest.hardware]
    for candidates in (one_machine, every):
        if len(candidates) == 1:
            return candidates
    # nvbench numbers its devices only in a file that has several of one model.
    if len(alone := [pair for pair in one_machine if _is_first_device(*pair)]) == 1:
        return alone
    names = [join_words([repr(track.name) for track in side]) for side in (base, head)]
    raise UserError(
        f"The two sides share no machine and environment: base has {names[0]}, head {names[1]}.",
        "Choose a machine with -m, or name two result files.",
    )


def _moved(
    base: list[_Track], head: list[_Track], *, are_tables: bool
) -> Iterator[tuple[_Track, _Track]]:
    """Of the tracks that have no like: cases that went to another GPU, and a table's lost rows."""
    for was in (track for track in base if track.gpu):
        left = dict(was.results)
        for now in (track for track in head if track.gpu):
            if old := {label: left.pop(label) for label in now.results if label in left}:
                new = {label: now.results[label] for label in old}
                yield _Track(was.newest, old), _Track(now.newest, new)
        if left and are_tables:
            yield _Track(was.newest, left), _Track(was.newest)


def _is_first_device(*tracks: _Track) -> bool:
    return {track.newest.environment for track in tracks} == {"", "device 0"}


def _lacks_direction(label: str, tracks: tuple[_Track, _Track], settings: Settings) -> bool:
    return all(
        lacks_direction(track.newest, track.results[label], settings)
        for track in tracks
        if label in track.results
    )


def _cases(base: _Track, head: _Track, settings: Settings, factor: float | None) -> Iterator[Case]:
    from_table = bool({"csv", "json"} & {base.newest.source, head.newest.source})
    earlier = dict(_renames(base, head, settings))
    former = set(earlier.values())
    for label, known in (base.results | head.results).items():
        if label in former:
            continue
        was = base.results.get(earlier.get(label, label))
        unit = known.unit or (was.unit if was else None) or ""
        if was and known.higher_is_better is None and was.unit == known.unit:
            known = msgspec.structs.replace(known, higher_is_better=was.higher_is_better)
        rules = rules_for(settings, label, unit, factor, known)
        if factor is None:
            # Settings are chosen for runs side by side; here they may only widen the threshold.
            widest = max(HOST_THRESHOLD, rules.threshold("host"), known.threshold or 0)
            rules = replace(rules, factor=1 + widest)
        case = case_of(was, head.results.get(label), rules, from_table=from_table)
        case.renamed_from = was.name if was and label in earlier else None
        case.required = settings.blocks("lost")
        yield case


def _renames(base: _Track, head: _Track, settings: Settings) -> Iterator[tuple[str, str]]:
    """The label on head, and the one on base, of each case that says what it was called."""
    for label, result in head.results.items():
        earlier = earlier_name(settings, label, result.renamed_from)
        names = earlier_names(result.name, earlier) if earlier and label not in base.results else []
        labels = (case_label(name, result.params) for name in names)
        if found := [old for old in labels if old in base.results and old not in head.results]:
            yield label, found[0]


def _differences(pairs: list[tuple[_Track, _Track]], unpaired: list[str]) -> Iterator[Notice]:
    for was, now in pairs:
        old, new = (_hardware(track.newest) for track in (was, now))
        if old != new and UNKNOWN_MACHINE not in (old, new):
            yield Notice(
                message=f"The results come from different hardware: {old} on base, {new} on head.",
                remedy="A change may be the machine's. Measure both on one.",
            )
        versions = (t.newest.device.software if t.newest.device else {} for t in (was, now))
        if changes := version_changes(*versions):
            yield Notice(message=f"The software differs too: {', '.join(changes)}.")
    if unpaired:
        yield Notice(message=f"Left out, since only one side has them: {'; '.join(unpaired)}.")


def _hardware(record: Record) -> str:
    name = record.device.name if record.device else record.hardware
    return name if name == record.hardware else f"{record.hardware} ({name})"
