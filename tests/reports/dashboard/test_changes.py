"""The commit at which a step is shown, where its GPU skipped some."""

import pytest

from kernelwatch_reports.dashboard.changes import shown_changes
from kernelwatch_reports.dashboard.summaries import families_of, silent_tracks
from support.histories import Past, timing

OTHER = "NVIDIA H200"


def level(levels, number):
    return levels[max(start for start in levels if start <= number)]


@pytest.mark.parametrize(
    ("witnessed", "after", "blamed"),
    [
        ({0: 1, 20: 1.4}, 1.5, (19, 20)),
        ({0: 1, 12: 1.5, 18: 1, 24: 1.5}, 1.5, (23, 24)),  # the first was reverted
        ({0: 1, 12: 1.5, 18: 1, 30: 1.5}, 1.5, (29, 30)),
        ({0: 1, 12: 1.5, 18: 1, 24: 0.7}, 0.7, (23, 24)),  # a revert is no win
        ({0: 1, 12: 1.03, 24: 1.6}, 1.5, (23, 24)),
        ({0: 1, 20: 1.03}, 1.5, (9, 30)),  # far too small
        ({0: 1, 12: 1.5, 18: 1}, 1.5, (9, 30)),
        ({0: 1, 14: 1.25, 22: 1.55}, 1.5, (9, 30)),  # either could be it
        ({0: 1, 20: 0.6}, 1.5, (9, 30)),
    ],
)
def test_only_the_one_lasting_step_of_like_size_places_another(tmp_path, witnessed, after, blamed):
    past = Past(tmp_path, 40)
    for number in range(40):
        past.add(number, timing(level(witnessed, number)))
        if number < 16:
            past.add(number, timing(level(witnessed, number)), hardware="Stopped")
        if not 10 <= number < 30:
            past.add(number, timing(after if number >= 30 else 1), hardware=OTHER)
    (step,) = (change for change in shown_changes(past.history()) if change.series == 1)
    assert (step.since, step.position) == blamed


@pytest.mark.parametrize(
    ("reported", "silent"), [(range(20), {1: 20}), (range(35), {}), (range(0, 30, 12), {})]
)
def test_a_gpu_has_stopped_once_it_misses_far_more_than_it_used_to(tmp_path, reported, silent):
    past = Past(tmp_path, 40)
    for number in range(40):
        past.add(number, timing(1.0))
    for number in reported:
        past.add(number, timing(1.0), hardware=OTHER)
    assert silent_tracks(past.history()) == silent


def test_a_script_or_a_test_file_is_a_family_of_its_own():
    names = ["a.B.time_x", "a.C.time_y", "b.py --eps 0.5::norm", "tests/test_a.py::test_x"]
    assert [*families_of(names).values()] == ["B", "C", "b.py --eps 0.5", "tests/test_a.py"]
