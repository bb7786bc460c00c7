"""The worker's half of a kind of benchmark. The controller's half is a `suites.suite.Suite`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from kernelwatch.worker.case_scope import CaseScope
from kernelwatch.worker.protocol import CaseRef, Discover, Failed, ImportRules, Reading, RunWhole

if TYPE_CHECKING:
    from kernelwatch.worker.timed_case import TimedCase


class NeedsFreshWorker(Exception):
    """This worker can no longer do what was asked, but a new one can."""


class PlainFailure(Exception):
    """A failure whose message says all there is to say."""


class CaseEnded(BaseException):
    """Unwinds the code from within which a case was served, past that code's own handlers."""


class Controller(Protocol):
    def report(self, found: Any) -> None:
        """Sends `Progress`."""

    def serve_until(self, is_next: Callable[[CaseRef], bool]) -> Any:
        """Answers the present request and later ones, up to one for such a case, and returns it."""

    def serve_case(self) -> None:
        """Likewise up to the end of the present case. The driver must then raise CaseEnded."""


class Driver:
    """A worker makes one for each kind that it meets. A kind overrides what its cases need."""

    needs_own_worker = False  # one that has served no other kind, and will not
    has_ended = False  # the program that makes its cases has, so no more can be opened

    def __init__(self, rules: ImportRules, scope: CaseScope, controller: Controller) -> None:
        self.rules, self.scope, self.controller = rules, scope, controller

    def discover(self, request: Discover) -> list[Any]:
        raise NotImplementedError

    def warnings(self) -> list[tuple[str, str]]:
        """A message and a remedy for whatever was passed over while the cases were listed."""
        return []

    def imported_copy_of_project(self) -> bool:
        """Whether it has imported the project's code from elsewhere than the import path."""
        return False

    def open(self, case: CaseRef) -> TimedCase:
        """Sets up a case that kernelwatch's own timers sample, in turn with other workers'."""
        raise TypeError("It is not timed by kernelwatch on this revision.")

    def survey(self, case: CaseRef) -> None:
        raise NotImplementedError

    def reach(self, case: CaseRef, *, classify: bool) -> bool:
        raise NotImplementedError

    def run(self, request: RunWhole) -> Reading | Failed:
        """Sets up and runs a case that times itself."""
        raise NotImplementedError

    def fill_cache(self, case: CaseRef) -> None:
        raise NotImplementedError
