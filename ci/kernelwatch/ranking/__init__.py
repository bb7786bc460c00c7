"""Ranking several ways to do one job. Importing this package does not import torch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernelwatch.ranking.result import Ranking


def rank(
    candidates: Mapping[str, Callable[..., Any]],
    *,
    inputs: Callable[..., Any],
    reference: Callable[..., Any] | None = None,
    sizes: Iterable[Any] | None = None,
    tolerance: float | None = None,
) -> Ranking:
    """Checks and times the candidates in this process. The result's `best` names the winner.

    `inputs()` makes one input set, which each candidate and the reference take. Without a
    reference, the first candidate that works stands in. With `sizes`, each is given to `inputs`
    and ranked. `tolerance` is the relative error allowed; by default it goes by the dtype.
    """
    from kernelwatch.ranking.in_process import rank_here

    return rank_here(candidates, inputs, reference, sizes, tolerance)
