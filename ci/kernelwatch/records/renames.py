"""What a `renamed_from` stands for. Comparisons and the history read it alike."""

import re


def earlier_names(name: str, renamed_from: str) -> list[str]:
    """The names that the benchmark may have had, with the likeliest first.

    `renamed_from` may be a whole name. It may also leave out what did not change: for
    `casts.New.track_time`, both `casts.Old` and `Old` stand for `casts.Old.track_time`.
    """
    separators = list(re.finditer("::" if "::" in name else r"\.", name))
    starts = ["", *(name[: found.end()] for found in separators)]
    ends = ["", *(name[found.start() :] for found in reversed(separators))]
    whole = (start + renamed_from + end for start in starts for end in ends)
    return [candidate for candidate in dict.fromkeys(whole) if candidate != name]
