"""The store on a git branch.

Files are write-once, so two copies can differ only in which files they have, or by damage. A writer
that loses a race fetches, applies its changes to the new tip and pushes again.
"""

from __future__ import annotations

import os
import random
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.config import Config
from kernelwatch.console import warn
from kernelwatch.errors import UserError
from kernelwatch.git import GitError
from kernelwatch.history.merging import Merge, has_ledger, open_ledger
from kernelwatch.history.remote import RemoteBranch
from kernelwatch.history.store import Store

# Overrides the config, so that a workflow can push while developers' own runs stay local.
BRANCH_VARIABLE = "KERNELWATCH_HISTORY_BRANCH"

_ATTEMPTS = 40
# Each commit lists every file, and a new clone unpacks them all: this many take git a few seconds.
_MOST_LISTED = 10_000_000


@dataclass(frozen=True)
class StoreBranch:
    store: Store
    remote: RemoteBranch
    results_dir: Path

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
        remote = RemoteBranch(
            config.home, config.settings.history_remote, name, config.settings.history_depth
        )
        return cls(Store.of(config), remote, config.results_dir)

    @contextmanager
    def merged(self, *, read_all: bool = False) -> Iterator[Merge]:
        with open_ledger(self.store) as ledger:
            yield Merge(self.store, ledger, self.results_dir, self.remote, read_all=read_all)

    def pull(self, commits: Collection[str] | None = None) -> None:
        """Copies into the store the files that only the branch has: all, or these commits'."""
        prefixes = tuple(commit[:8] for commit in commits or ())
        with self.merged(read_all=commits is None) as merge:
            names = merge.only_theirs()
            if commits is not None:
                names = [name for name in names if name.rpartition("/")[2].startswith(prefixes)]
            merge.copy(names)

    def push(self) -> Merge:
        """Puts on the branch what was added, mended or removed here."""
        refused_at: str | None = ""
        for attempt in range(_ATTEMPTS):
            with self.merged() as merge:
                if merge.tip == refused_at and attempt > 2:  # nobody else wrote: it was no race
                    break
                try:
                    merge.push()
                    return merge
                except GitError as error:
                    refusal, refused_at = error.output, merge.tip
            time.sleep(random.uniform(0, min(0.1 * 2**attempt, 2)))
        raise UserError(
            f"Cannot push the history to {self.remote.name}: {refusal}",
            f"The results are in {self.store.root}, and go with the next push. "
            "In a workflow, give the job `contents: write`.",
        )


@contextmanager
def merged(config: Config) -> Iterator[Merge]:
    """The store, rid of damaged and removed files, with its branch if it has one."""
    if branch := StoreBranch.of(config):
        with branch.merged() as merge:
            yield merge
    else:
        with open_ledger(store := Store.of(config)) as ledger:
            yield Merge(store, ledger, config.results_dir, None)


def pull_or_warn(config: Config, commits: Collection[str] | None = None) -> None:
    """For reading: without a network, the store as it is here will do."""
    _try(config, lambda branch: branch.pull(commits))


def push_or_warn(config: Config) -> None:
    """For the middle of a run: the last push will tell whether it matters."""
    _try(config, StoreBranch.push)


def _try(config: Config, action: Callable[[StoreBranch], object]) -> None:
    branch, store = StoreBranch.of(config), Store.of(config)
    try:
        if branch:
            action(branch)
        elif has_ledger(store) and os.access(store.root, os.W_OK):
            with merged(config):
                pass
    except UserError as error:
        warn(error)


@contextmanager
def synchronised(config: Config, *, pull: bool = True) -> Iterator[Store]:
    """The store, brought up to date from its branch, and pushed afterwards whatever happened."""
    branch = StoreBranch.of(config)
    if branch and pull:
        branch.pull()
    try:
        yield Store.of(config)
    finally:
        if branch:
            _warn_if_slow_to_clone(branch.remote, branch.push())


def _warn_if_slow_to_clone(remote: RemoteBranch, merge: Merge) -> None:
    commits = _MOST_LISTED // (len(merge.theirs) + 1) + 1
    if merge.tip and remote.depth is None and remote.has_commits(merge.tip, commits):
        warn(
            f"The branch {remote.name} has so many commits that a new clone of it is slow.",
            'Set "history_depth" to 100, which keeps every record but rewrites the branch.',
        )
