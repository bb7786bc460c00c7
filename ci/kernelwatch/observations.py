"""What a process saw of a case's inputs and outputs, in a form that the controller can compare.

The tensors stay in the worker. Each is cut into at most about a thousand blocks of consecutive
elements, and a few numbers stand for each block.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from math import prod

# A norm hides one bad tile in a large tensor, so no part may be off by this many tolerances.
WORST_PART = 10
# Calls that differ by this many tolerances do not just add their terms in another order.
GROSS_NOISE = 4

OUTPUT, GRADIENT, LEAF = "output", "the gradient of ", "(leaf "  # how paths begin
OWN_VALUES, CONTROL_VALUES = "its own values", "easy values"  # neither is hard for any kernel


class TensorPath(tuple[str, ...]):
    """The steps of the expression that reaches a value, such as `output`, `['a.b']` and `.data`."""

    def __str__(self) -> str:
        return "".join(self)

    @property
    def is_attribute(self) -> bool:
        """Whether it lies inside an object, which may be the project's own."""
        return any(step.startswith(".") for step in self)

    @property
    def is_result(self) -> bool:
        """Whether it is returned or a gradient, and so cannot be a workspace among the inputs."""
        return self[0] in (OUTPUT, GRADIENT)

    @property
    def is_numbered(self) -> bool:
        """Whether only its place in an autograd graph names it."""
        return any(step.startswith(LEAF) for step in self)

    @property
    def owner(self) -> tuple[str, ...]:
        """The steps before the first private one."""
        return tuple(takewhile(lambda step: not step.startswith("._"), self))

    @property
    def is_private(self) -> bool:
        """Such attributes hold workspaces and caches rather than the task."""
        return self.owner != self


Layouts = dict[TensorPath, str]  # each tensor's dtype and shape, such as "float32[4, 8]"


@dataclass(frozen=True)
class Sketch:
    """One output tensor. The sequences have an item for each block."""

    shape: tuple[int, ...]
    dtype: str
    block: int  # elements
    # Sums under random weights. The difference of two is about the norm of the blocks' difference.
    sums: Sequence[float]
    norms: Sequence[float]
    specials: Sequence[float]  # stands for the places and kinds of NaN and infinity
    unwritten: Sequence[float]  # how many elements the call left as they were allocated
    tolerance: float
    noise: float = 0.0  # the largest norm of a difference between two calls on equal inputs
    unsteady: str | None = None  # a sentence on that difference, if it is far over the tolerance
    sizes: tuple[float, ...] = ()  # the whole norm, of each call that gave other values
    # How far other random numbers or roundings move `sums`: all together, and the furthest one.
    scatter: float = 0.0
    block_scatter: float = 0.0


@dataclass(frozen=True)
class Accuracy:
    """One output beside its truth. The sums are a sketch's, and the last three are relative."""

    sums: Sequence[float]
    true_sums: Sequence[float]
    norm: float  # the truth's
    is_finite: bool  # wherever the truth is
    has_specials: bool  # NaN or infinity
    has_truth: bool  # False if the call had to stand for its own
    roughness: float  # how far the truth is from a straight line, as the inputs move a little
    least: float  # the rise in its error that rounding or another order of a sum may cause
    tolerance: float
    is_random: bool = False  # the call's results follow the seed
    is_another_draw: bool = False  # the truth differs from it only as other random numbers would


@dataclass
class Observation:
    """What the checks saw that only a comparison with the other side can judge."""

    fixed_inputs: bool
    values: dict[TensorPath, int] = field(default_factory=dict)  # a checksum of each given input
    written: set[TensorPath] = field(default_factory=set)  # the inputs that the call changes
    # Those that held data and that `reset` does not restore, each with where it was changed.
    overwritten: dict[TensorPath, str] = field(default_factory=dict)
    stray_write: str | None = None  # a sentence on one beside a temporary
    follows_inputs: bool | None = None  # whether halving them changes the output, if that is clear
    stale: str | None = None  # a sentence, if that changes the reference's and not the call's
    outputs: list[dict[TensorPath, Sketch]] = field(default_factory=list)  # for each input set
    # The outputs that lie inside the call's objects, each with whether its values must be base's.
    in_objects: dict[TensorPath, bool] = field(default_factory=dict)
    is_partial: bool = False  # it has results that these outputs do not show
    unclear_calls: int = 0  # see `Dropped`
    # How a timed call's output differs from an untimed one's. With a reference that is `wrong`.
    timed_problem: str | None = None


def describe_blocks(blocks: Sequence[int], block: int, shape: Sequence[int]) -> str:
    """How much of a tensor these blocks are, and where they lie. They must be in order."""
    size = prod(shape)
    first, end = blocks[0] * block, (blocks[-1] + 1) * block
    count = len(blocks) * block - max(end - size, 0)
    amount = f"{'up to ' if block > 1 else ''}{describe_amount(count, size)}"
    start, stop = index_of(first, shape), index_of(min(end, size) - 1, shape)
    if size == 1:
        return amount
    return f"{amount}, at {start}" if start == stop else f"{amount}, between {start} and {stop}"


def describe_amount(count: int, size: int) -> str:
    return f"{count:,} of {size:,} elements ({100 * count / size:.3g}%)"


def index_of(position: int, shape: Sequence[int]) -> list[int]:
    return [position // prod(shape[axis + 1 :]) % length for axis, length in enumerate(shape)]


def has_narrow_floats(layouts: Iterable[str]) -> bool:
    return any(re.match(r"b?float(16|8|4)\w*\[", layout) for layout in layouts)
