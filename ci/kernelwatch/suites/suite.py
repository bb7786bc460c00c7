"""The controller's half of a kind of benchmark. The worker's half is a `worker.driver.Driver`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernelwatch.config import Config
from kernelwatch.errors import UserError
from kernelwatch.revisions.checkout import Checkout
from kernelwatch.worker.protocol import CaseRef, Entry


class Suite(ABC):
    """One revision's benchmarks of one kind. It reads their files, and never imports them."""

    needs_torch = False  # whether its driver imports torch, whatever the project does
    lists_itself = True  # False if its cases are chosen by running parts of it

    @abstractmethod
    def paths(self) -> list[Path]:
        """The files and folders that the user named.

        A relative one starts at the checkout's root, and head's copy is laid over base's until a
        trace shows better. An absolute one is used where it lies.
        """

    @abstractmethod
    def entries(self, root: Path) -> list[Entry]:
        """The parts whose cases a worker lists, one at a time."""

    @abstractmethod
    def own_copy(self, config: Config, base: Checkout) -> Suite | None:
        """This suite as base has it; None if it is new."""

    @abstractmethod
    def why_empty(self) -> UserError:
        """What to tell the user if it has no case."""

    @abstractmethod
    def files_of(self, entry: Entry, root: Path) -> list[str]:
        """If the entry is this suite's: its file, and then those that configure it."""

    def variables(self) -> Mapping[str, str]:
        """Those that its workers set. If all suites agree, they are set before any import."""
        return {}

    def beside(self, base: Checkout, head: Checkout) -> Suite:
        """With whatever else one side needs to run it as the other does."""
        return self

    def cases(self, entry: Entry, found: list[Any]) -> list[CaseRef]:
        """From what its driver found in an entry."""
        return found

    def rehearsals(self) -> list[Entry]:
        """What must be run on head, with nothing beside it, before any side is listed."""
        return []

    def second_try(self, entry: Entry) -> Entry | None:
        """Another way to run an entry that failed part of the way through."""
        return None

    def package_folder(self, root: Path) -> Path | None:
        """A folder that workers must be able to import as a package."""
        return None
