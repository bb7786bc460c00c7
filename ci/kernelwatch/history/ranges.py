"""The first-parent commits that a range on the command line names."""

from __future__ import annotations

import re

from kernelwatch.config import Config
from kernelwatch.console import warn
from kernelwatch.errors import UserError
from kernelwatch.git import UNSHALLOW_REMEDY
from kernelwatch.history.timeline import first_parent_commits


def commits_in(config: Config, text: str) -> list[str]:
    """Oldest first. As in git and asv: A..B, X^! for one commit, or X for it and all before it."""
    repository = config.repository
    if text.endswith("^!"):
        return [repository.resolve(text.removesuffix("^!"))]
    ends = re.split(r"\.{2,3}", config.main_branch if text == "ALL" else text)
    if len(ends) > 2:
        raise UserError(f"{text!r} is not a range of commits.", "Give OLD..NEW, as in v1.0..main.")
    *base, head = (repository.resolve(end or "HEAD") for end in ends)
    commits = first_parent_commits(repository, head, *base)
    if not commits:
        raise UserError(
            f"The range {text} holds no commits.", "Put the older commit first: OLD..NEW."
        )
    if repository.is_shallow() and repository.find_commit(f"{commits[0]}^") is None:
        cause = f"This clone is shallow, so the commits before {commits[0][:8]} are left out."
        warn(UserError(cause, UNSHALLOW_REMEDY))
    return commits


def describe_commit(config: Config, commit: str) -> str:
    return f"{commit[:8]} {config.repository.subject(commit)}"
