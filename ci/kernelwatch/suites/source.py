"""What a worker runs: one revision's code, under one revision's benchmarks."""

from __future__ import annotations

import filecmp
import hashlib
import os
import pkgutil
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from kernelwatch.config import Config, load_config
from kernelwatch.errors import UserError
from kernelwatch.revisions.builds.cache import Install
from kernelwatch.revisions.checkout import Checkout, digest_of
from kernelwatch.revisions.overlay import link_over
from kernelwatch.suites.suite import Suite
from kernelwatch.suites.toml import read_table
from kernelwatch.worker.protocol import Entry, ImportRules

CACHE = "{cache}"

Files = Mapping[str, bytes | None]  # by name; None for one that must not exist


@dataclass(frozen=True, eq=False)
class Source:
    checkout: Checkout
    suites: tuple[Suite, ...]
    rules: ImportRules
    content_id: str  # of the code, the benchmarks and the interpreter together
    python: str = sys.executable
    environment: dict[str, str] = field(default_factory=dict)  # what its build needs
    variables: Mapping[str, str] = field(default_factory=dict)  # the user's; may hold `{cache}`

    @property
    def fixed_variables(self) -> dict[str, str]:
        return without_cache(self.variables)

    @property
    def root(self) -> Path:
        return Path(self.rules.root)

    def shares(self, file: str, other: Source) -> bool:
        """Whether the other has the same bytes in the place of this file of ours."""
        folders = zip(self.rules.own_code, other.rules.own_code, strict=False)
        twin = next((b + file.removeprefix(a) for a, b in folders if file.startswith(a)), "")
        return Path(twin).is_file() and filecmp.cmp(file, twin, shallow=False)

    def entries(self) -> list[Entry]:
        return [entry for suite in self.suites for entry in suite.entries(self.root)]

    def benchmark_paths(self) -> list[Path]:
        return [self.root / path for suite in self.suites for path in suite.paths()]

    def files_of(self, entry: Entry) -> list[str]:
        return [file for suite in self.suites for file in suite.files_of(entry, self.root)]

    def packages(self) -> list[str]:
        """The project's, by their folders' paths from the root."""
        names = self.rules.project_names
        return [(folder / name).as_posix() for folder in self._source_folders() for name in names]

    def home_of(self, file: str) -> str | None:
        """The outermost folder above a benchmark that holds none of the project."""
        above, sources = PurePosixPath(file).parents, self._source_folders()
        folders = [
            str(f) for f in above if f.name and not any(s.is_relative_to(f) for s in sources)
        ]
        apart = [folder for folder in folders if folder not in self.packages()]
        return next(reversed(apart or folders), None)

    def with_files(self, files: Files, folder: Path, made_at: float) -> Source:
        """A copy in `folder`, without what workers have built since `made_at`."""
        moved = {str(self.root): str(folder)}
        link_over(self.root, folder, files, made_at)
        # A build has installed copies of the files.
        for site in (p for p in self.rules.import_path if not Path(p).is_relative_to(self.root)):
            twins = {
                os.path.relpath(name, source): content
                for name, content in files.items()
                for source in self._source_folders() or [Path()]
                if Path(name).is_relative_to(source)
            }
            twins = {name: twins[name] for name in twins if Path(site, name).is_file()}
            link_over(Path(site), copy := folder.with_suffix(".site"), twins, made_at)
            moved = {site: str(copy), **moved}

        def move(path: str) -> str:
            inside = (old for old in moved if Path(path).is_relative_to(old))
            return next((moved[old] + path.removeprefix(old) for old in inside), path)

        rules = replace(
            self.rules,
            root=str(folder),
            import_path=list(map(move, self.rules.import_path)),
            benchmark_dir=move(self.rules.benchmark_dir),
        )
        content = ascii([self.content_id, sorted(files.items())]).encode()
        return replace(self, rules=rules, content_id=hashlib.sha256(content).hexdigest()[:24])

    def _source_folders(self) -> list[Path]:
        folders = map(Path, self.rules.import_path)
        return [f.relative_to(self.root) for f in folders if f.is_relative_to(self.root)]


def make_source(
    config: Config,
    checkout: Checkout,
    suites: tuple[Suite, ...],
    python: str = sys.executable,
    install: Install | None = None,
    root: Path | None = None,
    variables: Mapping[str, str] | None = None,
) -> Source:
    """`root` is a copy of the checkout that holds another revision's benchmarks."""
    root = root or checkout.root
    benchmarks = [digest_of(root / path) for suite in suites for path in suite.paths()]
    parts: list[object] = [checkout.content_id, benchmarks, python, install and install.key]
    first, *others = [suite.variables() for suite in suites] or [{}]
    agreed = {k: v for k, v in first.items() if all(other.get(k) == v for other in others)}
    variables = {**config.settings.env, **(variables or {}), **agreed}
    parts += sorted(variables.items())
    content_id = hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]
    package = next(filter(None, (suite.package_folder(root) for suite in suites)), None)
    rules = import_rules(config, root, package, install.site if install else None)
    environment = install.environment if install else {}
    return Source(checkout, suites, rules, content_id, python, environment, variables)


def without_cache(variables: Mapping[str, str]) -> dict[str, str]:
    """The variables that do not depend on the revision."""
    return {name: value for name, value in variables.items() if CACHE not in value}


def import_rules(
    config: Config, root: Path, benchmark_dir: Path | None, site: Path | None = None
) -> ImportRules:
    """The rules for the revision checked out at `root`, whose build installed into `site`."""
    folders = [*([site] if site else []), *source_folders(config, root)]
    # A regular package that only the working tree has must not be supplied to this revision.
    present = [*folders, *source_folders(config, config.repository.root)]
    names = {m.name for m in pkgutil.iter_modules(map(str, present)) if m.ispkg}
    project = config.asv.project.replace("-", "_")
    names |= {project, project.lower()}
    names -= {benchmark_dir.name if benchmark_dir else "", *sys.stdlib_module_names}
    project_names = sorted(filter(str.isidentifier, names))
    return ImportRules(
        import_path=[str(folder) for folder in folders],
        benchmark_dir=str(benchmark_dir or ""),
        working_tree=str(config.repository.root),
        project_names=project_names,
        root=str(root),
        versions=declared_versions(root, project_names),
    )


def declared_versions(root: Path, packages: list[str]) -> dict[str, str]:
    """The version that installing the revision would give its packages and its own name."""
    declared = read_table(root / "pyproject.toml", "project") or {}
    name, version = str(declared.get("name", "")), str(declared.get("version", ""))
    with suppress(OSError, ValueError):
        version = version or (root / "version.txt").read_text(encoding="utf-8-sig")
    number = re.match(r"\s*(v?\d[\w.+!-]*)", version)
    return dict.fromkeys(filter(None, [*packages, name]), number[1] if number else "0.0.0")


def source_folders(config: Config, root: Path) -> list[Path]:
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
