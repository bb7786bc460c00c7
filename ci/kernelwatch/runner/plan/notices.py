"""What a report must say about how the revisions were set up."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from kernelwatch.config import Config
from kernelwatch.config.gate import Gate, loosening
from kernelwatch.config.unhonoured import unhonoured_settings
from kernelwatch.revisions.builds.commands import BuildFailed
from kernelwatch.revisions.builds.recipe import NATIVE_SUFFIXES, recipe_of
from kernelwatch.revisions.checkout import Checkout
from kernelwatch.revisions.interpreters import describe_upgrade
from kernelwatch.runner.options import RunOptions
from kernelwatch.suites.source import Source
from kernelwatch.worker.protocol import Failed
from kernelwatch_reports.comparison import Case, Comparison, Failure, Notice, Shard, Side
from kernelwatch_reports.render.formatting import join_words

# A module of the project that is not there, or the project's version, which only an install has.
_MADE_BY_A_BUILD = re.compile(
    r"No module named '(?P<module>\w+)\.|cannot import name '_\w*' from [a-z ]*'(?P<package>\w+)"
    r"|PackageNotFoundError|DistributionNotFound"
)


def run_notices(config: Config, options: RunOptions) -> Iterator[Notice]:
    yield from unhonoured_settings(config)
    if options.pythons and len(set(options.pythons)) > 1:
        changes = describe_upgrade(*options.pythons)
        how = "under different interpreters" if options.named_pythons else "with different packages"
        yield Notice(message=f"Base and head ran {how}: {changes}.")
    base, head = options.environments
    if names := sorted({name for name, _ in base.items() ^ head.items()}):
        yield Notice(message=f"Base and head ran with different values of {join_words(names)}.")


def checkout_notices(config: Config, checkout: Checkout) -> Iterator[Notice]:
    if absent := [part.path for part in checkout.parts if part.git_dir is None]:
        yield Notice(
            message=f"Submodules that this clone lacks were left empty: {join_words(absent)}.",
            remedy="If the code needs them, run `git submodule update --init --recursive`.",
        )
    if config.settings.build is None and recipe_of(config) is None:
        project = checkout.root / config.asv.repo_subdir
        if any(path.suffix in NATIVE_SUFFIXES for path in project.rglob("*.*")):
            yield Notice(
                message="The project has native sources but is imported unbuilt, so changes to "
                "them may go unmeasured.",
                remedy='Set "kernelwatch": {"build": "pip"}, or "none" if it compiles on import.',
            )


def unbuilt_notices(
    config: Config, failures: Iterable[tuple[Source, Failed | None]]
) -> Iterator[Notice]:
    """asv always builds a project, so one that was written for it may not import unbuilt."""
    if config.settings.build is not None or recipe_of(config):
        return
    for source, failure in failures:
        if not (failure and (found := _MADE_BY_A_BUILD.search(failure.message))):
            continue
        project = source.checkout.root / config.asv.repo_subdir
        package = found["module"] or found["package"]
        if (package is None or package in source.rules.project_names) and any(
            (project / name).is_file() for name in ("setup.py", "pyproject.toml")
        ):
            yield Notice(
                message="The project is imported unbuilt, and lacks something that its build "
                f"may make ({failure.message}).",
                remedy='Set "kernelwatch": {"build": "pip"} to build it, as asv does.',
            )
            return


def report_broken_build(
    comparison: Comparison, failure: BuildFailed, gate: Gate, options: RunOptions
) -> None:
    """Head's build stands for all its cases, which cannot even be listed."""
    head = Side(failure=Failure(message=failure.summary, details=failure.excerpt))
    old, new = gate.base.settings.advisory, gate.head.settings.advisory
    case = Case(name="build", verdict="broken", head=head, advisory=old and new, excused=new > old)
    if case.excused:
        comparison.warnings.append(loosening("sets advisory"))
    index, count = options.shard or (1, 1)
    comparison.cases = [case] if index == 1 else []
    if options.shard:
        comparison.shard = Shard(index=index, count=count, total_cases=1)
