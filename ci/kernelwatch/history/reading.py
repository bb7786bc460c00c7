"""What the readers of result files share: a size limit, and one error that names the file."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from kernelwatch.errors import UserError

# A run of 10,000 cases that keeps 300 samples of each is about 60 MiB.
MAX_FILE_BYTES = 128 * 1024 * 1024
# Python writes one for each byte of a name that is not UTF-8, and nothing else can encode it.
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]|\xed[\xa0-\xbf]")


class UnreadableFile(UserError):
    def __init__(
        self, path: Path, problem: str, remedy: str = "Restore the file, or delete it."
    ) -> None:
        super().__init__(f"Cannot read {path}: {problem}.", remedy)
        self.path = path
        self.problem = problem


# Readers of a whole folder hand each bad file to one of these, and go on.
OnUnreadable = Callable[[UnreadableFile], None]


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UnreadableFile(
                path,
                f"it is larger than {MAX_FILE_BYTES >> 20} MiB",
                "Check that it is a results file, and keep fewer samples.",
            )
        return path.read_bytes()
    except OSError as error:
        raise UnreadableFile(path, str(error.strerror), "Check the path.") from None


def read_json(path: Path) -> Any:
    """JSON in any Unicode encoding, with the bare NaN and Infinity that Python writes."""
    content = read_bytes(path)
    try:
        try:
            return msgspec.json.decode(content)
        except ValueError:
            raw = json.loads(content)
        if _SURROGATE.search(content):
            return json.loads(json.dumps(raw, ensure_ascii=False).encode(errors="replace"))
        return raw
    except RecursionError:
        raise UnreadableFile(path, "it is nested too deeply") from None
    except ValueError as error:
        raise UnreadableFile(path, f"it is cut short or is not JSON ({error})") from None
