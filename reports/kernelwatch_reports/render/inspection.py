"""The compiled kernels' part of a report, in words. Backticks mark code, and nothing else does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Astray, InspectedKernel, Inspection, LaunchedKernel
from kernelwatch_reports.findings import Harm, Kind
from kernelwatch_reports.render.formatting import clip, code, count_of, format_value, join_words
from kernelwatch_reports.render.instructions import Difference
from kernelwatch_reports.render.kernel_changes import KernelChange
from kernelwatch_reports.render.kernel_names import short_name
from kernelwatch_reports.render.summary import Tone

_NO_TIMES = "Compiled code predicts no time: only a GPU can say whether a change is slower."
_ASTRAY = "Went astray with no GPU, so other kernels may be missing"
_TITLES = {
    Kind.CODE_BROKEN: "Does not compile or fit on head",
    Kind.CODE_WORSE: "Likely harms in the compiled code",
    Kind.CODE_GONE: "No longer launched",
    Kind.CODE_UNCOMPILED: "Compared only in part",
    Kind.CODE_CHANGED: "Other code, with no harm seen",
    Kind.CODE_NEW: "New kernels",
    Kind.CODE_SAME: "The same code",
}
_LESS_OCCUPANCY, _MORE_SPILLS = 0.7, 1.25
_MOST_WORDS = 4
_RESOURCES = ("spills", "registers", "occupancy", "shared")
_SIDES = {"base": ", on base alone", "head": ", on head alone"}


def harms_between(base: LaunchedKernel | None, head: LaunchedKernel) -> Iterator[tuple[str, str]]:
    """Each kind of difference that an engineer would take for a harm, with its words."""
    if base is None:
        yield from [("spills", f"spills ({head.spills:,} registers)")] if head.spills else ()
        return
    is_slight = {
        "occupancy": (head.occupancy or 0) > _LESS_OCCUPANCY * (base.occupancy or 0),
        "spills": (head.spills or 0) < _MORE_SPILLS * (base.spills or 0),
    }
    for each in KernelChange(base, head).differences:
        if each.is_worse and not (each.follows_tile or is_slight.get(each.kind)):
            yield each.kind, each.words


def _listed(architectures: Iterable[str]) -> str:
    return code(clip(", ".join(architectures), 200))


def _rank(difference: Difference) -> int:
    """What it needs of the GPU, then what it was given, and then its instructions."""
    return 0 if difference.kind in _RESOURCES else 1 + difference.follows_tile


@dataclass(frozen=True)
class Entry:
    """A kernel on the architectures of which the same is said."""

    kernels: list[InspectedKernel]

    @property
    def kernel(self) -> InspectedKernel:
        return self.kernels[0]

    @property
    def name(self) -> str:
        return clip(short_name(self.kernel.name), 200)

    @property
    def architectures(self) -> str:
        return _listed(kernel.architecture for kernel in self.kernels)

    @cached_property
    def change(self) -> KernelChange | None:
        base, head = self.kernel.base, self.kernel.head
        return KernelChange(base, head) if base and head else None

    @property
    def sentence(self) -> str:
        return f"{code(self.name)} on {self.architectures}{': ' * bool(self.words)}{self.words}"

    @cached_property
    def words(self) -> str:
        kernel = self.kernel
        if kernel.failure:
            return clip(kernel.failure.message, 400)
        others = sorted(self.change.differences if self.change else [], key=_rank)
        said = [*kernel.harms, *(each.words for each in others if each.words not in kernel.harms)]
        said = said[: max(len(kernel.harms), _MOST_WORDS)]
        if kernel.verdict == "changed" and not said:
            said = ["a build that fails on one side" if self.change else "fewer builds"]
        if not self.change and (new := kernel.head) and new.registers:
            said += [f"{new.spills:,} spills"] if new.spills and not kernel.harms else []
            shared = format_value(new.shared_memory or 0, "bytes")
            said.append(f"{new.registers} registers and {shared} of shared memory")
        if kernel.uncompiled:
            said.append(f"{kernel.uncompiled:,} of {kernel.builds:,} builds were not compiled")
        elif kernel.verdict == "unknown":
            said.append("every case that launches it went astray")
        return clip("; ".join(said), 1200)


@dataclass(frozen=True)
class Stray:
    astray: Astray

    @property
    def sentence(self) -> str:
        astray = self.astray
        more = f" and {len(astray.cases) - 1:,} more" if astray.cases[1:] else ""
        cases = f"{code(clip(astray.cases[0], 200))}{more} on " if astray.cases else "On "
        where = _listed(astray.architectures) + _SIDES.get(astray.side, "")
        return f"{cases}{where}: {clip(astray.reason, 500)}"


@dataclass(frozen=True)
class Group:
    title: str
    tone: Tone
    folded: bool
    entries: Sequence[Entry | Stray]


def groups(inspection: Inspection | None) -> list[Group]:
    """Worst first."""
    alike: dict[Kind, dict[object, list[InspectedKernel]]] = defaultdict(lambda: defaultdict(list))
    for kernel in inspection.kernels if inspection else ():
        has_diffs = bool(kernel.head and kernel.head.code_diffs)
        said = kernel.file, kernel.name, Entry([kernel]).words, has_diffs and kernel.architecture
        alike[findings.kind_of_code(kernel)][said].append(kernel)
    found = [
        Group(
            f"{title} ({len({(k[0].file, k[0].name) for k in alike[kind].values()}):,})",
            "bad" if kind.harm is Harm.FAILURE else "doubt" if kind.harm else "plain",
            kind is Kind.CODE_SAME,
            list(map(Entry, alike[kind].values())),
        )
        for kind, title in _TITLES.items()
        if kind in alike
    ]
    if inspection and inspection.astray:
        found.append(Group(_ASTRAY, "doubt", False, list(map(Stray, inspection.astray))))
    return sorted(found, key=lambda group: group.tone == "plain")


def notes(inspection: Inspection | None) -> list[str]:
    if not (inspection and inspection.kernels):
        return []
    old, new = inspection.base_versions, inspection.head_versions
    versions = [
        f"{name} {new[name]}" + (f" (base: {old[name]})" * (old[name] != new[name]))
        for name in sorted(new.keys() & old.keys())
    ]
    under = f", under {join_words(versions)}" if versions else ""
    said = [clip(f"Kernels were compared for {_listed(inspection.architectures)}{under}.", 400)]
    counts = {"build": sum(k.uncompiled for k in inspection.kernels), "test": inspection.tests_left}
    counts["file"] = inspection.files_left * (not inspection.covered)
    if missing := [count_of(count, noun) for noun, count in counts.items() if count]:
        said.append(f"The time ran out with {join_words(missing)} left: raise --budget.")
    if left := inspection.files_left * inspection.covered:
        files = count_of(left, "other file")
        said.append(f"The change was reached, and the time ran out with {files} left.")
    if inspection.unrelated:
        cases = count_of(inspection.unrelated, "case")
        said.append(f"In files that reach no change, {cases} went astray on both sides.")
    return [*said, _NO_TIMES]
