"""Numbers and foreign text, as every report writes them."""

import math
import re
from collections.abc import Sequence

from kernelwatch_reports.comparison import is_ratio

NO_VALUE = "–"

_DECIMAL_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, ""))
_SCALES: dict[str, tuple[tuple[float, str], ...]] = {
    "seconds": ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")),
    "bytes": ((2.0**40, "TiB"), (2.0**30, "GiB"), (2.0**20, "MiB"), (2.0**10, "KiB"), (1.0, "B")),
    "B/s": tuple((size, f"{prefix}B/s") for size, prefix in _DECIMAL_PREFIXES),
    "FLOP/s": tuple((size, f"{prefix}FLOP/s") for size, prefix in _DECIMAL_PREFIXES),
}
_ASV_DEFAULT_UNIT = "unit"
_FIGURE = re.compile(r"(?<!\w)\d(?:[\d.,]|e[-+]?\d){0,40}")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?=\s+[A-Z`])")
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
# Controls but tab and newline, halves of surrogate pairs, and marks that reorder or break a line.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069\ufffe\uffff]"
)


def printable(text: str) -> str:
    """The text without anything that a terminal or a browser would act on."""
    return _UNPRINTABLE.sub("\ufffd", _COLOUR_CODE.sub("", text).replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return printable(text).replace("\n", " ").replace("\t", " ")


def clip(text: str, length: int) -> str:
    """At most `length` characters. The middle goes: names and errors differ at both ends."""
    if len(text) <= length:
        return text
    tail = (length - 1) // 2
    end, start = _figure_at(text, length - 1 - tail)[0], _figure_at(text, len(text) - tail)[1]
    return f"{text[:end]}…{text[start:]}"


def _figure_at(text: str, cut: int) -> tuple[int, int]:
    """The ends of the number that a cut would split, since part of one reads as another."""
    figures = _FIGURE.finditer(text, max(0, cut - 40), cut + 40)
    return next((each.span() for each in figures if each.start() < cut < each.end()), (cut, cut))


def shorten(text: str, length: int) -> str:
    """The first sentences that fit. Where those say too little, it is cut as a name is."""
    if len(text) <= length:
        return text
    ends = (each.start() for each in _SENTENCE_END.finditer(text, 0, length))
    end = max(ends, default=0)
    return f"{text[:end]} …" if end > length // 8 else clip(text, length)


def code(text: str) -> str:
    """A name within a sentence. Each renderer shows what stands between backticks as code."""
    return f"`{clip(one_line(text), 200).replace('`', chr(39)).strip() or '?'}`"


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def join_words(parts: Sequence[str], conjunction: str = "and") -> str:
    return f" {conjunction} ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))


def aligned(rows: Sequence[Sequence[str]], sides: str) -> str:
    """A table in plain text. `sides` has "<" or ">" for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(sides, widths, strict=True)]
    return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in rows)


def format_number(value: float, digits: int = 3) -> str:
    """`digits` significant digits, or all those before the point."""
    if value == 0 or not 1e-4 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    rounded = float(f"{value:.{digits}g}")
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(rounded))))}f}"


def unit_scale(value: float, unit: str | None) -> tuple[float, str]:
    """The multiple of `unit` in which `value` reads best, and its symbol."""
    if unit not in _SCALES:
        return 1.0, "" if unit in (None, _ASV_DEFAULT_UNIT) else clip(one_line(unit or ""), 40)
    scales = _SCALES[unit or ""]
    size = abs(value) or 1.0
    return next((scale for scale in scales if size >= scale[0] * 0.9995), scales[-1])


def format_value(value: float | None, unit: str | None, digits: int = 3) -> str:
    """A measurement in its handiest unit: "18.0 µs", "1.50 GiB", "412 TFLOP/s"."""
    if value is None or not math.isfinite(value):
        return NO_VALUE
    size, symbol = unit_scale(value, unit)
    is_count = size == 1 and unit != "seconds" and value == int(value) and abs(value) < 1e15
    number = f"{int(value):,}" if is_count else format_number(value / size, digits)
    if number == "1" and re.fullmatch("[a-z]{4,}s", symbol):  # a word, such as "results"
        symbol = symbol[:-1]
    return f"{number} {symbol}".rstrip()


def format_factor(factor: float) -> str:
    if 1 < factor < 1.01:
        return f"{factor:.3f}x"
    return f"{factor:.2f}x" if 0.1 <= factor < 10 else f"{format_number(factor)}x"


def format_change(
    ratio: float | None, higher_is_better: bool = False, unit: str | None = None
) -> str:
    """Head over base in words: "1.04x slower". A size is larger or smaller."""
    if ratio is None or not is_ratio(ratio):
        return NO_VALUE
    factor = max(ratio, 1 / ratio)
    if factor < 1.0005:
        return "1.00x"
    text = format_factor(factor)
    if unit == "bytes":
        return f"{text} {'larger' if ratio > 1 else 'smaller'}"
    return f"{text} {'faster' if (ratio > 1) == higher_is_better else 'slower'}"


def worded(words: str, is_speed: bool) -> str:
    """Our own words about a time, as they read for a score or a count."""
    return words if is_speed else words.replace("slower", "worse").replace("faster", "better")


def format_interval(ratio: float | None, interval: tuple[float, float] | None) -> str:
    """The interval around the factor that `format_change` gives: "[1.038, 1.049]"."""
    if ratio is None or interval is None or not all(map(is_ratio, (ratio, *interval))):
        return ""
    if interval[0] == interval[1]:  # it was counted, and not estimated
        return ""
    factor = max(ratio, 1 / ratio)
    low, high = sorted(bound if ratio >= 1 else 1 / bound for bound in interval)
    # Written as 1.01x, 1.0146 would fall outside [1.014, 1.015], which is then rounded outwards.
    if 1.01 <= factor < 10 > high and not round(low, 3) <= round(factor, 2) <= round(high, 3):
        return f"[{math.floor(100 * low) / 100:.2f}, {math.ceil(100 * high) / 100:.2f}]"
    return f"[{_bound(low)}, {_bound(high)}]"


def _bound(factor: float) -> str:
    return f"{factor:.3f}" if factor < 10 else format_number(factor)


def format_percent_change(ratio: float) -> str:
    percent = round((ratio - 1) * 100, 1) + 0.0  # adding zero turns -0.0 into 0.0
    return f"{percent:+.1f}%" if abs(percent) < 1000 else f"+{format_number(percent)}%"


def format_margin(factor: float, interval: tuple[float, float] | None) -> str:
    """How far the interval reaches from the factor, to follow it: " ±0.8%"."""
    if interval is None or not all(map(is_ratio, (factor, *interval))):
        return ""
    percent = 100 * max(abs(bound / factor - 1) for bound in interval)
    return f" ±{percent:.1f}%" if percent < 1000 else f" ±{format_number(percent)}%"


def format_duration(seconds: float) -> str:
    if not 100 <= seconds < 1e9:
        return format_value(seconds, "seconds", 2)
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
