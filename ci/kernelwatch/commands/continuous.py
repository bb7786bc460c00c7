"""`continuous`: a revision against its merge base."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from kernelwatch.config import Config
from kernelwatch.errors import UserError
from kernelwatch.formats.reports import check_writable
from kernelwatch.history.lookup import recorded_names
from kernelwatch.launchers.comparing import compare_on
from kernelwatch.launchers.launch import launcher_for
from kernelwatch.runner.comparison import Interrupted, compare_revisions, describe_revision
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.plan.requirements import with_packages
from kernelwatch_reports.comparison import Comparison


def compare_named(
    config: Config,
    base: str | None,
    head: str | None,
    run: RunOptions,
    out: Path,
    on_failure: Comparison,
    watch: Callable[[Config, str | None, RunOptions], Comparison] | None = None,
) -> Comparison:
    """`on_failure` is the report that an error would leave. It gets the revisions' names."""
    base, head = _split_range(base, head)
    base_commit: str | None
    if run.pythons and head is None:
        head = base
        base_commit = head_commit = config.repository.resolve(base) if base else None
    else:
        base = base or config.main_branch
        base_commit = config.repository.resolve(base)
        if (
            not run.exact
            and (fork := config.repository.merge_base(base, head or "HEAD")) != base_commit
        ):
            base, base_commit = None, fork  # the name is another commit's
        head_commit = config.repository.resolve(head) if head else None
    on_failure.base, on_failure.head = (
        describe_revision(config, commit) for commit in (base_commit, head_commit)
    )
    _label(on_failure, base, head, run)
    check_writable(out)
    run = with_packages(run, config.repository, base_commit, head_commit)
    run = replace(run, recorded_names=recorded_names(config))
    launcher = launcher_for(config, run)
    try:
        if watch:
            comparison = watch(config, base_commit, run)
        elif launcher:
            comparison = compare_on(launcher, config, base_commit, head_commit, run)
        else:
            comparison = compare_revisions(config, base_commit, head_commit, run).comparison
    except Interrupted as interruption:
        comparison = interruption.comparison
    _label(comparison, base, head, run)
    return comparison


def _label(comparison: Comparison, base: str | None, head: str | None, run: RunOptions) -> None:
    comparison.base.label = base or comparison.base.label
    comparison.head.label = head or comparison.head.label
    for side, revision in enumerate((comparison.base, comparison.head)):
        words = ["under", run.named_pythons[side]] if run.named_pythons else []
        if run.pythons and (wanted := (run.base_with, run.head_with)[side]):
            words += ["with", *map(os.path.basename, wanted)]
        if words:
            revision.label = " ".join([revision.label or (revision.commit or "")[:8], *words])


def _split_range(base: str | None, head: str | None) -> tuple[str | None, str | None]:
    parts = re.split(r"\.{2,3}", base or "")
    if len(parts) == 1:
        return base, head
    if len(parts) > 2 or head is not None:
        raise UserError(
            f"{base!r} is a range, so it already names both revisions.",
            "Give either BASE HEAD or BASE...HEAD.",
        )
    return parts[0] or "HEAD", parts[1] or "HEAD"
