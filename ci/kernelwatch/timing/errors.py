"""Why a call cannot be timed. Importing this module does not import torch."""


class NotCapturable(Exception):
    """The call runs, but not inside a CUDA graph."""


class WaitsForGpu(NotCapturable):
    """No capture was tried, so none has left the process in doubt."""


class GraphOutOfMemory(MemoryError):
    """The call fits in memory, but not beside the outputs that a graph keeps."""


def first_line(error: BaseException) -> str:
    """With the next, if it only leads up to that."""
    first, *rest = f"{type(error).__name__}: {error}".strip().split("\n")
    return " ".join([first, *rest[: first.endswith("raised:")]])
