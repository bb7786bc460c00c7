"""Reading a git repository, without touching its working tree, index or refs."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.errors import UserError

# A git hook exports these for its own repository; they would redirect our calls.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta/history")

NO_PROMPT = {"GIT_TERMINAL_PROMPT": "0"}  # for commands that talk to a remote
UNSHALLOW_REMEDY = "Run `git fetch --unshallow`; in actions/checkout set `fetch-depth: 0`."


class GitError(UserError):
    def __init__(self, arguments: tuple[str, ...], output: str) -> None:
        super().__init__(
            f"`git {' '.join(arguments)}` failed: {output.strip()}",
            "Mend what git reports and try again.",
        )
        self.output = output.strip()


@dataclass(frozen=True)
class Repository:
    root: Path

    @classmethod
    def containing(cls, folder: Path) -> Repository:
        try:
            return cls(Path(cls(folder).git("rev-parse", "--show-toplevel")))
        except GitError as error:
            raise UserError(
                f"{folder} is not in a git repository that git can read ({error.output}).",
                "Run kernelwatch inside a clone of your project, or start one with `git init`.",
            ) from None

    def git(self, *arguments: str, env: Mapping[str, str] | None = None, stdin: bytes = b"") -> str:
        """Git's output, less the final newline."""
        try:
            done = subprocess.run(
                ["git", "-C", str(self.root), *arguments],
                capture_output=True,
                input=stdin,
                env={**environment_outside_hooks(), "GIT_OPTIONAL_LOCKS": "0", **(env or {})},
            )
        except FileNotFoundError:
            raise UserError("git is not installed.", "Install it and put it on PATH.") from None
        if done.returncode != 0:
            raise GitError(arguments, done.stderr.decode(errors="replace"))
        return os.fsdecode(done.stdout).removesuffix("\n")

    def find_commit(self, ref: str) -> str | None:
        # A CI checkout often has a branch only as origin's.
        for name in (ref, f"origin/{ref}"):
            try:
                return self.git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
            except GitError:
                continue
        return None

    def resolve(self, ref: str) -> str:
        commit = self.find_commit(ref)
        if commit is None and not self.git("rev-list", "-n1", "--all"):
            raise UserError(
                "This repository has no commits, so there is nothing to compare with.",
                "Commit your code first.",
            )
        if commit is None:
            fetch = self._command_that_fetches(ref)
            raise UserError(
                f"Git knows no commit, branch or tag named {ref!r}.",
                f"Check the spelling with `git branch -a`, or get it with `{fetch}`.",
            )
        return commit

    def _command_that_fetches(self, ref: str) -> str:
        """A plain `git fetch` brings a single-branch clone no other branch."""
        remotes = self.git("remote").split() or ["origin"]
        name = re.sub(r"^refs/(heads|remotes)/|[~^].*", "", ref)
        remote, _, rest = name.partition("/")
        if remote in remotes and rest:
            name = rest
        else:
            remote = "origin" if "origin" in remotes else remotes[0]
        wanted = [remote, f"{name}:refs/remotes/{remote}/{name}"]
        if re.fullmatch(r"[0-9a-f]{40,64}", name):
            wanted = [remote, name]
        elif re.fullmatch(r"[0-9a-f]{7,}|HEAD|@?", name):  # no remote knows it by that name
            wanted = [remote, f"+refs/heads/*:refs/remotes/{remote}/*"]
        return shlex.join(["git", "fetch", *["--unshallow"] * self.is_shallow(), *wanted])

    def default_branch(self) -> str | None:
        """origin's default branch, or else main or master, or else the only branch there is."""
        with suppress(GitError):
            remote = self.git("symbolic-ref", "refs/remotes/origin/HEAD")
            return remote.removeprefix("refs/remotes/origin/")
        local = self.git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").split()
        usual = (name for name in ("main", "master") if self.find_commit(name))
        return next(usual, local[0] if len(local) == 1 else None)

    def merge_base(self, base: str, head: str) -> str:
        commits = self.resolve(base), self.resolve(head)
        try:
            return self.git("merge-base", *commits)
        except GitError:
            if self.is_shallow():
                raise UserError(
                    f"This shallow clone lacks the merge base of {base} and {head}.",
                    UNSHALLOW_REMEDY,
                ) from None
            raise UserError(
                f"{base} and {head} have no merge base: they share no history.",
                "Name a BASE that HEAD branched from.",
            ) from None

    def read_file(self, commit: str, name: str) -> bytes | None:
        """A file as the commit has it, following links. None if it has no such file."""
        request = os.fsencode(f"{commit}:{name}\n")
        reply = self.git("cat-file", "--batch=%(objecttype)", "--follow-symlinks", stdin=request)
        kind, _, content = reply.partition("\n")
        return os.fsencode(content) if kind == "blob" else None

    def working_files(self) -> list[str]:
        """Tracked and untracked, but neither ignored nor part of a Python environment."""
        listing = self.git("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        names = sorted(set(filter(None, listing.split("\0"))))
        environments = tuple(
            name.removesuffix(mark)
            for name in names
            for mark in _ENVIRONMENT_MARKS
            if name.endswith(f"/{mark}")
        )
        return [
            name
            for name in names
            if not name.startswith(environments) and not _links_to_environment(self.root / name)
        ]

    def is_shallow(self) -> bool:
        return self.git("rev-parse", "--is-shallow-repository") == "true"

    def committed_at(self, commit: str) -> float:
        return float(self.git("log", "-1", "--no-show-signature", "--format=%ct", commit))

    def subject(self, commit: str) -> str:
        subject = self.git("log", "-1", "--no-show-signature", "--format=%s", commit)
        return os.fsencode(subject).decode(errors="replace")


def environment_outside_hooks() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}


def _links_to_environment(path: Path) -> bool:
    return path.is_symlink() and any((path / mark).is_file() for mark in _ENVIRONMENT_MARKS)
