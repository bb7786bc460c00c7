"""Whether head fails as base does, which alone excuses it."""

from __future__ import annotations

import re

from kernelwatch.records.result import Result
from kernelwatch_reports.comparison import Failure

# What differs between two processes that meet the same fault.
_ACCIDENTAL = re.compile(
    r"""[^\s'"(]*/(?=[^\s/])  # the folders of a path
    | \btmp\w+ | \b0x[0-9a-f]+ | \b[0-9a-f]{8,}\b
    | \b(line|pid|process|port)[ =:]*\d+
    | [-+]?(\d+\.\d+(e[-+]?\d+)?|\d+e[-+]?\d+)""",
    re.VERBOSE | re.IGNORECASE,
)
_NUMBER = r"\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?"
_SIZE_OF_ERROR = re.compile(
    rf"(?:relative error of|off by|[Aa]bsolute difference:) ({_NUMBER}|inf|nan)"
)
_MUCH_LARGER = 2
_STATEMENT_OF_FRAME = re.compile(r'^  File ".*\n(    .*)', re.MULTILINE)


def is_same_failure(base: Result, head: Result) -> bool:
    if not (base.failure and head.failure) or base.wrong != head.wrong:
        return False
    old, new = (_words(failure, head.wrong) for failure in (base.failure, head.failure))
    if "…" in (*old[-1:], *new[-1:]):  # a long message is cut, and each at another word
        old, new = (words[: min(len(old), len(new)) - 1] for words in (old, new))
    was, now = _size_of_error(base.failure), _size_of_error(head.failure)
    return old == new and not now > _MUCH_LARGER * was


def _words(failure: Failure, is_wrong: bool) -> list[str]:
    text = failure.message
    if "out of memory" in text:
        return ["out of memory"]
    if is_wrong:  # a race spoils other elements each time
        text = re.sub(rf"(?<![\w\[]){_NUMBER}%?", "", re.split(r"\. |, within", text)[0])
    elif text.endswith("AssertionError"):
        # The message does not say which assertion it was.
        text += "".join(_STATEMENT_OF_FRAME.findall(failure.details or "")[-1:])
    return _ACCIDENTAL.sub("", text).split()


def _size_of_error(failure: Failure) -> float:
    found = _SIZE_OF_ERROR.search(f"{failure.message} {failure.details}")
    return float(found[1].replace(",", "").replace("nan", "inf")) if found else 0.0
