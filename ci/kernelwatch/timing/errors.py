"""Why a call cannot be timed. Importing this module does not import torch."""


class NotCapturable(Exception):
    """The call runs, but not inside a CUDA graph."""


class StrayWrite(Exception):
    """The call writes outside a tensor, so running it unguarded would corrupt the process."""


class GraphOutOfMemory(MemoryError):
    """The call fits in memory, but not beside the outputs that a graph keeps."""
