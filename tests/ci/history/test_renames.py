"""`renamed_from` in the history and among stored results."""

import pytest

from kernelwatch.commands.compare import compare_stored
from kernelwatch.config import Settings
from kernelwatch.history.lookup import Stored
from kernelwatch.records.renames import earlier_names
from kernelwatch.records.result import Record
from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Revision
from support.histories import Past, timing


@pytest.mark.parametrize(
    ("name", "given", "meant"),
    [
        ("casts.New.track_time", "other.Old.time_it", "other.Old.time_it"),
        ("casts.New.track_time", "casts.Old", "casts.Old.track_time"),
        ("casts.New.track_time", "Old", "casts.Old.track_time"),
        ("tests/test_a.py::test_new", "test_old", "tests/test_a.py::test_old"),
        ("bench/new.py::plot", "bench/old.py", "bench/old.py::plot"),
    ],
)
def test_an_earlier_name_may_leave_out_what_stayed_the_same(name, given, meant):
    assert meant in earlier_names(name, given)


def test_a_chain_of_renames_is_one_series_and_a_step_at_a_rename_is_found(tmp_path):
    past = Past(tmp_path, 15, benchmarks={"third": {"renamed_from": "second"}})
    results = [
        timing(1.0, "b.first"),
        timing(2.0, "b.second", renamed_from="first"),
        timing(2.0, "b.third"),
    ]
    for number in range(15):
        past.add(number, results[number // 5])
    history = past.history()
    (series,), (change,) = history.series, history.changes
    assert (series.name, list(series.values)) == ("b.third", [1.0] * 5 + [2.0] * 10)
    assert (change.position, change.worse) == (5, True)


def test_a_scripts_call_keeps_its_series_when_a_new_call_lengthens_its_name(tmp_path):
    past = Past(tmp_path, 2)
    past.add(0, timing(1.0, "b.py", identity="old"))
    calls = {"new": 5.0, "old": 2.0}
    past.add(1, *(timing(t, "b.py", params={"call": c}, identity=c) for c, t in calls.items()))
    values = sorted([v for v in series.values if v > 0] for series in past.history().series)
    assert values == [[1.0, 2.0], [5.0]]


def test_a_name_that_lives_on_keeps_its_own_series(tmp_path):
    past = Past(tmp_path, 2)
    past.add(0, timing(1.0, "b.old"))
    past.add(1, timing(1.0, "b.old"), timing(2.0, "b.copy", renamed_from="old"))
    assert {series.name for series in past.history().series} == {"b.old", "b.copy"}


def stored(*results):
    return Stored(Revision(), [Record(format=1, source="csv", hardware="H100", results=[*results])])


def test_stored_results_are_paired_across_a_rename_and_a_lost_one_can_block():
    base = stored(timing(1.0, "b.old"), timing(1.0, "b.lost"))
    head = stored(timing(2.0, "b.new", renamed_from="old"))
    cases = compare_stored(base, head, Settings(block_on=["lost"])).cases
    assert {c.name: (c.verdict, c.renamed_from, findings.blocks(c)) for c in cases} == {
        "b.new": ("slower", "b.old", True),
        "b.lost": ("removed", None, True),
    }
