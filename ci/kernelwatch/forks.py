"""Filling a cache on disk from several processes. A failure there is only a later miss."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


@contextmanager
def in_forks(work: Callable[[int], object], count: int) -> Iterator[None]:
    """Each child is given its number. They are waited for at the end."""
    children = []
    with warnings.catch_warnings(), suppress(OSError):
        warnings.simplefilter("ignore")  # of threads, which compilers do not need
        for number in range(count):
            if not (child := os.fork()):
                try:
                    work(number)
                finally:
                    os._exit(0)
            children.append(child)
    try:
        yield
    finally:
        for child in children:
            with suppress(ChildProcessError):
                os.waitpid(child, 0)
