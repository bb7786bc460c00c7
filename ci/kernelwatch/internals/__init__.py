"""The private names of other libraries that kernelwatch depends on, by library.

When an upgrade breaks one, this is where to look. Importing them imports neither torch nor triton.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from kernelwatch.errors import UserError

_OLDEST = {"torch": (2, 6), "triton": (3, 2)}


class OldLibrary(UserError):
    pass


@contextmanager
def replacing(owner: object, name: str, stand_in: object) -> Iterator[None]:
    real = getattr(owner, name)
    setattr(owner, name, stand_in)
    try:
        yield
    finally:
        setattr(owner, name, real)


def refuse_old_libraries() -> None:
    """Only those that this process has imported count, since plain benchmarks need neither."""
    for name, oldest in _OLDEST.items():
        version = str(getattr(sys.modules.get(name), "__version__", ""))
        found = re.match(r"(\d+)\.(\d+)", version)
        if found and (int(found[1]), int(found[2])) < oldest:
            raise OldLibrary(
                f"kernelwatch needs {name} {oldest[0]}.{oldest[1]} or later, "
                f"but {sys.executable} has {version}.",
                f"Upgrade {name} there.",
            )
