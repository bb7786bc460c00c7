"""`profile`: one case in the foreground, or on both sides under Nsight Compute."""

import os
import pickle
import re
import shutil
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

from kernelwatch.config import Config
from kernelwatch.config.gate import Gate
from kernelwatch.config.loading import matcher
from kernelwatch.config.rules import Rules
from kernelwatch.console import say
from kernelwatch.errors import UserError
from kernelwatch.files import write_atomically
from kernelwatch.formats.reports import check_writable
from kernelwatch.formats.tools.ncu import read_counters
from kernelwatch.runner.cases import CasePlan, Variant
from kernelwatch.runner.context import open_run
from kernelwatch.runner.execute.executor import ProcessExecutor, open_executor
from kernelwatch.runner.execute.workers import Workers
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.plan.selection import nothing_selected
from kernelwatch.runner.plan.sources import HeadDoesNotBuild, Sources, source_alone
from kernelwatch.runner.steps import Found, Samples, Tracing
from kernelwatch.suites.edits.observed import Observed
from kernelwatch.suites.edits.roles import Edits
from kernelwatch.suites.source import Source
from kernelwatch.tracing.trace import Trace
from kernelwatch.worker import foreground
from kernelwatch.worker.protocol import CaseRef, Failed
from kernelwatch_reports.render.case_names import case_title
from kernelwatch_reports.render.counters import ProfiledKernel, render_counters

_MAX_LISTED = 10
# Locking the clocks, which ncu does by default, would disturb every other user of the GPU.
_NCU_OPTIONS = ("--profile-from-start", "off", "--clock-control", "none", "--set", "full")


@dataclass(frozen=True)
class Request:
    config: Config
    options: RunOptions
    pattern: str  # not among the options, since it may be a name with brackets, from a report
    revision: str | None
    calls: int

    @property
    def listing(self) -> RunOptions:
        """A test is run only if it is chosen or spelt out."""
        return replace(self.options, patterns=[re.escape(self.pattern)] * ("::" in self.pattern))


def profile_here(request: Request, *, debug: bool) -> None:
    config = request.config
    commit = config.repository.resolve(request.revision) if request.revision else None
    with open_run(config, request.listing) as run, open_executor(run) as executor:
        source = source_alone(run, commit)
        label, case = _only_case(executor, request, source)
        job = _job(executor.workers, source, case, request.calls)
        run.progress.say(f"Running {label} of {request.revision or 'the working tree'}")
        foreground.run(replace(job, debug=debug))


def profile_both_sides(request: Request, base: str | None, out: Path) -> None:
    config, ncu = request.config, _find_ncu()
    repository, head = config.repository, request.revision
    head_commit = repository.resolve(head) if head else None
    if base:
        base_commit = repository.resolve(base)
    else:
        base_commit = repository.merge_base(config.main_branch, head or "HEAD")
    check_writable(out)
    with open_run(config, request.listing) as run, open_executor(run) as executor:
        try:
            sources = Sources.check_out(run, Gate(config, config), base_commit, head_commit)
        except HeadDoesNotBuild as error:
            raise error.failure from None
        label, case = _only_case(executor, request, sources.head)
        sources, profiles = _with_helpers_lent(executor, sources, case), []
        for side, source in (("base", sources.base), ("head", sources.head)):
            run.progress.say(f"Profiling {label} on {side}")
            job = _job(executor.workers, source, replace(case, index=None), request.calls)
            profiles.append(_under_ncu(ncu, job, source.python, out.resolve() / side))
    say(f"{label}: {head or 'the working tree'} against {base_commit[:8]}")
    say(render_counters(*profiles))
    say(f"\nFor Nsight Compute's window: {out / 'base.ncu-rep'} and {out / 'head.ncu-rep'}")


def _only_case(executor: ProcessExecutor, request: Request, source: Source) -> tuple[str, CaseRef]:
    pattern, (listed,) = request.pattern, executor.list_cases(source)
    labels = [
        label
        for label, case in listed.cases.items()
        if pattern in (label, case_title(case.benchmark.name, case.params))
    ]
    labels = labels or list(filter(matcher([pattern]), listed.cases))
    if not labels:
        raise nothing_selected([pattern], listed, source)
    if len(labels) > 1:
        shown = "".join(f"\n  {label}" for label in labels[:_MAX_LISTED])
        more = "\n  …" if len(labels) > _MAX_LISTED else ""
        raise UserError(
            f"-b {pattern!r} matches {len(labels):,} cases, and profile runs one:{shown}{more}",
            "Give -b one of these as it stands, in quotes, or a narrower pattern.",
        )
    case = listed.cases[labels[0]]
    return case_title(case.benchmark.name, case.params), case


def _with_helpers_lent(executor: ProcessExecutor, sources: Sources, case: CaseRef) -> Sources:
    head, rules = Variant(sources.head, case), Rules(None, False, False)
    traces: list[tuple[Path, Trace]] = []
    plan = CasePlan(name="", params={}, variants=(head,), rules=rules, base_rules=rules)

    def keep(_: CasePlan, found: Found) -> None:
        readings = found.readings(head) if isinstance(found, Samples) else []
        traces.extend((sources.head.root, each.trace) for each in readings if each.trace)

    step = Tracing(variants=(head,), capture=False, processes=1, is_peer=False)
    executor.run({plan: step}, step.title("the case"), keep)
    seen = replace(Observed.of(sources.head, case, traces), has_inputs=True)
    edits = Edits(sources.base_own, sources.head, sources.changed, [seen])
    return sources.mixed(edits, executor.workers.run.scratch)[0]


def _job(workers: Workers, source: Source, case: CaseRef, calls: int) -> foreground.Job:
    ready = workers.ready(source, case)
    if not isinstance(ready, CaseRef):
        problem = f"{ready.message}\n{ready.details}" if isinstance(ready, Failed) else ready.reason
        raise UserError(f"The case's setup_cache did not finish: {problem}", "Mend it first.")
    return foreground.Job(workers.setup_apart(source), ready, calls)


def _find_ncu() -> str:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    if ncu := shutil.which("ncu") or shutil.which("ncu", path=toolkit):
        return ncu
    raise UserError(
        "Nsight Compute's `ncu` was not found.",
        "Install it with the CUDA toolkit, and put it on PATH.",
    )


def _under_ncu(ncu: str, job: foreground.Job, python: str, stem: Path) -> list[ProfiledKernel]:
    report, table = stem.with_suffix(".ncu-rep"), stem.with_suffix(".ncu.csv")
    report.unlink(missing_ok=True)
    scratch = Path(job.setup.shared_dir)
    (job_file := scratch / "job.pickle").write_bytes(pickle.dumps(job))
    # ncu reads a percent sign in a file's name as the start of a macro.
    export = ("--import-source", "yes", "--export", str(report).replace("%", "%%"))
    command = [ncu, *_NCU_OPTIONS, *export, python, "-m", foreground.__name__, str(job_file)]
    # An empty folder, since `python -m` puts the current one first on the path.
    (folder := scratch / "empty").mkdir(exist_ok=True)
    done = subprocess.run(
        command, cwd=folder, env=job.setup.environment, stdout=subprocess.PIPE, errors="replace"
    )
    if done.returncode != 0 or not report.exists():
        raise _ncu_failure(stem.name, done.stdout)
    listing = [ncu, "--import", str(report), "--page", "raw", "--csv", "--print-units", "base"]
    # Its numbers follow the locale.
    done = subprocess.run(
        listing, capture_output=True, text=True, errors="replace", env={**os.environ, "LC_ALL": "C"}
    )
    if done.returncode != 0:
        raise _ncu_failure(stem.name, done.stdout + done.stderr)
    write_atomically(table, done.stdout.encode())
    return read_counters(done.stdout)


def _ncu_failure(side: str, output: str) -> UserError:
    said = " ".join(re.findall(r"^==(?:ERROR|WARNING)== (.*)", output, re.MULTILINE))
    if "ERR_NVGPUCTRPERM" in output:
        remedy = "Run as root, or load the driver with NVreg_RestrictProfilingToAdminUsers=0."
    else:
        remedy = "Run the same command without --ncu, to see that the case runs on a GPU."
    return UserError(f"ncu profiled nothing on {side}: {said or output.strip()[-500:]}", remedy)
