"""The three things that `kernelwatch comment` does: preview, post, and recheck the label."""

import os
import sys
from pathlib import Path

from msgspec.structs import replace

from kernelwatch.config.loading import load_config, nearest_config
from kernelwatch.config.settings import CommentSettings
from kernelwatch.errors import UserError
from kernelwatch.formats.comparison import read_comparison
from kernelwatch.github.acceptance import Acceptance, without_label
from kernelwatch.github.bot import Bot
from kernelwatch.github.client import GitHub, GitHubError
from kernelwatch.github.event import Trigger, read_trigger
from kernelwatch.github.message import INSPECTION, Message, stamp_for
from kernelwatch.github.pull_request import Superseded
from kernelwatch.github.stamp import Stamp
from kernelwatch.verdicts.shards import failed_comparison, merge
from kernelwatch_reports.comparison import Comparison, Revision
from kernelwatch_reports.render.markdown_text import prose

# GitHub takes 1 MiB a step. The rest is for the heading and for what went wrong.
_SUMMARY_LIMIT = 1_000_000


def preview(file: Path, name: str | None, url: str | None, config: Path | None) -> None:
    comparison = _read(file)
    stamp = stamp_for(comparison, Trigger(), name, url)
    acceptance = without_label(stamp, _settings(config).accept_label)
    sys.stdout.buffer.write(Message.of(comparison, stamp).comment(acceptance).encode())


def post(
    file: Path, number: int | None, name: str | None, url: str | None, config: Path | None
) -> None:
    settings = _settings(config)
    trigger = read_trigger(number)
    if trigger.nothing_to_do:
        print(f"Nothing to post: {trigger.nothing_to_do}.")
        return
    comparison, problems = _result_for(trigger, file)
    stamp = stamp_for(comparison, trigger, name, url)
    bot = None
    try:
        bot = Bot(GitHub.from_environment(), trigger, settings)
        if comparison.error is None and (cause := _why_outdated(bot.github, trigger, name)):
            comparison = replace(failed_comparison(cause, trigger.head), base=comparison.base)
            stamp = stamp_for(comparison, trigger, name, None)
        bot.report(comparison, stamp)
    except Superseded as reason:
        print(f"Nothing to post: {reason}.")
        problems = []  # a run that a newer push cancelled leaves no file, and that is no fault
    except UserError as error:
        problems.append(error)
    problems += bot.problems if bot else []
    problems += _write_summary(comparison, stamp, bot.acceptance if bot else Acceptance(), problems)
    _raise_all(problems)


def recheck_label(number: int | None, config: Path | None) -> None:
    trigger = read_trigger(number, needs_subject=False)
    if trigger.in_merge_queue:
        print("Nothing to post: the merge queue has no labels.")
        return
    bot = Bot(GitHub.from_environment(), trigger, _settings(config))
    try:
        bot.recheck_label()
    except Superseded as reason:
        print(f"Nothing to post: {reason}.")
    _raise_all(bot.problems)


def _settings(config: Path | None) -> CommentSettings:
    """The job that posts needs no checkout, and so no config."""
    path = config or nearest_config()
    return load_config(path).settings.comment if path else CommentSettings()


def _read(file: Path) -> Comparison:
    """Merged with nothing, so that one shard of several, or no case at all, is a failure."""
    return merge([read_comparison(file)])


def _result_for(trigger: Trigger, file: Path) -> tuple[Comparison, list[UserError]]:
    """The file's comparison. In a workflow, a file that is of no use is itself news to post."""
    try:
        comparison = _read(file)
    except UserError as error:
        if trigger.head is None:
            raise
        cause = error.cause if file.exists() else "The run that measures left no result."
        return failed_comparison(cause, trigger.head), [error]
    commit = comparison.head.commit
    if trigger.head is None:
        if commit is None:
            raise UserError(
                f"{file} names no head commit, so it may not be what the pull request holds.",
                "Measure a commit, as in `kernelwatch continuous main HEAD`.",
            )
    elif commit is None and not comparison.cases:
        comparison = replace(comparison, head=Revision(commit=trigger.head))
    elif commit not in _commits_of(trigger):
        mismatch = UserError(
            f"{file} is not a result for this head, {trigger.head[:8]}.",
            "Give `kernelwatch continuous` the pull request's head commit as HEAD.",
        )
        if trigger.source is None:
            raise mismatch
        return failed_comparison(mismatch.cause, trigger.head), [mismatch]
    return comparison, []


def _why_outdated(github: GitHub, trigger: Trigger, name: str | None) -> str | None:
    """A run keeps what its earlier attempts uploaded, which must not stand in for a later one's."""
    if trigger.failed_rerun is None or not name:
        return None
    path = "actions/runs/{}/attempts/{}/jobs".format(*trigger.failed_rerun)
    start = "Inspect" if name == INSPECTION else f"Measure on {name},"
    try:
        for job in github.get_all(path, under="jobs"):
            if job["name"].startswith(start) and job["conclusion"] != "success":
                return f"The job {job['name']!r} did not succeed when it was run again."
    except GitHubError as error:
        return f"The latest attempt failed, so the result may be an earlier one's. {error.cause}"
    return None


def _commits_of(trigger: Trigger) -> set[str | None]:
    """A job that posts its own result may have measured its checkout, which is a merge commit."""
    own_checkout = set() if trigger.source else {None, os.environ.get("GITHUB_SHA")}
    return {trigger.head, *own_checkout}


def _write_summary(
    comparison: Comparison, stamp: Stamp, acceptance: Acceptance, problems: list[UserError]
) -> list[UserError]:
    name = os.environ.get("GITHUB_STEP_SUMMARY")
    if not name:
        return []
    notes = "".join(f"> **Problem:** {prose(str(p), in_table=False)}\n\n" for p in problems[:8])
    try:
        with Path(name).open("ab") as stream:
            message = Message.of(comparison, stamp, _SUMMARY_LIMIT - stream.tell())
            stream.write(f"\n{notes}{message.markdown(acceptance)}".encode())
    except OSError as error:
        cause = f"Cannot write the job summary to {name}: {error.strerror}."
        return [UserError(cause, "Check GITHUB_STEP_SUMMARY.")]
    return []


def _raise_all(problems: list[UserError]) -> None:
    for problem in problems[:-1]:
        print(f"kernelwatch: {problem.cause}\n{problem.remedy}", file=sys.stderr)
    if problems:
        raise problems[-1]
