"""From commits to what workers run: checked out, built if need be, and given their benchmarks."""

from __future__ import annotations

import importlib.util
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from kernelwatch.builds.cache import BuildCache
from kernelwatch.builds.commands import BuildFailed
from kernelwatch.builds.recipe import recipe_of
from kernelwatch.errors import UserError
from kernelwatch.jobs.setup_notices import checkout_notices, run_notices
from kernelwatch.measuring.lab import Lab
from kernelwatch.revisions.checkout import Checkout, check_out
from kernelwatch.revisions.overlay import overlay
from kernelwatch.revisions.pytest_files import benchmark_files
from kernelwatch.revisions.source import (
    Install,
    Source,
    Suite,
    benchmark_dir_for,
    make_source,
    own_benchmark_dir,
)


class HeadDoesNotBuild(Exception):
    def __init__(self, failure: BuildFailed) -> None:
        self.failure = failure


@dataclass(frozen=True)
class Sources:
    head: Source
    base: Source  # base's code under head's benchmarks
    base_own: Source  # base's code under its own; the same object if they are head's

    @classmethod
    def check_out(cls, lab: Lab, base_commit: str | None, head_commit: str | None) -> Sources:
        config = lab.config
        base_python, head_python = lab.options.pythons or (sys.executable, sys.executable)
        # Folder names of one length keep the two sides' memory layouts alike.
        head_checkout = _check_out(lab, head_commit, "head")
        suite = _suite(lab, head_checkout)
        if recipe_of(config) is None:
            # It imports torch while base is checked out.
            lab.warm_up(_source(lab, head_checkout, suite, head_python, None))
        base_checkout = _check_out(lab, base_commit, "base")
        # Base goes first: if it does not build either, head is not to blame.
        base_install = _install(lab, base_checkout, base_python, "base")
        try:
            head_install = _install(lab, head_checkout, head_python, "head")
        except BuildFailed as failure:
            raise HeadDoesNotBuild(failure) from None
        head = _source(lab, head_checkout, suite, head_python, head_install)
        benchmarks = _movable_benchmarks(head)
        both = lab.scratch / "both"
        root = overlay(base_checkout, head_checkout, suite.test_files, benchmarks, both)
        on_base = replace(suite, benchmark_dir=root / benchmarks) if benchmarks else suite
        base = make_source(config, base_checkout, on_base, base_python, base_install, root)
        own = _own_suite(lab, base_checkout, suite)
        if own == on_base and root == base_checkout.root:
            return cls(head, base, base)
        return cls(head, base, make_source(config, base_checkout, own, base_python, base_install))


def source_alone(lab: Lab, commit: str | None) -> Source:
    """One revision under its own benchmarks."""
    checkout = _check_out(lab, commit, "head")
    suite = _suite(lab, checkout)
    install = _install(lab, checkout, sys.executable, commit[:8] if commit else "the working tree")
    return _source(lab, checkout, suite, sys.executable, install)


def _check_out(lab: Lab, commit: str | None, side: str) -> Checkout:
    checkout = check_out(lab.config.repository, commit, lab.scratch / side)
    for notice in (*run_notices(lab.config, lab.options), *checkout_notices(lab.config, checkout)):
        if notice not in lab.notices:
            lab.notices.append(notice)
    return checkout


def _install(lab: Lab, checkout: Checkout, python: str, name: str) -> Install | None:
    if (recipe := recipe_of(lab.config)) is None:
        return None
    gpu = lab.health.gpu
    cache = BuildCache(lab.config, recipe, gpu.name if gpu else None, lab.progress.say)
    with lab.outside_budget():
        return cache.install(checkout, python, name)


def _source(
    lab: Lab, checkout: Checkout, suite: Suite, python: str, install: Install | None
) -> Source:
    config = lab.config
    source = make_source(config, checkout, suite, python, install)
    if not source.rules.import_path:
        below = f" below the repo_subdir {subdir!r}" if (subdir := config.asv.repo_subdir) else ""
        raise UserError(
            f"None of the source folders {config.settings.source_dirs} exists{below} in head.",
            f'Correct "source_dirs" in {config.path}.',
        )
    return source


def _suite(lab: Lab, checkout: Checkout) -> Suite:
    wanted = _pytest_paths(lab)
    files = tuple(benchmark_files(checkout, wanted)) if wanted else ()
    if wanted and not files and not _has_asv_suite(lab):
        raise UserError(
            f"No pytest file in {', '.join(wanted)} mentions a benchmark fixture.",
            "Name a folder of test_*.py files, or the files themselves, and commit them.",
        )
    if _has_asv_suite(lab):
        return Suite(benchmark_dir_for(lab.config, checkout), files)
    empty = lab.scratch / "pytest_suite"
    empty.mkdir(exist_ok=True)
    return Suite(empty, files)


def _own_suite(lab: Lab, base: Checkout, heads: Suite) -> Suite:
    wanted = _pytest_paths(lab)
    own = replace(heads, test_files=tuple(benchmark_files(base, wanted)) if wanted else ())
    folder = own_benchmark_dir(lab.config, base) if _has_asv_suite(lab) else None
    return replace(own, benchmark_dir=folder) if folder else own


def _movable_benchmarks(head: Source) -> Path | None:
    """Head's benchmark folder from its root, unless it lies elsewhere or holds the code too."""
    folder, root = head.benchmark_dir, head.checkout.root
    holds_code = any(Path(code).is_relative_to(folder) for code in head.rules.import_path)
    return folder.relative_to(root) if folder.is_relative_to(root) and not holds_code else None


def _has_asv_suite(lab: Lab) -> bool:
    """Beside pytest files, only if the config says so: `benchmarks/` often holds mere scripts."""
    if lab.options.pytest:
        return False
    return not lab.config.settings.pytest or "benchmark_dir" in lab.config.raw


def _pytest_paths(lab: Lab) -> list[str]:
    """From the repository's root."""
    config, root = lab.config, lab.config.repository.root
    given = [Path(p).resolve() for p in lab.options.pytest]
    paths = given or [(config.folder / p).resolve() for p in config.settings.pytest]
    if paths and not lab.options.pythons and importlib.util.find_spec("pytest_benchmark") is None:
        raise UserError(
            "A pytest suite needs pytest-benchmark, which is not installed.",
            "Install it with `pip install pytest-benchmark`.",
        )
    for path in paths:
        if "::" in path.name:
            raise UserError(
                f"{path.name} names a test, where a file or a folder is wanted.",
                "Name its file, and choose tests in it with -b.",
            )
        if not path.is_relative_to(root):
            raise UserError(
                f"The pytest path {path} lies outside the repository.", f"Name one below {root}."
            )
    return [path.relative_to(root).as_posix() for path in paths]
