"""Which pull requests a job is about.

The event of a fork's run names a branch and no number, and one branch may have several pull
requests, each with another base.
"""

from __future__ import annotations

import itertools
from urllib.parse import quote

from kernelwatch.errors import UserError
from kernelwatch.github.client import GitHub, GitHubError, Json
from kernelwatch.github.event import Trigger
from kernelwatch.github.pull_request import PullRequest, Superseded, pulls_of_branch
from kernelwatch_reports.comparison import Revision
from kernelwatch_reports.render.formatting import join_words

_RECENT = 50  # each costs a request, of the 1,000 that a repository's jobs have in an hour


def find_pulls(
    github: GitHub, trigger: Trigger, author: str, base: Revision | None = None
) -> list[PullRequest]:
    """The open ones. `base` comes from the file, so it only chooses among those of one head."""
    if trigger.number is not None:
        return [PullRequest(github, github.get(f"pulls/{trigger.number}"), author)]
    # The run may belong to one that has been closed since.
    found = pulls_of_branch(github, *(trigger.source or ("", "")), trigger.head, state="all")
    if len(found) > 1 and base and base.commit:
        matches = [fields for fields in found if _has_base(github, fields, base)]
        if not matches and len(unsure := _open(found)) > 1:
            numbers = join_words([str(fields["number"]) for fields in unsure])
            raise UserError(
                f"Pull requests {numbers} have this head, but none has the base that was measured.",
                "Run the workflow that measures again, or name the pull request with --pr.",
            )
        found = matches or found
    if not _open(found):
        raise Superseded("no open pull request has this head any more")
    return [PullRequest(github, fields, author) for fields in _open(found)]


def recent_pulls(github: GitHub, author: str) -> list[PullRequest]:
    """The open ones that were updated last. A change of label counts as an update."""
    found = github.get_all("pulls", {"state": "open", "sort": "updated", "direction": "desc"})
    return [PullRequest(github, fields, author) for fields in itertools.islice(found, _RECENT)]


def _open(pulls: list[Json]) -> list[Json]:
    return [fields for fields in pulls if fields["state"] == "open"]


def _has_base(github: GitHub, pull: Json, base: Revision) -> bool:
    branch = pull["base"]["ref"]
    if base.commit == pull["base"]["sha"] or base.label in (branch, f"origin/{branch}"):
        return True
    try:
        compared = github.get(f"compare/{quote(branch)}...{pull['head']['sha']}?per_page=1")
    except GitHubError as error:
        if error.status == 404:  # the branch is gone
            return False
        raise
    return bool(compared["merge_base_commit"]["sha"] == base.commit)
