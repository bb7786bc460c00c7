"""The map of what each test ran, which is kept between runs so that most need not run again."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence

from msgspec import Struct

from kernelwatch.reach.changes import Changes
from kernelwatch.suites.tests.found import Surveyed
from kernelwatch.tracing.trace import Lines

Digests = Mapping[str, str]  # of a revision's files


class Known(Struct, frozen=True):
    """What one test did."""

    digests: dict[str, str]  # of the files that it depends on. It holds only while they are so
    lines: dict[str, str]  # by file, the bits of the lines that ran
    kind: str  # the same for tests that run the same lines and builds

    @classmethod
    def of(cls, seen: Surveyed, files: Sequence[str], digests: Digests) -> Known:
        """`files` are the test's own."""
        calls, traces = seen.calls, [call.trace for call in seen.calls]
        lines = Lines.union(
            p for t in traces for p in (t.called, t.prepared, t.compiled, t.wrapped)
        )
        read = {file for trace in traces for file in trace.opened if not file.endswith(".py")}
        builds = sorted(sorted(b) for call in calls for some in call.builds.values() for b in some)
        kind = hashlib.sha256(ascii([sorted(lines.items()), builds]).encode()).hexdigest()[:16]
        lines.add_all(seen.lines)  # a test also fails by what is no case
        used = {file: digests[file] for file in (*files, *lines, *read) if file in digests}
        return cls(used, {file: f"{bits:x}" for file, bits in lines.items()}, kind)

    def holds_for(self, digests: Digests) -> bool:
        return all(digests.get(file) == digest for file, digest in self.digests.items())

    def reaches(self, changes: Changes) -> bool:
        """`changes` must be those of a side for which it holds."""
        lines = Lines({file: int(bits, 16) for file, bits in self.lines.items()})
        read = self.digests.keys() - lines
        return bool(changes.within(lines)) or any(file in read for file, _, _ in changes.pieces)


class KnownFile(Struct):
    digest: str
    tests: dict[str, Known | None]  # all that it has, by node id
