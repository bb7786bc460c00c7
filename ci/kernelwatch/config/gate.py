"""The config before and after the compared commits, so that they cannot judge themselves."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from kernelwatch.config.loading import CONFIG_NAMES, Config, config_from_data, parse_config
from kernelwatch.config.settings import FINDING_NAMES
from kernelwatch.errors import UserError
from kernelwatch_reports.comparison import Notice

_Values = dict[tuple[str, ...], Any]  # by key: asv's own, or "kernelwatch" and one of ours
# These say where the revisions are, which is settled by now.
_NOT_COMPARED = {("repo",), ("branches",)}


@dataclass(frozen=True)
class Gate:
    base: Config
    head: Config
    problem: Notice | None = None  # why base's config could not be used

    @classmethod
    def between(cls, config: Config, base_commit: str, head_commit: str | None) -> Gate:
        """Each is `config`, but for the settings that the commits change and the user has not."""
        repository = config.repository
        checked_out = repository.find_commit("HEAD")
        if checked_out is None or not config.path.is_relative_to(repository.root):
            return cls(config, config)
        name, head_commit = config.path.relative_to(repository.root), head_commit or checked_out
        old_name = _name_on_base(config, name.as_posix(), base_commit, head_commit)
        if old_name is None or base_commit == head_commit:
            return cls(config, config)
        try:
            old = _committed(config, old_name, base_commit)
            new, saved = (
                _committed(config, name.as_posix(), commit) for commit in (head_commit, checked_out)
            )
            loaded = _flat(config.raw)
            changed = [
                key
                for key in (old.keys() | new.keys()) - _NOT_COMPARED
                if old.get(key) != new.get(key) and loaded.get(key) == saved.get(key)
            ]
            before = loaded | {key: old.get(key) for key in changed}
            after = loaded | {k: new.get(k) for k in changed if loaded.get(k) == old.get(k)}
            base = config.variant(_nested(before), repository.root / old_name)
            return cls(base, config.variant(_nested(after)))
        except UserError as error:
            message = f"A committed config cannot be read, so today's judged alone: {error.cause}"
            return cls(config, config, Notice(message=message, loosened=True))

    @property
    def strictest(self) -> Config:
        """Head's config, but with base's value wherever a whole run would be more lenient.

        Settings that differ from case to case are weighed case by case instead.
        """
        old, new, values = self.base.settings, self.head.settings, _flat(self.head.raw)
        if (old, self.base.asv) == (new, self.head.asv):
            return self.head
        values["kernelwatch", "budget"] = max(old.budget, new.budget)
        values["kernelwatch", "block_on"] = list(dict.fromkeys([*old.block_on, *new.block_on]))
        values["kernelwatch", "allow"] = [name for name in new.allow if name in old.allow]
        values["kernelwatch", "architectures"] = [
            *dict.fromkeys([*new.architectures, *old.architectures])
        ]
        if self._narrows_native_sources:
            values["kernelwatch", "native_sources"] = []  # so the sides share no build
        timeouts = (config.asv.default_benchmark_timeout for config in (self.base, self.head))
        if (longest := max(timeouts)) > self.head.asv.default_benchmark_timeout:
            values["default_benchmark_timeout",] = longest
        return self.head.variant(_nested(values))

    @property
    def changes_set_up(self) -> bool:
        """Whether the same benchmark may run other code, or run it otherwise, under head's."""
        old, new = (
            (config.settings.source_dirs, config.settings.env, config.asv.repo_subdir)
            for config in (self.base, self.head)
        )
        timers = self.head.settings.timers
        return old != new or any(timers.get(n) != t for n, t in self.base.settings.timers.items())

    def loosened(self) -> Iterator[Notice]:
        """What the commits relax for the whole run."""
        old, new = self.base.settings, self.head.settings
        if self.problem:
            yield self.problem
        if new.budget < old.budget:
            yield loosening(f"lowers budget from {old.budget:g} to {new.budget:g} s")
        for name in sorted(set(old.architectures) - set(new.architectures)):
            yield loosening(f"takes {name} out of architectures")
        for name in FINDING_NAMES:
            if old.blocks(name) and not new.blocks(name):
                is_new = name in new.allow and name not in old.allow
                yield loosening(
                    f"adds {name} to allow" if is_new else f"takes {name} out of block_on"
                )
        if self._narrows_native_sources and old.native_sources:
            yield loosening("takes files out of native_sources")

    @property
    def _narrows_native_sources(self) -> bool:
        old, new = self.base.settings.native_sources, self.head.settings.native_sources
        return bool(new) and not (old and set(old) <= set(new))


def loosening(change: str, effect: str = "Base's value judged this comparison.") -> Notice:
    return Notice(
        message=f"Head {change}. {effect}",
        remedy="The change applies once it is merged.",
        loosened=True,
    )


def _name_on_base(config: Config, name: str, base: str, head: str) -> str | None:
    """The config's path, which head may have moved it from. None if base has no config."""
    repository = config.repository
    if repository.read_file(base, name) is not None:
        return name
    files = repository.git("ls-tree", "-r", "-z", "--name-only", base).split("\0")
    # Head has removed it, made it a link, or put a config where that is found before it.
    earlier = [
        path
        for path in files
        if PurePosixPath(path).name in CONFIG_NAMES
        if repository.read_file(head, path) in (None, repository.read_file(head, name))
        or PurePosixPath(path).is_relative_to(PurePosixPath(name).parent)
    ]
    return earlier[0] if len(earlier) == 1 else None


def _committed(config: Config, name: str, commit: str) -> _Values:
    content = config.repository.read_file(commit, name)
    if content is None:
        return {}
    path = config.repository.root / name
    return _flat(config_from_data(path, parse_config(path, content)).raw)


def _flat(raw: dict[str, Any]) -> _Values:
    values: _Values = {(key,): value for key, value in raw.items() if key != "kernelwatch"}
    return values | {("kernelwatch", k): value for k, value in raw.get("kernelwatch", {}).items()}


def _nested(values: _Values) -> dict[str, Any]:
    given = {key: value for key, value in values.items() if value is not None}
    ours = {key[1]: value for key, value in given.items() if len(key) == 2}
    return {**{key[0]: value for key, value in given.items() if len(key) == 1}, "kernelwatch": ours}
