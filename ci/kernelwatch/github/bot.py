"""Bringing a pull request's comments and statuses into line with a result, or with its label.

GitHub has no write that depends on what was read, and another job may run beside this one. So a
job looks again before each try of a write and after its last, and whichever ends last is right.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import partial

from msgspec.structs import replace

from kernelwatch.config.settings import CommentSettings
from kernelwatch.errors import UserError
from kernelwatch.github.acceptance import Acceptance, check_label, inherited
from kernelwatch.github.client import GitHub, GitHubError, Json, Recheck
from kernelwatch.github.event import Trigger
from kernelwatch.github.message import INSPECTION, Message, stamp_of_accepted_status
from kernelwatch.github.pull_lookup import find_pulls, recent_pulls
from kernelwatch.github.pull_request import Posted, PullRequest, Superseded
from kernelwatch.github.shown import worse_than_shown
from kernelwatch.github.stamp import Stamp
from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Comparison

_MOST_CORRECTIONS = 5


@dataclass(frozen=True)
class _Standing:
    """How a result stands at one moment."""

    acceptance: Acceptance
    status: Json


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
            self._report_to_queue(comparison, stamp)
            return
        pulls = find_pulls(self.github, self.trigger, self.settings.author, comparison.base)
        _for_each(pulls, partial(self._report_to_pull, comparison, stamp))

    def recheck_label(self) -> None:
        """On the event's pull request. If it has none, on any recent one whose status is behind."""
        pulls, author = [], self.settings.author
        if self.trigger.number is not None or self.trigger.source:
            with suppress(Superseded):
                pulls = find_pulls(self.github, self.trigger, author)
        if pulls := pulls or [*filter(self._is_behind, recent_pulls(self.github, author))]:
            _for_each(pulls, self._recheck)
        else:
            print("Every status agrees with its pull request's labels.")

    def _is_behind(self, pull: PullRequest) -> bool:
        statuses = pull.latest_statuses()
        if not pull.has_label(self.settings.accept_label):
            return any(stamp_of_accepted_status(status, pull.head) for status in statuses)
        states = {status["context"]: status["state"] for status in statuses}
        failures = (posted.stamp for posted in pull.results() if posted.stamp.state == "failure")
        standings = (self._standing(pull, stamp) for stamp in failures)
        return any(
            states.get(each.status["context"]) != each.status["state"]
            for each in standings
            if not each.acceptance.is_unknown
        )

    def _report_to_pull(self, comparison: Comparison, stamp: Stamp, pull: PullRequest) -> None:
        pull.check_head(stamp.head)
        posted = pull.our_comments()
        stamp = replace(stamp, head_since=_head_since(stamp, posted))
        # A run that measured nothing may not know its GPU. It then speaks for all of them.
        speaks_for_all = not stamp.name and stamp.never_ran
        earlier = [p for p in posted if not p.stamp.is_from_the_run_of(stamp)]
        names = (
            [p.stamp.name for p in earlier if p.stamp.name != INSPECTION] if speaks_for_all else []
        )
        wanted = self.settings.when == "always" or _has_news(comparison)
        for name in dict.fromkeys(names or [stamp.name]):
            existing = next((p for p in posted if p.stamp.name == name), None)
            named = replace(stamp, name=name)
            if existing and existing.stamp.head == stamp.head:
                named = _following(existing, named, comparison)
            elif _changes_output(comparison) or self._is_labelled_and_has_passed(pull, named):
                named = _worse_from_now(named)
            self._publish(pull, Message.of(comparison, named), existing, wanted=wanted)
        if stamp.name not in ("", INSPECTION):
            self._withdraw_nameless(pull, stamp, earlier)

    def _is_labelled_and_has_passed(self, pull: PullRequest, stamp: Stamp) -> bool:
        """For a head that has no comment: an earlier run may have left only a status."""
        if stamp.state == "success" or not pull.has_label(self.settings.accept_label):
            return False
        context = Message(stamp, "").status(Acceptance())["context"]
        with self._noting_failure("The statuses were not read", "statuses: write"):
            states = {status["context"]: status["state"] for status in pull.latest_statuses()}
            return states.get(context) == "success"
        return False

    def _recheck(self, pull: PullRequest) -> None:
        results = pull.results()
        for posted in results:
            if posted.stamp.state == "failure":
                self._publish(pull, Message.from_comment(posted.stamp, posted.body), posted)
        # Anyone with write access can delete a comment, and its status then remains.
        results += [posted for twin in pull.twins() for posted in twin.results()]
        with self._noting_failure("The statuses were not read", "statuses: write"):
            for status in pull.latest_statuses():
                stamp = stamp_of_accepted_status(status, pull.head)
                if stamp and stamp.name not in {posted.stamp.name for posted in results}:
                    self._publish(pull, Message(stamp, ""), None)
        if not results:
            print(f"No comment on pull request {pull.number} holds a result that can be accepted.")

    def _publish(
        self, pull: PullRequest, message: Message, existing: Posted | None, *, wanted: bool = False
    ) -> None:
        standing = self._standing(pull, message.stamp)
        for _ in range(_MOST_CORRECTIONS):
            self.acceptance = standing.acceptance
            self._write_comment(pull, message, existing, wanted=wanted)
            recheck = partial(self._give_up_if_outdated, pull, message.stamp, standing)
            is_set = self._set_status(pull.head, standing.status, recheck)
            pull.refresh()
            existing = next((p for p in pull.results() if p.stamp.name == message.stamp.name), None)
            if existing and existing.stamp.is_newer_than(message.stamp):
                message = Message.from_comment(existing.stamp, existing.body)
            written, standing = standing, self._standing(pull, message.stamp, standing)
            if is_set is not False and standing == written:
                return
            wanted = False
        cause = f"The label of pull request {pull.number} kept changing while it was applied."
        self.problems.append(UserError(cause, "Run this job again."))

    def _standing(
        self, pull: PullRequest, stamp: Stamp, earlier: _Standing | None = None
    ) -> _Standing:
        label = self.settings.accept_label
        if earlier and earlier.acceptance.is_unknown and pull.has_label(label):
            acceptance = earlier.acceptance  # asking again could go back and forth for ever
        else:
            acceptance = check_label(pull, stamp, label)
        status = Message(stamp, "").status(acceptance)
        # A status belongs to the commit, so it passes only if all of the commit's pull requests do.
        for twin in pull.twins() if status["state"] == "success" else ():
            for other in (p.stamp for p in twin.results() if p.stamp.name == stamp.name):
                if other.state != "success" and not check_label(twin, other, label).by:
                    named = replace(other, sentence=f"In #{twin.number}: {other.sentence}")
                    status = Message(named, "").status(Acceptance())
        return _Standing(acceptance, status)

    def _give_up_if_outdated(
        self, pull: PullRequest, stamp: Stamp, standing: _Standing
    ) -> Json | None:
        pull.check_still_newest(stamp)
        return None if self._standing(pull, stamp, standing) == standing else {}

    def _write_comment(
        self, pull: PullRequest, message: Message, existing: Posted | None, *, wanted: bool
    ) -> None:
        body = message.comment(self.acceptance)
        with self._noting_failure("The comment was not posted", "pull-requests: write"):
            if existing:
                pull.update_comment(existing, message.stamp, body)
                print(f"The comment on pull request {pull.number} is up to date.")
            elif wanted:
                other_author = pull.create_comment(message.stamp, body)
                print(f"Commented on pull request {pull.number}.")
                if other_author:
                    self.problems.append(_wrong_author(other_author, self.settings.author))

    def _report_to_queue(self, comparison: Comparison, stamp: Stamp) -> None:
        """An entry of the queue has no conversation. It inherits its pull request's acceptance."""
        if stamp.acceptable and self.trigger.number is not None:
            (pull,) = find_pulls(self.github, self.trigger, self.settings.author)
            for posted in pull.results():
                if posted.stamp.name == stamp.name:
                    self.acceptance = inherited(
                        pull, posted, comparison, self.settings.accept_label
                    )
        if self.acceptance.remark and not self.acceptance.by:
            stamp = replace(stamp, sentence=f"{stamp.sentence} That is more than was accepted.")
        self._set_status(stamp.head, Message(stamp, "").status(self.acceptance), lambda: None)

    def _withdraw_nameless(self, pull: PullRequest, stamp: Stamp, earlier: list[Posted]) -> None:
        """This result answers what an earlier run posted without having learnt its GPU's name."""
        for posted in earlier:
            old = posted.stamp
            unfinished = old.never_ran or old.state == "error"
            if not old.name and unfinished and not old.is_newer_than(stamp):
                with self._noting_failure("An old comment was not removed", "pull-requests: write"):
                    pull.delete_comment(posted)
                if old.head == pull.head:
                    sentence = "A later run was measured: see its status."
                    answer = replace(stamp, name="", state="success", sentence=sentence)
                    status = self._standing(pull, answer).status
                    self._set_status(pull.head, status, partial(pull.check_still_newest, answer))

    def _set_status(self, commit: str, status: Json, recheck: Recheck) -> bool | None:
        """False if `recheck` gave it up, and None if GitHub would not take it."""
        with self._noting_failure("The status was not set", "statuses: write"):
            path = f"statuses/{commit}"
            if recheck() is not None or not self.github.post(path, status, find_existing=recheck):
                return False
            print(f"Status '{status['context']}': {status['state']}. {status['description']}")
            return True
        return None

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


def _for_each(pulls: list[PullRequest], act: Callable[[PullRequest], None]) -> None:
    """Raises Superseded only if all of them were."""
    reasons = []
    for pull in pulls:
        try:
            act(pull)
        except Superseded as reason:
            reasons.append(reason)
    if len(reasons) == len(pulls):
        raise reasons[0]


def _following(existing: Posted, stamp: Stamp, comparison: Comparison) -> Stamp:
    """A label that was given for one run does not accept a worse run of the same head."""
    old = existing.stamp
    stamp = replace(stamp, shown=stamp.shown or old.shown, worse_since=old.worse_since)
    had_result = old.shown or old.acceptable or old.worse_since or old.state == "success"
    # A run that did not finish would otherwise leave no sign that there has been a result.
    hides_result = stamp.state == "error" and not stamp.shown
    if had_result and (hides_result or worse_than_shown(old, comparison)):
        return _worse_from_now(stamp)
    return stamp


def _worse_from_now(stamp: Stamp) -> Stamp:
    """Until now the earlier result was shown, even while this one was being measured."""
    return replace(stamp, worse_since=max(filter(None, (stamp.started, _now()))))


def _head_since(stamp: Stamp, posted: list[Posted]) -> datetime:
    """The earliest time at which this commit is known to have been the head."""
    times = [s.head_since for s in (stamp, *(p.stamp for p in posted)) if s.head == stamp.head]
    return min(filter(None, times), default=_now())


def _now() -> datetime:
    return datetime.now(timezone.utc).replace(microsecond=0)


def _changes_output(comparison: Comparison) -> bool:
    """A label that foresaw a slowdown must not accept this unseen."""
    return any(each.kind is findings.Kind.OUTPUT for each in findings.blocking(comparison))


def _has_news(comparison: Comparison) -> bool:
    return comparison.error is not None or any(
        finding.harm or finding.kind.section == "better" for finding in findings.of(comparison)
    )


def _wrong_author(actual: str, expected: str) -> UserError:
    return UserError(
        f"The comment is by {actual}, but later runs will look for one by {expected}.",
        f'Set kernelwatch.comment.author to "{actual}" in asv.conf.json.',
    )
