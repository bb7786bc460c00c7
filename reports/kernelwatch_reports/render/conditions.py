"""How a comparison was measured, and so how far it can be trusted. All of it is plain text."""

from kernelwatch_reports.comparison import ChosenTests, Comparison, Device, Revision
from kernelwatch_reports.render.formatting import (
    count_of,
    format_duration,
    format_value,
    join_words,
)

CPU_NOTICE = "This run timed the CPU: it says nothing about speed on a GPU."


def timed_the_cpu(comparison: Comparison) -> bool:
    return comparison.device is not None and comparison.device.kind == "cpu"


def head_name(comparison: Comparison) -> str:
    """Such as "main (3d3c42e5)", "3d3c42e5" or "working tree"."""
    failed_early = comparison.error is not None and not comparison.cases
    return _name(comparison.head, "unknown" if failed_early else "working tree")


def base_name(comparison: Comparison) -> str:
    return _name(comparison.base, "unknown")


def base_role(comparison: Comparison) -> str:
    """Only a side-by-side run has a false-alarm bound, and only a commit is a merge base."""
    is_paired = comparison.false_alarm_bound is not None or comparison.is_untimed
    is_paired &= not comparison.exact
    return "merge base" if is_paired and comparison.base.commit else "base"


def _name(revision: Revision, fallback: str) -> str:
    commit, label = revision.commit, revision.label
    if not commit:
        return label or fallback
    return f"{label} ({commit[:8]})" if label and not commit.startswith(label) else commit[:8]


def ceilings_note(device: Device) -> list[str]:
    ceilings = [
        f"{format_value(rate, 'FLOP/s')} in {math}" for math, rate in device.flops_ceilings.items()
    ]
    if device.bandwidth_ceiling:
        ceilings.insert(0, format_value(device.bandwidth_ceiling, "B/s"))
    return [f"Measured ceilings: {', '.join(ceilings)}."] if ceilings else []


def device_details(device: Device) -> list[str]:
    versions = ", ".join(f"{name} {version}" for name, version in device.versions.items())
    return ceilings_note(device) + [f"Versions: {versions}."] * bool(versions)


def version_changes(old: dict[str, str], new: dict[str, str]) -> list[str]:
    both = sorted(old.keys() & new.keys())
    return [f"{name} {old[name]} → {new[name]}" for name in both if old[name] != new[name]]


def method_notes(comparison: Comparison) -> list[str]:
    """Sentences that hold no text from the document."""
    bound = comparison.false_alarm_bound
    notes = [
        "These results carry no false-alarm bound."
        if bound is None
        else f"False-alarm bound: identical code gets any case called slower in at most "
        f"{bound * 100:.3g}% of comparisons."
    ] * (not comparison.is_untimed)
    thresholds = sorted({case.threshold for case in comparison.cases if case.threshold})
    if thresholds:
        percents = [f"{threshold * 100:.3g}%" for threshold in thresholds]
        if len(percents) > 3:
            percents = [f"{percents[0]} to {percents[-1]}"]
        notes.append(f"Threshold{'s' if len(thresholds) > 1 else ''}: {join_words(percents)}.")
    if any(
        case.peer is not None and case.timer in ("graph", "events") for case in comparison.cases
    ):
        notes.append("A script's times are the GPU's alone, so they can be lower than do_bench's.")
    if unreached := sum(case.unreached for case in comparison.cases):
        notes.append(
            f"{count_of(unreached, 'case')} did not run, as their traces on base show that the "
            "change cannot reach them; --measure-all runs them."
        )
    if comparison.tests:
        notes += _choice_notes(comparison.tests)
    if comparison.strict:
        notes.append("Strict: an inconclusive case fails the comparison.")
    if comparison.shard and comparison.shard.count > 1:
        notes.append(f"This is only shard {comparison.shard.index} of {comparison.shard.count}.")
    if comparison.duration is not None:
        notes.append(f"It took {format_duration(comparison.duration)}.")
    return notes


def _choice_notes(tests: ChosenTests) -> list[str]:
    counts = [
        (tests.unaffected, "test", " that earlier runs showed not to reach the change"),
        (tests.tests_left, "test", " for lack of time"),
        (tests.files_left, "test file", " for lack of time"),
        (tests.held_back, "call", " of other builds, as these block already"),
        (tests.builds_left, "further build", " of a kernel"),
    ]
    left = [count_of(count, noun) + why for count, noun, why in counts if count]
    left += ["the search of other sizes, as a call blocks already"] * tests.sizes_held_back
    ran = (
        f"{count_of(tests.ran, 'test')} ran, and made {count_of(tests.reaching, 'call')} that "
        f"reached the change. Its lines and builds are covered by {tests.chosen:,} of them."
    )
    if not tests.reaching:
        ran = f"{count_of(tests.ran, 'test')} ran, and made no call that reached the change."
    notes = [ran if tests.ran else "No test had to run."]
    return [*notes, f"Left: {join_words(left)}."] if left else notes


def left_out_title(comparison: Comparison) -> str:
    count = count_of(len(comparison.left_out), "benchmark")
    return f"Not measured: {count} that the changed paths cannot affect"
