"""Which suites a run measures: those that the command line names, or else the config's."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Sequence
from pathlib import Path

from kernelwatch.config import Config
from kernelwatch.errors import UserError
from kernelwatch.revisions.checkout import Checkout
from kernelwatch.runner.options import RunOptions
from kernelwatch.suites.asv.suite import AsvSuite
from kernelwatch.suites.pytest.suite import PytestSuite
from kernelwatch.suites.script.command import parse_command
from kernelwatch.suites.script.finding import Finder, scripts_in_place_of_asv, what_to_run
from kernelwatch.suites.script.suite import ScriptSuite
from kernelwatch.suites.suite import Suite
from kernelwatch.suites.tests.suite import Tests


def find_suites(config: Config, options: RunOptions, checkout: Checkout) -> tuple[Suite, ...]:
    is_named = options.names_suites
    settings, folder = (options, Path.cwd()) if is_named else (config.settings, config.folder)
    suites: list[Suite] = []
    if paths := _pytest_paths(options, [folder / path for path in settings.pytest]):
        suites.append(PytestSuite.at(config, checkout, paths))
    for command in dict.fromkeys(settings.scripts):
        suites.append(ScriptSuite.of(config, checkout, parse_command(config, folder, command)))
    if settings.tests:
        suites.append(Tests.of(config, checkout, paths_of_tests(config, folder, settings.tests)))
    # Beside others, asv's runs only if the config names it: `benchmarks/` often holds scripts.
    if not suites or ("benchmark_dir" in config.raw and not is_named):
        taken = frozenset(path.stem for suite in suites for path in suite.paths())
        try:
            asv = AsvSuite.of(config, checkout, taken)
        except UserError as error:
            offer = None if suites else what_to_run(Finder(checkout.root, checkout.digests))
            remedy = " Or: ".join(filter(None, [offer, error.remedy]))
            raise UserError(error.cause, remedy) from None
        folder = asv.package_folder(checkout.root)
        if not suites and scripts_in_place_of_asv(checkout.root, folder):
            offer = what_to_run(Finder(checkout.root, checkout.digests))
            remedy = offer or "Name one, with its arguments, in --script."
            raise UserError(f"{folder.name}/ holds scripts, not asv's benchmarks.", remedy)
        suites.insert(0, asv)
    return tuple(suites)


def paths_of_tests(config: Config, folder: Path, given: Sequence[str]) -> list[str]:
    """From the repository's root."""
    paths, root = (
        [os.path.normpath(folder.resolve() / path) for path in given],
        config.repository.root,
    )
    if stray := [path for path in paths if not Path(path).is_relative_to(root)]:
        raise UserError(
            f"The tests {stray[0]} lie outside the repository.", f"Name some below {root}."
        )
    return [os.path.relpath(path, root) for path in paths]


def _pytest_paths(options: RunOptions, given: list[Path]) -> list[Path]:
    paths = [path.resolve() for path in given]
    if paths and not options.pythons and importlib.util.find_spec("pytest_benchmark") is None:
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
    return paths
