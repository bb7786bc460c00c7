"""The controller's half of a kind of benchmark. The worker's half is a `worker.driver.Driver`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from kernelwatch.config import Config
from kernelwatch.errors import UserError
from kernelwatch.revisions.checkout import Checkout
from kernelwatch.worker.protocol import CaseRef, Entry


class Suite(ABC):
    """One revision's benchmarks of one kind. It reads their files, and never imports them."""

    @abstractmethod
    def paths(self) -> list[Path]:
        """Its files and folders.

        A relative one starts at the checkout's root, and head's copy is laid over base's. An
        absolute one is used where it lies.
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

    def as_lent(self, base: Checkout, head: Checkout) -> Suite:
        """Head's copy, with whatever else base needs to run it as head does."""
        return self

    def with_edited_support(self, base: Checkout, head: Checkout) -> Suite:
        """Base's copy, with whatever else head has edited or added that may change what it does."""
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

    def own_files(self) -> list[str]:
        """Those that asv's suite must leave alone, should they lie in its folder."""
        return [str(path) for path in self.paths()]

    def package_folder(self, root: Path) -> Path | None:
        """A folder that workers must be able to import as a package."""
        return None
