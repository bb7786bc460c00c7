"""What a worker runs: one revision's code, under one revision's benchmarks."""

from __future__ import annotations

import hashlib
import pkgutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernelwatch.config import Config, load_config
from kernelwatch.errors import UserError
from kernelwatch.revisions.checkout import Checkout, folder_digest
from kernelwatch.worker.protocol import ImportRules
from kernelwatch.worker.pytest_names import MODULE_PREFIX

SOURCE_DIRS_REMEDY = (
    'Name the folders that hold the code under test in "kernelwatch": {"source_dirs": [...]} '
    "in asv.conf.json, and commit that code."
)


@dataclass(frozen=True)
class Suite:
    benchmark_dir: Path
    test_files: tuple[str, ...] = ()  # for pytest-benchmark, from the repository's root


@dataclass(frozen=True)
class Install:
    """A revision's build."""

    site: Path
    key: str
    environment: dict[str, str]


@dataclass(frozen=True, eq=False)
class Source:
    checkout: Checkout
    rules: ImportRules
    content_id: str  # of the code, the benchmarks and the interpreter together
    python: str = sys.executable
    test_files: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)

    @property
    def benchmark_dir(self) -> Path:
        return Path(self.rules.benchmark_dir)

    def benchmark_modules(self) -> list[str]:
        tests = [MODULE_PREFIX + file for file in self.test_files]
        # asv's suite may share its folder with pytest's files.
        stems = {Path(file).stem for file in self.test_files} | ({"conftest"} if tests else set())
        modules = _modules(self.benchmark_dir, self.benchmark_dir.name)
        return [module for module in modules if module.rpartition(".")[2] not in stems] + tests


def make_source(
    config: Config,
    checkout: Checkout,
    suite: Suite,
    python: str = sys.executable,
    install: Install | None = None,
    root: Path | None = None,
) -> Source:
    """`root` is a copy of the checkout that holds another revision's pytest files."""
    root = root or checkout.root
    tests = [hashlib.sha256((root / file).read_bytes()).hexdigest() for file in suite.test_files]
    parts = [
        checkout.content_id,
        folder_digest(suite.benchmark_dir),
        tests,
        python,
        install and install.key,
    ]
    content_id = hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]
    rules = import_rules(config, root, suite.benchmark_dir, install.site if install else None)
    rules = replace(rules, pytest_root=str(root))
    environment = install.environment if install else {}
    return Source(checkout, rules, content_id, python, suite.test_files, environment)


def import_rules(
    config: Config, root: Path, benchmark_dir: Path, site: Path | None = None
) -> ImportRules:
    """The rules for the revision checked out at `root`, whose build installed into `site`."""
    folders = [*([site] if site else []), *_source_folders(config, root)]
    # A regular package that only the working tree has must not be supplied to this revision.
    present = [*folders, *_source_folders(config, config.repository.root)]
    names = {m.name for m in pkgutil.iter_modules(map(str, present)) if m.ispkg}
    project = config.asv.project.replace("-", "_")
    names |= {project, project.lower()}
    names -= {benchmark_dir.name, *sys.stdlib_module_names}
    return ImportRules(
        import_path=[str(folder) for folder in folders],
        benchmark_dir=str(benchmark_dir),
        working_tree=str(config.repository.root),
        project_names=sorted(filter(str.isidentifier, names)),
    )


def own_benchmark_dir(config: Config, checkout: Checkout) -> Path | None:
    """The revision's copy of the benchmarks, if it has one."""
    in_working_tree = (config.folder / config.asv.benchmark_dir).resolve()
    if not in_working_tree.is_relative_to(config.repository.root):
        return None
    copy = checkout.root / in_working_tree.relative_to(config.repository.root)
    return copy if copy.is_dir() else None


def benchmark_dir_for(config: Config, checkout: Checkout) -> Path:
    """The revision's benchmarks; for one that has none, today's, as under asv."""
    folder = own_benchmark_dir(config, checkout) or config.folder / config.asv.benchmark_dir
    if not folder.is_dir():
        raise UserError(
            f"The benchmark folder {folder} does not exist.",
            f'Create it, or correct "benchmark_dir" in {config.path}.',
        )
    return folder.resolve()


def _source_folders(config: Config, root: Path) -> list[Path]:
    project = root / config.asv.repo_subdir
    names = config.settings.source_dirs
    if not all((project / name).is_dir() for name in names):
        names = list(dict.fromkeys([*names, *_own_source_dirs(config, root)]))
    folders = [(project / name).resolve() for name in names]
    for name, folder in zip(names, folders, strict=True):
        if not folder.is_relative_to(root.resolve()):
            raise UserError(
                f"The source folder {name!r} lies outside the repository.",
                "Give source_dirs relative to the repository's root.",
            )
    return [folder for folder in folders if folder.is_dir()]


def _own_source_dirs(config: Config, root: Path) -> list[str]:
    """Those in the revision's own config: the code may have moved since."""
    try:
        own = load_config(root / config.path.relative_to(config.repository.root))
    except (UserError, ValueError):
        return []
    return own.settings.source_dirs


def _modules(folder: Path, package: str) -> Iterator[str]:
    yield package
    for module in pkgutil.iter_modules([str(folder)]):
        if module.ispkg:
            yield from _modules(folder / module.name, f"{package}.{module.name}")
        else:
            yield f"{package}.{module.name}"
