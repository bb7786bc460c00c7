"""The checks of a call's output. Importing this package does not import torch."""

from enum import IntEnum


class Checking(IntEnum):
    """How far one process checks the output."""

    NONE = 0
    USUAL = 1
    THOROUGH = 2  # it also finds how far an honest output may lie from this one


class WrongCall(Exception):
    """The call is wrong whatever it returns, so it is not timed."""


class StrayWrite(WrongCall):
    """The call writes outside a tensor, so running it unguarded would corrupt the process."""
