"""QuACK's private names."""

from collections.abc import Callable
from typing import Any

AUTOTUNER = "quack.autotuner"


def wrap_autotuner_timing(module: Any, wrap: Callable[[Any], Any]) -> None:
    """Wraps the method that times one config."""
    module.Autotuner._bench = wrap(module.Autotuner._bench)
