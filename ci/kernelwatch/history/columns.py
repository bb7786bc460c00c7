"""Records, boiled down to arrays as they are read, so that millions of results fit in memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from kernelwatch.records.result import Record, Result, plausible_date

CaseKey = tuple[str, ...]  # the benchmark's name, then its parameters' values
Figure = tuple[Literal["speedup", "metric"], str]  # beside the value, with its rival or name


@dataclass(frozen=True)
class Column:
    """One record, with an entry for each of its results."""

    header: Record  # without its results
    commit: str
    whole: bool  # a case that it lacks was no longer in the suite
    rows: NDArray[np.int32]
    values: NDArray[np.float64]
    kinds: NDArray[np.int32]
    fingerprints: NDArray[np.int64] | None  # their hashes, with 0 for none
    figure_rows: NDArray[np.int32]
    figures: NDArray[np.float32]


@dataclass
class Columns:
    """The records of one track."""

    columns: list[Column] = field(default_factory=list)
    rows: dict[CaseKey, int] = field(default_factory=dict)
    figure_rows: dict[tuple[int, Figure], int] = field(default_factory=dict)
    # One result stands for all those of its case that differ from it only in their figures.
    kinds: list[Result] = field(default_factory=list)
    renamed_from: dict[str, str] = field(default_factory=dict)  # by the benchmark's name
    identities: dict[str, set[int]] = field(default_factory=dict)  # the rows of a script's call
    _kind_numbers: dict[tuple[Any, ...], int] = field(default_factory=dict)

    def add(self, record: Record) -> None:
        rows, values, kinds, figure_rows, figures = [], [], [], [], []
        for result in record.results:
            row = self.rows.setdefault((result.name, *result.params.values()), len(self.rows))
            if result.renamed_from:
                self.renamed_from[result.name] = result.renamed_from
            if result.identity:
                self.identities.setdefault(result.identity, set()).add(row)
            work = result.work
            key = (
                row,
                result.version,
                result.unit,
                result.timer,
                result.higher_is_better,
                result.threshold,
                work and (work.bytes, work.flops, work.tokens, work.math),
                result.failure and result.failure.message,
                result.skipped,
                result.peer,
            )
            kind = self._kind_numbers.get(key)
            if kind is None:
                kind = self._kind_numbers[key] = len(self.kinds)
                self.kinds.append(msgspec.structs.replace(result, samples=[]))
            rows.append(row)
            kinds.append(kind)
            values.append(math.nan if result.value is None else result.value)
            for figure, amount in _figures(result):
                number = self.figure_rows.setdefault((row, figure), len(self.figure_rows))
                figure_rows.append(number)
                figures.append(amount if 0 <= amount < 1e30 else math.nan)
        hashes = [hash(r.fingerprint) if r.fingerprint else 0 for r in record.results]
        self.columns.append(
            Column(
                header=msgspec.structs.replace(record, results=[]),
                commit=record.commit or _name_without_commit(record),
                whole=not (record.selection or any(map(_is_unimportable_module, record.results))),
                rows=np.array(rows, np.int32),
                values=np.array(values, np.float64),
                kinds=np.array(kinds, np.int32),
                fingerprints=np.array(hashes, np.int64) if any(hashes) else None,
                figure_rows=np.array(figure_rows, np.int32),
                figures=np.array(figures, np.float32),
            )
        )


def _figures(result: Result) -> Iterator[tuple[Figure, float]]:
    for rival, speedup in result.speedups.items():
        yield ("speedup", rival), speedup or math.nan
    for name, amount in result.metrics.items():
        yield ("metric", name), amount
    if result.peak_memory is not None:
        yield ("metric", "peak_memory"), result.peak_memory


def date_of(record: Record) -> float:
    return plausible_date(record.committed_at or record.measured_at)


def _is_unimportable_module(result: Result) -> bool:
    return result.failure is not None and result.unit is None


def _name_without_commit(record: Record) -> str:
    return f"run {datetime.fromtimestamp(date_of(record), timezone.utc):%Y-%m-%d %H:%M:%S}"
