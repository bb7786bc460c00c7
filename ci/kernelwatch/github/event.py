"""What GitHub says the job is about. Unlike the comparison file, a fork cannot forge this."""

import os
import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from kernelwatch.errors import UserError

Time = Annotated[datetime, Meta(tz=True)]
_QUEUE_BRANCH = re.compile(r"gh-readonly-queue/.+/pr-(\d+)-[0-9a-f]+$")


@dataclass(frozen=True)
class Trigger:
    head: str | None = None  # None outside a workflow
    number: int | None = None
    # From `workflow_run`, which has no number for a fork: the head's repository and branch.
    source: tuple[str, str] | None = None
    in_merge_queue: bool = False
    head_since: datetime | None = None  # when the commit became the head, or a little after
    started: datetime | None = None  # when measuring began
    run: str | None = None  # the measuring run and its attempt
    run_url: str | None = None
    failed_rerun: tuple[int, int] | None = None  # the run and its attempt
    # Why there is no result to post, though nothing went wrong.
    nothing_to_do: str | None = None


class _Commit(Struct):
    sha: str


class _PullRequest(Struct):
    number: int
    head: _Commit
    updated_at: Time | None = None


class _MergeGroup(Struct):
    head_sha: str
    head_ref: str = ""


class _Repository(Struct):
    full_name: str


class _WorkflowRun(Struct):
    event: str
    head_sha: str
    id: int = 0
    run_attempt: int = 1
    head_branch: str | None = None
    head_repository: _Repository | None = None
    conclusion: str | None = None
    html_url: str | None = None
    created_at: Time | None = None
    run_started_at: Time | None = None


class _Event(Struct):
    pull_request: _PullRequest | None = None
    merge_group: _MergeGroup | None = None
    workflow_run: _WorkflowRun | None = None


def read_trigger(number: int | None, *, needs_subject: bool = True) -> Trigger:
    """The pull request `number`, or else the subject of the workflow's event."""
    run, run_url = _this_run()
    if number is not None:
        return Trigger(number=number, run=run, run_url=run_url)
    event = _read_event()
    if event.workflow_run:
        return _from_workflow_run(event.workflow_run)
    if group := event.merge_group:
        queued = _queued_number(group.head_ref)
        return Trigger(group.head_sha, queued, in_merge_queue=True, run=run, run_url=run_url)
    if pull := event.pull_request:
        since = pull.updated_at
        return Trigger(pull.head.sha, pull.number, head_since=since, run=run, run_url=run_url)
    if not needs_subject:
        return Trigger(run=run, run_url=run_url)
    raise UserError(
        "This is not a pull_request, merge_group or workflow_run job, so no pull request is known.",
        "Name one with --pr, or see the comment with --dry-run.",
    )


def _read_event() -> _Event:
    path = os.environ.get("GITHUB_EVENT_PATH")
    try:
        return msgspec.json.decode(Path(path).read_bytes(), type=_Event) if path else _Event()
    except (OSError, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UserError(
            f"Cannot read the workflow's event from {path}: {error}.",
            "Check GITHUB_EVENT_PATH, or name the pull request with --pr.",
        ) from None


def _this_run() -> tuple[str | None, str | None]:
    run, server = os.environ.get("GITHUB_RUN_ID"), os.environ.get("GITHUB_SERVER_URL")
    if not run:
        return None, None
    url = f"{server}/{os.environ.get('GITHUB_REPOSITORY')}/actions/runs/{run}" if server else None
    return f"{run}.{os.environ.get('GITHUB_RUN_ATTEMPT', '1')}", url


def _queued_number(branch: str) -> int | None:
    match = _QUEUE_BRANCH.search(branch)
    return int(match[1]) if match else None


def _from_workflow_run(run: _WorkflowRun) -> Trigger:
    if run.event not in ("pull_request", "merge_group"):
        return Trigger(nothing_to_do=f"the run was for a {run.event} event")
    if run.head_repository is None or run.head_branch is None:
        return Trigger(nothing_to_do="the run's branch no longer exists")
    queued = run.event == "merge_group"
    has_not_run = run.conclusion in ("action_required", "skipped")
    has_failed_again = run.run_attempt > 1 and run.conclusion != "success"
    return Trigger(
        head=run.head_sha,
        number=_queued_number(run.head_branch) if queued else None,
        source=(run.head_repository.full_name, run.head_branch),
        in_merge_queue=queued,
        head_since=run.created_at,
        started=run.run_started_at or run.created_at,
        run=f"{run.id}.{run.run_attempt}",
        run_url=run.html_url,
        failed_rerun=(run.id, run.run_attempt) if has_failed_again else None,
        nothing_to_do="the run was skipped, or waits for approval" if has_not_run else None,
    )
