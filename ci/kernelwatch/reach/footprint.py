"""What one case used. It goes by names, since later edits move the lines."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from pathlib import Path

from kernelwatch.reach.outline import outline_of
from kernelwatch.tracing.lookups import ANY
from kernelwatch.tracing.trace import PROGRAM, Lines, Place, Trace

Name = tuple[str, str]  # a file, and a name in it
_WORKS_UNSEEN = frozenset(
    {"Thread", "ThreadPoolExecutor", "to_thread", "run_in_executor", "num_workers", "joblib"}
    | {"ProcessPoolExecutor", "multiprocessing", "fork", "Process", "Pool", "spawn"}
)


@dataclass(frozen=True)
class Footprint:
    opened: frozenset[str]
    imported: frozenset[str]
    earlier: frozenset[str]  # the files whose functions its worker ran for other cases
    judges: frozenset[str]  # the files of its reference, which is not traced
    on_import: frozenset[Name]
    functions: frozenset[Name]  # those of its call and its set-up
    timed: frozenset[Name]  # those of the call itself
    entered: frozenset[Name]  # the outermost of those, and what they wrap
    calls: frozenset[tuple[Name, Name]]  # among them
    lookups: frozenset[tuple[Name, Name]]  # each function that computed a name, and that name
    unseen_lookups: frozenset[Name]  # what those that it passed by could have found
    is_partial: bool  # some of its work may have been where no trace sees it

    @classmethod
    def of(
        cls, traces: Sequence[Trace], root: Path, judges: Iterable[str], *, shares_set_up: bool
    ) -> Footprint:
        """With `shares_set_up`, it may use what was set up for earlier cases, as a fixture."""

        def functions(parts: Iterable[Lines]) -> frozenset[Name]:
            found = (_functions_at(root, *each) for each in Lines.union(parts).items())
            return frozenset[Name]().union(*found)

        def around(place: Place) -> frozenset[Name]:
            return _functions_at(root, place[0], 1 << place[1])

        entered = {place for t in traces for place in t.entered}
        wrappers = {place for place in entered if len(around(place)) > 1}
        calls = {call for t in traces for call in t.calls}
        entered |= {callee for caller, callee in calls if caller in wrappers}
        timed = functions(part for t in traces for part in (t.called, t.compiled, t.wrapped))
        shared = (t.set_up_functions for t in traces if shares_set_up)
        used = timed | functions([*shared, *(t.used for t in traces)])
        on_import = functions(t.on_import for t in traces)
        files = frozenset(f for t in traces for f in (*t.set_up, *t.called, *t.compiled, *t.used))
        outlines = {file: outline_of(root, file) for file in files}
        lookups, unseen = set[tuple[Name, Name]](), set[Name]()
        for file, outline in outlines.items():
            for line, function in outline.lookups.items():
                seen = [t.lookups[file, line] for t in traces if (file, line) in t.lookups]
                lookups.update(((file, function), name) for each in seen for name in each)
                # It may be on a rare path, have been compiled, or have filled a cache before.
                if not seen and (file, function) in used:
                    unseen |= {(ANY, ANY), (file, word_of(function))}
        for place, names in (pair for trace in traces for pair in trace.lookups.items()):
            if place[1] not in outline_of(root, place[0]).lookups:  # it loaded generated code
                lookups.update(product(around(place) or [(place[0], "")], names))
        is_seen = all(trace.called and PROGRAM not in trace.readers for trace in traces)
        return cls(
            frozenset[str]().union(*(trace.opened for trace in traces)),
            files,
            frozenset[str]().union(*(trace.earlier for trace in traces)),
            frozenset(judges),
            on_import,
            used,
            timed,
            frozenset[Name]().union(*map(around, entered)),
            frozenset(
                (max(around(a)), max(around(b))) for a, b in calls if around(a) and around(b)
            ),
            frozenset(lookups),
            frozenset(unseen),
            not is_seen or any(_WORKS_UNSEEN & each.users.keys() for each in outlines.values()),
        )

    def callers_of(self, name: Name) -> set[Name]:
        """Near or far, but for the outermost."""
        found = {name}
        while new := {caller for caller, callee in self.calls if callee in found} - found:
            found |= new
        return found - self.entered - {name}


def word_of(name: str) -> str:
    """How code mentions the function."""
    return name.rpartition(".")[2].rstrip("'")


@lru_cache(maxsize=4096)
def _functions_at(root: Path, file: str, bits: int) -> frozenset[Name]:
    lines, functions = Lines({file: bits}), outline_of(root, file).functions.values()
    return frozenset((file, each.name) for each in functions if lines.has(file, *each.span))
