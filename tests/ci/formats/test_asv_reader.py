import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.formats.asv_reader import read_asv_file, read_asv_results
from kernelwatch.formats.reading import UnreadableFile

COLUMNS = ["result", "params", "version", "started_at", "stats_q_25", "stats_q_75", "samples"]
HEADER = {
    "commit_hash": "a" * 40,
    "date": 1_700_000_000_000,
    "env_name": "virtualenv-py3.12",
    "params": {"machine": "box", "cpu": "Xeon", "python": "3.12", "numpy": ""},
}


def write(folder, results, name="aaaaaaaa-env.json", encoding="utf-8", **extra):
    path = folder / "box" / name
    path.parent.mkdir(exist_ok=True)
    content = {**HEADER, "version": 2, "result_columns": COLUMNS, "results": results, **extra}
    if content["version"] == 1:
        del content["result_columns"]
    path.write_text(json.dumps(content), encoding)
    return path


def test_format_2_gives_each_combination_its_value_samples_and_outcome(tmp_path):
    index = {"m.track_x": {"param_names": ["n", "kind"], "unit": "tokens/s"}, "version": 2}
    (tmp_path / "benchmarks.json").write_text(json.dumps(index))
    row = [
        [2.0, None, math.nan, math.inf],
        [["1", "2"], ["'a'", "'b'"]],
        "v1",
        1_700_000_500_000,
        [1.5, None, None, None],
        [2.5, None, None, None],
        [[1.0, 2.0, 3.0], None, None, None],
    ]
    record = read_asv_file(write(tmp_path, {"m.track_x": row}))

    assert (record.hardware, record.environment) == ("box", "virtualenv-py3.12")
    assert (record.committed_at, record.measured_at) == (1_700_000_000, 1_700_000_500)
    assert record.device.versions == {"python": "3.12"}
    good, failed, skipped, infinite = record.results
    assert good.params == {"n": "1", "kind": "'a'"}
    assert (good.value, good.unit, good.version) == (2.0, "tokens/s", "v1")
    assert (good.quartiles, good.samples) == ((1.5, 2.5), [[1.0, 2.0, 3.0]])
    assert failed.label == "m.track_x(1, 'b')" and failed.failure and not failed.skipped
    assert skipped.skipped and not skipped.failure
    assert infinite.value is None and infinite.failure.message == "The result was inf."


def test_format_1_is_read_in_each_of_its_layouts(tmp_path):
    results = {
        "peakmem_scalar": 1024,
        "time_failed": None,
        "time_stats": {"result": [2.0], "stats": [{"q_25": 1.0, "q_75": 3.0}], "samples": [[2.0]]},
        "time_flat": {"result": 2.0, "stats": {"q_25": 1.0, "q_75": 3.0}, "samples": [1.0, 3.0]},
        "time_all_failed": {"result": None, "params": [["1", "2"]]},
    }
    path = write(tmp_path, results, version=1, benchmark_version={"time_stats": "v"})
    scalar, failed, stats, flat, *all_failed = read_asv_file(path).results

    assert (scalar.value, scalar.unit) == (1024, "bytes")
    assert failed.failure
    assert (stats.unit, stats.quartiles, stats.version) == ("seconds", (1.0, 3.0), "v")
    assert flat.samples == [[1.0, 3.0]]
    assert [r.params for r in all_failed if r.failure] == [{"param1": "1"}, {"param1": "2"}]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    results = {"time_µ": [[1.5], []]}
    plain = read_asv_file(write(tmp_path, results))
    assert read_asv_file(write(tmp_path, results, encoding=encoding)) == plain


def test_a_truncated_file_is_named_and_its_neighbours_are_read(tmp_path):
    write(tmp_path, {"time_a": [[1.0], []]})
    cut = write(tmp_path, {"time_a": [[1.0], []]}, name="bbbbbbbb-env.json")
    cut.write_bytes(cut.read_bytes()[:-20])
    problems = []
    assert len(list(read_asv_results(tmp_path, problems.append))) == 1
    assert [problem.path for problem in problems] == [cut]


@pytest.mark.parametrize(
    ("results", "extra", "cause"),
    [
        ({"time_a": [[1.0], [["1", "2"]]]}, {}, "does not match its 2 combinations"),
        ({"time_a": [None, [["1"] * 1000] * 4]}, {}, "more than 100,000 cases"),
        ({}, {"version": 3}, "format 3"),
    ],
)
def test_a_malformed_file_is_refused_with_its_cause(tmp_path, results, extra, cause):
    with pytest.raises(UnreadableFile, match=cause):
        read_asv_file(write(tmp_path, results, **extra))


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=2),
    lambda inner: (
        st.lists(inner, max_size=7)
        | st.dictionaries(st.sampled_from(["result", "params", "stats", "samples"]), inner)
    ),
    max_leaves=12,
)


@given(JSON, st.sampled_from([1, 2]))
def test_any_row_gives_finite_values_or_a_named_error(tmp_path_factory, row, version):
    path = write(tmp_path_factory.getbasetemp(), {"time_a": row}, version=version)
    try:
        results = read_asv_file(path).results
    except UnreadableFile as error:
        assert error.path == path
    else:
        assert all(r.failure or r.skipped or math.isfinite(r.value) for r in results)
