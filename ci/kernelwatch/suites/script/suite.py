"""A revision's benchmark scripts."""

from __future__ import annotations

import ast
import hashlib
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from kernelwatch.config import Config
from kernelwatch.errors import UserError
from kernelwatch.records.units import canonical
from kernelwatch.revisions.checkout import Checkout
from kernelwatch.suites.pytest.files import conftests_of, files_of_tests
from kernelwatch.suites.script.calls import Script, TimerSpec
from kernelwatch.suites.script.command import Command
from kernelwatch.suites.script.names import name_calls
from kernelwatch.suites.source import source_folders
from kernelwatch.suites.suite import Suite
from kernelwatch.worker.protocol import CaseRef, Entry

_DRIVER = "kernelwatch.suites.script.driver:ScriptDriver"
_BENCHMARK_FOLDER = re.compile(
    r"(.+[_-])?(micro)?bench(es|marks?|marking)?([_-].+)?|perf(ormance)?|scripts", re.IGNORECASE
)
# The time from one timing call to the next, which may hold a whole autotuning.
_DEFAULT_TIMEOUT = 300.0


@dataclass(frozen=True)
class ScriptSuite(Suite):
    needs_torch = True

    command: Command
    script: Script
    is_borrowed: bool = False  # from the working tree, by a revision that lacks it

    @classmethod
    def of(cls, config: Config, checkout: Checkout, command: Command) -> ScriptSuite:
        """A revision that lacks the script gets today's."""
        is_borrowed = not (checkout.root / command.path).exists()
        root = config.repository.root if is_borrowed else checkout.root
        names = config.repository.working_files() if is_borrowed else checkout.digests
        places = [each.partition("::")[0] for each in command.tests]
        files = files_of_tests(root, names, places) if places else [command.path]
        if not (files and (root / (path := files[0])).is_file()):
            raise UserError(
                f"There is no script {command.path}.",
                "Give its path and then its arguments, as in --script 'bench/softmax.py --fast'.",
            )
        folder = _benchmark_folder(config, checkout, PurePosixPath(path))
        files += sorted(conftests_of(files).intersection(names)) if places else ()
        near = {*files, *(n for n in names if folder and n.startswith(f"{folder}/"))}
        near = {name for name in near if (root / name).is_file()}
        for name in near if is_borrowed else ():
            if not (checkout.root / name).exists():
                (checkout.root / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(root / name, checkout.root / name)
        label, stated = command.text, config.raw.get("default_benchmark_timeout")
        script = Script(
            *(_DRIVER, label, f"{label} (the script)"),
            path=path,
            arguments=command.arguments,
            variables=command.variables,
            module=command.module,
            tests=command.tests,
            files=tuple(files),
            folder=folder,
            submodules=tuple(part.path for part in checkout.parts[1:]),
            timers=tuple(_timers(config)),
            version=_version(checkout.root, files, near),
            timeout=stated or _DEFAULT_TIMEOUT,
        )
        return cls(command, script, is_borrowed)

    def paths(self) -> list[Path]:
        return list(map(Path, self.script.files))

    def variables(self) -> Mapping[str, str]:
        return {name: value for name, value in self.script.variables if name != "PYTHONPATH"}

    def files_of(self, entry: Entry, root: Path) -> list[str]:
        return [self.script.path] if entry.name == self.script.name else []

    def entries(self, root: Path) -> list[Entry]:
        return [self.script]

    def cases(self, entry: Entry, found: list[Any]) -> list[CaseRef]:
        assert isinstance(entry, Script)
        return name_calls(entry, list(filter(None, found)))

    def rehearsals(self) -> list[Entry]:
        return [replace(self.script, runs_closures=True, is_rehearsal=True)]

    def second_try(self, entry: Entry) -> Entry | None:
        return replace(self.script, runs_closures=True)

    def own_copy(self, config: Config, base: Checkout) -> ScriptSuite | None:
        if not (self.is_borrowed or any((base.root / p).is_file() for p in self.paths()[:1])):
            return None
        return self.of(config, base, self.command)

    def why_empty(self) -> UserError:
        return UserError(
            f"{self.script.name} gave no case.",
            "Check that it runs in the repository's root, and that -b "
            "matches the name of one of its cases. docs/reference.md lists the timing functions.",
        )


def _benchmark_folder(config: Config, checkout: Checkout, script: PurePosixPath) -> str | None:
    """Cases' names and versions depend on it, so histories do. It gives no file its role."""
    sources = source_folders(config, checkout.root)
    project = config.asv.project.replace("-", "_").lower()
    for folder in reversed(script.parents):
        holds_code = any(source.is_relative_to(checkout.root / folder) for source in sources)
        is_project = folder.name.lower() in (project, config.repository.root.name.lower())
        if _BENCHMARK_FOLDER.fullmatch(folder.name) and not (holds_code or is_project):
            return folder.as_posix()
    return None


def _timers(config: Config) -> Iterator[TimerSpec]:
    for name, timer in config.settings.timers.items():
        unit, seconds = canonical(timer.unit)
        if unit != "seconds":
            raise UserError(
                f'The unit of the timer {name} in {config.path}, "{timer.unit}", is not a time.',
                'Give "s", "ms", "us" or "ns".',
            )
        yield TimerSpec(name, timer.closure, seconds, timer.args, timer.kwargs, timer.returns)


def _version(root: Path, files: list[str], near: set[str]) -> str:
    """A hash of the script and of the helpers that it imports, without comments or layout."""
    sources: dict[str, str] = {}
    waiting = list(files)
    for name in waiting:
        with suppress(SyntaxError, ValueError):  # running it says so
            syntax = ast.parse((root / name).read_bytes())
            sources[name] = ast.unparse(syntax)
            endings = tuple(f"/{module.replace('.', '/')}.py" for module in _imported(syntax))
            waiting += sorted(n for n in near if f"/{n}".endswith(endings) and n not in waiting)
    return hashlib.sha256("\0".join(sources.values()).encode(errors="replace")).hexdigest()


def _imported(syntax: ast.Module) -> Iterator[str]:
    for node in ast.walk(syntax):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
