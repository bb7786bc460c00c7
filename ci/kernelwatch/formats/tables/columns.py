"""What one column holds, how to find it by its heading, and how to ask when that fails."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from kernelwatch.formats.reading import UnreadableFile
from kernelwatch.formats.tables.grid import HARDWARE, Grid
from kernelwatch.formats.tables.headings import Heading, parse_heading
from kernelwatch.formats.tables.numbers import NO_FIGURE, readings, split_figure
from kernelwatch.records import units
from kernelwatch_reports.render.formatting import clip, join_words

REMEDY = "Name the columns that tell cases apart with --key, and the figures with --value."
_COUNTERS = r"(run|rep|repeat|repetition|trial|iter|iteration|round|sample)"
_COUNTER = re.compile(rf"seed|date_?(time)?|time_?stamp|{_COUNTERS}(_(id|no))?")
_REMARK = re.compile(
    r"id|status|notes?|comments?|extra|host(_?name)?|machine|node|user|branch|driver"
    r"|(\w+_)?(commit|sha|version)"
)
_SHARE = re.compile(r"%|percent(?!ile)|(\b|_)(pct|share)(\b|_)")
FAILED = re.compile(r"(?i)fail|^error|\boom|time[d _]*out|crash|wrong|mismatch|in(correct|valid)")
_COUNT = re.compile(r"(n|num|no)_\w+|(\w+_)?(count|calls|instances|launches|loops)")
MEMORY = re.compile("mem|peak|alloc|rss|vram")
_SIZE = re.compile(".*(size|bytes|length|data|input|message|payload).*")


@dataclass(frozen=True)
class Hints:
    """What the command line says of a file."""

    keys: Sequence[str] = ()
    values: Sequence[str] = ()
    unit: str | None = None  # of the results that give none
    higher_is_better: bool | None = None  # for a unit that does not say


@dataclass(eq=False)
class Column:
    index: int
    heading: Heading
    cells: list[str]
    spread: "dict[str | int, Column]" = field(default_factory=dict)  # a figure's, by statistic

    @cached_property
    def figures(self) -> list[tuple[str, str]]:
        """Empty unless most of what the column holds is numbers."""
        written = {cell for cell in self.cells if not NO_FIGURE.fullmatch(cell)}
        found = [figure for cell in written if (figure := split_figure(cell))]
        return found if 2 * len(found) >= len(written) else []

    @cached_property
    def unit(self) -> str:
        return self.heading.unit or next((unit for _, unit in self.figures if unit), "")

    @property
    def is_text(self) -> bool:
        return not self.figures and not all(map(NO_FIGURE.fullmatch, self.cells))

    @property
    def may_be_figure(self) -> bool:
        return bool(self.figures) and not _COUNT.fullmatch(self.heading.word)

    @cached_property
    def has_fractions(self) -> bool:
        return any(all(v % 1 for v in readings(number).values()) for number, _ in self.figures)

    @cached_property
    def role(self) -> str:
        """What is plain from this column alone."""
        heading, written = self.heading, [cell for cell in self.cells if cell]
        word = parse_heading(re.sub(r"^(\w+\.)+(?=[^\W\d])", "", heading.text)).word
        if re.fullmatch(r"|index|unnamed_\d+", word):  # pandas numbers all rows, samples or not
            return "remark" if self.is_text else "index"
        if not heading.unit and _COUNTER.fullmatch(word):  # "cold" and "warm" number nothing
            return "counter" if all(re.search(r"\d", cell) for cell in written) else "remark"
        if heading.quality and self.figures and not self.kind:
            return "quality"
        if not self.kind and _is_outcome(word, heading, written):
            return "outcome"
        if not heading.unit and _REMARK.fullmatch(word):
            return "remark"
        if self.is_text:
            is_date = all(re.search(r"\d[-/:.]\d", cell) for cell in written)
            if is_date and word.endswith(("time", "_at", "_date")):
                return "counter"
            return "hardware" if HARDWARE.fullmatch(word) else "unknown"
        is_share = not heading.statistic and _SHARE.search(f"{heading.text.lower()} {self.unit}")
        is_count = re.fullmatch(f"{_COUNTERS}s", word) and not (self.has_fractions or self.kind)
        return "remark" if is_share or is_count else "unknown"

    @cached_property
    def kind(self) -> str | None:
        """What its heading or its cells say that it measures."""
        heading, unit = self.heading, self.unit
        if self.is_text or unit == "%":
            return None
        if units.canonical(unit)[0] == "bytes":
            is_size = self.index == 0 or not heading.title or _SIZE.fullmatch(heading.word)
            return None if is_size and not MEMORY.search(heading.word) else "memory"
        is_block_s = unit == "s" and heading.label is None and not self.has_fractions
        return kind_of(heading, "" if is_block_s else unit)


def _is_outcome(word: str, heading: Heading, cells: list[str]) -> bool:
    if word == "status":  # "cold" and "warm" are no outcomes
        return any(FAILED.search(cell) or "skip" in cell.lower() for cell in cells)
    flags = r"pass(ed)?|ok|fail(ed|_\w+)?|wrong|mismatch"
    flags += "|true|false|yes|no" * bool(heading.quality)
    is_flag = cells and word != "value" and all(re.fullmatch(flags, c.lower()) for c in cells)
    return bool(is_flag or re.fullmatch("skipped|error(_message|_msg|_occurred)?", word))


def kind_of(heading: Heading, unit: str) -> str | None:
    if re.search("speed_?up", heading.word) or unit in ("x", "×"):
        return "speedup"
    if unit:
        return "rate" if units.higher_is_better(unit) else "time"
    if {"throughput", "bandwidth"} & set(heading.word.split("_")):
        return "rate"
    return (
        "time" if re.search(r"(?i)(tim(e|ing)s?|latenc(y|ies)|duration)$", heading.stem) else None
    )


def ask(grid: Grid, problem: str) -> UnreadableFile:
    listed = ", ".join(shlex.quote(clip(text, 60)) for text in grid.headings[:40] if text)
    return UnreadableFile(grid.path, problem, f"{REMEDY} Its columns are {listed}.")


def matching(headings: list[Heading], name: str) -> list[list[int]]:
    """For each column that a flag names, the places of the headings that fit it best."""
    wanted = " ".join(name.split())
    for spelling in (
        lambda heading: heading.text == wanted,
        lambda heading: heading.text.lower() == wanted.lower(),
        lambda heading: wanted.lower() in (heading.title.lower(), heading.unlabelled.lower()),
    ):
        if wanted and (found := [at for at, heading in enumerate(headings) if spelling(heading)]):
            return [found]
    parts = [matching(headings, part) for part in name.split(",")] if "," in name else [[]]
    return [part[0] for part in parts] if all(parts) else []


def named(grid: Grid, columns: list[Column], names: Sequence[str]) -> list[Column]:
    found: dict[int, Column] = {}
    for name in names:
        if not (matches := matching([column.heading for column in columns], name)):
            raise ask(grid, f"it has no column {clip(name, 80)!r}")
        for places in matches:
            if len(places) > 1:
                raise ask(grid, f"{clip(name, 80)!r} fits {quoted([columns[at] for at in places])}")
            found[places[0]] = columns[places[0]]
    return list(found.values())


def quoted(columns: list[Column]) -> str:
    return join_words([repr(clip(column.heading.text, 60)) for column in columns[:8]])
