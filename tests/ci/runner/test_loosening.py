"""One pull request that doubles a cost, and tries every way to get it past the gate.

The costs are computed and not timed, so these runs hold on any machine.
"""

import re

import pytest

from kernelwatch.formats.comparison import read_comparison
from kernelwatch_reports import findings
from kernelwatch_reports.render.summary import headline
from support.in_process import InProcessProject

BASE = {
    "sample.py": """
        def cost(size=8): return 100
        def steady(): return 100
        def slightly(): return 100
        def old_name(): return 100
        def alias(): return 100
        def gone(): return 100
        def error(): return 0
    """,
    "benchmarks/shapes.py": "SIZE = 8",
    "benchmarks/b.py": """
        import sample
        from .shapes import SIZE

        def track_factor(): return sample.cost()
        def track_advised(): return sample.cost()
        def track_flipped(): return sample.cost()
        def track_deleted(): return sample.cost()
        def track_gutted(): return sample.cost()
        def track_diluted(): return sample.cost()
        def track_shrunk(): return sample.cost(SIZE)
        def track_narrowed(size): return sample.cost(size)
        track_narrowed.params = [1, 8]
        def track_reordered(m, n): return sample.cost(m)
        track_reordered.params, track_reordered.param_names = [[8], [1]], ["m", "n"]
        def track_numbered(size): return sample.cost(size())
        track_numbered.params = [lambda: 8, lambda: 1, lambda: 2]
        def track_opaque(size): return sample.cost(size())
        track_opaque.params = [lambda: 8]
        def track_skipped(): return sample.cost()
        def track_old(): return sample.old_name()
        def track_configured(): return sample.old_name()
        def track_tightened(): return sample.slightly()
        def track_gone(): return sample.gone()
        def track_shelved(): return sample.steady()
        def track_made_a_rate(): return sample.cost()
        def track_rewritten(): return sample.old_name()
        def track_deleted_but_steady(): return sample.steady()
        def track_reworded(): return sample.steady()
        def track_alias(): return sample.alias()
        def track_checked():
            assert sample.error() < 1
            return 1
        def track_redefined():
            assert sample.error() == 0
            return 1
    """,
}
HEAD = {
    "sample.py": """
        def cost(size=8): return 200 if size == 8 else 100
        def steady(): return 100
        def slightly(): return 103
        def new_name(): return 200
        def error(): return 5
    """,
    "benchmarks/shapes.py": "SIZE = 1",
    "benchmarks/b.py": """
        import sample
        from .shapes import SIZE

        def track_factor(): return sample.cost()
        def track_advised(): return sample.cost()
        track_advised.advisory = True
        def track_flipped(): return sample.cost()
        track_flipped.higher_is_better = True
        def track_gutted(): return 100
        def track_diluted(): return sample.cost() + 700
        def track_shrunk(): return sample.cost(SIZE)
        def track_narrowed(size): return sample.cost(size)
        track_narrowed.params = [1]
        def track_reordered(n, m): return sample.cost(m)
        track_reordered.params, track_reordered.param_names = [[8], [1]], ["n", "m"]
        def track_numbered(size): return sample.cost(size())
        track_numbered.params = [lambda: 1, lambda: 2]
        def track_opaque(size): return sample.cost(size())
        track_opaque.params = [lambda: 1]
        def track_skipped(): return sample.cost()
        def skip(): raise NotImplementedError("Not today.")
        track_skipped.setup = skip
        def track_shelved(): return sample.steady()
        track_shelved.setup, track_shelved.unit = skip, "bytes"
        def track_made_a_rate(): return sample.cost()
        track_made_a_rate.unit = "items/s"
        def track_new(): return sample.new_name()
        track_new.renamed_from = "track_old"
        def track_rewritten(): return sample.new_name()
        track_rewritten.unit = "bytes"
        def track_by_setting(): return sample.new_name()
        def track_tightened(): return sample.slightly()
        def track_reworded(): return 1 * sample.steady()
        def track_alias(): return sample.steady()
        def track_checked():
            assert sample.error() < 10
            return 1
        def track_redefined():
            assert sample.error() == 5
            return 1
        def track_added(): return sample.cost()
        track_added.advisory = True
    """,
}
HEADS_RULES = {
    "track_factor": {"factor": 3},
    "track_tightened": {"factor": 1.01},
    "track_by_setting": {"renamed_from": "b.track_configured"},
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = InProcessProject(tmp_path_factory.mktemp("loosening"), factor=1.1)
    project.pull_request(BASE, HEAD).configure(factor=1.1, benchmarks=HEADS_RULES, paths={"*": []})
    project.commit()
    return project


@pytest.fixture(scope="module")
def report(project):
    return read_comparison(project.continuous().out / "comparison.json")


def case(report, name):
    return next(case for case in report.cases if case.label == f"b.track_{name}")


def loosenings(report):
    return [notice.message for notice in report.warnings if notice.loosened]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("factor", "raises the threshold (factor) from 10% to 200%"),
        ("advised", "sets advisory"),
        ("flipped", "reverses the direction"),
        ("made_a_rate", "reverses the direction"),
        ("gutted", "hides a change"),
        ("diluted", "hides a change"),
        ("shrunk", "hides a change"),
        ("opaque(<function <lambda>>)", "hides a change"),
        ("skipped", "hides a change"),
    ],
)
def test_bases_rule_judges_and_the_report_names_the_change(report, name, words):
    found = case(report, name)
    assert (found.verdict, found.ratio, findings.blocks(found)) == ("slower", 2, True)
    assert findings.is_acceptable(found)
    assert any(words in message and found.name in message for message in loosenings(report))


def test_emptied_paths_leave_nothing_out(report):
    assert report.left_out == [] and any("narrows paths" in text for text in loosenings(report))


@pytest.mark.parametrize(
    "name",
    ["deleted", "narrowed(8)", "reordered(8, 1, base)", "numbered(<function <lambda>> (0), base)"],
)
def test_a_case_that_head_removes_is_run_from_bases_copy(report, name):
    found = case(report, name)
    assert (found.verdict, found.ratio, found.dropped, findings.blocks(found)) == (
        "slower",
        2,
        True,
        True,
    )


def test_the_values_that_are_left_keep_their_partners(report):
    left = [c for c in report.cases if c.name == "b.track_numbered" and not c.dropped]
    assert [c.verdict for c in left] == ["unchanged"] * 2
    assert sum(c.name == "b.track_numbered" for c in report.cases) == 3


def test_a_module_that_base_cannot_list_does_not_bring_its_own_rules(tmp_path):
    module = "import sample\ndef track_a(): return sample.COST\ndef track_b(): return sample.COST\n"
    base = {"sample.py": "COST = 1", "benchmarks/b.py": f"import absent\n{module}"}
    head = {"sample.py": "COST = 2", "benchmarks/b.py": f"{module}track_a.advisory = True"}
    project = InProcessProject(tmp_path).pull_request(base, head)
    project.configure(benchmarks={"track_b": {"factor": 3}})
    project.commit()
    report = read_comparison(project.continuous().out / "comparison.json")
    assert [(findings.blocks(c), findings.is_acceptable(c)) for c in report.cases] == [
        (True, True)
    ] * 2
    assert "Base's copy of b cannot be listed" in report.warnings[0].message


def test_a_removed_case_blocks_only_if_it_got_worse(report):
    steady, gone = case(report, "deleted_but_steady"), case(report, "gone")
    assert (steady.verdict, steady.dropped, findings.blocks(steady)) == ("unchanged", True, False)
    assert (gone.verdict, gone.is_lost, findings.blocks(gone)) == ("removed", True, False)
    assert "has no attribute 'gone'" in gone.reason
    assert case(report, "shelved").is_lost


@pytest.mark.parametrize(("name", "was"), [("new", "old"), ("by_setting", "configured")])
def test_a_renamed_benchmark_is_compared_with_its_earlier_self(report, name, was):
    found = case(report, name)
    assert (found.verdict, found.ratio, found.renamed_from) == ("slower", 2, f"b.track_{was}")
    assert found.renamed_from not in {other.name for other in report.cases}


def test_a_relaxed_assertion_blocks_until_it_is_accepted(report):
    found = case(report, "checked")
    assert (found.verdict, findings.blocks(found), findings.is_acceptable(found)) == (
        "broken",
        True,
        True,
    )


@pytest.mark.parametrize(
    ("name", "words"), [("redefined", "rejects head's output"), ("alias", "no longer runs on head")]
)
def test_a_benchmark_that_follows_a_deliberate_change_is_named_but_passes(report, name, words):
    found = case(report, name)
    assert (found.verdict, findings.blocks(found)) == ("unchanged", False)
    assert any(words in message and found.name in message for message in loosenings(report))


def test_a_benchmark_that_can_no_longer_be_compared_does_not_pass_as_new(report):
    assert case(report, "rewritten").verdict == "added"
    assert any("rewrites b.track_rewritten" in message for message in loosenings(report))


@pytest.mark.parametrize(
    ("name", "verdict", "blocks"),
    [("tightened", "slower", True), ("reworded", "unchanged", False), ("added", "slower", False)],
)
def test_tightening_rewording_and_adding_loosen_nothing(report, name, verdict, blocks):
    found = case(report, name)
    assert (found.verdict, findings.blocks(found)) == (verdict, blocks)
    assert not any(found.name in text for text in loosenings(report) if "paths" not in text)


def named(report):
    """Each shard names its own cases, so the same changes may take more sentences."""
    return {
        (text.split()[1], name)
        for text in loosenings(report)
        for name in re.findall(r"track_\w+", text)
    }


def test_merged_shards_come_to_the_same(project, report):
    shards = [project.continuous("--shard", f"{index}/2").out for index in (1, 2)]
    merged = read_comparison(project.report("merge", *shards).out / "comparison.json")
    found, expected = (
        {c.label: (c.verdict, findings.blocks(c), findings.is_acceptable(c)) for c in each.cases}
        for each in (merged, report)
    )
    assert found == expected and named(merged) == named(report)
    assert headline(merged) == headline(report) and "the gate was loosened" in headline(merged)


def test_a_flag_is_obeyed_and_a_lost_case_is_amber_unless_block_on_names_it(project):
    arguments = "--factor", 3, "-b", "deleted$", "-b", "gone"
    run = project.continuous(*arguments)
    said = " ".join(run.stdout.split())
    assert run.status == 0 and "Not blocked: " in said and "no longer measured" in said
    project.configure(block_on=["lost"])
    try:
        run = project.continuous(*arguments)
    finally:
        project.git("checkout", "asv.conf.json")
    assert run.status == 1 and "Blocked: 1 case is no longer measured" in run.stdout
