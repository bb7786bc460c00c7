"""`continuous --watch`: a comparison after each save."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kernelwatch.commands.continuous import compare_named
from kernelwatch.config import Config
from kernelwatch.console import warn
from kernelwatch.errors import UserError
from kernelwatch.formats.reports import reporting_failure, write_reports
from kernelwatch.git import Repository
from kernelwatch.runner.comparison import INTERRUPTED
from kernelwatch.runner.execute.workers import keeping_server
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.progress import Progress
from kernelwatch.runner.watching import Watch
from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Comparison

_POLL_SECONDS = 0.05
_EDITORS_OWN = re.compile(r"\..*\.sw[a-p]|.*~|\.?#.*")

_Stamps = dict[str, tuple[int, int, int]]


def watch(
    load: Callable[[], Config],
    base: str | None,
    run: RunOptions,
    out: Path,
    show: Callable[[Comparison], None],
) -> int:
    """Runs until it is interrupted, and returns the exit status of the latest verdict."""
    repository, ignored, status = load().repository, out.resolve(), 2
    run, has_reported = replace(run, baselines=False, explain=False, probes=False), False
    with keeping_server(even_without_gpu=True) as server, suppress(KeyboardInterrupt):
        watching, stamps = Watch(server, ignored), _stamps(repository, ignored)
        while True:
            try:
                with reporting_failure(out) as failed:
                    report = compare_named(load(), base, None, run, out, failed, watching.compare)
            except UserError as error:
                if not has_reported:
                    raise
                warn(error)
                status = 2
            else:
                write_reports(report, out)
                show(report)
                status, has_reported = findings.exit_status(report), True
                if report.error == INTERRUPTED:
                    break
            watching.get_ready()
            Progress().say("Waiting for a save. Ctrl-C ends the watch.")
            stamps = _after_next_save(repository, ignored, stamps)
    return status


def _after_next_save(repository: Repository, ignored: Path, measured: _Stamps) -> _Stamps:
    """An editor may write in several steps, so the files must also have come to rest."""
    latest = measured
    while True:
        started, earlier = time.monotonic(), latest
        latest = _stamps(repository, ignored)
        if latest == earlier != measured:
            return latest
        time.sleep(max(_POLL_SECONDS, 2 * (time.monotonic() - started) * (latest == measured)))


def _stamps(repository: Repository, ignored: Path) -> _Stamps:
    stamps, prefix = {}, f"{ignored}/"
    for path in (repository.root / name for name in repository.working_files()):
        with suppress(OSError):
            if not (str(path).startswith(prefix) or _EDITORS_OWN.fullmatch(path.name)):
                facts = path.stat()
                stamps[str(path)] = facts.st_mtime_ns, facts.st_size, facts.st_ino
    return stamps
