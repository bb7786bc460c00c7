"""What one column holds, how to find it by its heading, and how to ask when that fails."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from kernelwatch.formats.reading import UnreadableFile
from kernelwatch.formats.tables.grid import HARDWARE, Grid
from kernelwatch.formats.tables.headings import Heading, parse_heading
from kernelwatch.formats.tables.numbers import NO_FIGURE, readings, split_figure
from kernelwatch.records import units
from kernelwatch_reports.render.formatting import clip, join_words

REMEDY = "Name the columns that tell cases apart with --key, and the figures with --value."
_COUNTERS = r"(run|rep|repeat|repetition|trial|iter|iteration|round|sample)"
# By a heading, or its last part where objects were nested, whatever the cells hold.
_ROLES = {
    "counter": rf"|id|index|unnamed_\d+|seed|date_?(time)?|time_?stamp|{_COUNTERS}(_(id|no))?",
    "outcome": "status|skipped|error_(message|msg|occurred)",
    "remark": r"notes?|comments?|extra|host(_?name)?|machine|node|user|branch|driver"
    r"|(\w+_)?(commit|sha|version)",
}
_SHARE = re.compile(r"%|percent(?!ile)|(\b|_)(pct|share)(\b|_)")
_VERDICT = re.compile("pass(ed)?|ok|fail(ed)?", re.IGNORECASE)
_FLAG = re.compile("true|false|yes|no", re.IGNORECASE)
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

    @cached_property
    def figures(self) -> list[tuple[str, str]]:
        """Empty unless most of what the column holds is numbers."""
        written = {cell for cell in self.cells if not NO_FIGURE.fullmatch(cell)}
        found = [figure for cell in written if (figure := split_figure(cell))]
        return found if 2 * len(found) >= len(written) else []

    @property
    def is_text(self) -> bool:
        return not self.figures and not all(map(NO_FIGURE.fullmatch, self.cells))

    @cached_property
    def has_fractions(self) -> bool:
        return any(all(v % 1 for v in readings(number).values()) for number, _ in self.figures)

    @cached_property
    def role(self) -> str:
        """What is plain from this column alone."""
        heading, written = self.heading, [cell for cell in self.cells if cell]
        word = parse_heading(re.sub(r"^(\w+\.)+(?=[^\W\d])", "", heading.text)).word
        role = next((r for r, words in _ROLES.items() if re.fullmatch(words, word)), None)
        if role and not heading.unit:
            return role
        if heading.quality and self.figures and not self.kind:
            return "quality"
        is_flag = word == "error" or all(_FLAG.fullmatch(cell) for cell in written)
        is_verdict = written and word != "value" and all(map(_VERDICT.fullmatch, written))
        if not self.kind and (is_verdict or (heading.quality and is_flag)):
            return "outcome"
        if self.is_text:
            is_date = all(re.search(r"\d[-/:.]\d", cell) for cell in written)
            if is_date and word.endswith(("time", "_at", "_date")):
                return "counter"
            return "hardware" if HARDWARE.fullmatch(word) else "unknown"
        text = " ".join([heading.text.lower(), *{unit for _, unit in self.figures}])
        is_share = not heading.statistic and _SHARE.search(text)
        is_count = re.fullmatch(f"{_COUNTERS}s", word) and not self.has_fractions
        return "remark" if is_share or is_count else "unknown"

    @cached_property
    def kind(self) -> str | None:
        """What its heading or its cells say that it measures."""
        heading = self.heading
        unit = heading.unit or next((unit for _, unit in self.figures if unit), "")
        if self.is_text or unit == "%":
            return None
        if units.canonical(unit)[0] == "bytes":
            is_size = self.index == 0 or not heading.title or _SIZE.fullmatch(heading.word)
            return None if is_size and not MEMORY.search(heading.word) else "memory"
        is_block_s = unit == "s" and heading.label is None and not self.has_fractions
        return kind_of(heading, "" if is_block_s else unit)


def kind_of(heading: Heading, unit: str) -> str | None:
    if re.search("speed_?up", heading.word) or unit in ("x", "×"):
        return "speedup"
    if unit:
        return "rate" if units.higher_is_better(unit) else "time"
    if {"throughput", "bandwidth"} & set(heading.word.split("_")):
        return "rate"
    is_time = re.search(r"(times?|timings|latency|latencies|duration)$", heading.stem.lower())
    return "time" if is_time else None


def ask(grid: Grid, problem: str) -> UnreadableFile:
    listed = ", ".join(shlex.quote(clip(text, 60)) for text in grid.headings[:40] if text)
    return UnreadableFile(grid.path, problem, f"{REMEDY} Its columns are {listed}.")


def titled(grid: Grid, columns: list[Column], words: Sequence[str]) -> Column | None:
    for word in words:
        if found := [column for column in columns if column.heading.bare_word == word]:
            if len(found) > 1:
                raise ask(grid, f"it has two columns headed {word}")
            return found[0]
    return None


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
