"""A worker's part in probing a case."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING
from unittest import mock

from kernelwatch.internals import replacing
from kernelwatch.internals.triton import after_each_build, starting_afresh
from kernelwatch.internals.triton_cache import SECONDS
from kernelwatch.measuring.probing import probe
from kernelwatch.metrics import PROBED
from kernelwatch.metrics.kinds import Figure
from kernelwatch.metrics.subject import Around, Subject
from kernelwatch.worker.case_scope import CaseScope
from kernelwatch.worker.import_guard import copies_of_revision
from kernelwatch.worker.isolation import forget_dynamo
from kernelwatch.worker.protocol import ImportRules, TakeProbes
from kernelwatch.worker.turns import ALONE

if TYPE_CHECKING:
    from kernelwatch.timing.workload import Workload

Report = Callable[[str, Figure | Exception | None], None]  # a metric's name, and None as it begins


def take_probes(
    request: TakeProbes, rules: ImportRules, scope: CaseScope, report: Report, workload: Workload
) -> None:
    from kernelwatch.measuring.calls import at_size  # which imports torch

    subject = Subject(
        workload,
        cache(partial(_name_of, [rules.root, *copies_of_revision, *rules.import_path])),
        partial(at_size, workload),
        partial(scope.tuning.turns.holding, ALONE),
        partial(from_scratch, scope.shared_dir, scope.tuning.left_alone, request.is_proof),
        request.explains,
        request.is_proof,
        request.is_brief,
    )
    for kind in (kind for kind in PROBED if kind.name in request.names):
        report(kind.name, None)
        try:
            with replacing(scope.tuning, "may_search", False):
                probe(kind, subject, partial(report, kind.name))
        except Exception as error:
            report(kind.name, error)


def _name_of(folders: list[str], file: str) -> str | None:
    path = PurePosixPath(file)
    return next((str(path.relative_to(f)) for f in folders if path.is_relative_to(f)), None)


@contextmanager
def from_scratch(scratch: Path, tuning: Around, is_proof: bool) -> Iterator[list[float]]:
    """A screen does not have Triton compile again, but counts what each build took before."""
    names = ["TORCHINDUCTOR_CACHE_DIR", *["TRITON_CACHE_DIR"] * is_proof]
    folders = {name: tempfile.mkdtemp(dir=scratch) for name in names}
    forget_dynamo()
    with (
        mock.patch.dict(os.environ, folders),
        tuning(),
        starting_afresh() as spared,
        after_each_build(lambda kernel: spared.append(float(kernel.asm.get(SECONDS, 0)))),
    ):
        yield spared
