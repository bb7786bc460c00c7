"""A revision's pytest-benchmark files."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from kernelwatch.config import Config
from kernelwatch.errors import UserError
from kernelwatch.git import Repository
from kernelwatch.revisions.checkout import Checkout
from kernelwatch.suites.pytest.files import (
    configs_with_other_options,
    conftests_of,
    files_with_benchmarks,
)
from kernelwatch.suites.suite import Suite
from kernelwatch.worker.protocol import Entry

_DRIVER = "kernelwatch.suites.pytest.driver:PytestDriver"


@dataclass(frozen=True)
class PytestSuite(Suite):
    wanted: tuple[str, ...]  # files, folders and globs, from the repository's root
    files: tuple[str, ...]
    support: tuple[str, ...]  # the other files that go with them, such as conftest.py
    apart: Path | None = None  # the root of the suite's repository, if that is not the project's

    @classmethod
    def at(cls, config: Config, checkout: Checkout, paths: Sequence[Path]) -> PytestSuite:
        repository = config.repository
        if not any(path.is_relative_to(repository.root) for path in paths):
            with suppress(UserError):
                repository = Repository.containing(config.folder)
        root = repository.root
        for path in paths:
            if not path.is_relative_to(root):
                raise UserError(
                    f"The pytest path {path} lies outside the repository.",
                    f"Name one below {root}.",
                )
        wanted = tuple(path.relative_to(root).as_posix() for path in paths)
        if root == config.repository.root:
            return cls._of(checkout.root, checkout.digests, wanted)
        names = {name for name in repository.working_files() if (root / name).is_file()}
        return replace(cls._of(root, names, wanted), apart=root)

    @classmethod
    def _of(cls, root: Path, names: Collection[str], wanted: tuple[str, ...]) -> PytestSuite:
        files = tuple(files_with_benchmarks(root, names, wanted))
        return cls(wanted, files, tuple(sorted(conftests_of(files).intersection(names))))

    def paths(self) -> list[Path]:
        return [(self.apart or Path()) / name for name in (*self.files, *self.support)]

    def entries(self, root: Path) -> list[Entry]:
        return [Entry(_DRIVER, str((self.apart or Path()) / file), file) for file in self.files]

    def own_copy(self, config: Config, base: Checkout) -> PytestSuite:
        return self if self.apart else self._of(base.root, base.digests, self.wanted)

    def files_of(self, entry: Entry, root: Path) -> list[str]:
        configs = (name for name in self.support if not name.endswith(".py"))
        return [entry.name, *configs] if entry in self.entries(root) and not self.apart else []

    def beside(self, base: Checkout, head: Checkout) -> PytestSuite:
        if self.apart:
            return self
        present = {n for n in conftests_of(self.files) if n in base.digests or n in head.digests}
        configs = configs_with_other_options(self.files, base.root, head.root)
        return replace(self, support=tuple(sorted({*present, *configs})))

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
