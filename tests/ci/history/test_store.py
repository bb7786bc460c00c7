import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.history.store import Store
from kernelwatch.records.result import Record, Result


def record(*results, **fields):
    defaults = {"source": "kernelwatch", "hardware": "NVIDIA H100", "commit": "a" * 40}
    return Record(format=1, results=list(results), **{**defaults, **fields})


def stored(store):
    return list(store.records(lambda error: pytest.fail(str(error))))


@given(st.text(), st.none() | st.text(), st.floats(allow_nan=False, allow_infinity=False))
def test_a_record_comes_back_as_written_and_stays_inside_the_store(
    tmp_path_factory, name, commit, value
):
    store = Store(tmp_path_factory.mktemp("store"))
    written = record(Result(name=name, value=value), hardware=name, commit=commit)
    assert store.add(written).parent.parent == store.root / "records"
    assert stored(store) == [written]


def test_a_second_run_is_kept_beside_the_first_but_a_copy_is_not(tmp_path):
    store = Store(tmp_path)
    for value in (1.0, 2.0, 1.0):
        store.add(record(Result(name="a", value=value)))
    assert sorted(r.results[0].value for r in stored(store)) == [1.0, 2.0]


def test_a_result_that_is_not_finite_is_kept_as_a_failure(tmp_path):
    store = Store(tmp_path)
    store.add(record(Result(name="a", value=math.inf, samples=[[1.0, math.nan]])))
    (result,) = stored(store)[0].results
    assert (result.value, result.samples) == (None, [[1.0]])
    assert result.failure.message == "The result was inf."


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"format": 1, "sou', "cut short"),
        (b'{"format": 2}', "Upgrade kernelwatch"),
        (b"[]", "not a file of the history"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=["truncated", "newer", "foreign", "deep"],
)
def test_a_bad_file_is_named_and_passed_over(tmp_path, content, cause):
    store = Store(tmp_path)
    bad = store.add(record()).with_name("bad.json")
    bad.write_bytes(content)
    problems = []
    assert len(list(store.records(problems.append))) == 1
    assert [problem.path for problem in problems] == [bad]
    assert cause in str(problems[0])
