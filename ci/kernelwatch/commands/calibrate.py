"""`calibrate`: one commit against itself: what this runner can and cannot tell."""

from dataclasses import replace

from kernelwatch.config import Config
from kernelwatch.runner.comparison import compare_revisions
from kernelwatch.runner.decide.policy import Policy
from kernelwatch.runner.options import RunOptions
from kernelwatch.verdicts.sensitivity import process_spread, smallest_detectable_change
from kernelwatch_reports.comparison import Comparison
from kernelwatch_reports.render.calibration import CaseNoise

# Two waves give at least 16 processes, which fix a spread to within about a fifth.
_WAVES = 2


def calibrate_revision(
    config: Config, commit: str | None, options: RunOptions
) -> tuple[Comparison, list[CaseNoise]]:
    options = replace(options, min_waves=_WAVES, measure_all=True, baselines=False, explain=False)
    compared = compare_revisions(config, commit, commit, options)
    comparison, noises = compared.comparison, []
    plan = Policy.for_comparison(config.settings, options, len(compared.states)).plan
    for state, case in zip(compared.states, comparison.cases, strict=False):
        spread = process_spread(*(side.medians() for side in state.sides))
        if spread is not None and case.threshold is not None and case.head is not None:
            noises.append(
                CaseNoise(
                    label=case.label,
                    value=case.head.value,
                    unit=case.unit,
                    spread=spread,
                    threshold=case.threshold,
                    detectable=smallest_detectable_change(spread, case.threshold, plan),
                )
            )
    return comparison, noises
