import json
import math

import pytest

from kernelwatch.commands.compare import compare_stored
from kernelwatch.config import Settings, load_config
from kernelwatch.errors import UserError
from kernelwatch.history.loading import load_history
from kernelwatch.history.lookup import Stored
from kernelwatch.history.store import Store
from kernelwatch.records.result import Record, Result
from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Failure, Revision
from support.projects import Project

FAILED = {"failure": Failure(message="No.")}


def stored(*results, hardware="H100"):
    record = Record(format=1, source="csv", hardware=hardware, results=list(results))
    return Stored(Revision(label="file"), [record])


def asv_file(commit, machine, values):
    content = {
        "version": 2,
        "commit_hash": commit,
        "env_name": "py",
        "params": {"machine": machine},
        "result_columns": ["result"],
        "results": {name: [[value]] for name, value in values.items()},
    }
    return {f"results/{machine}/{commit[:8]}-py.json": json.dumps(content)}


@pytest.mark.parametrize(
    ("base", "head", "verdict"),
    [
        ({"value": 100}, {"value": 104}, "unchanged"),
        ({"value": 100}, {"value": 105}, "slower"),
        ({"value": 100, "unit": "cycles"}, {"value": 90, "unit": "cycles"}, "faster"),
        ({"value": 100}, {"value": 90}, "inconclusive"),
        ({"value": 100, "unit": "unit"}, {"value": 50, "unit": "unit"}, "inconclusive"),
        ({"value": 100, "higher_is_better": True}, {"value": 50}, "slower"),
        ({"value": 2, "unit": "ms"}, {"value": 0, "unit": "ms"}, "broken"),
        ({"value": -1, "unit": "ms"}, {"value": 2, "unit": "ms"}, "fixed"),
        ({"value": 2, "unit": "GBps"}, {"value": 1000, "unit": "MB/s"}, "slower"),
        ({"value": 0}, {"value": 1}, "slower"),
        ({"value": 0}, {"value": 0}, "unchanged"),
        ({"value": 2, "unit": "TB/s"}, {"value": 1500, "unit": "GB/s"}, "slower"),
        ({"value": 2, "unit": "ms"}, {"value": 2000, "unit": "us"}, "unchanged"),
        ({"value": 2, "unit": "ms"}, {"value": 2, "unit": "MB"}, "inconclusive"),
        ({"value": 2, "timer": "graph"}, {"value": 5, "timer": "events"}, "inconclusive"),
        ({"value": 10, "quartiles": (8, 12)}, {"value": 11, "quartiles": (9, 13)}, "inconclusive"),
        (
            {"value": 10, "samples": [[7], [10], [13]]},
            {"value": 10, "samples": [[7], [10], [13]]},
            "inconclusive",
        ),
        (
            {"value": 10, "samples": [[9.9], [10], [10.1]]},
            {"value": 12, "samples": [[11.9], [12], [12.1]]},
            "slower",
        ),
        ({"value": 1}, FAILED, "broken"),
        (FAILED, {"value": 1}, "fixed"),
        ({"value": 1}, {"skipped": "No GPU."}, "skipped"),
    ],
)
def test_two_stored_results_get_their_verdict(base, head, verdict):
    sides = (stored(Result(name="a", **side)) for side in (base, head))
    assert compare_stored(*sides, Settings()).cases[0].verdict == verdict


def test_only_the_command_line_narrows_the_threshold():
    sides = [stored(Result(name="a", value=value)) for value in (100, 103)]
    assert findings.exit_status(compare_stored(*sides, Settings(factor=1.01))) == 0
    assert findings.exit_status(compare_stored(*sides, Settings(), factor=1.02)) == 1


def test_different_hardware_is_flagged():
    result = Result(name="a", value=1, unit="ms")
    comparison = compare_stored(stored(result), stored(result, hardware="A100"), Settings())
    assert "different hardware: H100 on base, A100 on head" in comparison.warnings[0].message


def test_a_run_on_one_gpu_is_compared_with_the_first_of_two_like_it():
    def on(environment, value):
        results = [Result(name="a", value=value, unit="ms")]
        return Record(
            format=1, source="nvbench", hardware="G", environment=environment, results=results
        )

    both = Stored(Revision(label="both"), [on("device 0", 1), on("device 1", 2)])
    comparison = compare_stored(both, Stored(Revision(label="one"), [on("", 2)]), Settings())
    assert [(case.label, case.ratio) for case in comparison.cases] == [("a", 2)]
    assert "only one side has them: G, device 1" in comparison.warnings[0].message


def test_results_with_no_case_in_common_do_not_pass():
    with pytest.raises(UserError, match="no case in common"):
        compare_stored(*(stored(Result(name=name, value=1)) for name in "ab"), Settings())


def test_two_commits_are_compared_from_asvs_results(tmp_path):
    project = Project(tmp_path)
    old, new = project.commit(), project.commit()
    same = {"time_failing": None, "time_skipped": math.nan}
    project.write(asv_file(old, "box", {"time_a": 1.0, "time_gone": 1.0, **same}))
    project.write(asv_file(new, "box", {"time_a": 1.2, "time_new": 1.0, **same}))
    project.write(asv_file(old, "other", {"time_a": 1.0}) | asv_file(new, "other", {"time_a": 1.0}))

    run = project.report("compare", "HEAD~", "main", "-m", "box")
    assert run.status == 1
    assert run.verdicts == {
        "time_a": "slower",
        "time_gone": "removed",
        "time_new": "added",
        "time_failing": "broken",
        "time_skipped": "skipped",
    }
    assert run.cases["time_failing"]["preexisting"]
    assert (run.comparison["base"]["commit"], run.comparison["head"]["commit"]) == (old, new)
    assert "no false-alarm bound" in (run.out / "comment.md").read_text()

    both = project.report("compare", old, new, "-b", "time_a")
    assert both.verdicts == {"time_a(box, py)": "slower", "time_a(other, py)": "unchanged"}

    project.commit()
    missing = project.report("compare", old, "HEAD")
    assert missing.status == 2
    assert "has results of HEAD" in missing.comparison["error"]


def test_imported_files_join_the_history_once_and_a_bad_one_costs_only_itself(tmp_path):
    project = Project(tmp_path)
    old, new = project.commit(), project.commit()
    project.write({"in/a.csv": "name,value,unit\na,2,ms\n", "in/b.csv": "?", "new.csv": "a;3,0;ms"})

    first = project.run("import", "in", "--commit", old, "-m", "H100")
    assert (first.status, first.stdout) == (2, "Imported 1 run with 1 result.\n")
    assert "b.csv" in first.stderr
    for _ in range(2):
        assert project.run("import", "new.csv", "--commit", "HEAD", "-m", "H100").status == 0
    assert len(Store.of(load_config(project.root / "asv.conf.json")).paths("records")) == 2

    assert project.report("compare", old, new).cases["a"]["ratio"] == pytest.approx(1.5)


@pytest.mark.parametrize(("base", "head"), [(None, "ms"), ("ms", None), ("MB", "ms")])
def test_values_in_different_or_unstated_units_are_not_set_against_each_other(base, head):
    sides = [stored(Result(name="a", value=10, unit=unit)) for unit in (base, head)]
    (case,) = compare_stored(*sides, Settings()).cases
    assert (case.verdict, case.ratio, case.base.value) == ("inconclusive", None, None)
    assert (case.head.value, case.unit) == ((0.01, "seconds") if head else (10, None))


def test_a_report_given_in_place_of_results_is_refused_and_kept(tmp_path):
    project = Project(tmp_path)
    report = '{"schema": 1, "base": {}, "head": {}, "cases": []}'
    project.write({"kernelwatch-report/comparison.json": report, "a.csv": "a,1,ms"})
    run = project.run("compare", "a.csv", "kernelwatch-report/comparison.json")
    assert (run.status, "it is a comparison" in run.stderr) == (2, True)
    assert (project.root / "kernelwatch-report/comparison.json").read_text() == report


def test_a_series_goes_on_when_a_later_release_learns_its_unit(tmp_path):
    project = Project(tmp_path)
    commits = [project.commit(), project.commit()]
    config = load_config(project.root / "asv.conf.json")
    for commit, (value, unit) in zip(commits, [(2, "GBps"), (2e9, "B/s")], strict=True):
        results = [Result(name="a", value=value, unit=unit)]
        Store.of(config).add(
            Record(format=1, source="csv", hardware="G", commit=commit, results=results)
        )
    (series,) = load_history(config, print).series
    assert list(series.values) == [2e9, 2e9]
