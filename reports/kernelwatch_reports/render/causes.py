"""The likeliest cause of a case's change, in a sentence. Names in it stand between backticks."""

from collections import Counter
from dataclasses import dataclass

from kernelwatch_reports.comparison import Case
from kernelwatch_reports.findings import slowdown
from kernelwatch_reports.render.formatting import code, count_of, format_value, join_words
from kernelwatch_reports.render.instructions import Difference, factor
from kernelwatch_reports.render.kernel_changes import KernelChange, KernelChanges
from kernelwatch_reports.render.kernel_names import is_eager

_MAX_NAMES = 4
_MAX_SETTINGS = 3
_MAX_EFFECTS = 2
_SECOND_CAUSE = 0.25  # the share of the change that a second cause needs to be named
# A count that moved by less than this power of the case's factor cannot be what moved it.
_LEAST_POWER = 1 / 3


@dataclass(frozen=True)
class Cause:
    sentence: str  # it starts in lower case, and has no full stop
    key: tuple[str, ...]  # equal for cases whose causes differ only in their figures


def likely_cause(case: Case, kernels: KernelChanges) -> Cause | None:
    if not kernels.changes or case.verdict not in ("slower", "faster"):
        return None
    # Kernels that came and went are one story: a fused kernel gave way to three, say.
    replaced = [change for change in kernels.changes if not (change.base and change.head)]
    kept = [[change] for change in kernels.changes if change.base and change.head]
    groups = sorted(filter(None, [replaced, *kept]), key=lambda group: -kernels.share(group))
    differing = [group for group in groups if group[0].differences]
    if kernels.shows_times:
        named = [group for group in groups[:2] if kernels.share(group) >= _SECOND_CAUSE]
        named = named or groups[:1]
        # A kernel that is itself the same was most likely slowed by one that is not.
        if not any(group[0].differences for group in named):
            named += differing[:1]
    else:
        # Kernels that only went explain no slowdown, and those that only came no gain.
        adds = any(change.head if case.verdict == "slower" else change.base for change in replaced)
        able = [group for group in differing if adds or group is not replaced]
        named = [group for group in able if group is replaced or any(_explanation(case, group[0]))]
        named = named[:2] or able[:1]
    if not differing:
        return _nothing_differs(case, kernels)
    if not named:
        return None
    causes = [_describe(case, kernels, group) for group in named]
    sentence = "; ".join(cause.sentence for cause in causes)
    return Cause(sentence, causes[0].key)


def _nothing_differs(case: Case, kernels: KernelChanges) -> Cause:
    pairs = kernels.changes
    same = ["launches"]
    if all(pair.has_same_code for pair in pairs):
        same.insert(0, "machine code")
    if all(pair.base and pair.base.arguments and pair.kernel.arguments for pair in pairs):
        same.append("arguments")
    unknown = [what for what in ("machine code", "arguments") if what not in same]
    suspects = ", the ".join([*unknown, "data"])
    sentence = f"the {join_words(same)} are the same, so look at the {suspects} or the caches"
    if kernels.shows_times:
        sentence += f"; {code(pairs[0].name)} {_cost(case, kernels, pairs[:1])}"
    if case.measured_because:  # the fingerprints see the data, which the profiler does not
        sentence += f". {case.measured_because.removesuffix('.')}"
    return Cause(sentence, ("nothing", *same))


def _describe(case: Case, kernels: KernelChanges, group: list[KernelChange]) -> Cause:
    change = group[0]
    cost = _cost(case, kernels, group) if kernels.shows_times else ""
    if not (change.base and change.head):
        return _replacement(group, cost)
    names, settings, effects = _explanation(case, change)
    parts = [f"runs {d.words}" for d in names]
    if settings:
        same_code = "the same machine code " * bool(change.has_same_code)
        parts.append(f"runs {same_code}with {join_words([d.words for d in settings])}")
    if effects:
        parts.append(f"has {join_words([d.words for d in effects])}")
    if not change.differences:
        parts.append("is launched as before")
    elif not parts and change.has_same_code is False:
        hint = " whose counts do not explain this, so look at how often its loops run"
        parts.append("has different machine code" + hint * bool(change.kernel.instructions))
    elif not parts:
        hint = ", so look at its machine code" * (change.has_same_code is None)
        parts.append("differs in nothing that explains this" + hint)
    if cost:
        parts.append(cost)
    predicate = ", and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))
    key = (change.name, *(d.words for d in settings), *(d.kind for d in effects))
    return Cause(f"{code(change.name)} {predicate}", key)


def _explanation(case: Case, change: KernelChange) -> tuple[list[Difference], ...]:
    """Its other name, its changed settings, and the effects of the right direction and size."""
    names, settings, grid, block = (
        [each for each in change.differences if each.kind == kind]
        for kind in ("name", "setting", "grid", "block")
    )
    least = factor(slowdown(case) or 1, 1) ** _LEAST_POWER
    is_slower = case.verdict == "slower"
    effects = [d for d in change.differences if d.is_worse == is_slower and d.factor >= least]
    telling = [each for each in effects if not each.follows_tile]
    if names or settings:
        effects = telling or grid
    else:
        # Another grid says more than a few more instructions, and the total more than its parts.
        total = [each for each in effects if each.kind == "instructions"]
        effects = list(dict.fromkeys([*(telling or grid), *effects[:1], *total])) or block
    return names, settings[:_MAX_SETTINGS], effects[:_MAX_EFFECTS]


def _replacement(group: list[KernelChange], cost: str) -> Cause:
    new = [change for change in group if change.head]
    gone = [change for change in group if change.base]
    key = tuple(sorted({f"{change.head is None} {change.name}" for change in group}))
    if not new:
        subject, verb = _kernels(gone, ""), "is" if len(gone) == 1 else "are"
        return Cause(f"{subject} {verb} gone" + (f", which {cost}" if cost else ""), key)
    subject, ending = _kernels(new, "new "), "s" * (len(new) == 1)
    if gone:
        sentence = f"{subject} replace{ending} {_kernels(gone, '')}"
        return Cause(sentence + (f", which {cost}" if cost else ""), key)
    verb, _, amount = cost.partition(" ")
    return Cause(f"{subject} {verb[:-1] or 'run'}{ending} {amount or 'as well'}", key)


def _kernels(changes: list[KernelChange], adjective: str) -> str:
    if all(is_eager(change.kernel.name) for change in changes):
        adjective += "eager "
    if len(changes) == 1:
        name, operator = changes[0].name, changes[0].kernel.operator
        origin = f" from {code(operator)}" if operator and operator != name else ""
        article = "a" if adjective.startswith("new") else "the"
        return f"{article} {adjective}kernel {code(name)}{origin}"
    counts = Counter(change.name for change in changes)
    names = [code(name) + f" ×{count}" * (count > 1) for name, count in counts.items()]
    listed = ", ".join(names[:_MAX_NAMES]) + " and others" * (len(names) > _MAX_NAMES)
    return f"{count_of(len(changes), f'{adjective}kernel')} ({listed})"


def _cost(case: Case, kernels: KernelChanges, group: list[KernelChange]) -> str:
    added, share = sum(change.added_seconds for change in group), kernels.share(group)
    words = f"{'adds' if added > 0 else 'saves'} {format_value(abs(added), 'seconds')}"
    change = "slowdown" if case.verdict == "slower" else "gain"
    if share >= 0.9:
        return f"{words}, {'more than ' * (share > 1.25)}the whole {change}"
    return f"{words}, {share:.0%} of the {change}" if share >= 0.01 else words
