"""Which settings judge a comparison whose commits change the config."""

import pytest

from kernelwatch.config import load_config
from kernelwatch.config.gate import Gate
from kernelwatch.config.loading import default_config
from support.projects import Project

TIMER = {"closure": "fn", "unit": "ms"}


def changed(folder, old, new):
    project = Project(folder, **old)
    project.commit()
    project.git("checkout", "--quiet", "-b", "change")
    project.configure(**new)
    project.commit()
    return project


def gate_of(project, name="asv.conf.json", head=None):
    head = head and project.git("rev-parse", head)
    return Gate.between(load_config(project.root / name), project.git("rev-parse", "main"), head)


def factors(gate):
    return gate.base.settings.factor, gate.head.settings.factor


@pytest.mark.parametrize(
    ("name", "strict", "lenient", "kept", "words"),
    [
        ("budget", 900, 1, 900, "lowers budget from 900 to 1 s"),
        ("block_on", ["lost", "launch_time"], ["lost"], ["lost", "launch_time"], "launch_time out"),
        ("allow", ["lost"], ["output", "lost"], ["lost"], "adds output to allow"),
        ("block_on", ["unmeasured"], [], ["unmeasured"], "takes unmeasured out of block_on"),
        ("native_sources", ["csrc", "gen"], ["csrc"], [], "out of native_sources"),
    ],
)
def test_a_looser_setting_is_named_and_a_tighter_one_applies(
    tmp_path, name, strict, lenient, kept, words
):
    looser = gate_of(changed(tmp_path / "looser", {name: strict}, {name: lenient}))
    (notice,) = looser.loosened()
    assert getattr(looser.strictest.settings, name) == kept
    assert notice.loosened and words in notice.message
    tighter = gate_of(changed(tmp_path / "tighter", {name: lenient}, {name: strict}))
    assert getattr(tighter.strictest.settings, name) == strict and not list(tighter.loosened())


def test_naming_a_finding_that_blocks_as_before_loosens_nothing(tmp_path):
    gate = gate_of(changed(tmp_path, {"block_on": ["output"]}, {"allow": ["unmeasured"]}))
    assert not list(gate.loosened())
    assert gate.strictest.settings.blocks("output")


def test_an_uncommitted_edit_applies_to_both_sides_and_only_to_its_own_setting(tmp_path):
    project = changed(tmp_path, {}, {"factor": 3, "advisory": True})
    project.configure(factor=2, advisory=True)
    gate = gate_of(project)
    assert factors(gate) == (2, 2)
    assert (gate.base.settings.advisory, gate.head.settings.advisory) == (False, True)


def test_it_makes_no_difference_which_of_the_two_is_checked_out(tmp_path):
    project = changed(tmp_path, {"factor": 1.1}, {"factor": 3})
    assert factors(gate_of(project, head="change")) == (1.1, 3)
    project.git("checkout", "--quiet", "main")
    assert factors(gate_of(project, head="change")) == (1.1, 3)


@pytest.mark.parametrize(
    ("old", "new", "keeps_old"),
    [
        ("asv.conf.json", "bench/asv.conf.json", False),
        ("asv.conf.json", "asv.conf.jsonc", False),
        ("asv.conf.jsonc", "asv.conf.json", True),
        ("bench/asv.conf.json", "asv.conf.json", True),
    ],
)
def test_bases_config_is_found_when_head_moves_or_shadows_it(tmp_path, old, new, keeps_old):
    project = Project(tmp_path)
    text = '{"repo": "%s", "kernelwatch": {"factor": %s}}'
    base = {"asv.conf.json": None} | {old: text % (".." if "/" in old else ".", 1.1)}
    head = {new: text % (".." if "/" in new else ".", 3)} | ({} if keeps_old else {old: None})
    assert factors(gate_of(project.pull_request(base, head), new)) == (1.1, 3)


def test_bases_config_is_found_when_head_makes_it_a_link(tmp_path):
    project = changed(tmp_path, {"factor": 1.1}, {"factor": 3})
    (project.root / "asv.conf.json").rename(project.root / "other.json")
    (project.root / "asv.conf.json").symlink_to("other.json")
    project.commit()
    assert factors(gate_of(project)) == (1.1, 3)


def test_bases_config_judges_when_head_has_none(tmp_path, monkeypatch):
    project = Project(tmp_path, factor=1.02).pull_request({}, {"asv.conf.json": None})
    monkeypatch.chdir(project.root)
    gate = Gate.between(default_config(), project.git("rev-parse", "main"), None)
    assert factors(gate) == (1.02, None)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_bases_config_is_read_however_it_was_saved(tmp_path, encoding):
    project = Project(tmp_path)
    text = '{\r\n  // Größe\r\n  "kernelwatch": {"factor": 1.1},\r\n}\r\n'
    (project.root / "asv.conf.json").write_bytes(text.encode(encoding))
    assert factors(gate_of(project.pull_request({}, {"asv.conf.json": "{}"}))) == (1.1, None)


def test_a_new_config_of_another_part_of_the_repository_judges_alone(tmp_path):
    new = {"part/asv.conf.json": '{"repo": "..", "kernelwatch": {"factor": 3}}'}
    project = Project(tmp_path, factor=1.1).pull_request({}, new)
    assert factors(gate_of(project, "part/asv.conf.json")) == (3, 3)


def test_a_config_of_bases_that_cannot_be_read_is_no_silent_pass(tmp_path):
    project = Project(tmp_path).pull_request({"asv.conf.json": "{oops"}, {"asv.conf.json": "{}"})
    (notice,) = gate_of(project).loosened()
    assert notice.loosened and "cannot be read" in notice.message


@pytest.mark.parametrize(
    ("new", "differs"),
    [
        ({"timers": {"own": TIMER | {"closure": "setup"}}}, True),
        ({"timers": {}}, True),
        ({"timers": {"own": TIMER}, "env": {"SMALL": "1"}}, True),
        ({"timers": {"own": TIMER, "another": TIMER}, "factor": 2}, False),
    ],
)
def test_a_setting_that_changes_what_is_timed_counts_as_an_edit(tmp_path, new, differs):
    assert gate_of(changed(tmp_path, {"timers": {"own": TIMER}}, new)).changes_set_up is differs
