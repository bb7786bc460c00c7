"""A pull request at one head, and our comments on it."""

from __future__ import annotations

from dataclasses import dataclass

from kernelwatch.github.client import GitHub, GitHubError, Json
from kernelwatch.github.stamp import Stamp, read_stamp


class Superseded(Exception):
    """A newer head or a newer result has come, so this one must not be posted."""


@dataclass(frozen=True)
class Posted:
    id: int
    stamp: Stamp
    body: str


class PullRequest:
    def __init__(self, github: GitHub, fields: Json, author: str) -> None:
        self.github = github
        self.number: int = fields["number"]
        self.head: str = fields["head"]["sha"]
        self._fields = fields
        self._author = author

    def twins(self) -> list[PullRequest]:
        """The other open pull requests of this branch."""
        head = self._fields["head"]
        repository = (head.get("repo") or {}).get("full_name", "")
        return [
            PullRequest(self.github, fields, self._author)
            for fields in pulls_of_branch(self.github, repository, head["ref"], self.head)
            if fields["number"] != self.number
        ]

    def has_label(self, name: str) -> bool:
        labels = self._fields.get("labels") or []
        return any(label["name"].casefold() == name.casefold() for label in labels)

    def refresh(self) -> None:
        self._fields = self.github.get(f"pulls/{self.number}")
        self.check_head(self.head)

    def check_head(self, commit: str) -> None:
        if (current := self._fields["head"]["sha"]) != commit:
            raise Superseded(f"the pull request's head is {current[:8]}, not {commit[:8]}")

    def our_comments(self) -> list[Posted]:
        """Oldest first. Anyone can copy the marker, so the author must be ours too."""
        return [
            Posted(comment["id"], stamp, comment["body"])
            for comment in self.github.get_all(f"issues/{self.number}/comments")
            if (comment.get("user") or {}).get("login", "").casefold() == self._author.casefold()
            and (stamp := read_stamp(comment.get("body") or ""))
        ]

    def results(self) -> list[Posted]:
        """Those of our comments that are about its head."""
        return [posted for posted in self.our_comments() if posted.stamp.head == self.head]

    def latest_statuses(self) -> list[Json]:
        latest: dict[str, Json] = {}
        try:
            for status in self.github.get_all(f"commits/{self.head}/statuses"):  # newest first
                latest.setdefault(status["context"], status)
        except GitHubError as error:
            if error.status != 404:
                raise
        return list(latest.values())

    def create_comment(self, stamp: Stamp, body: str) -> str | None:
        """Returns the login that it was posted under, if that is not the configured author."""

        def find_existing() -> Json | None:
            self.refresh()
            # Whoever the author is: a wrong setting must not turn a lost answer into a duplicate.
            comments = self.github.get_all(f"issues/{self.number}/comments")
            return next((c for c in comments if read_stamp(c.get("body") or "") == stamp), None)

        self.refresh()
        path = f"issues/{self.number}/comments"
        created = self.github.post(path, {"body": body}, find_existing=find_existing)
        login: str = (created.get("user") or {}).get("login", self._author)
        if login.casefold() != self._author.casefold():
            return login
        # Another job, or a request that landed late, may have made one too. The first stays.
        if alike := [posted for posted in self.our_comments() if posted.stamp.name == stamp.name]:
            try:
                if len(alike) > 1:
                    self.update_comment(alike[0], stamp, body)
            finally:
                for posted in alike[1:]:
                    if posted.id == created["id"] or posted.stamp == stamp:
                        self.delete_comment(posted)
        return None

    def update_comment(self, posted: Posted, stamp: Stamp, body: str) -> None:
        def check_still_newest() -> None:
            self.check_still_newest(stamp)

        if posted.body != body:
            check_still_newest()
            path = f"issues/comments/{posted.id}"
            self.github.patch(path, {"body": body}, recheck=check_still_newest)

    def delete_comment(self, posted: Posted) -> None:
        self.github.delete(f"issues/comments/{posted.id}")

    def check_still_newest(self, stamp: Stamp) -> None:
        """Called before every try of a write: waiting out a rate limit can take minutes."""
        self.refresh()
        for posted in self.our_comments():
            if posted.stamp.name == stamp.name and posted.stamp.is_newer_than(stamp):
                raise Superseded("a later run has already reported on this head")


def pulls_of_branch(
    github: GitHub, repository: str, branch: str, head: str | None, state: str = "open"
) -> list[Json]:
    """Those whose head is this commit."""
    query = {"state": state, "head": f"{repository.partition('/')[0]}:{branch}"}
    return [
        fields
        for fields in github.get_all("pulls", query)
        if (fields["head"].get("repo") or {}).get("full_name") == repository
        and (fields["head"]["ref"], fields["head"]["sha"]) == (branch, head)
    ]
