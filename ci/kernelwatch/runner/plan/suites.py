"""Which suites a run measures: those that the command line names, or else the config's."""

from __future__ import annotations

import importlib.util
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from kernelwatch.config import Config
from kernelwatch.errors import UserError
from kernelwatch.revisions.checkout import Checkout
from kernelwatch.runner.options import RunOptions
from kernelwatch.suites.asv.suite import AsvSuite
from kernelwatch.suites.pytest.suite import PytestSuite
from kernelwatch.suites.script.finding import how_to_run, scripts_in_place_of_asv
from kernelwatch.suites.script.suite import ScriptSuite
from kernelwatch.suites.suite import Suite
from kernelwatch.suites.tests.suite import Tests


def find_suites(config: Config, options: RunOptions, checkout: Checkout) -> tuple[Suite, ...]:
    is_named = options.names_suites
    settings, folder = (options, Path.cwd()) if is_named else (config.settings, config.folder)
    suites: list[Suite] = []
    if paths := _pypaths_of_tests(options, [folder / path for path in settings.pytest]):
        suites.append(PytestSuite.at(config, checkout, paths))
    for command in dict.fromkeys(settings.scripts):
        suites.append(ScriptSuite.of(config, checkout, *split_script(config, folder, command)))
    if settings.tests:
        suites.append(Tests.of(config, checkout, paths_of_tests(config, folder, settings.tests)))
    # Beside others, asv's runs only if the config names it: `benchmarks/` often holds scripts.
    if not suites or ("benchmark_dir" in config.raw and not is_named):
        taken = frozenset(path.stem for suite in suites for path in suite.paths())
        asv = AsvSuite.of(config, checkout, taken)
        folder = asv.package_folder(checkout.root)
        if not suites and (scripts := scripts_in_place_of_asv(checkout.root, folder)):
            raise UserError(
                f"{folder.name}/ holds scripts, not asv's benchmarks.", how_to_run(scripts)
            )
        suites.insert(0, asv)
    return tuple(suites)


def split_script(config: Config, folder: Path, command: str) -> tuple[str, list[str]]:
    """The script's path from the repository's root, and its arguments."""
    try:
        words = shlex.split(command)
        # People paste the command that they run.
        name, *arguments = words[1:] if re.fullmatch(r"python[0-9.]*", words[0]) else words
    except (IndexError, ValueError):
        raise UserError(
            f"{command!r} is not a script's path followed by its arguments.",
            "Check its quotes, as in --script 'bench/softmax.py --dtype bf16'.",
        ) from None
    path, root = Path(os.path.normpath(folder.resolve() / name)), config.repository.root
    if path.suffix != ".py" or not path.is_relative_to(root):
        raise UserError(
            f"{name} is not a Python file of this repository.", f"Name a .py file below {root}."
        )
    return path.relative_to(root).as_posix(), arguments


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


def _pypaths_of_tests(options: RunOptions, given: list[Path]) -> list[Path]:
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
