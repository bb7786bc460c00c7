"""The comparison of two revisions: the content of `comparison.json`.

Fields are only ever added, with a default, so that every file of schema 1 keeps opening.
"""

from __future__ import annotations

from typing import Literal, TypeGuard

from msgspec import Struct

Verdict = Literal[
    "slower",
    "faster",
    "unchanged",
    "inconclusive",
    "wrong",
    "broken",
    "added",
    "removed",
    "fixed",
    "skipped",
]
WORSE: frozenset[Verdict] = frozenset({"slower", "wrong", "broken"})


class Revision(Struct, kw_only=True):
    commit: str | None = None  # None for the working tree and for a file without a commit
    label: str | None = None  # what the user called it: a ref, a file name, "working tree"
    subject: str | None = None


class Device(Struct, kw_only=True):
    """What the timings were taken on. Ceilings are measured, in bytes/s and FLOP/s."""

    kind: Literal["gpu", "cpu"]
    name: str
    versions: dict[str, str] = {}  # python, torch, triton, driver, and kernelwatch's timer
    bandwidth_ceiling: float | None = None
    flops_ceilings: dict[str, float] = {}  # by arithmetic: "bf16", "fp8"

    @property
    def software(self) -> dict[str, str]:
        """The versions, with that of the first timer, which no record states."""
        is_ours = self.kind == "gpu" and "torch" in self.versions
        return {"timer": "1", **self.versions} if is_ours else self.versions


class Work(Struct, kw_only=True):
    """What one call does, from which rates are derived."""

    bytes: float | None = None
    flops: float | None = None
    tokens: float | None = None
    math: str = "bf16"


class LaunchedKernel(Struct, kw_only=True):
    """One GPU kernel that a call launches."""

    name: str
    launches: int = 1
    seconds: float | None = None  # all its launches in one call
    grid: list[int] | None = None
    block: list[int] | None = None
    registers: int | None = None
    spills: int | None = None
    shared_memory: int | None = None
    config: str | None = None  # Triton's compile-time arguments, warps and stages
    code_hash: str | None = None  # of the machine code; known for Triton's and the project's own
    operator: str | None = None  # the torch call that launched it, such as "aten::contiguous"
    arguments: dict[str, str] = {}  # at run time; of a tensor, its dtype, shape and strides
    occupancy: float | None = None  # the share of a multiprocessor's warps that it can fill
    occupancy_limit: str | None = None  # "registers", "shared memory", "threads" or "block size"
    instructions: dict[str, int] = {}  # by SASS opcode; only where the sides' code differs
    # From base's code to head's, by language. Only the first case with these two builds has them.
    code_diffs: dict[str, str] = {}


class Failure(Struct, kw_only=True):
    message: str
    details: str | None = None  # traceback and captured output


class Side(Struct, kw_only=True):
    """One revision's part in a case."""

    value: float | None = None
    samples: list[list[float]] = []  # one list a process
    failure: Failure | None = None
    kernels: list[LaunchedKernel] = []
    speedups: dict[str, float] = {}  # over each baseline; above 1 is faster than it
    speedup_intervals: dict[str, tuple[float, float]] = {}  # 99%, for those timed interleaved
    fingerprint: str | None = None  # of its GPU work


class Metric(Struct, kw_only=True):
    """A figure measured beside a case's main one."""

    name: str  # such as "launch_time"; reports word it from this and its unit
    unit: str
    base: float
    head: float
    verdict: Verdict
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    blocking: bool = False  # whether `slower` here fails the comparison
    minor: bool = False  # it is worse by too little to matter, or only as the case's own time is
    loss: str | None = None  # what a head that is worse in it is, such as "less exact"
    cause: str | None = None  # a sentence on where the change comes from, with names in backticks


class Case(Struct, kw_only=True):
    """One benchmark at one combination of its parameters."""

    name: str
    params: dict[str, str] = {}
    verdict: Verdict
    ratio: float | None = None  # head over base, in the case's own unit
    interval: tuple[float, float] | None = None
    unit: str | None = None
    higher_is_better: bool = False
    is_speed: bool = True  # False for a size or a score, which reports do not call slower
    threshold: float | None = None  # a fraction: 0.01 is 1%
    timer: str | None = None  # "graph" and "events" time the GPU, "host" the CPU
    reason: str | None = None  # why it is inconclusive, skipped, broken...
    notes: list[str] = []
    edited: bool = False  # the benchmark or its reference differs between the revisions
    slower_by_edit: bool = False  # it is slower only under another copy of what may set its task
    preexisting: bool = False  # broken or wrong on both sides, in the same way
    stopped: bool = False  # its script ended before it, or has calls that could not be listed
    advisory: bool = False
    peer: bool | None = None  # for a script's timing call: whether it runs none of the project
    calls_a_step: int | None = None  # if a script makes this call several times in each step
    base: Side | None = None
    head: Side | None = None
    work: Work | None = None
    metrics: list[Metric] = []
    reproduce: str | None = None
    identical: bool = False  # both sides give the GPU the same work, and it is `unchanged`
    unreached: bool = False  # it did not run, as its trace on base shows the change to miss it
    measured_because: str | None = None  # why its fingerprints did not spare it the waves
    renamed_from: str | None = None  # the benchmark's name on base, if that was another
    dropped: bool = False  # head no longer has this benchmark, so base's copy of it was used
    required: bool = False  # whether losing it fails the comparison
    flaky: bool = False  # it failed in some of a side's processes and ran in others
    resized: bool = False  # kernelwatch chose its size, which head may refuse on purpose
    excused: bool = False  # only base's rules or benchmarks make it block; head's own would not
    inputs_differ: bool = False  # in shape or dtype, so the case is `inconclusive`
    output_differs: bool | None = None  # from base's. None: not compared
    output_required: bool = False  # whether a differing output fails the comparison
    output_unchecked: bool = False  # base has an output, and head's could not be compared with it
    unprobed: bool = False  # it reaches changed code, but some of its metrics could not be taken

    @property
    def label(self) -> str:
        return case_label(self.name, self.params)

    @property
    def is_lost(self) -> bool:
        """Whether base had a working case that could not be measured on head."""
        if self.verdict == "removed":
            return not (self.base and self.base.failure)
        return self.verdict == "skipped" and self.base is not None and self.base.value is not None


class Notice(Struct, kw_only=True):
    """A warning about the whole run."""

    message: str
    remedy: str | None = None
    loosened: bool = False  # it names a rule that head relaxes, and that base's value still decided


class Unmeasured(Struct, kw_only=True):
    """A change that no case reached."""

    file: str
    # "function", "branch", "kernel", "compiled_out", "removed", "constant", "native", "data",
    # "setting", "pin"
    kind: str
    name: str | None = None  # of the function, kernel or constant; for a pin, its move
    lines: list[int] = []  # head's; base's for lines that were removed


class ChosenTests(Struct, kw_only=True):
    """How cases were chosen among the calls of ordinary tests."""

    ran: int = 0  # tests
    reaching: int = 0  # of their calls, those that reached the change
    chosen: int = 0
    held_back: int = 0  # calls of further builds, which were not needed as others block
    sizes_held_back: bool = False  # no other sizes were searched, for the same reason
    builds_left: int = 0  # of kernels that such calls launched, and no chosen one did
    unaffected: int = 0  # tests that earlier runs showed not to reach it
    tests_left: int = 0  # for lack of time
    files_left: int = 0  # likewise, never collected


CodeVerdict = Literal["same", "changed", "added", "removed", "broken", "unknown"]


class InspectedKernel(Struct, kw_only=True):
    """One kernel's compiled code on one architecture."""

    file: str
    name: str
    architecture: str
    verdict: CodeVerdict  # "broken": a launch of it fails to compile or to fit, on head alone
    builds: int = 0  # how many head launches, with its tuners' configs
    uncompiled: int = 0  # those of them that may differ from base's, and were not compiled
    harms: list[str] = []  # in any of its builds
    # The pair of builds that has the most harms, and the test or benchmark that launches it.
    # If none differs, head's build with the most registers, should any have been compiled.
    case: str | None = None
    base: LaunchedKernel | None = None
    head: LaunchedKernel | None = None
    failure: Failure | None = None


class Astray(Struct, kw_only=True):
    """Tests, scripts or benchmarks that a GPU might have taken another way."""

    reason: str
    side: str  # "base", "head" or "both"
    cases: list[str] = []
    architectures: list[str] = []
    details: str | None = None


class Inspection(Struct, kw_only=True):
    """What the revisions compile to, for GPUs that were not there."""

    architectures: list[str]
    kernels: list[InspectedKernel] = []
    astray: list[Astray] = []
    tests_left: int = 0  # further parameters of test functions, for lack of time
    files_left: int = 0  # likewise
    covered: bool = False  # every changed function, and each kernel near one, was reached
    unrelated: int = 0  # cases that went astray alike on both sides, in files that reach no change
    base_versions: dict[str, str] = {}
    head_versions: dict[str, str] = {}
    advisory: bool = False


class Shard(Struct, kw_only=True):
    index: int  # from 1
    count: int
    total_cases: int  # in all shards


class Comparison(Struct, kw_only=True):
    schema: Literal[1]
    base: Revision
    head: Revision
    cases: list[Case]
    device: Device | None = None
    # The chance that identical code gets any `slower`. None: these results carry no such bound.
    false_alarm_bound: float | None = None
    warnings: list[Notice] = []
    strict: bool = False  # whether `inconclusive` blocks
    # Why the job could not be finished. The cases are then those finished by that time.
    error: str | None = None
    left_out: list[str] = []  # benchmarks that the changed paths cannot affect
    tests: ChosenTests | None = None
    shard: Shard | None = None
    started_at: str | None = None  # ISO 8601, UTC
    duration: float | None = None  # seconds
    exact: bool = False  # base is the revision that was named, and not a merge base
    unmeasured: list[Unmeasured] = []
    unmeasured_required: bool = False  # whether those fail the comparison
    # In a shard, the changes that it neither reached nor named. Another may know that they matter.
    also_missed: list[Unmeasured] = []
    same_code: bool = False  # the sides have the same files, interpreter and variables
    inspection: Inspection | None = None

    @property
    def is_untimed(self) -> bool:
        """Whether only compiled code was compared."""
        return self.inspection is not None and self.false_alarm_bound is None


def is_ratio(ratio: float | None) -> TypeGuard[float]:
    """Whether it can be inverted and has a logarithm."""
    return ratio is not None and 1e-300 < ratio < 1e300


def case_label(name: str, params: dict[str, str]) -> str:
    """A case as asv writes it, which is also the text that `-b` searches."""
    return f"{name}({', '.join(params.values())})" if params else name
