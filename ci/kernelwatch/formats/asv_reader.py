"""Reading asv's results, formats 1 and 2, as records.

asv's own loader refuses format 1 until `asv update` has rewritten the files, and drops the results
of a benchmark that has since been edited or removed. This one changes and drops nothing.
"""

import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kernelwatch.formats import reading
from kernelwatch.formats.reading import OnUnreadable, UnreadableFile, read_json
from kernelwatch.records.result import Record, Result
from kernelwatch_reports.comparison import Device, Failure

_FAILED = Failure(message="It failed under asv, which keeps no reason.")
_SKIPPED = "It was skipped under asv, which keeps no reason."
_UNIT_BY_PREFIX = (
    (re.compile(r"time(raw)?_|Time(raw)?[A-Z_]"), "seconds"),
    (re.compile(r"(peak)?mem_|(Peak)?Mem[A-Z_]"), "bytes"),
)
_MACHINE_KEYS = frozenset({"arch", "cpu", "machine", "num_cpu", "ram"})

# A benchmark's row of a result file, by format 2's column names.
_Row = dict[str, Any]


def looks_like_asv_result(raw: Any) -> bool:
    return isinstance(raw, dict) and "commit_hash" in raw and "results" in raw


def read_asv_file(path: Path, raw: Any = None) -> Record:
    """One result file. Units and parameter names come from the benchmarks.json above it, if any."""
    return _Reader(path.resolve().parent.parent, lambda error: None).read(path, raw)


def asv_result_paths(results_dir: Path, commit: str = "") -> list[Path]:
    found = results_dir.glob(f"*/**/{commit}*.json")
    return sorted(path for path in found if path.name not in ("machine.json", "benchmarks.json"))


def read_asv_results(
    results_dir: Path, on_unreadable: OnUnreadable, paths: list[Path] | None = None
) -> Iterator[Record]:
    """Each result file of a results_dir, or just `paths`, one at a time."""
    reader = _Reader(results_dir, on_unreadable)
    for path in asv_result_paths(results_dir) if paths is None else paths:
        try:
            yield reader.read(path)
        except UnreadableFile as error:
            on_unreadable(error)


class _Reader:
    def __init__(self, results_dir: Path, on_unreadable: OnUnreadable) -> None:
        self._benchmarks: dict[str, Any] = {}
        # Most files repeat the parameters of the one before.
        self._last_params: dict[str, tuple[Any, list[dict[str, str]]]] = {}
        if (index := results_dir / "benchmarks.json").is_file():
            try:
                raw = read_json(index)
                if not isinstance(raw, dict):
                    raise UnreadableFile(index, "it is not asv's list of benchmarks")
                self._benchmarks = {k: v for k, v in raw.items() if isinstance(v, dict)}
            except UnreadableFile as error:
                on_unreadable(error)

    def read(self, path: Path, raw: Any = None) -> Record:
        raw = read_json(path) if raw is None else raw
        if not looks_like_asv_result(raw):
            raise UnreadableFile(path, "it is not an asv result", "Name a file that asv wrote.")
        if raw.get("version", 1) not in (1, 2):
            raise UnreadableFile(
                path,
                f"it has asv's format {raw['version']!r:.20}, and kernelwatch reads 1 and 2",
                "Upgrade kernelwatch.",
            )
        with reading.laid_out_by("asv", path):
            return self._record(raw, path)

    def _record(self, raw: dict[str, Any], path: Path) -> Record:
        rows = _rows_of_format_2(raw) if "result_columns" in raw else _rows_of_format_1(raw)
        results: list[Result] = []
        for name, row in rows.items():
            reading.check_count(path, len(results) + math.prod(map(len, row.get("params") or [])))
            results += self._results(name, row)
        params = raw.get("params") or {}
        machine = str(params.get("machine") or path.resolve().parent.name)
        versions = {k: str(v) for k, v in params.items() if v and k not in _MACHINE_KEYS}
        starts = [start for row in rows.values() if (start := _seconds(row.get("started_at")))]
        return Record(
            format=1,
            source="asv",
            hardware=machine,
            environment=str(raw.get("env_name") or path.stem.partition("-")[2]),
            commit=str(raw["commit_hash"]) if raw["commit_hash"] else None,
            committed_at=_seconds(raw.get("date")),
            measured_at=min(starts, default=None),
            host=machine,
            # asv does not know what a benchmark ran on, only the machine's processor.
            device=Device(kind="cpu", name=str(params.get("cpu") or machine), versions=versions),
            results=results,
        )

    def _results(self, name: str, row: _Row) -> Iterator[Result]:
        cases = self._params(name, row.get("params") or [])
        unit = self._unit(name)
        version = str(row["version"]) if row.get("version") else None
        columns = (
            _column(row, key, len(cases))
            for key in ("result", "stats_q_25", "stats_q_75", "samples")
        )
        attributes = self._benchmarks.get(name, {})
        higher, advisory = (_switch(attributes.get(k)) for k in ("higher_is_better", "advisory"))
        for params, value, low, high, samples in zip(cases, *columns, strict=True):
            result = Result(name=name, params=params, unit=unit, version=version)
            result.higher_is_better, result.advisory = higher, advisory
            if value is None:
                result.failure = _FAILED
            elif not isinstance(value, (float, int)) or value in (math.inf, -math.inf):
                result.failure = Failure(message=f"The result was {value!r:.80}.")
            elif value != value:
                result.skipped = _SKIPPED
            else:
                result.value = float(value)
                if low is not None and high is not None and math.isfinite(high - low):
                    result.quartiles = (low, high)
                if samples:
                    # asv pools the samples of its rounds, so they count as one process.
                    result.samples = [[s for s in samples if s is not None and math.isfinite(s)]]
            yield result

    def _params(self, name: str, axes: list[list[Any]]) -> list[dict[str, str]]:
        last = self._last_params.get(name)
        if last is None or last[0] != axes:
            names = [str(n) for n in self._benchmarks.get(name, {}).get("param_names") or []]
            if not len(names) == len(set(names)) == len(axes):
                names = [f"param{index + 1}" for index in range(len(axes))]
            cases = [dict(zip(names, map(str, c), strict=True)) for c in itertools.product(*axes)]
            last = self._last_params[name] = (axes, cases)
        return last[1]

    def _unit(self, name: str) -> str | None:
        if unit := self._benchmarks.get(name, {}).get("unit"):
            return str(unit)
        function = name.rpartition(".")[2]
        return next((unit for prefix, unit in _UNIT_BY_PREFIX if prefix.match(function)), None)


def _rows_of_format_2(raw: dict[str, Any]) -> dict[str, _Row]:
    # asv drops the nulls at the end of a row.
    columns = raw["result_columns"]
    return {name: dict(zip(columns, row, strict=False)) for name, row in raw["results"].items()}


def _rows_of_format_1(raw: dict[str, Any]) -> dict[str, _Row]:
    rows = {}
    for name, entry in raw["results"].items():
        row = dict(entry) if isinstance(entry, dict) else {"result": entry}
        for key in ("result", "stats"):
            if row.get(key) is not None and not isinstance(row[key], list):
                row[key] = [row[key]]
        if row.get("samples") and isinstance(row["samples"][0], (float, int)):
            row["samples"] = [row["samples"]]
        for quartile in ("q_25", "q_75"):
            row[f"stats_{quartile}"] = [(s or {}).get(quartile) for s in row.get("stats") or []]
        row["version"] = (raw.get("benchmark_version") or {}).get(name)
        row["started_at"] = (raw.get("started_at") or {}).get(name)
        rows[name] = row
    return rows


def _column(row: _Row, key: str, cases: int) -> list[Any]:
    column = row.get(key)
    if not column or column == [None]:
        return [None] * cases
    if not isinstance(column, list) or len(column) != cases:
        raise ValueError(f"a {key!r} does not match its {cases} combinations of parameters")
    return column


def _switch(value: Any) -> bool | None:
    return value if isinstance(value, bool) else None


def _seconds(milliseconds: Any) -> float | None:
    usable = isinstance(milliseconds, (float, int)) and math.isfinite(milliseconds)
    return milliseconds / 1000 if usable else None
