"""Bringing a pull request's comments and statuses into line with a result, or with its label."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timezone

from msgspec.structs import replace

from kernelwatch.config.settings import CommentSettings
from kernelwatch.errors import UserError
from kernelwatch.github.acceptance import Acceptance, check_label
from kernelwatch.github.client import GitHub, GitHubError
from kernelwatch.github.event import Trigger
from kernelwatch.github.message import Message
from kernelwatch.github.pull_request import Posted, PullRequest
from kernelwatch.github.stamp import Stamp
from kernelwatch_reports.comparison import Comparison
from kernelwatch_reports.render import summary


class Bot:
    """A comment that cannot be posted does not stop the status, nor the other way round."""

    def __init__(self, github: GitHub, trigger: Trigger, settings: CommentSettings) -> None:
        self.github = github
        self.trigger = trigger
        self.settings = settings
        self.acceptance = Acceptance()
        self.problems: list[UserError] = []

    def report(self, comparison: Comparison, stamp: Stamp) -> None:
        if self.trigger.in_merge_queue:
            self._report_to_queue(Message.of(comparison, stamp))
            return
        pull = PullRequest.find(self.github, self.trigger, self.settings.author)
        pull.check_head(stamp.head)
        labelled = pull.has_label(self.settings.accept_label)
        posted = pull.our_comments()
        stamp = replace(stamp, head_since=_head_since(stamp, posted))
        # A run that measured nothing may not know its GPU. It then speaks for all of them.
        speaks_for_all = not stamp.name and stamp.never_ran
        earlier = [p for p in posted if not p.stamp.is_from_the_run_of(stamp)]
        names = [p.stamp.name for p in earlier] if speaks_for_all else []
        for name in dict.fromkeys(names or [stamp.name]):
            message = Message.of(comparison, replace(stamp, name=name))
            existing = next((p for p in posted if p.stamp.name == name), None)
            wanted = self.settings.when == "always" or _has_news(comparison)
            self._publish(pull, message, existing, wanted=wanted)
        if stamp.name:
            self._withdraw_nameless(pull, Message.of(comparison, stamp), earlier)
        # The label's own job may have looked before our comment was there.
        pull.refresh()
        if pull.has_label(self.settings.accept_label) != labelled:
            self.recheck_label()

    def recheck_label(self) -> None:
        pull = PullRequest.find(self.github, self.trigger, self.settings.author)
        for posted in pull.our_comments():
            if posted.stamp.head == pull.head and posted.stamp.state == "failure":
                self._publish(pull, Message.from_comment(posted.stamp, posted.body), posted)

    def _publish(
        self, pull: PullRequest, message: Message, existing: Posted | None, *, wanted: bool = True
    ) -> None:
        stamp = message.stamp
        self.acceptance = check_label(pull, stamp, self.settings.accept_label)
        body = message.comment(self.acceptance)
        with self._noting_failure("The comment was not posted", "pull-requests: write"):
            if existing:
                pull.update_comment(existing, stamp, body)
                print(f"The comment on pull request {pull.number} is up to date.")
            elif wanted:
                other_author = pull.create_comment(stamp, body)
                print(f"Commented on pull request {pull.number}.")
                if other_author:
                    self.problems.append(_wrong_author(other_author, self.settings.author))
        self._set_status(message, pull)

    def _report_to_queue(self, message: Message) -> None:
        """An entry of the queue has no conversation. It inherits its pull request's acceptance."""
        if message.stamp.acceptable and self.trigger.number is not None:
            pull = PullRequest.find(self.github, self.trigger, self.settings.author)
            for posted in pull.our_comments():
                if (posted.stamp.name, posted.stamp.head) == (message.stamp.name, pull.head):
                    found = check_label(pull, posted.stamp, self.settings.accept_label)
                    self.acceptance = found if found.by else Acceptance()
        self._set_status(message, None)

    def _withdraw_nameless(
        self, pull: PullRequest, message: Message, earlier: list[Posted]
    ) -> None:
        """This result answers what an earlier run posted without having learnt its GPU's name."""
        for posted in earlier:
            old = posted.stamp
            unfinished = old.never_ran or old.state == "error"
            if not old.name and unfinished and not old.is_newer_than(message.stamp):
                with self._noting_failure("An old comment was not removed", "pull-requests: write"):
                    pull.delete_comment(posted)
                if old.head == pull.head:
                    sentence = "A later run was measured: see its status."
                    answer = replace(message.stamp, name="", state="success", sentence=sentence)
                    self._set_status(Message(answer, ""), pull)

    def _set_status(self, message: Message, pull: PullRequest | None) -> None:
        def check_still_newest() -> None:
            if pull:
                pull.check_still_newest(message.stamp)

        status = message.status(self.acceptance)
        with self._noting_failure("The status was not set", "statuses: write"):
            check_still_newest()
            path = f"statuses/{message.stamp.head}"
            self.github.post(path, status, find_existing=check_still_newest)
            print(f"Status '{status['context']}': {status['state']}. {status['description']}")

    @contextmanager
    def _noting_failure(self, what: str, permission: str) -> Iterator[None]:
        try:
            yield
        except GitHubError as error:
            missing = (
                f"The token lacks the permission `{permission}`. A pull request from a fork "
                "never has it: post from a `workflow_run` workflow."
            )
            remedy = missing if error.denied else error.remedy
            self.problems.append(UserError(f"{what}: {error.cause}", remedy))


def _head_since(stamp: Stamp, posted: list[Posted]) -> datetime:
    """The earliest time at which this commit is known to have been the head."""
    times = [s.head_since for s in (stamp, *(p.stamp for p in posted)) if s.head == stamp.head]
    return min(filter(None, times), default=datetime.now(timezone.utc).replace(microsecond=0))


def _has_news(comparison: Comparison) -> bool:
    keys = {section.key for section in summary.sections(comparison)}
    return comparison.exit_status != 0 or bool(keys & {"worse", "better", "moved"})


def _wrong_author(actual: str, expected: str) -> UserError:
    return UserError(
        f"The comment is by {actual}, but later runs will look for one by {expected}.",
        f'Set kernelwatch.comment.author to "{actual}" in asv.conf.json.',
    )
