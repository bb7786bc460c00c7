"""`rank`: functions in files, each checked and timed in workers of its own."""

import ast
import glob
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kernelwatch.errors import UserError
from kernelwatch.ranking.contest import rank_sizes
from kernelwatch.ranking.files import Job, Named
from kernelwatch.ranking.result import Ranking
from kernelwatch.runner.execute.ranking import WorkerArena, open_venue

_USUAL_TIMEOUT, _TIMEOUT_TO_BUILD = 60.0, 600.0


def rank_files(
    candidates: Sequence[str],
    inputs: str | None,
    reference: str | None,
    sizes: Sequence[str],
    tolerance: float | None,
    timeout: float | None,
) -> Ranking:
    candidates = [each for text in candidates for each in _expanded(text)]
    calls = {text: Named.parse(text, "ModelNew", "Model") for text in candidates}
    judge = Named.parse(reference, "Model") if reference else None
    problem = (judge or calls[candidates[0]]).file
    if not (inputs or b"get_inputs" in problem.read_bytes()):
        raise UserError("Nothing makes the inputs.", "Give --inputs FILE:FUNCTION.")
    maker = Named.parse(inputs or str(problem), "get_inputs")
    builds = any(b"cpp_extension" in call.file.read_bytes() for call in calls.values())
    with open_venue(timeout or (_TIMEOUT_TO_BUILD if builds else _USUAL_TIMEOUT)) as venue:

        def arena_for(size: tuple[Any, ...]) -> WorkerArena:
            return WorkerArena(venue, Job(maker, judge, size, tolerance), calls)

        sweep = list(map(_value, sizes)) or None
        return rank_sizes(list(calls), arena_for, sweep, has_reference=judge is not None)


def _expanded(text: str) -> list[str]:
    """A shell leaves `*.py:run` as it is."""
    pattern, _, name = text.rpartition(":")
    files = [] if Path(pattern).exists() else sorted(glob.glob(pattern))  # noqa: PTH207
    return [f"{file}:{name}" for file in files] or [text]


def _value(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
