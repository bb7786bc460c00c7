"""`calibrate`: one commit against itself: what this runner can and cannot tell."""

from dataclasses import replace
from pathlib import Path

from kernelwatch.config import Config
from kernelwatch.formats.reports import check_writable
from kernelwatch.runner.comparison import Interrupted, compare_revisions
from kernelwatch.runner.decide.policy import Policy
from kernelwatch.runner.options import RunOptions
from kernelwatch.verdicts.sensitivity import process_spread, smallest_detectable_change
from kernelwatch_reports.comparison import Comparison
from kernelwatch_reports.render.formatting import aligned, format_value, one_line

# Two waves give at least 16 processes, which fix a spread to within about a fifth.
_WAVES = 2
_LEGEND = (
    "Noise is the standard deviation between processes. The smallest detectable change is the "
    "slowdown that a comparison of these cases would catch 95 times in 100."
)


def calibrate_revision(
    config: Config, revision: str | None, options: RunOptions, out: Path
) -> Comparison:
    """Prints each case's noise, the noisiest first."""
    commit = config.repository.resolve(revision) if revision else None
    check_writable(out)
    options = replace(options, min_waves=_WAVES, measure_all=True, baselines=False, explain=False)
    try:
        compared = compare_revisions(config, commit, commit, options)
    except Interrupted as interruption:
        return interruption.comparison
    plan = Policy.for_comparison(config.settings, options, len(compared.states)).plan
    rows = {}
    for state, case in zip(compared.states, compared.comparison.cases, strict=False):
        spread = process_spread(*(side.medians() for side in state.sides))
        if spread is not None and case.threshold is not None and case.head is not None:
            detectable = smallest_detectable_change(spread, case.threshold, plan)
            row = (
                one_line(case.label),
                format_value(case.head.value, case.unit),
                f"{spread:.2%}",
                f"{case.threshold:.1%}",
                f"{detectable:.1%}" if detectable else "any",
            )
            rows[row] = detectable
    if rows:
        headings = ("Case", "Value", "Noise", "Threshold", "Smallest detectable change")
        table = aligned([headings, *sorted(rows, key=lambda row: -rows[row])], "<>>>>")
        print(f"{table}\n\n{_LEGEND}\n")
    return compared.comparison
