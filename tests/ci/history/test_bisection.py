"""The search itself, on a model of paired runs in which each commit has a known cost."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.errors import MachineFault, UserError
from kernelwatch.history.bisection import bisect
from kernelwatch_reports.comparison import Case, Side

FAILS = "fails"


def search(work=None, **costs):
    """A cost of None is a commit that cannot be run at all. Returns the findings and the runs.

    `work` has each commit's fingerprint.
    """
    runs = []

    def compare(label, base, head):
        before, after = costs[label][int(base)], costs[label][int(head)]
        if after is None:
            raise UserError("It does not build.", "")
        if FAILS in (before, after):
            return Case(name=label, verdict="broken" if after == FAILS else "fixed")
        ratio = after / before
        verdict = "slower" if ratio > 1.05 else "faster" if ratio < 1 / 1.05 else "unchanged"
        interval = (ratio / 1.01, ratio * 1.01)
        case = Case(name=label, verdict=verdict, ratio=ratio, interval=interval, threshold=0.05)
        if work:
            case.base, case.head = (Side(fingerprint=work[int(end)]) for end in (base, head))
        return case

    def identify(commit, labels):
        return dict.fromkeys(labels, work[int(commit)])

    def measure(base, head, labels):
        runs.append((base, head))
        return [compare(label, base, head) for label in labels or costs]

    commits = [str(number) for number in range(len(next(iter(costs.values()))))]
    findings = bisect(commits, measure, identify)
    return {finding.overall.label: finding for finding in findings}, runs


def suspects(finding):
    return [[int(commit) for commit in culprit.suspects] for culprit in finding.culprits]


@given(st.integers(1, 200), st.integers(1, 200), st.sampled_from([0.5, 1.2]))
def test_one_change_is_found_in_logarithmic_runs_and_checked_against_its_parent(old, new, cost):
    findings, runs = search(a=[1] * old + [cost] * new)
    assert suspects(findings["a"]) == [[old]]
    assert (str(old - 1), str(old)) in runs
    assert len(runs) <= math.ceil(math.log2(old + new)) + 2


def test_nothing_is_blamed_when_the_ends_agree():
    findings, runs = search(a=[1, 1, 3, 1, 1])
    assert (findings["a"].changed, findings["a"].culprits, len(runs)) == (False, [], 1)


@given(st.sets(st.integers(1, 18)), st.integers(1, 19), st.sampled_from([None, FAILS]))
def test_commits_that_do_not_run_are_stepped_over(unrunnable, culprit, fault):
    costs = [fault if n in unrunnable else 1 + (n >= culprit) for n in range(20)]
    (found,) = suspects(search(a=costs)[0]["a"])
    assert culprit in found
    assert set(found[:-1]) <= unrunnable and found[-1] not in unrunnable


def test_a_fault_of_the_machine_ends_the_search_and_blames_no_commit():
    def measure(base, head, labels):
        if labels:
            raise MachineFault("The disk is full.", "")
        return [Case(name="a", verdict="slower", ratio=2.0)]

    with pytest.raises(MachineFault):
        bisect(list("0123"), measure)


def test_each_case_gets_its_own_culprits():
    findings, _ = search(a=[1] * 3 + [2] * 9, b=[1] * 2 + [1.2] * 7 + [1.5] * 3, c=[1] * 12)
    assert [suspects(findings[name]) for name in "abc"] == [[[3]], [[2], [9]], []]


def test_a_change_spread_over_many_commits_has_no_culprit():
    findings, _ = search(a=[1.01**number for number in range(30)])
    assert findings["a"].changed and findings["a"].culprits == []


def test_the_commit_that_broke_a_case_is_found():
    assert suspects(search(a=[1] * 5 + [FAILS] * 8)[0]["a"]) == [[5]]


@given(st.integers(1, 200), st.integers(1, 200))
def test_with_fingerprints_only_the_ends_and_the_culprit_are_timed(old, new):
    findings, runs = search(["a"] * old + ["b"] * new, a=[1] * old + [2] * new)
    assert suspects(findings["a"]) == [[old]]
    assert set(runs) == {("0", str(old + new - 1)), (str(old - 1), str(old))}


@given(
    st.lists(st.sampled_from(["a", "b", "c", None]), min_size=20, max_size=20),
    st.sets(st.integers(1, 19), min_size=1, max_size=3),
)
def test_fingerprints_that_mislead_lose_no_culprit(work, culprits):
    costs = [2 ** sum(culprit <= number for culprit in culprits) for number in range(20)]
    assert sorted(suspects(search(work, a=costs)[0]["a"])) == [[c] for c in sorted(culprits)]
