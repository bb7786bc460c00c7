"""The messages between the controller and a worker: one reply to each request.

They travel over a socket of their own, so nothing that a benchmark prints can disturb them.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

from kernelwatch.checks import Checking
from kernelwatch.measuring.reading import Reading as Reading
from kernelwatch.metrics.kinds import Figure


@dataclass(frozen=True)
class ImportRules:
    """Where the code under test must come from."""

    import_path: list[str]  # the revision's source folders
    benchmark_dir: str  # asv's, or empty
    working_tree: str
    project_names: list[str]  # top-level modules that belong to the project
    root: str  # of the tree that holds the code and its benchmarks
    versions: dict[str, str] = field(default_factory=dict)  # for each name of the project's

    @property
    def own_code(self) -> list[str]:
        """The folders of the revision's code and benchmarks."""
        return list(filter(None, [*self.import_path, self.benchmark_dir, self.root]))


@dataclass(frozen=True)
class WorkerSetup:
    rules: ImportRules
    environment: dict[str, str]
    log_file: str
    shared_dir: str  # for the locks that all workers of a run share
    tuning_dir: str  # for autotuners' timings, which outlive the run
    takes_fingerprints: bool = field(default=False, kw_only=True)
    traces: bool = field(default=False, kw_only=True)
    libraries_file: str  # where it notes the libraries that listing the benchmarks imported


@dataclass(frozen=True)
class Spare:
    """In place of a WorkerSetup: the worker warms up, replies, and then waits for one."""

    takes_fingerprints: bool


@dataclass(frozen=True)
class Entry:
    """A part of a suite whose cases are listed together: a module or a file."""

    driver: str  # "module:class" of the `Driver` that lists and runs them
    name: str
    label: str  # stands for its cases if they cannot be listed
    timeout: float | None = None
    is_script: ClassVar[bool] = False

    def contains(self, other: Entry) -> bool:
        return self.driver == other.driver and f"{other.name}.".startswith(f"{self.name}.")


@dataclass(frozen=True, kw_only=True)
class BenchmarkInfo:
    name: str
    entry: Entry
    version: str
    unit: str = "seconds"
    member: tuple[str | None, str] = (None, "")  # an asv benchmark's class, if any, and function
    is_kernel: bool = False  # kernelwatch's own timers sample it
    uses_kernel_fixture: bool = False  # a pytest test, which runs one of those timers itself
    is_exact_kind: bool = False  # a tracked value or a size, which may repeat exactly
    own_process: bool = False
    timeout: float | None = None
    setup_cache_key: str | None = None
    setup_cache_timeout: float | None = None
    factor: float | None = None
    advisory: bool | None = None
    higher_is_better: bool | None = None
    renamed_from: str | None = None
    has_reference: bool = False
    tolerance: float | None = None

    @property
    def works_untraced(self) -> bool:
        """`setup_cache`, and the code of a `timeraw_` benchmark, run in processes of their own."""
        return bool(self.setup_cache_key) or self.member[1].startswith("timeraw_")


@dataclass(frozen=True)
class LookAlike:
    """One of several values that their labels only number. `worker.look_alikes` finds it again."""

    digests: tuple[str, ...]  # of all of them
    position: int


@dataclass(frozen=True)
class CaseRef:
    benchmark: BenchmarkInfo
    params: dict[str, str]
    # Used only for values whose text differs in every process, and only where they were listed.
    index: int | None
    cache_dir: str | None = None
    look_alikes: dict[int, LookAlike] = field(default_factory=dict)  # by the parameter's position
    imposes_tolerance: bool = False  # `benchmark.tolerance` is base's, and replaces the class's own
    order: int | None = None  # among the calls of a script, which must be run to reach them
    footprint: float = 0.0  # the share of the GPU's memory that the script takes up to there
    identity: str | None = None  # of a script's call. Unlike its name, no other call bears on it
    size: tuple[int, int] | None = None  # an axis of its leading input, and another length for it
    is_trial: bool = False  # it only tries a size out, so a tuner takes its first config
    favoured: dict[str, str] = field(default_factory=dict)  # what base's autotuners chose
    is_reserve: bool = False  # it is measured only if no other case blocks
    has_own_params: bool = False  # they are literals that its benchmark does not list
    calls_a_step: int = 1  # how often a script that runs a model makes this call in each step
    listed_as: str | None = None  # its own side's label for it, if it has taken the other side's

    def at(self, size: tuple[int, int]) -> CaseRef:
        return replace(self, size=size)


@dataclass(frozen=True)
class Discover:
    """Replies with a list of what was found, beside whatever came as `Progress`."""

    entry: Entry
    patterns: tuple[str, ...] = ()  # of -b; other cases may be left out


@dataclass(frozen=True)
class Progress:
    """A worker may send any number of these before its reply. Each restarts the timeout."""

    found: Any


@dataclass(frozen=True)
class TooLate:
    """The reply of a worker that has run too far, or run something else, to open the case."""


@dataclass(frozen=True)
class Reach:
    """Runs a script up to the case. If asked to classify it, replies whether it is a peer."""

    case: CaseRef
    classify: bool


@dataclass(frozen=True)
class Survey:
    """Runs a whole test. Its calls into the project come as `Progress`, even if it then fails."""

    case: CaseRef


@dataclass(frozen=True)
class ListWarnings:
    """Replies with a message and a remedy for whatever the discovery passed over."""


@dataclass(frozen=True)
class FillCache:
    """Runs `setup_cache` into the case's cache_dir."""

    case: CaseRef


@dataclass(frozen=True)
class RunWhole:
    """Sets up and runs a case that times itself, or any for its trace. Replies with a Reading."""

    case: CaseRef
    quick: bool
    capture: bool = True  # for a pytest test that uses the device timer
    check: Checking = Checking.NONE  # likewise
    trace: bool = False  # its samples then mean nothing


@dataclass(frozen=True)
class Prepare:
    """Makes a case ready to sample. Replies with its share of the GPU's memory."""

    case: CaseRef
    capture: bool
    check: Checking
    is_brief: bool = False  # its fingerprint will stand for most of the checks
    most_calls: int | None = None  # in one sample, if fewer than its size alone would allow


@dataclass(frozen=True)
class GetFingerprint:
    """Replies with the prepared case's, or with None."""


@dataclass(frozen=True)
class Sample:
    """Takes one sample of the prepared case. Replies with a Sampled."""


@dataclass(frozen=True)
class Sampled:
    value: float
    cost: float  # the seconds that taking it took


@dataclass(frozen=True)
class EndSampling:
    """The part of `Collect` that needs no quiet machine, so that all can do it at once."""


@dataclass(frozen=True)
class Collect:
    """Ends the sampling and measures the launch time. Replies with the prepared case's Reading."""

    rough_time: float  # of a call on the GPU, which sets how many launches are timed


@dataclass(frozen=True)
class TimeLaunches:
    """Measures the launch time before `Collect` would, and replies with the figure so far."""

    rough_time: float


@dataclass(frozen=True)
class Release:
    """Tears the case down and undoes what it changed. Any reply but None retires the worker."""


@dataclass(frozen=True)
class Leftovers:
    """The case left something behind that cannot be undone."""


@dataclass(frozen=True)
class PrepareBaselines:
    case: CaseRef
    capture: bool
    peers: bool


@dataclass(frozen=True)
class TimeBaselines:
    """Replies with each speedup and its bounds by name, and a list of what went wrong."""

    seconds: float


@dataclass(frozen=True)
class TakeProbes:
    """Sends each metric's `ProbeReport`s as `Progress`, so that a crash costs only the rest."""

    case: CaseRef
    names: tuple[str, ...]
    explains: bool
    is_proof: bool
    is_brief: bool


@dataclass(frozen=True)
class ProbeReport:
    name: str
    result: Figure | Failed | None  # None as its probe begins


@dataclass(frozen=True)
class StartProfiler:
    """Pays for CUPTI's slow start, which workers may do at the same time."""


@dataclass(frozen=True)
class ListLaunches:
    case: CaseRef


@dataclass(frozen=True)
class MeasureCeilings:
    """Replies with bytes/s, and FLOP/s for each kind of arithmetic."""

    maths: list[str]


@dataclass(frozen=True)
class Exercise:
    """Runs the entry's cases on a pretended GPU, for good. Replies with a Recording."""

    entry: Entry
    architecture: str
    revision: str
    patterns: tuple[str, ...]  # of -b
    named: tuple[str, ...]  # patterns too, of the tests that were named after their file
    failing: frozenset[str]  # the keys of the builds that are known not to compile or fit
    skipped: frozenset[str]  # cases that have killed a worker, or that another had no time for
    seconds: float  # after these, only test functions that have not run yet start


@dataclass(frozen=True)
class CompileBuilds:
    """Replies with a Compiled for each key that the worker's recording has."""

    keys: dict[str, bool]  # whether each must be disassembled too


@dataclass(frozen=True)
class Skipped:
    reason: str


@dataclass(frozen=True)
class Refused:
    """Any request's reply from a worker that can measure nothing. It ends the run."""

    cause: str
    remedy: str


FailureKind = Literal[
    "error",  # the benchmark raised
    "wrong",
    "memory",
    "graph_memory",  # memory ran out while a graph was captured, after eager calls had run
    "uncapturable",
    "outside",  # code came from outside the checkout
    "machine",  # a full disk or a faulty GPU, which is neither revision's doing
    "timeout",
    "crash",
    "killed",  # by SIGKILL, which is how Linux reclaims memory
]


@dataclass(frozen=True)
class Failed:
    kind: FailureKind
    message: str
    details: str = ""
    is_assertion: bool = False
    is_unreached: bool = False  # the script ended before it came to the case
    is_foreseen: bool = False  # nothing was tried that could have harmed the worker

    @property
    def lacks_memory(self) -> bool:
        return self.kind in ("memory", "graph_memory", "killed")


# The controller sees to it that nothing else uses the GPU during these requests.
TIMED = (GetFingerprint, Sample, TimeLaunches)
