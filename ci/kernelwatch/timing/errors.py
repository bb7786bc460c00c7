"""Why a call cannot be timed in a CUDA graph. Importing this module does not import torch."""


class NotCapturable(Exception):
    """The call runs, but not inside a CUDA graph."""


class GraphOutOfMemory(MemoryError):
    """The call fits in memory, but not beside the outputs that a graph keeps."""
