"""One commit against itself: what this runner can and cannot tell."""

from dataclasses import replace

from kernelwatch.config import Config
from kernelwatch.jobs.comparing import compare_and_keep_trials
from kernelwatch.jobs.judging import Judge
from kernelwatch.measuring.options import RunOptions
from kernelwatch.stats.sensitivity import process_spread, smallest_detectable_change
from kernelwatch_reports.calibration import CaseNoise
from kernelwatch_reports.comparison import Comparison

# Two waves give at least 16 processes, which fix a spread to within about a fifth.
_WAVES = 2


def calibrate_revision(
    config: Config, commit: str | None, options: RunOptions
) -> tuple[Comparison, list[CaseNoise]]:
    options = replace(options, min_waves=_WAVES, baselines=False, explain=False)
    comparison, trials = compare_and_keep_trials(config, commit, commit, options)
    plan = Judge.for_cases(config.settings, options, len(trials)).plan
    noises = []
    for trial, case in zip(trials, comparison.cases, strict=True):
        spread = process_spread(*(arm.medians() for arm in trial.arms))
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
