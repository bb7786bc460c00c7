"""From a kernel's pairs of builds to what a report says of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from kernelwatch.inspecting.evidence import Compiled, KernelName, Launch, Outcome
from kernelwatch.machine_code.tools import Unreadable
from kernelwatch.runner.execute.code_changes import CodeChanges, Kernel
from kernelwatch.runner.inspection.pairs import Pair
from kernelwatch_reports.comparison import CodeVerdict, Failure, InspectedKernel, LaunchedKernel
from kernelwatch_reports.render.formatting import code
from kernelwatch_reports.render.inspection import harms_between

Builds = Mapping[str, Compiled]
Broken = tuple[str, Outcome]  # a case in which the kernel failed on head alone


def conclude(
    kernel: KernelName,
    architecture: str,
    pairs: Sequence[Pair],
    builds: Builds,
    broken: Broken | None,
    diffs: CodeChanges,
) -> InspectedKernel:
    result = InspectedKernel(
        file=kernel[0], name=kernel[1], architecture=architecture, verdict="same"
    )
    doubtful = [pair for pair in pairs if pair.needs_compiling]
    compiled = [p for p in doubtful if all(key in builds for key in p.keys if key)]
    changed = [pair for pair in compiled if len({_code(key, builds) for key in pair.keys}) > 1]
    result.builds = len({pair.head.key for pair in pairs if pair.head})
    result.uncompiled = len({p.keys[1] for p in doubtful} - {p.keys[1] for p in compiled})
    harms = {pair: dict(_harms(pair, builds)) for pair in changed}
    if shown := max(changed, key=lambda pair: len(harms[pair]), default=None):
        result.case, result.base, result.head = shown.case, *_sides(shown, builds)
        old, new = (builds.get(key or "", Compiled()).build for key in shown.keys)
        if result.base and result.head and old and new:
            result.head.code_diffs = diffs_between(diffs, result, [old], [new])
    elif known := [p for p in pairs if p.head and p.head.key in builds]:
        needs = {p: builds[p.launch.key].facts for p in known}
        most = max(known, key=lambda p: [needs[p].get(name, 0) for name in ("spills", "registers")])
        result.case, result.head = most.case, _described(most.launch, builds[most.launch.key])
        result.head.instructions = {}  # which only some earlier runs would have counted
    worst: dict[str, str] = {}
    for pair in sorted(harms, key=lambda pair: pair is not shown):
        worst |= {kind: words for kind, words in harms[pair].items() if kind not in worst}
    more_work = [pair.more_work for pair in pairs if pair.more_work]
    result.harms = [*worst.values(), *_new_constants(pairs), *more_work[:1]]
    result.verdict = _verdict(result, pairs, is_changed=bool(changed))
    if broken:
        result.verdict, result.case = "broken", broken[0]
        result.failure = Failure(message=broken[1].error or "", details=broken[1].details)
    return result


def diffs_between(diffs: CodeChanges, kernel: InspectedKernel, *builds: object) -> dict[str, str]:
    sides: list[Kernel] = [
        {"name": kernel.name, "code_hash": side and side.code_hash, "builds": each}
        for side, each in zip((kernel.base, kernel.head), builds, strict=True)
    ]
    if problems := diffs.describe(sides[:1], sides[1:]):
        raise Unreadable(problems[0])
    return dict(sides[1].get("code_diffs", {}))


def _verdict(result: InspectedKernel, pairs: Sequence[Pair], *, is_changed: bool) -> CodeVerdict:
    if not any(pair.head for pair in pairs):
        return "removed"
    if not any(pair.base for pair in pairs):
        return "added"
    kept = {key for pair in pairs if pair.head for key in pair.keys}
    if is_changed or result.harms or any(pair.keys[0] not in kept for pair in pairs if pair.base):
        return "changed"
    return "unknown" if result.uncompiled else "same"


def _code(key: str | None, builds: Builds) -> object:
    """With what it is launched with, which is not in its instructions."""
    build = builds[key] if key else Compiled()
    return build.error, *(str(build.facts.get(n)) for n in ("code_hash", "shared_memory", "block"))


def _sides(pair: Pair, builds: Builds) -> list[LaunchedKernel | None]:
    return [_described(each, builds[each.key]) if each else None for each in (pair.base, pair.head)]


def _described(launch: Launch, build: Compiled) -> LaunchedKernel:
    config = ", ".join(f"{name}={value}" for name, value in launch.constants.items())
    return LaunchedKernel(
        name=launch.kernel[1],
        config=config,
        arguments=launch.arguments,
        grid=launch.grid,
        **build.facts,
    )


def _harms(pair: Pair, builds: Builds) -> Iterator[tuple[str, str]]:
    """A tuner need not choose a config that was added, so that one harms nothing."""
    base, head = _sides(pair, builds)
    was, error = (builds[key].error if key else None for key in pair.keys)
    if error and not (was or pair.is_extra):
        yield "failure", f"a build that cannot be used ({error})"
    elif head and not (pair.is_extra or error or was):
        yield from harms_between(base, head)


def _new_constants(pairs: Sequence[Pair]) -> Iterator[str]:
    names = {
        name: None
        for pair in pairs
        if pair.base and pair.head
        for name, value in pair.head.constants.items()
        if value.isdecimal() and pair.base.types.get(name, "")[:1] in ("i", "u")
    }
    for name in names:
        yield f"{code(name)} became a compile-time constant, so each value costs a compile"
