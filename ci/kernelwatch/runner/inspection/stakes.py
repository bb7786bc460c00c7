"""What an inspection must have seen of a change before it may pass over a suite's other files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kernelwatch.inspecting.evidence import KernelName, Recording
from kernelwatch.reach.changes import Changes, likeness
from kernelwatch.runner.plan.projects import changes_to_go_by
from kernelwatch.runner.plan.sources import Sources
from kernelwatch.tracing.trace import Lines
from kernelwatch.worker.protocol import Entry


class Stakes:
    def __init__(self, sources: Sources, *, is_whole: bool) -> None:
        """With no changes to go by, as under another compiler, every file matters."""
        self._changes = [] if is_whole else changes_to_go_by(sources.head, sources.base_own)
        self._edited = {
            f for each in self._changes[:1] for f in filter(each.project.is_test, sources.changed)
        }
        self._unreached = [{piece for piece in c.important if not piece[2]} for c in self._changes]
        self._unlaunched = {name for each in self._changes[:1] for name in _kernels_near(each)}
        self._waiting = {e.label for e in sources.head.entries() if e.label in sources.changed}
        self._has_seen_a_kernel = False

    @property
    def is_known(self) -> bool:
        return bool(self._changes)

    @property
    def is_met(self) -> bool:
        is_lacking = self._unlaunched or self._waiting or any(self._unreached)
        return self.is_known and self._has_seen_a_kernel and not is_lacking

    def likeliest_first(self, entries: Sequence[Entry]) -> list[Entry]:
        def rank(entry: Entry) -> tuple[bool, tuple[int, int]]:
            return entry.label in self._waiting, likeness(entry.label, self._changes[0].words)

        return sorted(entries, key=rank, reverse=True) if self.is_known else list(entries)

    def note(self, entry: Entry, base: Recording, head: Recording) -> bool:
        """Whether the change bears on these cases."""
        self._waiting.discard(entry.label)
        followed = [each for each in head.outcomes.values() if not each.why_astray]
        launched = {launch.kernel for outcome in followed for launch in outcome.launches}
        self._unlaunched -= launched
        self._has_seen_a_kernel |= bool(launched)
        is_affected = _course(base) != _course(head) or bool(self._edited & (head.files or set()))
        for changes, unreached, side in zip(
            self._changes, self._unreached, (head, base), strict=False
        ):
            trace = replace(side.trace, compiled=Lines.union(side.sources.values()))
            unreached -= (pieces := changes.reached_by(trace))
            is_affected |= bool(pieces)
        return is_affected


def _course(recording: Recording) -> dict[str, object]:
    return {
        case: (bool(outcome.why_astray), [(x.key, x.count, x.programs) for x in outcome.launches])
        for case, outcome in recording.outcomes.items()
    }


def _kernels_near(changes: Changes) -> Iterator[KernelName]:
    """Those that are launched by changed code, or by code that leads to it, or that contain it."""
    project = changes.project
    names = {piece[:2] for piece in changes.pieces}
    waiting = [each for name in names for each in (*changes.named(*name), *changes.users(*name))]
    seen = set()
    while waiting:
        file, function = waiting.pop()
        if (file, function.name) not in seen:
            seen.add((file, function.name))
            waiting += changes.users(file, function.name)
            used = (pair for name in function.names for pair in project.definitions(file, name))
            for home, each in [(file, function)] if function.is_kernel else used:
                if project.is_launchable(home, each):
                    yield home, each.node.name
