"""A tool's tables, as CSV or in ruled columns, among whatever else its program printed."""

import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator

from kernelwatch.formats.tables.grid import clean_cell
from kernelwatch.formats.tables.headings import are_units
from kernelwatch.formats.tables.numbers import parse_column, split_figure

Table = list[dict[str, str]]  # each row by heading, in the file's own spelling
IsHeader = Callable[[list[str]], object]  # is given the headings in lower case

_RULE = re.compile(r"^ *-{2,}(?: +-{2,})+ *$", re.MULTILINE)
_MOST_CLUES = 100


def find_tables(text: str, clue: str, is_header: IsHeader) -> list[Table]:
    """`clue` is a pattern that every header has, so that other files cost only one search."""
    clues = re.finditer(f"(?:{clue}).*", text, re.IGNORECASE)
    for found in itertools.islice(clues, _MOST_CLUES):
        start = text.rfind("\n", 0, found.start()) + 1
        for delimiter in [None] if _RULE.match(text, found.end() + 1) else ";\t,|":
            first = next(_rows(text, start, delimiter), [])
            if is_header([cell.lower() for cell in first]):
                return _split(_rows(text, start, delimiter), is_header)
    return []


def _rows(text: str, start: int, delimiter: str | None) -> Iterator[list[str]]:
    lines = (line[0] for line in re.compile(".*\n|.+").finditer(text, start))
    if delimiter is None:
        return _ruled(lines)
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return ([*map(clean_cell, row)] for row in rows)


def _ruled(lines: Iterable[str]) -> Iterator[list[str]]:
    """The dashes under a header show its columns. A blank line or another rule ends its rows."""
    starts: list[int] = []
    for line, below in itertools.pairwise(itertools.chain(lines, [""])):
        if _RULE.match(below) and not re.search(r"\d\s*$|\d[.,]\d", line):
            starts = [dashes.start() for dashes in re.finditer("-+", below)]
        elif not line.strip() or line.startswith("Self CPU time total"):
            starts = []
        if starts and not _RULE.match(line):
            yield [line[a:b].strip() for a, b in itertools.pairwise([0, *starts[1:], len(line)])]


def _split(rows: Iterable[list[str]], is_header: IsHeader) -> list[Table]:
    tables: list[Table] = []
    header: list[str] = []
    for cells in rows:
        if not any(cell[:1].isdigit() for cell in cells) and is_header([*map(str.lower, cells)]):
            header = cells
            tables.append([])
        elif tables and not tables[-1] and are_units(cells) and "__" not in "".join(header):
            continue  # only ncu's raw page needs its row of units
        elif tables and len(cells) > 1 and any(cells) and not cells[0].startswith(("# ", "==")):
            row = dict.fromkeys(header[: len(cells)], "")
            row |= {heading: cell for heading, cell in zip(header, cells, strict=False) if cell}
            tables[-1].append(row)
    if tables and tables[-1] and next(iter(tables[-1][-1].values())).lower() == "total":
        tables[-1].pop()  # a spreadsheet's own row
    return tables


def lowered(table: Table) -> Table:
    return [{heading.lower(): cell for heading, cell in row.items()} for row in table]


def numbers(cells: Iterable[str]) -> list[float | None]:
    """None for a cell that holds no number. One decimal mark serves them all."""
    return parse_column([(split_figure(cell) or ("", ""))[0] for cell in cells], ".")
