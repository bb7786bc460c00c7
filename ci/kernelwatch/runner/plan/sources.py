"""From commits to what workers run: checked out, built if need be, and given their benchmarks."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import count
from pathlib import Path

from kernelwatch.config import Config
from kernelwatch.config.gate import Gate
from kernelwatch.errors import UserError
from kernelwatch.revisions.builds.cache import BuildCache, Install
from kernelwatch.revisions.builds.commands import BuildFailed
from kernelwatch.revisions.builds.recipe import recipe_of
from kernelwatch.revisions.checkout import Checkout, changed_paths, check_out
from kernelwatch.revisions.links import links_that_leave, refuse_links_that_leave
from kernelwatch.revisions.overlay import overlay
from kernelwatch.runner.context import Run
from kernelwatch.runner.faults import refuse_full_disk
from kernelwatch.runner.plan.notices import checkout_notices, run_notices
from kernelwatch.runner.plan.suites import find_suites
from kernelwatch.suites.edits.names import read
from kernelwatch.suites.edits.roles import Edits
from kernelwatch.suites.source import Files, Source, make_source, source_folders, without_cache
from kernelwatch.suites.suite import Suite
from kernelwatch.worker.machine_faults import names_fault_of_machine
from kernelwatch_reports.comparison import Notice


class HeadDoesNotBuild(Exception):
    def __init__(self, failure: BuildFailed) -> None:
        self.failure = failure


@dataclass(frozen=True)
class Sources:
    head: Source
    base: Source  # base's code under head's benchmarks
    base_own: Source  # base's code under its own; the same object if they are head's
    head_old: Source  # head's code under base's benchmarks; likewise
    may_recheck: bool = True
    base_wrapped: Source | None = None  # like `base`, but with its own wrappers
    head_undone: Source | None = None  # head, with base's copy of whatever may set a case's task
    made_at: float = field(default_factory=time.time)

    @classmethod
    def check_out(
        cls,
        run: Run,
        gate: Gate,
        base_commit: str | None,
        head_commit: str | None,
        expect: Callable[[Source], None] | None = None,
        kept: Checkout | None = None,
    ) -> Sources:
        """`expect` is told head's source early, if that needs no build. `kept` is base's."""
        config = run.config
        base_python, head_python = run.options.pythons or (sys.executable, sys.executable)
        base_env, head_env = run.options.environments
        # Folder names of one length keep the two sides' memory layouts alike.
        head_checkout = _check_out(run, head_commit, "head")
        suites = find_suites(config, run.options, head_checkout)
        if expect and recipe_of(config) is None:
            expect(_source(run, head_checkout, suites, head_python, None, head_env))
        base_checkout = kept or _check_out(run, base_commit, "base", may_cut_links=True)
        own = _own_suites(run, gate, suites, base_checkout, head_checkout)
        # Base goes first: if it does not build either, head is not to blame.
        base_install = _install_base(run, gate, base_checkout, base_python, base_env)
        try:
            head_install = _install(run, config, head_checkout, head_python, "head", head_env)
        except BuildFailed as failure:
            if names_fault_of_machine(failure.excerpt):
                raise
            refuse_full_disk(run.scratch)
            raise HeadDoesNotBuild(failure) from None
        heads = tuple(suite.beside(base_checkout, head_checkout) for suite in suites)
        head = _source(run, head_checkout, heads, head_python, head_install, head_env)
        on_base = partial(make_source, python=base_python, install=base_install, variables=base_env)
        root = overlay(
            base_checkout.root, head_checkout.root, _named_paths(heads), run.scratch / "both"
        )
        base = on_base(config, base_checkout, heads, root=root)
        may_recheck = bool(run.options.gate and own)
        if own == heads and root == base_checkout.root and not gate.changes_set_up:
            return cls(head, base, base, head, may_recheck)
        base_own = on_base(gate.base, base_checkout, own)
        if not may_recheck:
            return cls(head, base, base_own, head, may_recheck)
        root = overlay(
            head_checkout.root, base_checkout.root, _named_paths(own), run.scratch / "olds"
        )
        old = make_source(gate.base, head_checkout, own, head_python, head_install, root, head_env)
        return cls(head, base, base_own, old)

    @cached_property
    def changed(self) -> list[str]:
        return changed_paths(self.base.checkout, self.head.checkout)

    def edits_near_benchmarks(self) -> bool:
        is_near = self.head_old is not self.head or any(map(self.is_near_benchmarks, self.changed))
        return self.may_recheck and is_near

    def is_near_benchmarks(self, file: str) -> bool:
        paths = _named_paths(self.head.suites)
        homes = [self.head.home_of(path.as_posix()) for path in paths]
        return any(Path(file).is_relative_to(home) for home in (*paths, *homes) if home)

    def mixed(self, edits: Edits, scratch: Path) -> tuple[Sources, set[str], set[str]]:
        """With only the helpers shared. Also the files that this changes for base, and for head."""

        def mix(source: Source, wanted: Callable[[set[str]], Files]) -> Source:
            paths = _named_paths(source.suites)
            named = {file for file in edits.changed if any(map(Path(file).is_relative_to, paths))}
            files = {f: new for f, new in wanted(named).items() if new != read(source.root / f)}
            if not self.may_recheck:  # nothing would show that a far "helper" was under test
                files = {file: new for file, new in files.items() if self.is_near_benchmarks(file)}
            moved.append(set(files))
            folder = next(f for n in count() if not (f := scratch / f"mix{n}").exists())
            return source.with_files(files, folder, self.made_at) if files else source

        moved: list[set[str]] = []
        base = mix(self.base, edits.for_base)
        old = mix(self.head_old, edits.for_head if self.may_recheck else lambda _: {})
        has_wrappers = self.may_recheck and any(use.wrappers for use in edits.uses)
        wrapped = mix(self.base, edits.for_wrappers) if has_wrappers else None
        has_doubts = self.may_recheck and any(use.doubts for use in edits.uses)
        undone = mix(self.head, lambda _: edits.for_doubts()) if has_doubts else None
        mixed = replace(self, base=base, head_old=old, base_wrapped=wrapped, head_undone=undone)
        return mixed, moved[0], moved[1]


def source_alone(run: Run, commit: str | None) -> Source:
    """One revision under its own benchmarks."""
    checkout = _check_out(run, commit, "head")
    suites = find_suites(run.config, run.options, checkout)
    name = commit[:8] if commit else "the working tree"
    install = _install(run, run.config, checkout, sys.executable, name, {})
    return _source(run, checkout, suites, sys.executable, install, {})


def _own_suites(
    run: Run, gate: Gate, suites: tuple[Suite, ...], base: Checkout, head: Checkout
) -> tuple[Suite, ...]:
    """Base's benchmarks, including those that head's config no longer names."""
    if gate.base != gate.head:
        with suppress(UserError):  # base's config names benchmarks that it does not have
            suites = find_suites(gate.base, run.options, base)
    own = filter(None, (suite.own_copy(gate.base, base) for suite in suites))
    return tuple(suite.beside(base, head) for suite in own)


def _named_paths(suites: tuple[Suite, ...]) -> list[Path]:
    return [path for suite in suites for path in suite.paths() if not path.is_absolute()]


def _check_out(run: Run, commit: str | None, side: str, *, may_cut_links: bool = False) -> Checkout:
    working_tree = run.config.repository.root
    checkout = check_out(run.config.repository, commit, run.scratch / side)
    if not may_cut_links:
        refuse_links_that_leave(checkout.root, working_tree)
    # Refusing base's too would fail the very change that removes the link.
    for name in list(links_that_leave(checkout.root, working_tree)) if may_cut_links else ():
        (checkout.root / name).unlink()
        run.warn(Notice(message=f"Base ran without its link {name}, which leaves the checkout."))
    run.warn(*run_notices(run.config, run.options), *checkout_notices(run.config, checkout))
    return checkout


def _install_base(
    run: Run, gate: Gate, checkout: Checkout, python: str, variables: Mapping[str, str]
) -> Install | None:
    """By base's own commands, or a change to them would never show. Head may have mended them."""
    if recipe_of(gate.base) not in (None, recipe_of(run.config)):
        try:
            return _install(run, gate.base, checkout, python, "base", variables)
        except BuildFailed:
            if recipe_of(run.config) is None:
                raise
            run.warn(Notice(message="Base's own build commands fail, so head's built both sides."))
    return _install(run, run.config, checkout, python, "base", variables)


def _install(
    run: Run,
    config: Config,
    checkout: Checkout,
    python: str,
    name: str,
    variables: Mapping[str, str],
) -> Install | None:
    if (recipe := recipe_of(config)) is None:
        return None
    variables = without_cache({**config.settings.env, **variables})
    cache = BuildCache(config, recipe, run.device.model, run.progress.say, variables)
    with run.budget.paused():
        return cache.install(checkout, python, name)


def _source(
    run: Run,
    checkout: Checkout,
    suites: tuple[Suite, ...],
    python: str,
    install: Install | None,
    variables: Mapping[str, str],
) -> Source:
    config = run.config
    if not (install or source_folders(config, checkout.root)):
        below = f" below the repo_subdir {subdir!r}" if (subdir := config.asv.repo_subdir) else ""
        raise UserError(
            f"None of the source folders {config.settings.source_dirs} exists{below} in head.",
            f'Correct "source_dirs" in {config.path}.',
        )
    return make_source(config, checkout, suites, python, install, variables=variables)
