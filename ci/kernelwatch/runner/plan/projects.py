"""A source's files as `reach` reads them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from kernelwatch.files import FOR_PEOPLE
from kernelwatch.reach.changes import Changes
from kernelwatch.reach.project import Project
from kernelwatch.reach.reached import Seen, imported_by
from kernelwatch.revisions.checkout import changed_paths
from kernelwatch.suites.source import Source
from kernelwatch.suites.tests.suite import Tests


def project_of(source: Source, cases: Sequence[Seen]) -> Project:
    def inside(paths: Sequence[str | Path]) -> list[str]:
        return [
            os.path.relpath(p, source.root) for p in paths if Path(p).is_relative_to(source.root)
        ]

    folders, benchmarks = inside(source.rules.import_path), inside(source.benchmark_paths())
    # Even before any has run, the code that lies beside a test must not pass for its helpers.
    tests = {file for suite in source.suites if isinstance(suite, Tests) for file in suite.paths()}
    imported = imported_by(cases) | {str(file) for file in tests if file.suffix == ".py"}
    files = source.checkout.digests
    return Project(source.checkout.root, files, [*folders, "."], benchmarks, imported)


def changes_to_go_by(head: Source, base: Source) -> list[Changes]:
    """There are none if more than the files differs, or nothing does."""
    is_alike = (head.python, head.variables) == (base.python, base.variables)
    is_changed = head.checkout.content_id != base.checkout.content_id
    return changes_on_each_side(head, base) if is_alike and is_changed else []


def changes_on_each_side(head: Source, base: Source) -> list[Changes]:
    """Head's first."""
    new, old = project_of(head, []), project_of(base, [])
    changed = changed_paths(base.checkout, head.checkout)
    files = [file for file in changed if not (new.is_test(file) or file.endswith(FOR_PEOPLE))]
    return [Changes(files, old, new), Changes(files, new, old)]
