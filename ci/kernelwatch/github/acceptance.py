"""Whether a maintainer's label accepts what blocks this very head."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from urllib.parse import quote

import msgspec

from kernelwatch.github.client import GitHubError, Json
from kernelwatch.github.pull_request import Posted, PullRequest
from kernelwatch.github.shown import worse_than_shown
from kernelwatch.github.stamp import Stamp
from kernelwatch_reports.comparison import Comparison
from kernelwatch_reports.render.formatting import count_of
from kernelwatch_reports.render.markdown_text import inline_code, prose


@dataclass(frozen=True)
class Acceptance:
    by: str | None = None  # the maintainer's login, if it is accepted
    remark: str = ""  # Markdown
    is_unknown: bool = False  # GitHub did not answer


def without_label(stamp: Stamp, label: str) -> Acceptance:
    if not stamp.acceptable:
        return Acceptance()
    hint = f"If this is intended, a maintainer can accept it with the label {inline_code(label)}."
    return Acceptance(remark=hint)


def check_label(pull: PullRequest, stamp: Stamp, label: str) -> Acceptance:
    if stamp.state != "failure" or not pull.has_label(label):
        return without_label(stamp, label)
    the_label = f"The label {inline_code(label)}"
    if not stamp.acceptable:
        return Acceptance(remark=f"{the_label} cannot accept a wrong or broken case.")
    try:
        given = _labelling_of_this_head(pull, stamp, label)
        if given is None:
            return Acceptance(
                remark=f"{the_label} was given before this head, so it does not count. "
                "To accept this result, remove it and add it again."
            )
        if stamp.worse_since and _time_of(given) < stamp.worse_since:
            return Acceptance(
                remark=f"{the_label} was given for a result that was less bad, so it does not "
                "count. To accept this one, remove it and add it again."
            )
        login = (given.get("actor") or {}).get("login")
        # A pull request can steer a bot: by its own workflows, or by a title that a labeller reads.
        if not login or login.endswith("[bot]") or not _can_write(pull, login):
            return Acceptance(remark=f"{the_label} counts only from someone with write access.")
    except GitHubError as error:
        cause = prose(error.cause, in_table=False)
        remark = f"{the_label} could not be checked, so it does not count. {cause}"
        return Acceptance(remark=remark, is_unknown=True)
    remark = (
        f"{inline_code(login)} accepted this with the label {inline_code(label)}, "
        "for this head only."
    )
    return Acceptance(login, remark)


def inherited(pull: PullRequest, posted: Posted, queued: Comparison, label: str) -> Acceptance:
    """What the pull request's label makes of its merge-queue entry's result."""
    acceptance = check_label(pull, posted.stamp, label)
    if not acceptance.by:
        return Acceptance()
    if more := worse_than_shown(posted.stamp, queued):
        first, *rest = dict.fromkeys(each.case.label if each.case else "the run" for each in more)
        others = f" and {count_of(len(rest), 'other case')}" if rest else ""
        return Acceptance(
            remark=f"The label accepted less than the queue found in {inline_code(first)}"
            f"{others}. Update the branch, so that it is measured again, and accept that result."
        )
    return acceptance


def _labelling_of_this_head(pull: PullRequest, stamp: Stamp, label: str) -> Json | None:
    """Only GitHub's own times are compared: whoever makes a commit chooses its dates."""
    latest = None
    for event in pull.github.get_all(f"issues/{pull.number}/events"):
        name = (event.get("label") or {}).get("name", "")
        if event.get("event") == "labeled" and name.casefold() == label.casefold():
            latest = event
        elif event.get("event") == "head_ref_force_pushed":
            latest = None  # it may have brought an earlier head back
    if latest is None or stamp.head_since is None:
        return None
    return latest if _time_of(latest) >= stamp.head_since else None


def _time_of(event: Json) -> datetime:
    return msgspec.convert(event["created_at"], datetime)


def _can_write(pull: PullRequest, login: str) -> bool:
    """Triage access is enough to add a label, but not to merge."""
    answer = pull.github.get(f"collaborators/{quote(login, safe='')}/permission")
    return answer.get("permission") in ("admin", "write")
