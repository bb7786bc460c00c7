"""Removed records stay removed, damage neither spreads nor stays, and old records are not read."""

import json
from dataclasses import replace

import pytest

from kernelwatch.formats.asv_writer import derive_asv_files
from kernelwatch.git import GitError
from kernelwatch.history import runs
from kernelwatch.history.branch import StoreBranch, pull_or_warn, synchronised
from kernelwatch.history.runs import recorded_runs
from support.histories import GPU, Past, timing


class Team:
    """Clones of one remote. `edit` changes the history's branch as a person would."""

    def __init__(self, folder):
        self.folder, self.remote = folder, folder / "remote.git"
        self.editor = self.clone("editor")
        self.editor.git("init", "--quiet", "--bare", str(self.remote))

    def clone(self, name, commits=3):
        past = Past(self.folder / name, commits, history_branch="history")
        past.git("remote", "add", "origin", str(self.remote))
        past.branch = StoreBranch.of(past.config)
        return past

    def edit(self, files):
        self.editor.git("fetch", "--quiet", "origin")
        self.editor.git("checkout", "--quiet", "--detach", "origin/history")
        self.editor.write(files)
        self.editor.git("add", "--all", "--", *files)
        self.editor.git("commit", "--quiet", "-m", "By hand")
        self.editor.git("push", "--quiet", "origin", "HEAD:refs/heads/history")

    def git(self, *arguments):
        return self.editor.git("-C", str(self.remote), *arguments)

    def files(self):
        names = self.git("ls-tree", "-r", "--name-only", "history").split()
        return {name: self.git("show", f"history:{name}") for name in names}


@pytest.fixture
def team(tmp_path):
    team = Team(tmp_path)
    team.writer = team.clone("writer")
    team.paths = [team.writer.add(number, timing(1.0 + number)) for number in range(2)]
    team.names = [str(path.relative_to(team.writer.store.root)) for path in team.paths]
    team.writer.branch.push()
    team.sound = team.files()
    derive_asv_files(team.writer.store.root, team.writer.config.results_dir, pytest.fail)
    return team


def values(past):
    return [value for series in past.history().series for value in series.values.tolist()]


@pytest.mark.parametrize("has_ledger", [True, False], ids=["now", "store of the first release"])
def test_a_record_removed_on_the_branch_is_not_pushed_back_or_shown(team, has_ledger):
    if not has_ledger:
        (team.writer.store.root / ".ledger.json").unlink()
    team.edit({team.names[0]: None})
    team.writer.add(2, timing(3.0))
    team.writer.branch.push()
    assert len(team.files()) == 2 and team.names[0] not in team.files()
    assert values(team.writer) == [2.0, 3.0]
    assert (team.writer.store.root / "set-aside" / team.names[0]).is_file()

    team.edit({team.names[0]: team.sound[team.names[0]] + "\n"})
    team.writer.branch.pull()
    assert values(team.writer) == [1.0, 2.0, 3.0]


@pytest.mark.parametrize("depth", [None, 1])
@pytest.mark.parametrize("kept", [0, 1], ids=["from nothing", "from a part of it"])
def test_a_branch_that_was_begun_again_gets_the_old_records_back(team, depth, kept):
    team.git("branch", "--quiet", "-D", "history")
    fresh = team.clone("fresh")
    for name in team.names[:kept]:
        fresh.store.put(name, (team.writer.store.root / name).read_bytes())
    for value in (3.0, 4.0):
        fresh.add(2, timing(value))
        replace(fresh.branch, remote=replace(fresh.branch.remote, depth=depth)).push()
    team.writer.branch.pull()
    assert all(path.is_file() for path in team.paths)
    team.writer.branch.push()
    assert len(team.files()) == 4


def test_a_branch_that_was_put_back_from_an_old_copy_gets_the_later_records_back(team):
    old = team.git("rev-parse", "history")
    later = team.writer.add(2, timing(3.0))
    team.writer.branch.push()
    team.git("update-ref", "refs/heads/history", old)
    team.writer.branch.push()
    assert (later.is_file(), len(team.files())) == (True, 3)


def test_a_removal_outlasts_the_squashes_that_hide_it(team):
    team.edit({team.names[0]: None})
    other = team.clone("other")
    for value in (3.0, 4.0):
        other.add(2, timing(value))
        replace(other.branch, remote=replace(other.branch.remote, depth=1)).push()
    team.writer.branch.push()
    assert (team.names[0] in team.files(), team.paths[0].exists()) == (False, False)


def test_a_record_removed_here_leaves_the_branch_and_the_other_clones(team):
    (other := team.clone("other")).branch.pull()
    team.paths[0].unlink()
    team.writer.branch.pull()
    assert values(team.writer) == [2.0]
    team.writer.branch.push()
    other.branch.push()
    assert (list(team.files()), values(other)) == ([team.names[1]], [2.0])


def test_without_a_branch_a_removed_record_does_not_come_back_from_asvs_copy(tmp_path):
    past = Past(tmp_path, 2)
    first, _ = (past.add(number, timing(1.0 + number)) for number in range(2))
    recorded_runs(past.config, [GPU])
    derive_asv_files(past.store.root, past.config.results_dir, pytest.fail)
    first.unlink()
    pull_or_warn(past.config)
    assert values(past) == [2.0]


@pytest.mark.parametrize("lost", ["folder", "many files", "branch"])
def test_what_was_lost_wholesale_is_restored_and_not_taken_for_removed(team, lost):
    if lost == "folder":
        (team.writer.store.root / "records").rename(team.folder / "elsewhere")
    elif lost == "branch":
        team.git("branch", "-D", "history")
    else:
        many = [team.writer.add(2, timing(float(n))) for n in range(21)]
        team.writer.branch.push()
        for path in many:
            path.unlink()
    team.writer.branch.push()
    team.writer.branch.pull()
    count = 23 if lost == "many files" else 2
    assert len(team.files()) == len(team.writer.store.paths()) == count


@pytest.mark.parametrize(
    "damage", [lambda _: "", lambda t: t[:30], lambda t: t.replace("1.0", "7")]
)
@pytest.mark.parametrize("where", ["here", "branch"])
def test_a_damaged_copy_is_mended_from_the_sound_one(team, where, damage):
    text = team.paths[0].read_text()
    if where == "here":
        team.paths[0].write_text(damage(text))
    else:
        team.edit({team.names[0]: damage(text)})
    team.writer.branch.push()
    assert (team.files(), team.paths[0].read_text()) == (team.sound, text)


def test_a_new_clone_mends_the_branch_from_its_past_or_else_removes_the_damage(team, capsys):
    never_sound = team.names[0][:-17] + "000000000000.json"
    team.edit({team.names[0]: "{", never_sound: '{"format":1,"sou'})
    (new := team.clone("new")).branch.pull()
    assert values(new) == [1.0, 2.0] and len(new.store.paths()) == 2
    assert "no sound copy" in capsys.readouterr().err
    new.branch.push()
    assert team.files() == team.sound


def test_a_damaged_record_is_not_pushed_and_its_commit_is_due_again(team):
    team.writer.add(2, timing(3.0)).write_text('{"format":1,"sou')
    team.writer.branch.push()
    assert team.files() == team.sound
    assert {run.commit for run in recorded_runs(team.writer.config, [GPU])} == {
        *team.writer.commits[:2]
    }


def test_a_later_format_or_a_file_that_a_script_wrote_is_no_damage(team):
    record = json.loads(team.paths[0].read_text())
    for number, content in enumerate([{"format": 2}, record]):
        team.paths[0].with_name(f"none-{number}.json").write_text(json.dumps(content, indent=1))
    team.writer.branch.push()
    (new := team.clone("new")).branch.pull()
    assert len(new.store.paths()) == 4


def test_a_clone_of_one_branch_is_sent_each_record_only_once(team, tmp_path, monkeypatch):
    reader = team.clone("reader")
    reader.git("config", "remote.origin.fetch", "+refs/heads/main:refs/remotes/origin/main")
    reader.branch.pull()
    team.writer.add(2, timing(3.0))
    team.writer.branch.push()
    monkeypatch.setenv("GIT_TRACE_PACKET", str(trace := tmp_path / "trace"))
    reader.branch.pull()
    assert f"have {team.git('rev-parse', 'history~')}" in trace.read_text()


def test_a_new_runner_neither_reads_nor_copies_nor_derives_the_old_records(tmp_path, monkeypatch):
    team = Team(tmp_path)
    writer, runner = team.clone("writer", 121), team.clone("runner", 121)
    for number in range(120):
        writer.add(number, timing(1.0), selection=["some"] if number == 5 else [])
    writer.branch.push()
    expected = recorded_runs(writer.config, [GPU])
    writer.add(120, timing(1.0))
    writer.branch.push()

    read, parse = [], runs.parse_document
    monkeypatch.setattr(runs, "parse_document", lambda *a: read.append(a[0]) or parse(*a))
    found = recorded_runs(runner.config, [GPU])
    assert [path.name[:40] for path in read] == [writer.commits[120]]
    assert len(found) == 121 and all(run in found for run in expected)
    assert [run.commit for run in found if run.selection] == [writer.commits[5]]

    assert "0 commits to measure; 121 already" in runner.run("run", "-m", GPU, "-b", "some").stdout
    derived = runner.config.results_dir.glob
    assert len(runner.store.paths()) == len(list(derived("*/*-kernelwatch.json"))) == 20
    assert runner.report("compare", *writer.commits[:2]).status == 0
    runner.run("publish", "--asv-files")
    assert len(list(derived("*/*-kernelwatch.json"))) == 121


def test_a_depth_bounds_the_branchs_commits_and_loses_no_record_even_in_a_race(team):
    other = team.clone("other")
    shallow = replace(team.writer.branch, remote=replace(team.writer.branch.remote, depth=2))
    depths = []
    for value in (5.0, 6.0, 7.0):
        team.writer.add(2, timing(value))
        shallow.push()
        depths.append(int(team.git("rev-list", "--count", "history")))
    assert (depths, len(team.files())) == ([2, 1, 2], 5)

    team.writer.add(2, timing(8.0))
    with shallow.merged() as stale:
        other.add(2, timing(9.0))
        other.branch.push()
        with pytest.raises(GitError):
            stale.push()
    shallow.push()
    other.branch.pull()
    assert team.git("rev-list", "--count", "history").strip() == "1"
    assert len(team.files()) == len(other.store.paths("records")) == 7


@pytest.mark.parametrize(("most_listed", "warns"), [(100, False), (2, True)])
def test_a_branch_that_is_slow_to_clone_points_at_the_depth(
    team, monkeypatch, capsys, most_listed, warns
):
    monkeypatch.setattr("kernelwatch.history.branch._MOST_LISTED", most_listed)
    with synchronised(team.writer.config):
        pass
    assert ("history_depth" in capsys.readouterr().err) == warns


def test_a_damaged_copy_for_asv_is_written_anew(team):
    results = team.writer.config.results_dir
    sound = {path: path.read_bytes() for path in results.glob("*/*.json")}
    for path in sound:
        path.write_text('{"version": 2, "res')
    derive_asv_files(team.writer.store.root, results, pytest.fail)
    assert len(sound) == 3 and all(path.read_bytes() == sound[path] for path in sound)
