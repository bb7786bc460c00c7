"""The checks of a call's output. Importing this package does not import torch."""


class StrayWrite(Exception):
    """The call writes outside a tensor, so running it unguarded would corrupt the process."""
