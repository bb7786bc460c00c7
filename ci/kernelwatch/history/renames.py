"""Joining the results of a renamed benchmark to those that it had under its earlier name."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from kernelwatch.config import Settings
from kernelwatch.config.rules import earlier_name
from kernelwatch.history.columns import CaseKey, Columns, Figure
from kernelwatch.records.renames import earlier_names
from kernelwatch_reports.comparison import case_label


def with_renames_joined(
    source: Columns, position: Mapping[str, int], settings: Settings
) -> Columns:
    """A name is joined to its successor only if its last result precedes the successor's first."""
    aliases: dict[int, set[int]] = {}  # a script's call is named by the calls beside it
    for same in (rows for rows in source.identities.values() if len(rows) > 1):
        aliases |= {row: same | aliases.get(row, set()) for row in same}
    is_stated = source.renamed_from or any(s.renamed_from for s in settings.benchmarks.values())
    if not (aliases or is_stated):
        return source
    first, last = np.full(len(source.rows), np.inf), np.full(len(source.rows), -np.inf)
    for column in source.columns:
        first[column.rows] = np.minimum(first[column.rows], position[column.commit])
        last[column.rows] = np.maximum(last[column.rows], position[column.commit])
    keys, successor = list(source.rows), np.arange(len(source.rows))
    # The newest names go first, so that a chain of renames ends at today's.
    for row in np.argsort(-first, kind="stable"):
        older = [source.rows.get(key) for key in _earlier_keys(keys[row], source, settings)]
        older += sorted(aliases.get(int(row), ()), key=lambda alias: -last[alias])
        for old in older:
            if old is not None and successor[old] == old and last[old] < first[row]:
                successor[old] = successor[row]
                break
    kept, numbers = np.unique(successor, return_inverse=True)
    figures: dict[tuple[int, Figure], int] = {}
    figure_numbers = np.array(
        [
            figures.setdefault((int(numbers[row]), name), len(figures))
            for row, name in source.figure_rows
        ],
        np.int32,
    )
    columns = [
        replace(c, rows=numbers[c.rows].astype(np.int32), figure_rows=figure_numbers[c.figure_rows])
        for c in source.columns
    ]
    rows = {keys[row]: number for number, row in enumerate(kept)}
    return replace(source, columns=columns, rows=rows, figure_rows=figures)


def _earlier_keys(key: CaseKey, source: Columns, settings: Settings) -> list[CaseKey]:
    name, *values = key
    label = case_label(name, {str(at): value for at, value in enumerate(values)})
    earlier = earlier_name(settings, label, source.renamed_from.get(name))
    return [(old, *values) for old in earlier_names(name, earlier)] if earlier else []
