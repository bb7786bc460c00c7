"""One comparison from its shards. Whatever is missing becomes its `error`, so it cannot pass."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from kernelwatch.errors import UserError
from kernelwatch.verdicts.ladder import NO_PROJECT_CODE, refuse_unmeasured
from kernelwatch_reports.comparison import Comparison, Device, Notice, Revision, Unmeasured
from kernelwatch_reports.render.formatting import clip, count_of, join_words, one_line

ONE_COMPARISON = "Merge only the shards of one comparison, each once."


def merge(
    parts: Sequence[Comparison], problems: Sequence[str] = (), *, is_whole: bool = True
) -> Comparison:
    """Unless `is_whole`, the result is itself a shard, and need not have measured anything."""
    parts = sorted(parts, key=lambda part: part.shard.index if part.shard else 0)
    # A run that failed before measuring may know neither its commits nor its shard.
    measured = [part for part in parts if part.cases or part.error is None]
    _check_they_belong_together(measured)
    errors = [*problems, *filter(None, map(_error, parts)), *_gaps(parts)]
    first = (measured or parts)[0]
    cases = [case for part in parts for case in part.cases]
    left_out = list(dict.fromkeys(name for part in parts for name in part.left_out))
    inspection = next((part.inspection for part in parts if part.inspection), None)
    is_inspected = first.is_untimed and inspection and inspection.kernels
    if is_whole and not (cases or left_out or errors or first.tests or is_inspected):
        errors.append("No case was measured.")
    warnings = {(w.message, w.remedy): w for part in parts for w in part.warnings}
    if any(_ran_project_code(part) for part in parts):
        warnings.pop((NO_PROJECT_CODE.message, NO_PROJECT_CODE.remedy), None)
    unmeasured, also_missed = _reached_by_none([part for part in parts if part.error is None])
    holding = (part.tests for part in parts if part.tests and part.tests.sizes_held_back)
    # What is not named here is the same in every shard.
    merged = replace(
        first,
        shard=None,
        cases=cases,
        device=merge_devices([part.device for part in (*measured, *parts) if part.device]),
        false_alarm_bound=_bound([part for part in parts if part.cases] or [first]),
        warnings=[*warnings.values(), *_version_warning(measured)],
        strict=any(part.strict for part in parts),
        error=" ".join(dict.fromkeys(errors)) if errors else None,
        left_out=left_out,
        inspection=inspection,
        tests=next(holding, first.tests),
        unmeasured=unmeasured,
        also_missed=[] if is_whole else also_missed,
        started_at=min((part.started_at for part in parts if part.started_at), default=None),
        duration=max((part.duration for part in parts if part.duration is not None), default=None),
    )
    # One shard may hold only cases that do not run, so none of them can tell that all do.
    if is_whole and first.shard:
        refuse_unmeasured(merged)
    return merged


def merge_devices(devices: Sequence[Device]) -> Device | None:
    """A shard may have got no case for the GPU, and measures only the ceilings that it needs."""
    alike = [device for device in devices if device.kind == "gpu"] or devices
    if not alike:
        return None
    return replace(
        alike[0],
        versions=dict(ChainMap(*(device.versions for device in alike))),
        bandwidth_ceiling=next(filter(None, (d.bandwidth_ceiling for d in alike)), None),
        flops_ceilings=dict(ChainMap(*(device.flops_ceilings for device in alike))),
    )


def failed_comparison(error: str, head: str | None) -> Comparison:
    return Comparison(schema=1, base=Revision(), head=Revision(commit=head), cases=[], error=error)


def _reached_by_none(parts: Sequence[Comparison]) -> tuple[list[Unmeasured], list[Unmeasured]]:
    """Those that some shard has named, and the rest."""
    missed = [{(m.file, m.name): m for m in (*p.also_missed, *p.unmeasured)} for p in parts]
    found = missed[0] if missed else {}
    for theirs in missed[1:]:
        common = ((key, _in_common(found[key], theirs[key])) for key in found if key in theirs)
        found = {key: each for key, each in common if each}
    named = {(each.file, each.name) for part in parts for each in part.unmeasured}
    keys = sorted(found, key=lambda key: (key[0], found[key].lines))
    return [found[k] for k in keys if k in named], [found[k] for k in keys if k not in named]


def _in_common(one: Unmeasured, other: Unmeasured) -> Unmeasured | None:
    """A shard that entered a function may still have missed some of its lines."""
    # The further a shard got, the later its kind. Their lines have nothing to do with each other's.
    stages = {"function": 0, "kernel": 0, "removed": 2, "data": 3}
    wider, narrower = sorted((one, other), key=lambda each: stages.get(each.kind, 1))
    if narrower.kind != wider.kind and narrower.kind in ("removed", "data"):
        return narrower
    lines = sorted(set(one.lines) & set(other.lines))
    return replace(narrower, lines=lines) if lines or not one.lines else None


def _check_they_belong_together(parts: Sequence[Comparison]) -> None:
    _check_agreement("base commits", (part.base.commit or "none" for part in parts))
    _check_agreement("head commits", (part.head.commit or "none" for part in parts))
    devices = [part.device for part in parts if part.device]
    for kind in ("gpu", "cpu"):
        _check_agreement("devices", (device.name for device in devices if device.kind == kind))
    _check_agreement(
        "ways of sharding",
        (
            f"{part.shard.total_cases} cases in {part.shard.count}" if part.shard else "unsharded"
            for part in parts
        ),
    )
    indexes = Counter(part.shard.index for part in parts if part.shard)
    if repeated := [index for index, count in indexes.items() if count > 1]:
        raise UserError(f"Shard {repeated[0]} is given twice.", ONE_COMPARISON)
    labels = Counter(label for part in parts for label in {case.label for case in part.cases})
    if shared := [label for label, count in labels.items() if count > 1]:
        raise UserError(f"{_quote(shared[0])} is in more than one file.", ONE_COMPARISON)


def _check_agreement(what: str, values: Iterable[str]) -> None:
    distinct = list(dict.fromkeys(values))
    if len(distinct) > 1:
        examples = join_words([_quote(value) for value in distinct[:2]])
        raise UserError(f"The files have different {what}: {examples}.", ONE_COMPARISON)


def _ran_project_code(part: Comparison) -> bool:
    has_timings = any(case.head and case.head.value is not None for case in part.cases)
    return has_timings and NO_PROJECT_CODE not in part.warnings


def _quote(text: str) -> str:
    return f"'{clip(one_line(text), 200)}'"


def _error(part: Comparison) -> str | None:
    if part.error is None:
        return None
    error = part.error or "It failed without a message."
    return f"Shard {part.shard.index}: {error}" if part.shard and part.shard.count > 1 else error


def _gaps(parts: Sequence[Comparison]) -> list[str]:
    shards = [part.shard for part in parts if part.shard]
    if not shards:
        return []
    count, total = max(s.count for s in shards), max(s.total_cases for s in shards)
    missing = sorted(set(range(1, count + 1)) - {shard.index for shard in shards})
    if missing:
        noun, verb = ("Shard", "is") if len(missing) == 1 else ("Shards", "are")
        return [f"{noun} {join_words(list(map(str, missing)))} of {count} {verb} missing."]
    found = sum(len(part.cases) for part in parts)
    if found < total and all(part.error is None for part in parts):
        return [f"Only {found:,} of {count_of(total, 'case')} have a result."]
    return []


def _bound(parts: Sequence[Comparison]) -> float | None:
    bounds = [part.false_alarm_bound for part in parts if part.false_alarm_bound is not None]
    if len(bounds) < len(parts):
        return None
    # A shard divides the bound among the cases of all shards. Separate runs each spend their own.
    return max(bounds) if all(part.shard for part in parts) else min(1.0, sum(bounds))


def _version_warning(parts: Sequence[Comparison]) -> list[Notice]:
    versions = {item for part in parts if part.device for item in part.device.versions.items()}
    if len(versions) == len(dict(versions)):
        return []
    return [
        Notice(
            message="The shards ran with different software versions; the first one's are shown.",
            remedy="Build all the runners from one image.",
        )
    ]
