import numpy as np
import pytest

from kernelwatch.verdicts.plan import Plan
from kernelwatch.verdicts.sensitivity import process_spread, smallest_detectable_change
from support import noise

GPU_NOISES = [noise.recorded, noise.drift, noise.slow_starts, noise.outliers, noise.two_humps]
HOSTILE_NOISES = [noise.wild, noise.slow_first_half, noise.coin]


def verdicts(source, cases, count, **options):
    rng, plan = np.random.default_rng(cases), Plan.for_comparison(cases)
    return [noise.judge_case(rng, source, plan, **options).verdict for _ in range(count)]


def share_of_alarms(source, cases, pull_requests):
    found = np.reshape(verdicts(source, cases, cases * pull_requests), (pull_requests, cases))
    return (found == "slower").any(axis=1).mean()


@pytest.mark.parametrize("source", HOSTILE_NOISES)
def test_the_bound_holds_under_noise_that_is_far_wider_than_the_threshold(source):
    # Here the rank test alone holds the bound. One case a pull request spends all of the bound
    # on each simulated case, which shows the rate most sharply for the time taken.
    assert share_of_alarms(source, cases=1, pull_requests=2500) <= 0.01


def test_the_bound_holds_when_fingerprints_leave_one_case_and_its_first_wave_can_decide():
    plan = Plan.for_comparison(100).for_share(1 / 100).decisive_at_once(8)
    assert plan.waves == (6, 8, 8, 8)
    assert plan.significance == pytest.approx(Plan.for_comparison(1).significance)
    rng = np.random.default_rng(0)
    found = [noise.judge_case(rng, noise.wild, plan).verdict for _ in range(2500)]
    assert found.count("slower") / len(found) <= 0.01


@pytest.mark.parametrize("source", GPU_NOISES)
def test_identical_code_raises_an_alarm_in_at_most_one_small_pull_request_in_100(source):
    assert share_of_alarms(source, cases=10, pull_requests=200) <= 0.01


@pytest.mark.parametrize("source", GPU_NOISES)
def test_identical_code_raises_no_alarm_among_2000_cases(source):
    assert share_of_alarms(source, cases=2000, pull_requests=2) == 0


@pytest.mark.parametrize("cases", [10, 2000])
@pytest.mark.parametrize("source", [*GPU_NOISES, noise.normal(0.01)])
def test_a_slowdown_of_two_percent_is_caught_95_times_in_100(source, cases):
    assert verdicts(source, cases, 400, slowdown=0.02).count("slower") >= 380


def test_an_unchanged_case_is_nearly_always_called_so():
    assert verdicts(noise.recorded, 100, 400).count("unchanged") >= 396


@pytest.mark.parametrize("source", [noise.normal(0.1), noise.normal(0.4), noise.wild])
def test_a_large_change_in_wide_noise_is_never_unchanged(source):
    assert set(verdicts(source, 50, 150, slowdown=0.3)) <= {"slower", "inconclusive"}


@pytest.mark.parametrize(("spread", "cases"), [(0.002, 40), (0.01, 2000), (0.05, 10), (0.05, 500)])
def test_the_smallest_detectable_change_is_detected_and_half_of_it_is_not(spread, cases):
    change = smallest_detectable_change(spread, 0.01, Plan.for_comparison(cases))
    source = noise.normal(spread)
    assert verdicts(source, cases, 300, slowdown=change).count("slower") >= 285
    assert verdicts(source, cases, 100, slowdown=change / 2).count("slower") < 70


def test_the_spread_between_processes_leaves_out_drift_between_waves():
    rng = np.random.default_rng(0)
    waves = [level * noise.normal(0.01)(rng, 200) for level in (1, 2, 3)]
    assert process_spread(waves) == pytest.approx(0.01, rel=0.1)
