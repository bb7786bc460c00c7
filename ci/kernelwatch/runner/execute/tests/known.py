"""The map of what each test ran, which is kept between runs so that most need not run again."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence

from msgspec import Struct

from kernelwatch.reach.changes import Changes
from kernelwatch.revisions.builds.recipe import NATIVE_ENDINGS
from kernelwatch.suites.tests.found import FoundCall
from kernelwatch.tracing.trace import Lines

Digests = Mapping[str, str]  # of a revision's files


class Known(Struct, frozen=True):
    """What one test's calls did."""

    digests: dict[str, str]  # of the files that it depends on. It holds only while they are so
    lines: dict[str, str]  # by file, the bits of the lines that ran
    kind: str  # the same for tests that run the same lines and builds

    @classmethod
    def of(cls, calls: Sequence[FoundCall], files: Sequence[str], digests: Digests) -> Known:
        """`files` are the test's own."""
        traces = [call.trace for call in calls]
        lines = Lines.union(
            p for t in traces for p in (t.called, t.prepared, t.compiled, t.wrapped)
        )
        read = {file for trace in traces for file in trace.opened if not file.endswith(".py")}
        builds = sorted(sorted(b) for call in calls for some in call.builds.values() for b in some)
        kind = hashlib.sha256(ascii([sorted(lines.items()), builds]).encode()).hexdigest()[:16]
        used = {file: digests[file] for file in (*files, *lines, *read) if file in digests}
        return cls(used, {file: f"{bits:x}" for file, bits in lines.items()}, kind)

    def holds_for(self, digests: Digests) -> bool:
        return all(digests.get(file) == digest for file, digest in self.digests.items())

    def may_reach(self, changes: Changes) -> bool:
        """`changes` must be those of a side for which it holds."""
        if changes.within(Lines({file: int(bits, 16) for file, bits in self.lines.items()})):
            return True
        # No line shows who depends on native code, or on a module's own statements.
        unlined = {file for file, name, _ in changes.pieces if not (name and file.endswith(".py"))}
        is_unseen = any(file.endswith((".py", *NATIVE_ENDINGS)) for file in unlined)
        return (is_unseen and bool(self.lines)) or not unlined.isdisjoint(self.digests)


class KnownFile(Struct):
    digest: str
    tests: dict[str, Known | None]  # all that it has, by node id
