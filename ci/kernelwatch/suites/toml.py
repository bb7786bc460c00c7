"""Reading a project's TOML files. Only the controller does, as a worker may lack a parser."""

import sys
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def read_table(file: Path, section: str) -> dict[str, Any] | None:
    """None if it has no such table or cannot be read, which its own tool will point out."""
    try:
        table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        for key in section.split("."):
            table = table[key]
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None
    return table if isinstance(table, dict) else None
