import json

import pytest

from kernelwatch.formats.asv_reader import read_asv_results
from kernelwatch.formats.asv_writer import derive_asv_files
from kernelwatch_reports.comparison import Failure
from support.histories import FIRST_DATE, Past, timing


def derive(past):
    results = past.config.results_dir
    derive_asv_files(past.store.root, results, pytest.fail)
    index = json.loads((results / "benchmarks.json").read_text())
    return index, list(read_asv_results(results, pytest.fail))


def test_runs_of_one_commit_become_one_file_with_failures_and_skips(tmp_path):
    past = Past(tmp_path, 1)
    past.add(0, timing(2.0, params={"n": "1"}, samples=[[1.0, 2.0], [3.0]]))
    derive(past)
    failed = timing(None, params={"n": "2"}, failure=Failure(message="no"))
    past.add(0, failed, timing(None, params={"n": "3"}, skipped="no"), measured_at=1)
    _, (record,) = derive(past)
    good, failed, skipped = record.results
    assert (good.params, good.value, good.samples) == ({"n": "1"}, 2.0, [[1.0, 2.0, 3.0]])
    assert failed.failure and skipped.skipped


def test_a_run_of_some_cases_hides_no_others_from_asv(tmp_path):
    past = Past(tmp_path, 2)
    past.add(0, *(timing(1.0, "a", params={"n": n}) for n in "12"), committed_at=1)
    past.add(1, timing(1.0, "a", params={"n": "1"}), committed_at=2)
    assert derive(past)[0]["a"]["params"] == [["1", "2"]]


def test_a_backfill_leaves_asvs_own_list_of_benchmarks_in_force(tmp_path):
    past = Past(tmp_path, 1)
    own = {"a": {"version": "today", "params": []}, "b": {"version": "b"}, "version": 2}
    past.write({"results/benchmarks.json": json.dumps(own)})
    past.add(0, timing(1.0, "a", version="old"), committed_at=FIRST_DATE)
    index, _ = derive(past)
    assert (index["a"]["version"], index["b"]["version"], index["version"]) == ("today", "b", 2)


@pytest.mark.parametrize(
    "damage", [{"params": None}, {"params": [7]}, {"params": [[[]]]}, {"committed_at": "x"}]
)
def test_a_damaged_entry_of_asvs_list_is_written_anew(tmp_path, damage):
    past = Past(tmp_path, 1)
    entries = {"a": {"version": "v", "params": [["1"]], **damage}, "b": {"version": "b"}}
    past.write({"results/benchmarks.json": json.dumps(entries)})
    past.add(0, timing(1.0, "a", params={"n": "2"}, version="v"))
    index, _ = derive(past)
    assert (index["a"]["params"], index["b"]["version"]) == ([["2"]], "b")


@pytest.mark.parametrize("damage", ["NaN", "Infinity", "1e308", r'"\ud800"'])
def test_a_record_with_a_damaged_date_does_not_stop_the_others(tmp_path, damage):
    past = Past(tmp_path, 2)
    path = past.add(0, timing(1.0), committed_at=77.5)
    path.write_text(path.read_text().replace("77.5", damage))
    past.add(1, timing(2.0))
    derive_asv_files(past.store.root, past.config.results_dir, lambda error: None)
    records = read_asv_results(past.config.results_dir, pytest.fail)
    assert {r.commit: r.results[0].value for r in records}[past.commits[1]] == 2.0
