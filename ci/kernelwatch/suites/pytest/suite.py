"""A revision's pytest-benchmark files."""

from __future__ import annotations

from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from kernelwatch.config import Config
from kernelwatch.errors import UserError
from kernelwatch.revisions.checkout import Checkout
from kernelwatch.suites.suite import Suite
from kernelwatch.worker.protocol import Entry

_DRIVER = "kernelwatch.suites.pytest.driver:PytestDriver"
_TEST_NAMES = ("test_*.py", "*_test.py")  # pytest's defaults


@dataclass(frozen=True)
class PytestSuite(Suite):
    wanted: tuple[str, ...]  # files, folders and globs, from the repository's root
    files: tuple[str, ...]
    conftests: tuple[str, ...]

    @classmethod
    def of(cls, checkout: Checkout, wanted: tuple[str, ...]) -> PytestSuite:
        files = tuple(
            name
            for name in checkout.digests
            if name.endswith(".py")
            and any(_is_selected(PurePosixPath(name), pattern) for pattern in wanted)
            # The others cannot name the fixture, and need not even import.
            and b"bench" in (checkout.root / name).read_bytes().lower()
        )
        above = {(folder / "conftest.py").as_posix() for f in files for folder in Path(f).parents}
        return cls(wanted, files, tuple(sorted(above & checkout.digests.keys())))

    def paths(self) -> list[Path]:
        return [Path(name) for name in (*self.files, *self.conftests)]

    def entries(self, root: Path) -> list[Entry]:
        return [Entry(_DRIVER, file, file) for file in self.files]

    def own_copy(self, config: Config, base: Checkout) -> PytestSuite:
        return self.of(base, self.wanted)

    def why_empty(self) -> UserError:
        if self.files:
            return UserError(
                f"No test in {', '.join(self.files[:5])} uses a benchmark fixture.",
                "Give a test the `benchmark` or `kernel_benchmark` argument, and commit it.",
            )
        return UserError(
            f"No pytest file in {', '.join(self.wanted)} mentions a benchmark fixture.",
            "Name a folder of test_*.py files, or the files themselves, and commit them.",
        )


def _is_selected(file: PurePosixPath, pattern: str) -> bool:
    if file.is_relative_to(pattern) and str(file) != pattern:
        return any(fnmatchcase(file.name, name) for name in _TEST_NAMES)
    is_named = str(file) == pattern or fnmatchcase(str(file), pattern)
    return is_named and file.name not in ("conftest.py", "__init__.py")
