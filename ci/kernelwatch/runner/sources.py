"""From commits to what workers run: checked out, built if need be, and given their benchmarks."""

from __future__ import annotations

import sys
from dataclasses import dataclass

from kernelwatch.errors import UserError
from kernelwatch.revisions.builds.cache import BuildCache, Install
from kernelwatch.revisions.builds.commands import BuildFailed
from kernelwatch.revisions.builds.recipe import recipe_of
from kernelwatch.revisions.checkout import Checkout, check_out
from kernelwatch.revisions.overlay import overlay
from kernelwatch.runner.context import Run
from kernelwatch.runner.notices import checkout_notices, run_notices
from kernelwatch.runner.suites import find_suites
from kernelwatch.suites.source import Source, make_source, source_folders
from kernelwatch.suites.suite import Suite


class HeadDoesNotBuild(Exception):
    def __init__(self, failure: BuildFailed) -> None:
        self.failure = failure


@dataclass(frozen=True)
class Sources:
    head: Source
    base: Source  # base's code under head's benchmarks
    base_own: Source  # base's code under its own; the same object if they are head's

    @classmethod
    def check_out(cls, run: Run, base_commit: str | None, head_commit: str | None) -> Sources:
        config = run.config
        base_python, head_python = run.options.pythons or (sys.executable, sys.executable)
        # Folder names of one length keep the two sides' memory layouts alike.
        head_checkout = _check_out(run, head_commit, "head")
        suites = find_suites(config, run.options, head_checkout)
        if recipe_of(config) is None:
            run.workers.warm_up(_source(run, head_checkout, suites, head_python, None))
        base_checkout = _check_out(run, base_commit, "base")
        own = tuple(filter(None, (suite.own_copy(config, base_checkout) for suite in suites)))
        # Base goes first: if it does not build either, head is not to blame.
        base_install = _install(run, base_checkout, base_python, "base")
        try:
            head_install = _install(run, head_checkout, head_python, "head")
        except BuildFailed as failure:
            raise HeadDoesNotBuild(failure) from None
        head = _source(run, head_checkout, suites, head_python, head_install)
        lent = [path for suite in suites for path in suite.paths() if not path.is_absolute()]
        root = overlay(base_checkout.root, head_checkout.root, lent, run.scratch / "both")
        base = make_source(config, base_checkout, suites, base_python, base_install, root)
        if own == suites and root == base_checkout.root:
            return cls(head, base, base)
        return cls(head, base, make_source(config, base_checkout, own, base_python, base_install))


def source_alone(run: Run, commit: str | None) -> Source:
    """One revision under its own benchmarks."""
    checkout = _check_out(run, commit, "head")
    suites = find_suites(run.config, run.options, checkout)
    install = _install(run, checkout, sys.executable, commit[:8] if commit else "the working tree")
    return _source(run, checkout, suites, sys.executable, install)


def _check_out(run: Run, commit: str | None, side: str) -> Checkout:
    checkout = check_out(run.config.repository, commit, run.scratch / side)
    run.warn(*run_notices(run.config, run.options), *checkout_notices(run.config, checkout))
    return checkout


def _install(run: Run, checkout: Checkout, python: str, name: str) -> Install | None:
    if (recipe := recipe_of(run.config)) is None:
        return None
    cache = BuildCache(run.config, recipe, run.device.model, run.progress.say)
    with run.budget.paused():
        return cache.install(checkout, python, name)


def _source(
    run: Run, checkout: Checkout, suites: tuple[Suite, ...], python: str, install: Install | None
) -> Source:
    config = run.config
    if not (install or source_folders(config, checkout.root)):
        below = f" below the repo_subdir {subdir!r}" if (subdir := config.asv.repo_subdir) else ""
        raise UserError(
            f"None of the source folders {config.settings.source_dirs} exists{below} in head.",
            f'Correct "source_dirs" in {config.path}.',
        )
    return make_source(config, checkout, suites, python, install)
