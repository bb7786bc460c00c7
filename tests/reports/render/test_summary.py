import pytest
from msgspec.structs import replace

from kernelwatch_reports.comparison import Case, Comparison, Metric, Revision
from kernelwatch_reports.render.summary import families, headline, sections
from support.comparisons import comparison, timed

SAME = timed("a.Same", "unchanged", 1.001)
DOUBTFUL = timed("a.Doubt", "inconclusive", 1.015)
LAUNCH = Metric(name="launch_time", unit="seconds", base=1, head=2, verdict="slower", blocking=True)


@pytest.mark.parametrize(
    ("document", "sentence"),
    [
        (comparison(SAME, SAME), "Nothing got worse: 2 cases are unchanged."),
        (
            comparison(SAME, timed("a.B", "slower", 1.04), timed("a.C", "slower", 1.2)),
            "Blocked: 2 cases got slower (up to 1.20x) and 1 is unchanged.",
        ),
        (
            comparison(SAME, DOUBTFUL),
            "Not blocked: 1 case is inconclusive and 1 is unchanged.",
        ),
        (comparison(DOUBTFUL, strict=True), "Blocked: 1 case is inconclusive."),
        (
            comparison(timed("a.B", "slower", 1.04, advisory=True)),
            "Not blocked (advisory only): 1 case got slower (1.04x).",
        ),
        (
            comparison(SAME, Case(name="b", verdict="broken", preexisting=True)),
            "Nothing got worse: 1 case was already failing and 1 is unchanged.",
        ),
        (
            comparison(timed("a.B", "unchanged", 1.0, metrics=[LAUNCH])),
            "Blocked: 1 case got worse in launch time.",
        ),
        (comparison(error="x"), "Blocked: the comparison failed before anything was measured."),
        (
            comparison(SAME, error="x"),
            "Blocked: the comparison is incomplete. So far, 1 case is unchanged.",
        ),
        (
            comparison(left_out=["a"]),
            "Not blocked: this change cannot affect any benchmark, so none was measured.",
        ),
    ],
)
def test_the_verdict_is_one_sentence(document, sentence):
    assert headline(document) == sentence


def test_the_worst_comes_first_in_any_unit_and_advisory_cases_last():
    worse, better = sections(
        comparison(
            timed("small_gain", "faster", 0.9),
            timed("advisory", "slower", 9.0, advisory=True),
            timed("time", "slower", 1.5),
            timed("rate", "slower", 0.5, higher_is_better=True),
            timed("crash", "broken", 1.0),
            timed("wrong", "wrong", 0.1),
            timed("large_gain", "faster", 0.5),
        )
    )
    names = [case.name.split(".")[0] for case in (*worse.cases, *better.cases)]
    assert names == ["wrong", "crash", "rate", "time", "advisory", "large_gain", "small_gain"]


def test_a_familys_mean_is_geometric_and_leaves_wrong_results_out():
    (family,) = families(
        comparison(
            timed("a.B", "slower", 8.0),
            timed("a.B", "faster", 2.0, higher_is_better=True),
            timed("a.B", "wrong", 0.01),
        )
    )
    assert (family.name, family.cases, family.slowdown) == ("a.B", 2, pytest.approx(2.0))


def test_a_script_or_a_test_file_is_a_family_and_a_peer_stays_out_of_its_mean():
    names = ["b.py --eps 0.5", "b.py --eps 0.5::v1.2", "test_a.py::test_x", "test_a.py::T::test_y"]
    cases = [Case(name=name, verdict="slower", ratio=2.0) for name in names]
    peer = Case(name=names[0], verdict="unchanged", ratio=1.0, peer=True)
    found = [(each.name, each.cases, each.change) for each in families(comparison(*cases, peer))]
    assert found == [("b.py --eps 0.5", 2, "2.00x slower"), ("test_a.py", 2, "2.00x slower")]


@pytest.mark.parametrize(("verdict", "words"), [("unchanged", "+1.5%"), ("slower", "1.01x slower")])
def test_a_family_is_called_slower_only_if_one_of_its_cases_changed(verdict, words):
    case = Case(name="a.B.track_time", verdict=verdict, ratio=1.0149)
    (family,) = families(Comparison(schema=1, base=Revision(), head=Revision(), cases=[case]))
    assert family.change == words


@pytest.mark.parametrize(
    ("fields", "section"),
    [
        ({"metrics": [replace(LAUNCH, ratio=12.0, blocking=False)]}, "metric"),
        ({"metrics": [replace(LAUNCH, ratio=12.0, verdict="inconclusive")]}, "metric"),
        ({"metrics": [replace(LAUNCH, ratio=0.5, verdict="faster")]}, "better"),
        ({"flaky": True}, "doubtful"),
        ({"dropped": True}, "doubtful"),
    ],
)
def test_the_headline_and_the_section_count_the_same_unchanged_cases(fields, section):
    document = comparison(SAME, timed("a.B", "unchanged", 1.002, **fields))
    assert {each.key: len(each.cases) for each in sections(document)} == {
        section: 1,
        "unchanged": 1,
    }
    assert headline(document).endswith(" and 1 is unchanged.")


@pytest.mark.parametrize(("required", "section"), [(False, "lost"), (True, "worse")])
def test_a_lost_case_is_not_folded_away(required, section):
    (found,) = sections(comparison(Case(name="a", verdict="removed", required=required)))
    assert (found.key, found.folded) == (section, False)
