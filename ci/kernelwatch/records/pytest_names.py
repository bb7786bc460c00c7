"""A pytest test as a case. Measured and imported results share this, so that they compare."""

import re
import statistics
from collections.abc import Sequence

_MOST_SAMPLES = 25


def split_node_id(node_id: str) -> tuple[str, str | None]:
    """The test's name, and the id of its parameters if it has any."""
    file, separator, test = node_id.partition("::") if "::" in node_id else ("", "", node_id)
    function, bracket, case = test.partition("[")
    return file + separator + function, case.removesuffix("]") if bracket else None


def condensed(rounds: Sequence[float]) -> list[float]:
    """The medians of consecutive rounds, of which a quick function has a hundred thousand."""
    size = -(-len(rounds) // _MOST_SAMPLES)
    return [statistics.median(rounds[at : at + size]) for at in range(0, len(rounds), size)]


def is_test_file(path: str) -> bool:
    """By pytest's default rule for names."""
    return bool(re.fullmatch(r"test_.*\.py|.*_test\.py|conftest\.py", path.rpartition("/")[2]))
