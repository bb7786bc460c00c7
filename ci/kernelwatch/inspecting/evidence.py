"""What a worker saw on a pretended GPU, as the controller gets it."""

from collections.abc import Set
from dataclasses import dataclass, field, replace
from typing import Any

from kernelwatch.machine_code.cubin import Build
from kernelwatch.tracing.trace import Lines, Trace

KernelName = tuple[str, str]  # its file and its function


@dataclass
class Launch:
    """The first launch, in one case, of one build of a kernel. It need not have been compiled."""

    key: str  # equal only for builds that are sure to have the same code
    kernel: KernelName
    constants: dict[str, str]  # with the warps and stages
    types: dict[str, str]  # of the other arguments
    arguments: dict[str, str]
    grid: list[int] | None
    is_trial: bool  # an autotuner tried it, and may never choose it
    count: int = 0  # of all the case's launches of this build, but for an autotuner's
    programs: int = 0  # in all their grids


@dataclass
class Outcome:
    """How one test, script or benchmark went."""

    launches: list[Launch] = field(default_factory=list)
    error: str | None = None
    details: str | None = None
    failed_kernel: KernelName | None = None  # the error is that this did not compile or fit
    guess: str | None = None  # where code that launches kernels read what nothing had computed

    @property
    def why_astray(self) -> str | None:
        guess = self.guess and f"{self.guess} read a value that only a GPU would compute."
        return " ".join(filter(None, [guess, self.error])) or None


@dataclass(frozen=True)
class Recording:
    outcomes: dict[str, Outcome]
    trace: Trace = field(default_factory=Trace)
    sources: dict[str, Lines] = field(default_factory=dict)  # by key: all that it could compile
    files: frozenset[str] | None = None  # the revision's that it used, if that is known
    versions: dict[str, str] = field(default_factory=dict)
    left: frozenset[str] = frozenset()  # the tests for which there was no time

    def without(self, cases: Set[str]) -> "Recording":
        return replace(self, outcomes={n: o for n, o in self.outcomes.items() if n not in cases})


@dataclass(frozen=True)
class Compiled:
    facts: dict[str, Any] = field(default_factory=dict)  # the fields of a LaunchedKernel
    build: Build | None = None
    lines: Lines = field(default_factory=Lines)  # those that the front end made code of
    error: str | None = None  # why it does not compile or fit
