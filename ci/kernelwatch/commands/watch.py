"""`continuous --watch`: a comparison after each save."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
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

_Stamps = dict[str, tuple[int, int, int]]


def watch(
    load: Callable[[], Config],
    base: str | None,
    run: RunOptions,
    out: Path,
    show: Callable[[Comparison], None],
) -> int:
    """Runs until it is interrupted, and returns the exit status of the latest verdict."""
    config, status = load(), 2
    run, has_reported = replace(run, baselines=False, explain=False, probes=False), False
    with keeping_server(even_without_gpu=True) as server, suppress(KeyboardInterrupt):
        watching, stamps = Watch(server, out.resolve()), _stamps(config.repository)
        while True:
            try:
                with reporting_failure(out) as failed:
                    report = compare_named(load(), base, None, run, out, failed, watching.compare)
            except FileNotFoundError:  # as when an editor saves by renaming, while we copy
                if stamps == (stamps := _stamps(config.repository)):
                    raise
                continue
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
            stamps = _after_next_save(config.repository, stamps, partial(watching.is_edit, config))
    return status


def _after_next_save(
    repository: Repository, measured: _Stamps, is_edit: Callable[[str], bool]
) -> _Stamps:
    """An editor may write in several steps, so the files must also have come to rest."""
    edits: set[object] = set()
    while True:
        started, earlier, latest = time.monotonic(), edits, _stamps(repository)
        edits = {each for each in latest.items() ^ measured.items() if is_edit(each[0])}
        if edits and edits == earlier:
            return latest
        time.sleep(max(_POLL_SECONDS, 2 * (time.monotonic() - started) * (not edits)))


def _stamps(repository: Repository) -> _Stamps:
    stamps = {}
    for name in repository.working_files():
        with suppress(OSError):
            facts = (repository.root / name).stat()
            stamps[name] = facts.st_mtime_ns, facts.st_size, facts.st_ino
    return stamps
