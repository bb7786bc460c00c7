"""A revision's folder of asv benchmarks."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from kernelwatch.config import Config
from kernelwatch.errors import UserError
from kernelwatch.revisions.checkout import Checkout
from kernelwatch.suites.source import source_folders
from kernelwatch.suites.suite import Suite
from kernelwatch.worker.protocol import Entry

_DRIVER = "kernelwatch.suites.asv.driver:AsvDriver"


@dataclass(frozen=True)
class AsvSuite(Suite):
    folder: Path
    left_out: frozenset[str]  # the names of other suites' files, which may share the folder

    @classmethod
    def of(cls, config: Config, checkout: Checkout, left_out: frozenset[str]) -> AsvSuite:
        """The revision's benchmarks; for one that has none, today's, as under asv."""
        folder = _own_folder(config, checkout) or _todays_folder(config)
        if not (checkout.root / folder).is_dir():
            raise UserError(
                f"The benchmark folder {folder} does not exist.",
                f'Create it, or correct "benchmark_dir" in {config.path}.',
            )
        return cls(folder, left_out)

    def paths(self) -> list[Path]:
        return [self.folder]

    def entries(self, root: Path) -> list[Entry]:
        modules = _modules(root / self.folder, self.folder.name)
        kept = (module for module in modules if module.rpartition(".")[2] not in self.left_out)
        return [Entry(_DRIVER, module, module.partition(".")[2] or module) for module in kept]

    def own_copy(self, config: Config, base: Checkout) -> AsvSuite | None:
        if folder := _own_folder(config, base):
            return replace(self, folder=folder)
        # Benchmarks that head only borrows from the working tree count as base's too.
        return self if self.folder == _todays_folder(config) else None

    def files_of(self, entry: Entry, root: Path) -> list[str]:
        module = root / self.folder.parent / entry.name.replace(".", "/")
        files = (module / "__init__.py", module.with_name(f"{module.name}.py"))
        found = (f for f in files if entry.driver == _DRIVER and f.is_relative_to(root))
        return [file.relative_to(root).as_posix() for file in found if file.is_file()][:1]

    def why_empty(self) -> UserError:
        return UserError(
            f"There are no benchmarks in {self.folder.name}/.",
            "Add a KernelBenchmark class or a time_* function there, and commit it.",
        )

    def package_folder(self, root: Path) -> Path:
        return root / self.folder


def _todays_folder(config: Config) -> Path:
    return (config.folder / config.asv.benchmark_dir).resolve()


def _own_folder(config: Config, checkout: Checkout) -> Path | None:
    todays, root = _todays_folder(config), config.repository.root
    if not todays.is_relative_to(root):
        return None
    folder = todays.relative_to(root)
    copy = checkout.root / folder
    # Laid over base, a folder that also holds the code would bring head's code along.
    holds_code = any(code.is_relative_to(copy) for code in source_folders(config, checkout.root))
    return (copy if holds_code else folder) if copy.is_dir() else None


def _modules(folder: Path, package: str) -> Iterator[str]:
    yield package
    for module in pkgutil.iter_modules([str(folder)]):
        if module.ispkg:
            yield from _modules(folder / module.name, f"{package}.{module.name}")
        else:
            yield f"{package}.{module.name}"
