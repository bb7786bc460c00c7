"""What the history's commands do before and after their work."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kernelwatch.config import Config
from kernelwatch.errors import UserError
from kernelwatch.history.branch import StoreBranch
from kernelwatch.history.store import Store
from kernelwatch_reports.formatting import printable


def say(text: str) -> None:
    """A line of the result, on stdout, in whatever encoding that has."""
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(text).encode(encoding, "replace").decode(encoding), flush=True)


def warn(error: UserError) -> None:
    print(printable(f"kernelwatch: warning: {error}"), file=sys.stderr, flush=True)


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
