"""Commits in git's order, and the ranges that name them. Dates decide only where git cannot."""

import heapq
import itertools
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from kernelwatch.config import Config
from kernelwatch.console import warn
from kernelwatch.errors import UserError
from kernelwatch.git import UNSHALLOW_REMEDY, Repository
from kernelwatch_reports.history import Commit

_HASH = re.compile(r"[0-9a-fA-F]{7,64}")
_GITHUB_REMOTE = re.compile(r"[@/]github\.com[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?$")


class Timeline:
    def __init__(self, config: Config, dates: Mapping[str, float]) -> None:
        """`dates` has each commit that the results name, with the date that they give it."""
        self._repository = repository = _project_repository(config)
        self.branch = _branch(config, repository) if repository else "main"
        self._depths = {commit: depth for depth, commit in enumerate(self._line_to(self.branch))}
        known = _describe(repository, self._depths, dates) if repository else {}
        by_name = {
            name: known.get(name) or Commit(id=name, date=date, place="unknown")
            for name, date in dates.items()
        }
        self.commits = _in_order({commit.id: commit for commit in by_name.values()}.values())
        positions = {commit.id: position for position, commit in enumerate(self.commits)}
        self.position = {name: positions[commit.id] for name, commit in by_name.items()}

    def tag_depths(self) -> dict[str, int]:
        """Each tag on the branch's first-parent line, with the depth of its commit."""
        fields = "--format=%(refname:strip=2) %(objectname) %(*objectname)"
        listing = self._git("for-each-ref", fields, "refs/tags")
        lines = os.fsencode(listing).decode(errors="replace").split("\n")
        tags = [line.rstrip(" ").split(" ") for line in lines]
        return {tag[0]: self._depths[tag[-1]] for tag in tags if tag[-1] in self._depths}

    def position_at_or_before(self, ref: str) -> int:
        """The position of `ref`, or of its newest ancestor with results; -1 if there is none."""
        line = set(self._line_to(ref))
        found = (p for p, c in enumerate(self.commits) if c.id in line or c.id.startswith(ref))
        return max(found, default=-1)

    def commit_url(self, config: Config) -> str:
        """asv's `show_commit_url`, or the address that a GitHub remote implies."""
        if config.asv.show_commit_url.startswith(("https://", "http://")):
            return config.asv.show_commit_url
        remotes = [config.asv.repo, self._git("remote", "get-url", "origin")]
        found = next(filter(None, map(_GITHUB_REMOTE.search, remotes)), None)
        return f"https://github.com/{found[1]}/commit/" if found else ""

    def _git(self, *arguments: str) -> str:
        """Empty where there is no repository, or it lacks what is asked for."""
        with suppress(UserError):
            return self._repository.git(*arguments) if self._repository else ""
        return ""

    def _line_to(self, ref: str) -> list[str]:
        if self._repository and (tip := self._repository.find_commit(ref)):
            return first_parent_commits(self._repository, tip)
        return []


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
        warn(cause, UNSHALLOW_REMEDY)
    return commits


def describe_commit(config: Config, commit: str) -> str:
    return f"{commit[:8]} {config.repository.subject(commit)}"


def first_parent_commits(repository: Repository, head: str, base: str | None = None) -> list[str]:
    """Those after `base`, up to `head`, oldest first."""
    excluded = [f"^{base}"] if base else []
    return repository.git("rev-list", "--first-parent", "--reverse", head, *excluded, "--").split()


def _project_repository(config: Config) -> Repository | None:
    if not (config.folder / config.asv.repo).is_dir():
        with suppress(UserError):
            return config.repository
    # Where `repo` is an address, asv keeps a mirror of it in a folder named after the project.
    for name in (config.asv.repo, config.asv.project, "."):
        with suppress(UserError, OSError, ValueError):
            if (config.folder / name).is_dir():
                repository = Repository(config.folder / name)
                repository.git("rev-parse", "--git-dir")
                return repository
    return None


def _branch(config: Config, repository: Repository) -> str:
    """A mirror or a partial clone may lack the branch that the config names."""
    named = config.main_branch_of(repository)
    return named if repository.find_commit(named) else repository.default_branch() or "HEAD"


def _describe(
    repository: Repository, depths: dict[str, int], names: Iterable[str]
) -> dict[str, Commit]:
    asked = [name for name in names if _HASH.fullmatch(name)]
    answers = repository.git(
        "cat-file", "--batch-check", stdin="".join(f"{name}\n" for name in asked).encode()
    )
    hashes = {
        name: answer.split()[0]
        for name, answer in zip(asked, answers.splitlines(), strict=True)
        if answer.split()[1] == "commit"
    }
    if not hashes:
        return {}
    log = repository.git(
        *("log", "--no-walk", "--stdin", "--no-show-signature", "-z", "--decorate=short"),
        "--format=%H%n%ct%n%an%n%D%n%s",
        stdin="\n".join(hashes.values()).encode() + b"\n",
    )
    commits = {}
    for entry in filter(None, os.fsencode(log).decode(errors="replace").split("\0")):
        commit, date, author, refs, subject = entry.split("\n", 4)
        commits[commit] = Commit(
            id=commit,
            date=float(date or 0),
            place="branch" if commit in depths else "elsewhere",
            depth=depths.get(commit),
            subject=subject[:300],
            author=author[:100],
            tags=[ref[5:] for ref in refs.split(", ") if ref.startswith("tag: ")],
        )
    return {name: commits[commit] for name, commit in hashes.items()}


def _in_order(commits: Iterable[Commit]) -> list[Commit]:
    by_date = sorted(commits, key=lambda commit: (commit.date, commit.id))
    line = sorted((c for c in by_date if c.depth is not None), key=lambda c: c.depth or 0)
    # Dates on a branch can run backwards; their running maximum cannot.
    placed = zip(itertools.accumulate((c.date for c in line), max), line, strict=True)
    others = ((c.date, c) for c in by_date if c.depth is None)
    return [commit for _, commit in heapq.merge(placed, others, key=lambda entry: entry[0])]
