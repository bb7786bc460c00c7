"""The store on a git branch.

Files are write-once, so a merge is the union of both sides and cannot conflict. A writer that loses
a race fetches, adds its files to the new tip and pushes again. Only git's plumbing is used, with an
index of our own: no working tree is involved.
"""

from __future__ import annotations

import os
import random
import re
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.config import Config
from kernelwatch.console import warn
from kernelwatch.errors import UserError
from kernelwatch.files import write_atomically
from kernelwatch.formats.reading import MAX_FILE_BYTES
from kernelwatch.git import NO_PROMPT, GitError, Repository
from kernelwatch.history.store import Store

# Overrides the config, so that a workflow can push while developers' own runs stay local.
BRANCH_VARIABLE = "KERNELWATCH_HISTORY_BRANCH"

_STORE_PATH = re.compile(r"(records|traces|issues)/[a-z0-9-]+/[a-z0-9-]+\.json")
_ATTEMPTS = 40
_FILES_A_BATCH = 100
_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "kernelwatch"), ("EMAIL", "kernelwatch@localhost"))
}


@dataclass(frozen=True)
class StoreBranch:
    store: Store
    repository: Repository
    remote: str
    name: str

    @classmethod
    def of(cls, config: Config) -> StoreBranch | None:
        name = os.environ.get(BRANCH_VARIABLE, config.settings.history_branch)
        if not name:
            return None
        if name in (config.main_branch_of(config.home), *config.asv.branches):
            raise UserError(
                f"The history's branch is set to {name!r}, a branch of the code.",
                'Give the history a branch of its own, such as "kernelwatch-history".',
            )
        try:
            config.home.git("check-ref-format", f"refs/heads/{name}")
        except GitError:
            raise UserError(
                f"The history's branch is set to {name!r}, which git does not allow as a name.",
                f'Set "history_branch" or {BRANCH_VARIABLE} to one such as "kernelwatch-history".',
            ) from None
        return cls(Store.of(config), config.home, config.settings.history_remote, name)

    def pull(self) -> None:
        """Copy into the store the files that only the branch has."""
        missing = [
            (self.store.root / name, blob)
            for name, blob in self._files(self._fetch()).items()
            if not (self.store.root / name).exists()
        ]
        for start in range(0, len(missing), _FILES_A_BATCH):
            batch = missing[start : start + _FILES_A_BATCH]
            asked = "".join(f"{blob}\n" for _, blob in batch).encode()
            output = os.fsencode(self.repository.git("cat-file", "--batch", stdin=asked))
            end = -1
            for path, _ in batch:
                begin = output.index(b"\n", end + 1) + 1
                end = begin + int(output[end + 1 : begin].split()[2])
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(path, output[begin:end])

    def push(self) -> None:
        """Put on the branch the files that only the store has."""
        tip = self._fetch()
        for attempt in range(_ATTEMPTS):
            ours = (path.relative_to(self.store.root).as_posix() for path in self.store.paths())
            new = sorted(set(filter(_STORE_PATH.fullmatch, ours)) - self._files(tip).keys())
            if not new:
                return
            refspec = f"{self._commit(tip, new)}:refs/heads/{self.name}"
            try:
                # A pre-push hook checks code, and there is none here.
                self._talk("push", "--no-verify", "--no-follow-tags", "--", self.remote, refspec)
                return
            except GitError as error:
                time.sleep(random.uniform(0, min(0.1 * 2**attempt, 2)))
                refusal, before, tip = error.output, tip, self._fetch()
                if tip == before and attempt >= 2:  # nobody else wrote, so it was no race
                    break
        raise UserError(
            f"Cannot push the history to {self.name}: {refusal}",
            f"The results are in {self.store.root}, and go with the next push. "
            "In a workflow, give the job `contents: write`.",
        )

    def _fetch(self) -> str | None:
        """The branch's tip, or None if there is no such branch yet."""
        ref = f"refs/heads/{self.name}"
        # A ref for this one fetch, so that runs in the same clone do not contend for it.
        landing = f"refs/kernelwatch/{uuid.uuid4().hex}"
        try:
            if ref not in self._talk("ls-remote", "--", self.remote, ref).split():
                return None
            flags = ("--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
            self._talk("fetch", *flags, "--refmap=", "--", self.remote, f"{ref}:{landing}")
            return self.repository.git("rev-parse", landing)
        except GitError as error:
            raise UserError(
                f"Cannot fetch the history's branch, {self.name}: {error.output}",
                'Check "history_remote", and that git can reach it.',
            ) from None
        finally:
            with suppress(GitError):
                self.repository.git("update-ref", "-d", landing)

    def _talk(self, *arguments: str) -> str:
        return self.repository.git(*arguments, env=NO_PROMPT)

    def _files(self, tip: str | None) -> dict[str, str]:
        listing = self.repository.git("ls-tree", "-r", "-l", "-z", tip) if tip else ""
        files = {}
        for entry in filter(None, listing.split("\0")):
            facts, name = entry.split("\t", 1)
            _, kind, blob, size = facts.split()
            if kind == "blob" and int(size) <= MAX_FILE_BYTES and _STORE_PATH.fullmatch(name):
                files[name] = blob
        return files

    def _commit(self, tip: str | None, names: list[str]) -> str:
        paths = b"".join(os.fsencode(self.store.root / name) + b"\n" for name in names)
        blobs = self.repository.git(
            "hash-object", "-w", "--no-filters", "--stdin-paths", stdin=paths
        )
        entries = "".join(f"100644 {b}\t{n}\n" for b, n in zip(blobs.split(), names, strict=True))
        with tempfile.TemporaryDirectory() as folder:
            env = {**_IDENTITY, "GIT_INDEX_FILE": str(Path(folder) / "index")}
            self.repository.git("read-tree", tip or "--empty", env=env)
            self.repository.git("update-index", "--index-info", env=env, stdin=entries.encode())
            tree = self.repository.git("write-tree", env=env)
        parents = ("-p", tip) if tip else ()
        return self.repository.git(
            "commit-tree", tree, *parents, "-m", "Add results", env=_IDENTITY
        )


def pull_or_warn(config: Config) -> None:
    """For reading: without a network, the store as it is here will do."""
    _try(config, StoreBranch.pull)


def push_or_warn(config: Config) -> None:
    """For the middle of a run: the last push will tell whether it matters."""
    _try(config, StoreBranch.push)


def _try(config: Config, action: Callable[[StoreBranch], None]) -> None:
    if branch := StoreBranch.of(config):
        try:
            action(branch)
        except UserError as error:
            warn(error)


@contextmanager
def synchronised(config: Config) -> Iterator[Store]:
    """The store, brought up to date from its branch, and pushed afterwards whatever happened."""
    branch = StoreBranch.of(config)
    if branch:
        branch.pull()
    try:
        yield Store.of(config)
    finally:
        if branch:
            branch.push()
