"""Finding, parsing and checking asv.conf.json."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import json5
import msgspec

from kernelwatch.config.project import Fetched, project_repository
from kernelwatch.config.settings import AsvSettings, Settings
from kernelwatch.config.spelling import ASV_KEYS, closest, unknown_keys
from kernelwatch.errors import UserError, explaining_os_errors
from kernelwatch.files import NOT_TEXT, decode_text
from kernelwatch.git import Repository

CONFIG_NAMES = ("asv.conf.json", "asv.conf.jsonc")
# The JSON5 parser is pure Python and reads about 50 kB a second.
MAX_CONFIG_BYTES = 128 * 1024
# asv accepts any key, so only a near miss of a real one counts as a misspelling.
_NEAR_MISS = 0.85

_Section = TypeVar("_Section")


@dataclass(frozen=True)
class Config:
    path: Path
    asv: AsvSettings
    settings: Settings
    raw: dict[str, Any]

    @property
    def folder(self) -> Path:
        return self.path.parent

    @cached_property
    def repository(self) -> Repository:
        """The one whose commits are measured. It is fetched if `repo` names another's address."""
        return project_repository(self.folder, self.asv, self.settings)

    @cached_property
    def home(self) -> Repository:
        """The user's own clone, which has the workflows and the history's branch."""
        is_folder = (self.folder / self.asv.repo).is_dir()
        if is_folder and not isinstance(self.repository, Fetched):
            return self.repository
        return Repository.containing(self.folder)

    def variant(self, raw: dict[str, Any], path: Path | None = None) -> Config:
        """Other settings for the same repository. The folder of `path` need not exist today."""
        other = config_from_data(path or self.path, raw)
        vars(other)["repository"] = self.repository
        return other

    @property
    def results_dir(self) -> Path:
        return self.folder / self.asv.results_dir

    @property
    def main_branch(self) -> str:
        return self.main_branch_of(self.repository)

    def main_branch_of(self, repository: Repository) -> str:
        """The first of `branches`, or else the repository's default branch."""
        first = self.asv.branches[0] if self.asv.branches else None
        # "HEAD" would compare a feature branch with itself.
        if first and first != "HEAD":
            return first
        return repository.default_branch() or first or "main"


def load_config(path: Path | None = None, *, optional: bool = False) -> Config:
    """The config at `path`, or the nearest one at or above the current folder."""
    if optional and not (path or nearest_config()):
        return default_config()
    path = (path or _find_config()).resolve()
    return config_from_data(path, _parse(path))


def default_config() -> Config:
    """The config of a repository that has no asv.conf.json."""
    root = Repository.containing(Path.cwd()).root
    settings = {"source_dirs": usual_source_dirs(root)}
    return config_from_data(root / CONFIG_NAMES[0], {"kernelwatch": settings})


def usual_source_dirs(root: Path) -> list[str]:
    homes = [
        name
        for name in ("python", "lib", "kernels")
        if any((root / name).glob("*/__init__.py")) and not (root / name / "__init__.py").exists()
    ]
    return [".", "src", *homes]


def config_from_data(path: Path, raw: dict[str, Any]) -> Config:
    _check_spelling(path, raw)
    settings = _convert(path, raw.get("kernelwatch", {}), Settings, "kernelwatch.")
    for pattern in settings.benchmarks:
        compile_pattern(pattern, f"kernelwatch.benchmarks in {path}")
    for patterns in settings.paths.values():
        for pattern in patterns:
            compile_pattern(pattern, f"kernelwatch.paths in {path}")
    return Config(path, _convert(path, raw, AsvSettings, ""), settings, raw)


def compile_pattern(pattern: str, origin: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise UserError(
            f"{pattern!r}, given to {origin}, is not a regular expression: {error}.",
            "Put a backslash before each bracket or dot that is meant literally.",
        ) from None


def matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """asv's -b: any of the patterns, anywhere in the case's label. Or a name from a report."""
    compiled = []
    for pattern in patterns:
        if shown := _as_shown(pattern):
            compiled.append(shown)
        with suppress(UserError) if shown else nullcontext():
            compiled.append(compile_pattern(pattern, "-b"))
    return lambda label: not compiled or any(pattern.search(label) for pattern in compiled)


def _as_shown(name: str) -> re.Pattern[str] | None:
    """Reports add the parameters' names, and leave out quotes and a script's long arguments."""
    is_whole = all(name.count(a) == name.count(b) for a, b in ("()", "[]"))
    if not (is_whole and re.fullmatch(r"[\w-][^\\^$|]*[ =(\[:][^\\^$|]*", name)):
        return None
    words: list[str] = []
    for key, word in re.findall(r"((?<=, )[a-z][a-z ]*=|[^\s=,]+=)|([\w.]+)", name):
        after = r"(\.track_time|(::\S+)? [^:(]*(?=::|\(|$))?" * (not words or word.endswith(".py"))
        words.append(f"({re.escape(key)})?" if key else rf"(?<![\w.]){re.escape(word)}{after}")
    return re.compile(r"\W*".join(words) + r"(?![\w.])")


def nearest_config() -> Path | None:
    here = Path.cwd().resolve()
    for folder in (here, *here.parents):
        for name in CONFIG_NAMES:
            if (folder / name).is_file():
                return folder / name
        if (folder / ".git").exists():
            return _config_below(folder)
    return None


def _config_below(root: Path) -> Path | None:
    """The repository's only config, which many projects keep beside their benchmarks."""
    names = Repository(root).working_files()
    found = [name for name in names if Path(name).name in CONFIG_NAMES and (root / name).is_file()]
    if len(found) > 1:
        raise UserError(
            f"This repository has several configs: {', '.join(found[:5])}.",
            "Name one with --config, or run kernelwatch in its folder.",
        )
    return root / found[0] if found else None


def _find_config() -> Path:
    if found := nearest_config():
        return found
    here = Path.cwd().resolve()
    root = Repository.containing(here).root
    raise UserError(
        f"There is no asv.conf.json in {here}" + ("." if here == root else f" or up to {root}."),
        "Write one with `kernelwatch init`, or name it with --config. A benchmark script needs "
        "none: give it to --script.",
    )


def _parse(path: Path) -> dict[str, Any]:
    remedy = "Check the path given to --config."
    with explaining_os_errors(f"Cannot read the config {path}", remedy), path.open("rb") as stream:
        content = stream.read(MAX_CONFIG_BYTES + 1)
    return parse_config(path, content)


def parse_config(path: Path, content: bytes) -> dict[str, Any]:
    if len(content) > MAX_CONFIG_BYTES:
        raise UserError(
            f"{path} is larger than {MAX_CONFIG_BYTES // 1024} KiB.",
            "Check that it is the config, and shorten it.",
        )
    if (text := decode_text(content)) is None or "\0" in text:
        raise UserError(f"{path} is {NOT_TEXT}.", "Save it as UTF-8.")
    try:
        try:
            raw = json.loads(text)
        except ValueError:
            raw = json5.loads(text)
    except RecursionError:
        raise UserError(f"{path} is nested too deeply.", "Check its brackets.") from None
    except ValueError as error:
        problem = str(error).replace("<string>:", "line ")
        raise UserError(
            f"{path} is not valid JSON: {problem}.",
            "Mend it there; comments and trailing commas are allowed.",
        ) from None
    if not isinstance(raw, dict):
        raise UserError(
            f"{path} does not hold a JSON object.", 'Write it as {"version": 1, "repo": ".", ...}.'
        )
    return raw


def _check_spelling(path: Path, raw: dict[str, Any]) -> None:
    top_level = ASV_KEYS | {"kernelwatch"}
    for key in sorted(raw.keys() - top_level):
        if key in Settings.__struct_fields__:
            raise UserError(f"{path} has {key!r} at its top level.", 'Move it under "kernelwatch".')
        # A leading mark is how people disable a key or leave a comment in plain JSON.
        if key[:1].isalpha() and (meant := closest(key, top_level, _NEAR_MISS)):
            raise UserError(f"{path} has an unknown setting, {key!r}.", f"Did you mean {meant!r}?")
    schema = msgspec.inspect.type_info(Settings)
    for key, allowed in unknown_keys(raw.get("kernelwatch"), schema, "kernelwatch"):
        meant = closest(key.rpartition(".")[2], allowed)
        raise UserError(
            f"{path} has an unknown setting, {key!r}.",
            f"Did you mean {meant!r}?" if meant else f"The settings are: {', '.join(allowed)}.",
        )


def _convert(path: Path, data: Any, kind: type[_Section], prefix: str) -> _Section:
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at `$.")
        name = (prefix + where.removesuffix("`")).removesuffix(".")
        raise UserError(
            f"The setting {name!r} in {path} is not valid: {problem}.",
            "Correct it; docs/reference.md lists the settings.",
        ) from None
