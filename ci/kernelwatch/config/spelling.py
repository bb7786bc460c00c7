"""Naming a misspelt setting, and the one that was probably meant."""

import difflib
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import inspect

# Every top-level key that asv 0.6 documents.
ASV_KEYS = frozenset(
    """version project project_url repo repo_subdir branches dvcs environment_type install_timeout
    show_commit_url pythons conda_channels conda_environment_file matrix exclude include
    benchmark_dir env_dir results_dir html_dir hash_length build_cache_size wheel_cache_size
    build_command install_command uninstall_command regressions_first_commits
    regressions_thresholds plugins launch_method default_benchmark_timeout""".split()  # noqa: SIM905
)


def closest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    matches = difflib.get_close_matches(word.lower(), sorted(known), n=1, cutoff=cutoff)
    return matches[0] if matches else None


def unknown_keys(data: Any, schema: inspect.Type, where: str) -> Iterator[tuple[str, list[str]]]:
    """Each key that the schema lacks, as its dotted path and the keys allowed there."""
    if not isinstance(data, dict):
        return
    if isinstance(schema, inspect.UnionType):
        for option in schema.types:
            yield from unknown_keys(data, option, where)
    elif isinstance(schema, inspect.DictType):
        for key, value in data.items():
            yield from unknown_keys(value, schema.value_type, f"{where}.{key}")
    elif isinstance(schema, inspect.StructType):
        fields = {field.encode_name: field.type for field in schema.fields}
        for key, value in data.items():
            if key in fields:
                yield from unknown_keys(value, fields[key], f"{where}.{key}")
            else:
                yield f"{where}.{key}", sorted(fields)
