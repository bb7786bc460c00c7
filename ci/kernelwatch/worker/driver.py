"""The worker's half of a kind of benchmark. The controller's half is a `suites.suite.Suite`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kernelwatch.worker.case_scope import CaseScope
from kernelwatch.worker.protocol import CaseRef, Entry, Failed, ImportRules, Reading, RunWhole

if TYPE_CHECKING:
    from kernelwatch.worker.timed_case import TimedCase


class Driver:
    """A worker makes one for each kind that it meets. A kind overrides what its cases need."""

    def __init__(self, rules: ImportRules, scope: CaseScope) -> None:
        self.rules, self.scope = rules, scope

    def discover(self, entry: Entry) -> list[CaseRef]:
        raise NotImplementedError

    def warnings(self) -> list[tuple[str, str]]:
        """A message and a remedy for whatever was passed over while the cases were listed."""
        return []

    def open(self, case: CaseRef) -> TimedCase:
        """Sets up a case that kernelwatch's own timers sample, in turn with other workers'."""
        raise TypeError("It is not timed by kernelwatch on this revision.")

    def run(self, request: RunWhole) -> Reading | Failed:
        """Sets up and runs a case that times itself."""
        raise NotImplementedError

    def fill_cache(self, case: CaseRef) -> None:
        raise NotImplementedError
