"""A column of numbers, written with a decimal point or a decimal comma."""

import re
from collections.abc import Sequence
from contextlib import suppress

from kernelwatch.formats.tables.headings import is_unit

# What people write where a run gave no figure. pandas writes nothing for NaN.
NO_FIGURE = re.compile(
    r"|[-–—]+|#?n/?a|none|null|oom|out of memory|fail(ed)?|error|time ?out|skip(ped)?|unsupported",
    re.IGNORECASE,
)
_SPACES = "\u00a0\u202f\u2009"
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE)


def _pattern(decimal: str, group: str) -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{group} '’][0-9]{{2,3}})*[{group} '’][0-9]{{3}}"
    digits = rf"(?:{grouped}|[0-9]+)(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+"
    return re.compile(rf"[+-]?(?:{digits})(?:[eE][+-]?[0-9]+)?")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_PLAIN = re.compile(r"[0-9]{1,30}(\.[0-9]{1,30})?")
_WITH_UNIT = re.compile(r"(.*[0-9])\s*([^0-9\s][^0-9]*)")
_LONGEST = 400  # a float written out in full


class BadNumber(ValueError):
    def __init__(self, index: int, problem: str, remedy: str) -> None:
        super().__init__(f"value {index + 1} of a column {problem}")
        self.index, self.problem, self.remedy = index, problem, remedy


def readings(text: str) -> dict[str, float]:
    """The number that the text means, for each decimal mark with which it means one."""
    text = re.sub(f"[{_SPACES}]", " ", text).replace("−", "-")
    if _NOT_FINITE.fullmatch(text):
        return dict.fromkeys(_PATTERNS, float(text))
    return {
        mark: float(re.sub(rf"[^-+0-9eE{mark}]", "", text).replace(",", "."))
        for mark, pattern in _PATTERNS.items()
        if len(text) <= _LONGEST and pattern.fullmatch(text)
    }


def split_figure(text: str) -> tuple[str, str] | None:
    """The number and the unit of a cell such as "1.5" or "1.5 ms". None if it holds no figure."""
    if _PLAIN.fullmatch(text) or readings(text):
        return text, ""
    match = _WITH_UNIT.fullmatch(text[:_LONGEST])
    if match and readings(match[1]) and (match[2] == "%" or is_unit(match[2])):
        return match[1], match[2]
    return None


def parse_column(texts: Sequence[str], usual_mark: str) -> list[float | None]:
    """One decimal mark serves the whole column. A value that only one explains decides it."""
    options = {index: readings(text) for index, text in enumerate(texts) if text}
    mark = None
    for index, option in options.items():
        if not option:
            raise BadNumber(index, "is not a number", "Correct it, or delete the row.")
        if mark and mark not in option:
            problem = "has another decimal mark than the rows before it"
            raise BadNumber(index, problem, "Write all values with a decimal point.")
        if len(option) == 1:
            (mark,) = option
    for index, text in enumerate(texts if mark is None else ()):
        if re.search("[.,]", text) and usual_mark not in text:
            low, high = sorted(options[index].values(), key=abs)
            raise BadNumber(
                index, f"may mean {low:g} or {high:g}", f"Write it as {low:.4f} or {high:.0f}."
            )
    return [options[at][mark or usual_mark] if text else None for at, text in enumerate(texts)]


def spelt_alike(cells: list[str], mark: str) -> list[str]:
    """perf_report writes 512 as 512.000000, and a spreadsheet saves that as 512 again."""
    written = list(dict.fromkeys(cells))
    spelling = {
        cell: cell.capitalize() if cell.lower() in ("true", "false") else " ".join(cell.split())
        for cell in written
    }
    # "64,64" and "64 128" are shapes.
    is_shape = re.compile(rf"[0-9]+([{', '.replace(mark, '')}][0-9]+)+").fullmatch
    numbers = [cell for cell in written if readings(cell) and not is_shape(cell)]
    with suppress(BadNumber):
        found = {c: n or 0.0 for c, n in zip(numbers, parse_column(numbers, mark), strict=True)}
        fractions = [number for number in found.values() if number % 1]
        if len(set(fractions)) == len(fractions):  # as versions, 3.1 and 3.10 differ
            spelling |= {cell: f"{n:.15g}" for cell, n in found.items() if abs(n) < 1e15}
    return [spelling[cell] for cell in cells]
