import pytest

from kernelwatch.formats.comparison import encode_comparison, read_comparison
from kernelwatch_reports.comparison import (
    ChosenTests,
    Device,
    Failure,
    Notice,
    Revision,
    Shard,
    Side,
)
from support.comparisons import GPU, comparison, timed


def shard(index, count=2, verdict="unchanged", total=None, **fields):
    defaults = {
        "shard": Shard(index=index, count=count, total_cases=total or count),
        "device": GPU,
        "false_alarm_bound": 0.01,
    }
    return comparison(timed(f"case{index}", verdict, 1.05), **{**defaults, **fields})


@pytest.fixture
def merge(kernelwatch, tmp_path):
    def run(*parts):
        for number, part in enumerate(parts):
            path = tmp_path / "shards" / str(number) / "comparison.json"
            path.parent.mkdir(parents=True)
            path.write_bytes(part if isinstance(part, bytes) else encode_comparison(part))
        outcome = kernelwatch("merge", "shards", "--out", "out")
        merged = tmp_path / "out" / "comparison.json"
        return outcome, read_comparison(merged) if merged.exists() else None

    return run


def test_shards_make_one_report_under_the_same_bound(merge, tmp_path):
    shared = {"warnings": [Notice(message="Hot.")], "left_out": ["x"]}
    outcome, merged = merge(
        shard(2, verdict="slower", duration=9.0, **shared), shard(1, duration=5.0, **shared)
    )
    assert outcome.status == 1
    assert outcome.out.startswith("Blocked: 1 case got slower (1.05x) and 1 is unchanged.")
    cases = [*shard(1).cases, *shard(2, verdict="slower").cases]
    assert merged == comparison(*cases, device=GPU, false_alarm_bound=0.01, duration=9.0, **shared)
    assert "case2" in (tmp_path / "out" / "report.html").read_text()


def test_a_search_that_any_shard_left_out_is_said_to_be_left_out(merge):
    searched, held = ChosenTests(ran=3), ChosenTests(ran=3, sizes_held_back=True)
    _, merged = merge(shard(1, tests=searched), shard(2, verdict="slower", tests=held))
    assert merged.tests == held


def test_a_shard_with_no_case_to_measure_is_no_fault(merge):
    empty = comparison(shard=Shard(index=2, count=2, total_cases=1))
    outcome, merged = merge(shard(1, total=1), empty)
    assert (outcome.status, merged.false_alarm_bound) == (0, 0.01)


@pytest.mark.parametrize(
    ("parts", "error"),
    [
        ([shard(2, 4), shard(3, 4)], "Shards 1 and 4 of 4 are missing."),
        ([shard(1), shard(2, error="Interrupted.")], "Shard 2: Interrupted."),
        (
            [comparison(error="No GPU.", head=Revision()), shard(1)],
            "No GPU. Shard 2 of 2 is missing.",
        ),
        ([shard(1), b"{"], "Shard 2 of 2 is missing."),
        ([shard(1, total=3), shard(2, total=3)], "Only 2 of 3 cases have a result."),
        ([shard(1, verdict="skipped"), shard(2, verdict="removed")], "checks the runner."),
    ],
)
def test_whatever_is_missing_is_reported_and_never_passes(merge, parts, error):
    outcome, merged = merge(*parts)
    assert outcome.status == 2
    assert merged.error.endswith(error)
    assert merged.cases
    assert merged.head == shard(1).head


@pytest.mark.parametrize(
    ("other", "told"),
    [
        (shard(1), "Shard 1 is given twice"),
        (shard(2, head=Revision(commit="c")), "different head commits"),
        (shard(2, base=Revision(commit="c")), "different base commits"),
        (shard(2, device=Device(kind="gpu", name="B200")), "different devices"),
        (shard(2, 3), "different ways of sharding"),
        (shard(1, shard=Shard(index=2, count=2, total_cases=2)), "in more than one file"),
    ],
)
def test_files_of_different_comparisons_are_refused(merge, other, told):
    outcome, merged = merge(shard(1), other)
    assert (outcome.status, merged.cases) == (2, [])
    assert told in outcome.err
    assert told in merged.error


def test_separate_runs_add_their_bounds(merge):
    assert merge(shard(1, shard=None), shard(2, shard=None))[1].false_alarm_bound == 0.02


def test_one_shard_without_a_bound_leaves_the_whole_without(merge):
    assert merge(shard(1), shard(2, false_alarm_bound=None))[1].false_alarm_bound is None


def test_runners_with_different_software_are_pointed_out(merge):
    other = Device(kind="gpu", name=GPU.name, versions={"torch": "2.12"})
    assert "different software versions" in merge(shard(1), shard(2, device=other))[0].out


def test_nothing_to_merge_writes_nothing(merge):
    outcome, merged = merge()
    assert (outcome.status, merged) == (2, None)
    assert "Cannot read shards" in outcome.err


def test_a_refusal_replaces_an_earlier_verdict_but_no_shard(merge, kernelwatch, tmp_path):
    assert merge(shard(1), shard(2))[0].status == 0
    assert kernelwatch("merge", "missing", "--out", "out").status == 2
    assert "Cannot read missing" in read_comparison(tmp_path / "out/comparison.json").error
    assert kernelwatch("merge", "shards", "shards/0", "--out", "shards/0").status == 2
    assert read_comparison(tmp_path / "shards/0/comparison.json") == shard(1)


def test_the_default_folder_stays_out_of_git(merge, kernelwatch, tmp_path):
    merge(shard(1), shard(2))
    kernelwatch("merge", "shards")
    assert (tmp_path / "kernelwatch-report/.gitignore").read_text() == "*\n"


@pytest.mark.parametrize(
    ("limit", "value", "side"),
    [
        ("MAX_CONTAINERS", 30_000, Side(value=1.0, samples=[[1.0]] * 36)),
        ("MAX_BYTES", 2**20, Side(failure=Failure(message="No.", details="x" * 1200))),
    ],
)
def test_shards_that_can_be_read_merge_into_a_file_that_can(
    merge, kernelwatch, monkeypatch, limit, value, side
):
    monkeypatch.setattr(f"kernelwatch.formats.comparison.{limit}", value)
    parts = [shard(index, total=500) for index in (1, 2)]
    for part in parts:
        names = (f"case{part.shard.index}.{n}" for n in range(250))
        part.cases = [timed(name, "unchanged", 1.0, base=side, head=side) for name in names]
    parts[1].cases[-1].verdict = "slower"
    outcome, merged = merge(*parts)
    assert (outcome.status, len(merged.cases)) == (1, 500)
    assert merged.cases[-1] == parts[1].cases[-1]
    told = kernelwatch("comment", "out/comparison.json", "--dry-run").out
    assert "for only 200 of its 500 cases" in told


def test_more_cases_than_a_comparison_holds_are_refused_at_once(merge, monkeypatch):
    monkeypatch.setattr("kernelwatch.commands.merge.MAX_CASES", 1)
    outcome, merged = merge(shard(1), shard(2))
    assert (outcome.status, "holds 1 at most" in merged.error) == (2, True)
