"""What a column's heading says: its title, its unit, and which statistic it holds."""

import re
from dataclasses import dataclass

from kernelwatch.records import units

_LONGEST = 200  # characters that are looked at
_BRACKETED = re.compile(r"(.*?)\s*(?:\(((?:[^()]|\([^()]*\))*)\)|\[([^][]*)\])")
_SEPARATOR = re.compile(r"[\s_,.:/-]+")
_WORD = re.compile(r"[^\s_,.:-]+")
# In a shape B, H and S are sizes, and "min" is a statistic. They are units only in brackets.
_NO_UNIT_ALONE = frozenset({"b", "h", "hr", "min", "mins", "x", "ps", "ops", "second"})
_COUNTED = re.compile(
    r"[kmgt]?(i?b|bytes|flops?|ops?)|tok|tokens|imgs?|images|items|elems?|samples|req|it"
)

_STATISTICS = {
    "median": "median|med|p50|q50|q2",
    "mean": "mean|avg|average",
    "deviation": "std|stdev|stddev|sd|sigma|deviation|range|±|\\+/-",
    "noise": "noise|cv",
    "min": "min|minimum|best",
    "max": "max|maximum|worst",
}
CENTRES = ("median", "mean", "min")  # in order of preference
# Each is the unit of such a column. The first that fits a word or two of the heading counts.
_QUALITIES = {
    "error": r"(max|abs|rel)*err(ors?)?|diff(erence)?|r?mse|mae|mismatch(es|ed)?|ulps?|kl ?d(iv)?"
    r"|(max|mean) (abs|rel)$|rel l|fail(ed|ures)",
    "dB": "(p?s|sq)nr",
    "loss": "loss|ppl|perplexity",
    "accuracy": "accuracy|acc( top|$)|correct(ness)?|pass(ed| rate)|match|(all|is )close|cos(ine)?"
    "|recall|ok|success|verified",
}
_PERCENTILE = re.compile(r"(?:p|q)(\d\d)\d?")
_QUARTILES = {"q1": 25, "q3": 75}


@dataclass(frozen=True)
class Heading:
    """ "Ours-p20 (ms)" has the title "Ours-p20", the stem "Ours", and is the 20th percentile."""

    text: str
    title: str
    stem: str
    unlabelled: str  # the text before the last brackets, or else the title
    unit: str = ""  # one that kernelwatch knows
    label: str | None = None  # whatever stands in the last brackets
    statistic: str | int | None = None  # a number is a percentile

    @property
    def word(self) -> str:
        """The title as it is looked up: "Kernel Name" is "kernel_name"."""
        return _SEPARATOR.sub("_", (self.title or self.text).lower())

    @property
    def bare_word(self) -> str:
        return self.word if self.label is None else parse_heading(self.unlabelled).word

    @property
    def quality(self) -> str | None:
        """Its kind, if it says how right an output is, and has no unit of speed."""
        words = " ".join(re.findall("[a-z]+|[A-Z]+(?![a-z])|[A-Z][a-z]+", self.text)).lower()
        if self.unit or self.statistic == "deviation" or re.search("time|latency", words):
            return None
        return next((k for k, w in _QUALITIES.items() if re.search(rf"\b({w})\b", words)), None)


def parse_heading(text: str) -> Heading:
    text = " ".join(text.split()).lstrip("# ").rstrip(":")
    title, unit = _split_unit(text[:_LONGEST])
    match = _BRACKETED.fullmatch(text[:_LONGEST])
    label = (match[2] or match[3] or "") if match else None
    stem, statistic = _split_statistic(match[1] if match and label == "%" else title)
    if statistic and not unit:  # "time_ms_std"
        stem, unit = _split_unit(stem)
    return Heading(text, title, stem, match[1] if match else title, unit, label, statistic)


def is_unit(text: str) -> bool:
    """A time, a size or a rate, and nothing besides."""
    if re.search(r"[(\[,]|\w \w", re.sub(" per ", "/", text)) or text in ("", "ops", "FLOPs"):
        return False
    return units.canonical(text)[0] == "bytes" or units.is_timing(text)


def are_units(cells: list[str]) -> bool:
    """Whether a row only gives the units of the headings above it."""
    return all(re.fullmatch("-*|%|[Uu]nits?", c) or is_unit(c.strip("()[]")) for c in cells)


def _split_unit(text: str) -> tuple[str, str]:
    if match := _BRACKETED.fullmatch(text):
        inside = (match[2] or match[3] or "").strip(" ['\"]")
        # perf_report puts the whole label of its axis there: "Ours (Time in ms)".
        unit = inside if _is_whole_unit(inside) else _split_unit(inside)[1]
        return (match[1], unit) if unit else (text, "")
    words = list(_WORD.finditer(text))
    for count in (3, 2, 1):
        if len(words) >= count and (unit := _unit_of([w[0] for w in words[-count:]])):
            return re.sub(r"([\s_]in)?[\s_,.:-]*$", "", text[: words[-count].start()]), unit
    before, slash, unit = text.rpartition("/")
    return (before, unit) if slash and _unit_of([unit]) else (text, "")


def _is_whole_unit(text: str) -> bool:
    """ "time/ms" is a time in milliseconds, and no rate."""
    return is_unit(text) and not re.match(r"(\w*time|latency|duration)\s*/", text, re.IGNORECASE)


def _unit_of(words: list[str]) -> str:
    first, last = words[0], words[-1]
    if len(words) == 1:
        is_a_word = re.search("speed-?up|throughput|bandwidth", first.lower())
        is_doubtful = first.lower() in _NO_UNIT_ALONE or first == "S" or is_a_word
        return first if _is_whole_unit(first) and not is_doubtful else ""
    if len(words) == 3 and words[1].lower() == "per":
        return f"{first}/{last}" if is_unit(f"{first}/{last}") else ""
    is_rate = len(words) == 2 and last.lower() in ("s", "sec") and _COUNTED.fullmatch(first.lower())
    return f"{first}/{last}" if is_rate else ""  # "tokens_s" is not in seconds


def _split_statistic(title: str) -> tuple[str, str | int | None]:
    """The statistic is the title's last word, or else its first."""
    title = re.sub(r"(?i)std\W? dev", "stddev", title)
    title = re.sub(r"^(y|y_value)_(?=\d\d$)", r"\1_p", title)  # as Liger heads its percentiles
    for pattern in (r"(?P<stem>.*?)[\s_.(-]*(?<![^\s_.(-])(?P<word>[^\s_.()-]+|\+/-)\)?",
                    r"(?P<word>[^\s_.-]+)[\s_.-]+(?P<stem>.+)"):  # fmt: skip
        if (match := re.fullmatch(pattern, title)) and (found := _statistic(match["word"].lower())):
            return match["stem"], found
    return title, None


def _statistic(word: str) -> str | int | None:
    match = _PERCENTILE.fullmatch(word)
    named = (name for name, spellings in _STATISTICS.items() if re.fullmatch(spellings, word))
    return next(named, (int(match[1]) or None) if match else _QUARTILES.get(word))
