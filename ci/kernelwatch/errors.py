"""The one error that the command line turns into a message and exit status 2."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class UserError(Exception):
    """The job cannot be done, for a cause that the user can mend."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause} {remedy}")
        self.cause = cause
        self.remedy = remedy

    def __reduce__(self) -> tuple[Any, ...]:
        """Shards pickle their errors, and subclasses take other arguments than this one."""
        return _blank, (type(self), *self.args), self.__dict__


class MachineFault(UserError):
    """It says nothing about the commit that met it, so no history may hold it against that."""


@contextmanager
def explaining_os_errors(failure: str, remedy: str) -> Iterator[None]:
    """Turns an OSError into a UserError, whose cause is `failure` and the system's reason."""
    try:
        yield
    except OSError as error:
        raise UserError(f"{failure}: {error.strerror}.", remedy) from None


def _blank(kind: type[UserError], *args: object) -> UserError:
    return kind.__new__(kind, *args)
