"""What a benchmark may do in its copy of a revision: ask git, and write."""

import subprocess
import sys

import pytest

from kernelwatch.git import Repository
from kernelwatch.revisions.checkout import check_out
from support.projects import Project


def everything_in(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.commit({"a.txt": "1"})
    project.git("tag", "-am", "First", "v1")
    project.commit({"a.txt": "2"})
    return project


@pytest.mark.parametrize("kind", ["clone", "worktree", "shallow"])
def test_git_names_the_commit_of_a_checkout(project, tmp_path, kind):
    user = project.root if kind == "clone" else tmp_path / "other"
    if kind == "worktree":
        project.git("worktree", "add", "--quiet", "--detach", user)
    if kind == "shallow":
        project.git("clone", "--quiet", "--depth=1", project.root.as_uri(), user)
    commit = project.git("rev-parse", "HEAD")
    checkout = check_out(Repository(user), commit, tmp_path / "copy")
    copy = Repository(checkout.root)
    assert copy.git("log", "--format=%H").split()[0] == commit
    assert copy.git("status", "--porcelain") == "" and "a.txt" in checkout.digests
    assert kind == "shallow" or copy.git("describe", "--dirty").startswith("v1-1-g")
    assert not any(name.startswith(".git/") for name in checkout.digests)


def test_a_copy_of_the_working_tree_is_dirty_if_that_is(project, tmp_path):
    project.write({"a.txt": "3"})
    checkout = check_out(Repository(project.root), None, tmp_path / "copy")
    assert Repository(checkout.root).git("status", "--porcelain") == " M a.txt"


def test_git_in_a_checkout_changes_nothing_of_the_users(project, tmp_path):
    before = everything_in(project.root)
    copy = check_out(Repository(project.root), project.git("rev-parse", "HEAD"), tmp_path / "c")
    commands = (
        "git commit -q --allow-empty -m results; git tag -d v1; git branch -D main;"
        "git config a.b c; git reset -q --hard HEAD~2; git gc -q --prune=now; ! git push"
    )
    subprocess.run(["sh", "-ec", commands], cwd=copy.root, env=project.environment, check=True)
    assert everything_in(project.root) == before


WRITES = """
import os, pathlib, subprocess, sys
from kernelwatch.revisions.linked_copy import copy_on_write, link_tree
source, root = map(pathlib.Path, sys.argv[1:])
copy_on_write(root, link_tree(source, root), root)
os.chdir(root)
open("appended", mode="a").write("!")
pathlib.Path("replaced").write_text("!")
os.write(os.open("low", os.O_WRONLY), b"!")
open("link", "r+b").write(b"!")
subprocess.run("echo more >> small", shell=True)
open("read").read()
"""


def test_only_small_files_and_those_that_are_written_are_copied(tmp_path):
    (source := tmp_path / "source").mkdir()
    written = ["appended", "replaced", "low", "target"]
    for name in (*written, "read"):
        (source / name).write_bytes(bytes(3 << 20))
    (source / "small").write_text("a line\n")
    (source / "link").symlink_to("target")
    before, root = everything_in(source), tmp_path / "copy"
    subprocess.run([sys.executable, "-c", WRITES, source, root], check=True)
    assert everything_in(source) == before and (root / "read").samefile(source / "read")
    assert all((root / name).read_bytes() != before[source / name] for name in (*written, "small"))
