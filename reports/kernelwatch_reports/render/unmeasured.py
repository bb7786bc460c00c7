"""The changes that no case reached, in words. All of it is plain text."""

from itertools import groupby

from kernelwatch_reports.comparison import Comparison, Unmeasured

REMEDY = (
    "Add a benchmark that reaches each, or give a file that cannot affect speed an empty list in "
    "the setting paths."
)
_REASONS = {
    "function": "No case that was compared ran it.",
    "branch": "No case ran these lines.",
    "kernel": "No case that was compared launched this kernel.",
    "compiled_out": "Every build that was measured compiled these lines out.",
    "removed": "These lines of base's were removed or changed, and no case ran them there.",
    "constant": "No case ran any code that uses it.",
    "native": "Nothing shows that it changed any case's machine code.",
    "data": "Nothing shows that a case read each entry that changed.",
    "setting": "It holds for the whole process, and so for code that no case runs.",
    "pin": "The sides did not run these versions, as they would with --base-with and --head-with.",
}
_MOST_RANGES = 6


def title(comparison: Comparison) -> str:
    return f"Changed, but not measured ({len(comparison.unmeasured):,})"


def place(change: Unmeasured) -> str:
    """Such as "ops/rope.py:12-14,20"."""
    runs = groupby(enumerate(sorted(set(change.lines))), lambda pair: pair[1] - pair[0])
    spans = [[line for _, line in run] for _, run in runs]
    ranges = [f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans]
    shown = [*ranges[:_MOST_RANGES], *["…"][: len(ranges) > _MOST_RANGES]]
    return f"{change.file}:{','.join(shown)}" if shown else change.file


def reason(change: Unmeasured) -> str:
    return _REASONS.get(change.kind, "No case reached it.")
