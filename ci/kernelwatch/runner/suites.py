"""Which suites a run measures: those that the command line names, or else the config's."""

from __future__ import annotations

import importlib.util
from pathlib import Path

from kernelwatch.config import Config
from kernelwatch.errors import UserError
from kernelwatch.revisions.checkout import Checkout
from kernelwatch.runner.options import RunOptions
from kernelwatch.suites.asv.suite import AsvSuite
from kernelwatch.suites.pytest.suite import PytestSuite
from kernelwatch.suites.suite import Suite


def find_suites(config: Config, options: RunOptions, checkout: Checkout) -> tuple[Suite, ...]:
    suites: list[Suite] = []
    if paths := _pytest_paths(config, options):
        suites.append(PytestSuite.at(config, checkout, paths))
    # Beside others, asv's runs only if the config names it: `benchmarks/` often holds scripts.
    if not suites or ("benchmark_dir" in config.raw and not options.pytest):
        taken = frozenset(path.stem for suite in suites for path in suite.paths())
        suites.insert(0, AsvSuite.of(config, checkout, taken))
    return tuple(suites)


def _pytest_paths(config: Config, options: RunOptions) -> list[Path]:
    given = [Path(p).resolve() for p in options.pytest]
    paths = given or [(config.folder / p).resolve() for p in config.settings.pytest]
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
