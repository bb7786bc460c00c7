"""A revision's ordinary tests."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from kernelwatch.config import Config
from kernelwatch.errors import UserError
from kernelwatch.revisions.checkout import Checkout
from kernelwatch.suites.pytest.files import conftests_of, files_of_tests
from kernelwatch.suites.source import source_folders
from kernelwatch.suites.suite import Suite
from kernelwatch.suites.tests.found import TestFile
from kernelwatch.worker.protocol import Entry

_DRIVER = "kernelwatch.suites.tests.driver:TestsDriver"
_FOR_TESTS = re.compile(r"(^|[_-])(unit)?test")
_DEFAULT_TIMEOUT = 120.0  # a test may compile and tune several kernels


@dataclass(frozen=True)
class Tests(Suite):
    __test__ = False
    needs_torch = True
    lists_itself = False

    wanted: tuple[str, ...]  # files, folders and globs from the root; a file may name its tests
    files: tuple[str, ...]
    test_code: tuple[str, ...]
    timeout: float

    @classmethod
    def of(cls, config: Config, checkout: Checkout, wanted: Sequence[str]) -> Tests:
        places = [each.partition("::")[0] for each in wanted]
        files = tuple(files_of_tests(checkout.root, checkout.digests, places))
        sources = [
            folder.relative_to(checkout.root) for folder in source_folders(config, checkout.root)
        ]

        def is_home(folder: PurePosixPath) -> bool:
            """Whether it holds only tests and their helpers, and none of the project."""
            has_sources = any(source.is_relative_to(folder) for source in sources)
            return bool(_FOR_TESTS.search(folder.name)) and not has_sources

        paths = map(PurePosixPath, [*files, *conftests_of(files).intersection(checkout.digests)])
        homes = {str(next(filter(is_home, reversed(path.parents)), path)) for path in paths}
        timeout = config.raw.get("default_benchmark_timeout") or _DEFAULT_TIMEOUT
        return cls(tuple(wanted), files, tuple(sorted(homes)), timeout)

    def paths(self) -> list[Path]:
        return list(map(Path, self.test_code))

    def entries(self, root: Path) -> list[Entry]:
        return [TestFile(_DRIVER, file, file, self.timeout, self.test_code) for file in self.files]

    def holds(self, file: str) -> bool:
        return any(PurePosixPath(file).is_relative_to(path) for path in self.test_code)

    def names(self, node_id: str) -> bool:
        """False if the user named other tests of its file."""
        file = node_id.partition("::")[0]
        named = [each for each in self.wanted if each.startswith(f"{file}::")]
        starts = tuple(f"{each}{next_part}" for each in named for next_part in ("::", "["))
        return not named or node_id in named or node_id.startswith(starts)

    def files_of(self, entry: Entry, root: Path) -> list[str]:
        return [entry.name] if entry.driver == _DRIVER else []

    def own_copy(self, config: Config, base: Checkout) -> Tests:
        return replace(self.of(config, base, self.wanted), timeout=self.timeout)

    def why_empty(self) -> UserError:
        if self.files:
            return UserError(
                f"No test in {', '.join(self.wanted)} made a call into the project that gives a "
                "tensor, or none that -b matches.",
                "Check that pytest runs them here, and that `source_dirs` names the project.",
            )
        return UserError(
            f"There is no test file in {', '.join(self.wanted)}.",
            "Name a folder of test_*.py files, or the files themselves, and commit them.",
        )
