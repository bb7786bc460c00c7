"""The settings that change what asv measures or shows, and that kernelwatch passes over."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from kernelwatch.config.loading import Config
from kernelwatch_reports.comparison import Notice
from kernelwatch_reports.render.formatting import join_words

_ENVIRONMENT_KEYS = (
    "matrix",
    "include",
    "exclude",
    "pythons",
    "conda_channels",
    "conda_environment_file",
)
_OTHER_KEYS = ("uninstall_command", "regressions_thresholds", "wheel_cache_size", "hash_length")


def unhonoured_settings(config: Config) -> list[Notice]:
    names = [name for name in _unhonoured(config) if name not in config.settings.ignore_asv]
    if not names:
        return []
    return [
        Notice(
            message=f"kernelwatch does not honour {join_words(names)} in {config.path.name}.",
            remedy="It measures this clone over the packages already installed. "
            'Name them in "ignore_asv" to silence this.',
        )
    ]


def _unhonoured(config: Config) -> Iterator[str]:
    raw = config.raw
    yield from (key for key in (*_ENVIRONMENT_KEYS, *_OTHER_KEYS) if _says_something(raw.get(key)))
    if not re.fullmatch("(existing|checkout)(:same)?|", str(raw.get("environment_type") or "")):
        yield "environment_type"
    plugins = raw.get("plugins") or []
    if plugins not in ([], [".kernelwatch.asv_plugin"]):
        yield "plugins"
    if raw.get("dvcs") not in (None, "git"):
        yield "dvcs"
    if raw.get("launch_method") == "spawn":
        yield "launch_method"


def _says_something(value: Any) -> bool:
    if isinstance(value, dict) and value.keys() <= {"req", "env", "env_nobuild"}:
        return any(value.values())
    return bool(value)
