"""The settings that we read from asv.conf.json."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct, field

from kernelwatch.machine_code.architectures import ARCHITECTURES
from kernelwatch.metrics import METRICS

Factor = Annotated[float, Meta(gt=1)]
Seconds = Annotated[float, Meta(gt=0)]
VariableName = Annotated[str, Meta(pattern=r"^[^=\x00]+\Z")]
VariableValue = Annotated[str, Meta(pattern=r"^[^\x00]*\Z")]
# The findings that `block_on` and `allow` can name, and those that block if neither does.
FINDING_NAMES = (*(metric.name for metric in METRICS), "lost", "output", "unmeasured")
_BLOCKING_BY_DEFAULT = (*(metric.name for metric in METRICS if metric.blocks), "output")
if TYPE_CHECKING:
    FindingName = str
    ArchitectureName = str
else:
    FindingName = Literal[FINDING_NAMES]
    ArchitectureName = Literal[tuple(ARCHITECTURES)]

SOURCE_DIRS_REMEDY = (
    'Name the folders that hold the code under test in "kernelwatch": {"source_dirs": [...]} '
    "in asv.conf.json, and commit that code."
)


class BenchmarkSettings(Struct, kw_only=True, forbid_unknown_fields=True):
    """Overrides for the cases that a regular expression matches."""

    factor: Factor | None = None
    advisory: bool | None = None
    higher_is_better: bool | None = None
    renamed_from: str | None = None


class CommentSettings(Struct, kw_only=True, forbid_unknown_fields=True, frozen=True):
    """How `kernelwatch comment` behaves."""

    when: Literal["always", "changed"] = "always"
    accept_label: Annotated[str, Meta(min_length=1, max_length=50)] = "accept-slowdown"
    author: str = "github-actions[bot]"


class TimerSettings(Struct, kw_only=True, forbid_unknown_fields=True):
    """A timing function of the project's own, which scripts call."""

    closure: str  # the argument that holds what is timed
    unit: str
    args: str | None = None  # the arguments that hold the closure's own
    kwargs: str | None = None
    returns: Annotated[int, Meta(ge=1, le=1000)] | None = None  # how many times, if in a list


class Settings(Struct, kw_only=True, forbid_unknown_fields=True):
    """What stands under the "kernelwatch" key."""

    source_dirs: list[str] = field(default_factory=lambda: [".", "src"])
    build: Literal["pip", "none"] | None = None  # None: as asv's commands say
    native_sources: list[str] = []
    pytest: list[str] = []
    scripts: list[str] = []
    tests: list[str] = []
    architectures: list[ArchitectureName] = []
    timers: dict[str, TimerSettings] = {}
    env: dict[VariableName, VariableValue] = {}
    ignore_asv: list[str] = []
    factor: Factor | None = None
    budget: Seconds = 600.0
    advisory: bool = False
    block_on: list[FindingName] = []
    allow: list[FindingName] = []
    baselines: bool = True
    workers: Annotated[int, Meta(ge=1, le=32)] = 8
    preload: list[str] | None = None
    paths: dict[str, list[str]] = {}
    history_dir: str = ".asv/history"
    history_branch: str | None = None
    history_remote: str = "origin"
    history_depth: Annotated[int, Meta(ge=1)] | None = None
    slurm: dict[str, str | int | bool | None] = {}
    comment: CommentSettings = CommentSettings()
    benchmarks: dict[str, BenchmarkSettings] = {}

    def blocks(self, finding: FindingName) -> bool:
        """Whether it fails a comparison. If both settings name it, it does."""
        by_default = finding in _BLOCKING_BY_DEFAULT and finding not in self.allow
        return by_default or finding in self.block_on


class AsvSettings(Struct, kw_only=True):
    """The keys of asv's own that we read, with asv's defaults unless a comment says why not."""

    project: str = "project"
    repo: str = "."
    repo_subdir: str = ""
    branches: list[str | None] = []
    build_command: str | list[str] | None = None
    install_command: str | list[str] | None = None
    install_timeout: Seconds = 3600.0  # asv's 600 is too short for a CUDA extension
    build_cache_size: int = 8  # asv's 2 would lose base whenever two branches take turns
    benchmark_dir: str = "benchmarks"
    results_dir: str = "results"
    show_commit_url: str = "#"
    regressions_first_commits: dict[str, str | None] = {}
    default_benchmark_timeout: Seconds = 60.0
