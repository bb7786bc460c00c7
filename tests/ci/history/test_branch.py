from concurrent.futures import ThreadPoolExecutor

import pytest

from kernelwatch.errors import UserError
from kernelwatch.history.branch import StoreBranch
from support.histories import Past, timing


@pytest.fixture
def clone(tmp_path):
    remote = tmp_path / "remote.git"

    def make(name, **settings):
        past = Past(tmp_path / name, 2, **{"history_branch": "history", **settings})
        if not remote.exists():
            past.git("init", "--quiet", "--bare", str(remote))
        past.git("remote", "add", "origin", str(remote))
        return past

    return make


def contents(past):
    return {path.name: path.read_bytes() for path in past.store.paths()}


def test_writers_that_push_at_once_all_keep_their_results(clone):
    writers = [clone(f"writer {number}") for number in range(5)]
    for number, writer in enumerate(writers):
        writer.add(0, timing(1.0 + number, "naïve"))
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(StoreBranch.push, [StoreBranch.of(w.config) for w in writers]))

    reader = clone("reader")
    StoreBranch.of(reader.config).pull()
    assert len(contents(reader)) == 5
    assert contents(reader) == {k: v for writer in writers for k, v in contents(writer).items()}


def test_pushing_leaves_the_working_tree_index_and_branches_alone(clone):
    past = clone("writer")
    past.add(0, timing(1.0))
    past.git("add", "asv.conf.json")

    def state():
        refs = past.git("for-each-ref", "--format=%(refname) %(objectname)").splitlines()
        return past.git("status", "--porcelain"), [r for r in refs if "origin/history" not in r]

    before = state()
    for _ in range(2):
        StoreBranch.of(past.config).push()
    assert state() == before
    assert past.git("rev-list", "--count", "origin/history") == "1"


def test_a_refused_push_says_why_and_the_next_one_carries_the_results(clone, tmp_path):
    past = clone("writer")
    past.add(0, timing(1.0))
    hook = tmp_path / "remote.git" / "hooks" / "pre-receive"
    hook.write_text("#!/bin/sh\necho read-only >&2\nexit 1\n")
    hook.chmod(0o755)
    with pytest.raises(UserError, match="read-only"):
        StoreBranch.of(past.config).push()
    hook.unlink()
    StoreBranch.of(past.config).push()
    assert "records/nvidia-h100/" in past.git("ls-tree", "-r", "origin/history")


def test_publish_fetches_the_branch_and_does_without_it_when_it_cannot(clone, tmp_path):
    writer, reader = clone("writer"), clone("reader")
    writer.add(0, timing(1.0))
    StoreBranch.of(writer.config).push()
    assert reader.run("publish").status == 0

    (tmp_path / "remote.git").rename(tmp_path / "gone.git")
    run = reader.run("publish")
    assert run.status == 0 and "Cannot fetch" in run.stderr


def test_the_history_is_never_pushed_to_the_codes_branch(clone):
    with pytest.raises(UserError, match="a branch of the code"):
        StoreBranch.of(clone("writer", history_branch="main").config)


def test_a_name_that_git_does_not_allow_is_explained(clone):
    with pytest.raises(UserError, match="'a b', which git does not allow"):
        StoreBranch.of(clone("writer", history_branch="a b").config)
