"""What differs between the kernels that base and head launch, and what each adds to the change."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from kernelwatch_reports.comparison import Case, LaunchedKernel
from kernelwatch_reports.render.formatting import (
    NO_VALUE,
    clip,
    code,
    count_of,
    format_value,
    unit_scale,
)
from kernelwatch_reports.render.instructions import (
    LOCAL_ACCESSES,
    Difference,
    amount,
    factor,
    mix_differences,
)
from kernelwatch_reports.render.kernel_names import match_kernels, short_name

KERNEL_HEADINGS = ("Base", "Head", "Change", "Share")

_SETTING_START = re.compile(r"(?:[,;] |\()(?=[A-Za-z_]\w*=)")
_MAX_CONFIG_LENGTH = 8000
_MAX_SETTINGS = 12
_BRIEF_DIFFERENCES = 7
# A kernel that is the same on both sides gets a row if it has this share of the change.
_NOTABLE_SHARE = 0.1


@dataclass(frozen=True)
class KernelChange:
    """One kernel on both sides, or on the only side that launches it."""

    base: LaunchedKernel | None
    head: LaunchedKernel | None

    @property
    def kernel(self) -> LaunchedKernel:
        kernel = self.head or self.base
        assert kernel is not None
        return kernel

    @cached_property
    def name(self) -> str:
        return short_name(self.kernel.name)

    @property
    def signatures(self) -> list[str]:
        """The full names that the short one stands for, base's first."""
        names = dict.fromkeys(side.name for side in (self.base, self.head) if side)
        return [] if list(names) == [self.name] else list(names)

    @property
    def added_seconds(self) -> float:
        return _seconds([self.head]) - _seconds([self.base])

    @property
    def has_same_code(self) -> bool | None:
        if not (self.base and self.head and self.base.code_hash and self.head.code_hash):
            return None
        return self.base.code_hash == self.head.code_hash

    @cached_property
    def differences(self) -> list[Difference]:
        """Likeliest cause first."""
        if self.base and self.head:
            return list(_differences(self.base, self.head))
        words = "new" if self.head else "gone"
        if self.kernel.launches != 1:
            words += f", {self.kernel.launches:,} launches"
        if self.kernel.operator and self.kernel.operator != self.name:
            words += f", from {code(self.kernel.operator)}"
        return [Difference("presence", words, self.head is not None)]

    def words(self, *, brief: bool) -> list[str]:
        """In brief, the counts that any edit moves give way to the rest."""
        room = _BRIEF_DIFFERENCES if brief else len(self.differences)
        ranked = sorted(self.differences, key=lambda d: d.follows_tile and d.kind != "instructions")
        kept = set(ranked[:room])
        words = [each.words for each in self.differences if each in kept]
        return words + [f"and {len(ranked) - room:,} more"] * (len(ranked) > room) or [
            "no difference"
        ]


@dataclass(frozen=True)
class KernelRow:
    name: str
    change: KernelChange | None  # None in the rows that sum others up
    figures: list[str]  # under KERNEL_HEADINGS; empty where times are not shown
    differences: list[str]


@dataclass(frozen=True)
class KernelChanges:
    """All kernels of one case, ordered by their share of its change."""

    changes: list[KernelChange]
    # The profiler's times are of single calls. They are used only where they bear out the case's.
    is_timed: bool
    is_unmoved: bool = False  # the case's own figure did not change

    @cached_property
    def added_seconds(self) -> float:
        return sum(change.added_seconds for change in self.changes)

    @property
    def shows_times(self) -> bool:
        """A lone kernel's time is the case's own, which was measured better."""
        return self.is_timed and len(self.changes) > 1

    @property
    def caveat(self) -> str:
        if self.is_unmoved:
            return (
                "These are one ordinary call's launches. The timed GPU work took as long as before."
            )
        if self.is_timed or len(self.changes) < 2:
            return ""
        return "The profiler's times for single calls do not bear the result out, and are left out."

    def share(self, changes: Sequence[KernelChange]) -> float:
        added = sum(change.added_seconds for change in changes)
        return added / self.added_seconds if self.is_timed else 0.0

    def rows(self, limit: int, *, brief: bool = True) -> list[KernelRow]:
        """At most `limit` kernels that differ, then the others together, then the total."""
        notable = [
            change
            for change in self.changes
            if change.differences or abs(self.share([change])) >= _NOTABLE_SHARE
        ][:limit]
        if not notable or not (self.shows_times or notable[0].differences):
            return []
        shown = set(map(id, notable))
        others = [change for change in self.changes if id(change) not in shown]
        if len(others) == 1:
            notable, others = [c for c in self.changes if id(c) in shown or c is others[0]], []
        rows = [KernelRow(c.name, c, self._figures([c]), c.words(brief=brief)) for c in notable]
        if others:
            differing = sum(bool(change.differences) for change in others)
            words = f"{differing:,} changed" if differing else "no difference"
            name = count_of(len(others), "other kernel")
            rows.append(KernelRow(name, None, self._figures(others), [words]))
        if self.shows_times:
            rows.append(KernelRow("Total", None, self._figures(self.changes), []))
        return rows

    @cached_property
    def _scale(self) -> tuple[float, str]:
        """One unit for all the figures, in which the whole change has at least two digits."""
        return unit_scale(max(abs(self.added_seconds), 1e-6), "seconds")

    def _figures(self, changes: Sequence[KernelChange]) -> list[str]:
        if not self.shows_times:
            return []
        base, head = _seconds([c.base for c in changes]), _seconds([c.head for c in changes])
        size, symbol = self._scale
        return [
            *(f"{time / size:,.1f} {symbol}" if time else NO_VALUE for time in (base, head)),
            f"{round((head - base) / size, 1) + 0.0:+,.1f} {symbol}",
            f"{round(100 * self.share(changes)):,}%",
        ]


def kernel_changes(case: Case) -> KernelChanges:
    """Empty unless both sides were profiled: one side's kernels alone would all look new."""
    if not (case.base and case.head and case.base.kernels and case.head.kernels):
        return KernelChanges([], is_timed=False)
    base, head = case.base.kernels, case.head.kernels
    changes = [
        KernelChange(None if old is None else base[old], None if new is None else head[new])
        for old, new in match_kernels(base, head)
    ]
    added = _seconds(head) - _seconds(base)
    measured = (case.head.value or 0) - (case.base.value or 0)
    is_timed = (
        case.verdict in ("slower", "faster")
        and case.unit in (None, "seconds")
        and all(0 < (kernel.seconds or 0) < 1e6 for kernel in (*base, *head))
        and abs(measured) > 1e-12
        and 0.5 <= added / measured <= 2
    )
    if is_timed:
        changes.sort(key=lambda change: -change.added_seconds / added)
    else:
        changes.sort(key=lambda change: not change.differences)
    return KernelChanges(changes, is_timed, is_unmoved=case.verdict == "unchanged")


def _seconds(kernels: Sequence[LaunchedKernel | None]) -> float:
    return sum(kernel.seconds or 0.0 for kernel in kernels if kernel)


def _differences(base: LaunchedKernel, head: LaunchedKernel) -> Iterator[Difference]:
    if (former := short_name(base.name)) != short_name(head.name):
        yield Difference("name", f"in place of {code(former)}")
    if base.launches != head.launches:
        words = f"{'more' if head.launches > base.launches else 'fewer'} launches"
        words += f" ({base.launches:,} → {head.launches:,})"
        yield Difference(
            "launches",
            words,
            head.launches > base.launches,
            factor=factor(base.launches, head.launches),
        )
    yield from _setting_differences(base, head)
    spills = list(_spill_difference(base.spills, head.spills))
    mix = mix_differences(base.instructions, head.instructions)
    yield from spills
    yield from (d for d in mix if not (spills and d.kind == LOCAL_ACCESSES))
    yield from _occupancy_difference(base, head)
    yield from _resource_differences(base, head)
    if base.code_hash and head.code_hash and base.code_hash != head.code_hash and not mix:
        same_mix = " with much the same mix of instructions" * bool(head.instructions)
        yield Difference("code", f"different machine code{same_mix}")


def _setting_differences(base: LaunchedKernel, head: LaunchedKernel) -> Iterator[Difference]:
    """Triton turns an argument of 1 into a constant, so the two kinds are compared as one."""
    old: dict[str, str] = {}
    new: dict[str, str] = {}
    if base.config and head.config:
        old, new = _parse_config(base.config), _parse_config(head.config)
    # Two different kernels' arguments have nothing to do with each other.
    if base.arguments and head.arguments and short_name(base.name) == short_name(head.name):
        # What a side lacks may only be unknown, as a pointer that was passed as an address is.
        known = (old | base.arguments).keys() & (new | head.arguments).keys()
        for settings, arguments in ((old, base.arguments), (new, head.arguments)):
            settings.update({name: value for name, value in arguments.items() if name in known})
    names = [name for name in old | new if old.get(name) != new.get(name)]
    for name in names[:_MAX_SETTINGS]:
        before, after = (side.get(name, "unset").split("; ") for side in (old, new))
        yield _value_difference(clip(name, 40), before, after, base.launches != head.launches)
    if len(names) > _MAX_SETTINGS:
        yield Difference("setting", count_of(len(names) - _MAX_SETTINGS, "more argument"))


def _value_difference(name: str, old: list[str], new: list[str], recounted: bool) -> Difference:
    """A kernel that a call launches several times has a value for each, and most stay the same."""

    def listed(values: Iterable[str]) -> str:
        return clip("; ".join(values), 60)

    both = set(old) & set(new)
    gone, came = (listed(value for value in side if value not in both) for side in (old, new))
    if gone and came:
        colon = ":" * (" " in name)  # or "argument 2" would run into its value
        return Difference("setting", code(f"{name}{colon} {gone} → {came}"))
    if not (gone or came):
        return Difference("setting", f"{code(name)} in another order")
    # A value that comes or goes with a launch is part of that, and no cause of its own.
    value = code(f"{name} = {came or gone}")
    words = f"{value} in some launches" if came else f"no more {value}"
    return Difference("values" if recounted else "setting", words)


def _parse_config(config: str) -> dict[str, str]:
    """The fields of a named tuple, such as `tile=Tile(m=64, n=128)`, become settings too."""
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for setting in _SETTING_START.split(config[:_MAX_CONFIG_LENGTH]):
        name, _, value = setting.partition("=")
        unopened = max(0, value.count(")") - value.count("("))
        values[name][value[: len(value) - unopened]] = None
    return {name: "; ".join(seen) for name, seen in values.items()}


def _spill_difference(old: int | None, new: int | None) -> Iterator[Difference]:
    if old is not None and new is not None and old != new:
        words = f"{amount(old, new)} spills ({old:,} → {new:,} registers)"
        yield Difference("spills", words, new > old)


def _occupancy_difference(base: LaunchedKernel, head: LaunchedKernel) -> Iterator[Difference]:
    old, new = base.occupancy or 0, head.occupancy or 0
    if 0 < old <= 1 and 0 < new <= 1 and not math.isclose(old, new):
        limit = f", limited by {head.occupancy_limit}" if head.occupancy_limit and new < old else ""
        words = f"{'lower' if new < old else 'higher'} occupancy ({old:.0%} → {new:.0%}{limit})"
        yield Difference("occupancy", words, new < old, factor=factor(old, new))


def _resource_differences(base: LaunchedKernel, head: LaunchedKernel) -> Iterator[Difference]:
    for kind, olds, news, words in (
        ("grid", base.grid, head.grid, ("fewer blocks", "another grid", "more blocks")),
        ("block", base.block, head.block, ("smaller blocks", "other blocks", "larger blocks")),
    ):
        if olds and news and olds != news:
            old, new = math.prod(olds[:3]), math.prod(news[:3])
            sizes = f"{_dimensions(olds)} → {_dimensions(news)}{' threads' * (kind == 'block')}"
            yield Difference(kind, f"{words[(new >= old) + (new > old)]} ({sizes})")
    if base.registers and head.registers and base.registers != head.registers:
        more = amount(base.registers, head.registers)
        yield Difference("registers", f"{more} registers ({base.registers} → {head.registers})")
    before, after = base.shared_memory, head.shared_memory
    if before is not None and after is not None and 0 < abs(after - before) < 2**40 > abs(after):
        sizes = f"{format_value(before, 'bytes')} → {format_value(after, 'bytes')}"
        yield Difference(
            "shared", f"{'more' if after > before else 'less'} shared memory ({sizes})"
        )


def _dimensions(sizes: list[int] | None) -> str:
    return "×".join(map(str, (sizes or [])[:3])).removesuffix("×1").removesuffix("×1")
