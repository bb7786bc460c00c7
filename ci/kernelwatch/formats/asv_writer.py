"""asv's files, derived from the store, so that stock `asv compare` and `asv publish` work."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
from asv_runner.statistics import compute_stats
from filelock import FileLock

from kernelwatch.errors import explaining_os_errors
from kernelwatch.files import slug, write_atomically
from kernelwatch.formats.reading import OnUnreadable, UnreadableFile, read_documents, read_json
from kernelwatch.records.result import OWN_SOURCE, Record, Result, plausible_date

_STATISTICS = ("ci_99_a", "ci_99_b", "q_25", "q_75", "number", "repeat")
_COLUMNS = ["result", "params", "version", "started_at", "duration"]
_COLUMNS += [*(f"stats_{name}" for name in _STATISTICS), "samples"]
_TYPES = {"time": "time", "timeraw": "time", "mem": "memory", "peakmem": "peakmemory"}


def derived_path(results_dir: Path, hardware: str, commit: str) -> Path:
    """To asv, the GPU model is the machine and kernelwatch is the environment.

    The names of a record's folder and file serve as its hardware and commit.
    """
    return results_dir / slug(hardware) / f"{slug(commit)[:8]}-{OWN_SOURCE}.json"


def derive_asv_files(
    store: Path,
    results_dir: Path,
    on_unreadable: OnUnreadable,
    commits: Collection[str] | None = None,
) -> None:
    """Writes each file, of all commits or of these, that is missing, damaged or out of date."""
    prefixes = ("",) if commits is None else tuple(commit[:8] for commit in commits)
    runs = defaultdict(list)
    for folder in sorted(f for f in store.glob("records/*") if f.is_dir()):
        for name in sorted(entry.name for entry in os.scandir(folder)):
            if name.startswith(prefixes) and name.endswith(".json"):
                runs[derived_path(results_dir, folder.name, name)].append(folder / name)
    remedy = "The history has the results. Mend `results_dir` and run again."
    with explaining_os_errors(f"Cannot write asv's files in {results_dir}", remedy):
        results_dir.mkdir(parents=True, exist_ok=True)
        store.mkdir(parents=True, exist_ok=True)
        with FileLock(store / ".asv.lock"):
            index = _Index(results_dir / "benchmarks.json", on_unreadable)
            for target, paths in runs.items():
                newest = max(path.stat().st_mtime_ns for path in paths)
                if index.is_new or not _opens(target) or target.stat().st_mtime_ns <= newest:
                    _derive(target, _own_records(paths, on_unreadable), index)


def _opens(path: Path) -> bool:
    try:
        return isinstance(read_json(path), dict)
    except UnreadableFile:
        return False


class _Index:
    """benchmarks.json. Each entry describes the benchmark at the newest commit derived so far."""

    def __init__(self, path: Path, on_unreadable: OnUnreadable) -> None:
        self._path = path
        self._entries: dict[str, Any] = {}
        if path.exists():
            try:
                # An entry of asv's own describes the working tree as it was when asv wrote it.
                written = {"committed_at": path.stat().st_mtime}
                entries = dict(read_json(path)).items()
                self._entries = {k: written | v for k, v in entries if _is_entry(v)}
            except (UnreadableFile, TypeError, ValueError):
                on_unreadable(UnreadableFile(path, "it is damaged", "It is written anew."))
        self.is_new = not self._entries

    def update(self, benchmarks: dict[str, list[Result]], date: float) -> None:
        for name, cases in benchmarks.items():
            old = self._entries.get(name, {})
            known = max(cases, key=lambda case: case.unit is not None)
            axes, earlier = _axes(cases), old.get("params", [])
            same = old.get("version") == known.version and len(earlier) == len(axes)
            if same:  # a run with -b has only some of the combinations
                axes = [list(dict.fromkeys(a + b)) for a, b in zip(earlier, axes, strict=True)]
            if same or old.get("committed_at", 0) <= date:
                self._entries[name] = {
                    "code": "",
                    "type": _TYPES.get(name.rpartition(".")[2].partition("_")[0], "track"),
                    **old,
                    "name": name,
                    "unit": known.unit or old.get("unit", "unit"),
                    "param_names": list(known.params),
                    "params": axes,
                    "version": known.version,
                    "committed_at": max(date, old.get("committed_at", 0)),
                }
        _write(self._path, {**self._entries, "version": 2})


class _Entry(msgspec.Struct):
    """What is computed with, of an entry of benchmarks.json."""

    params: list[list[str]] = []
    committed_at: float = 0


def _is_entry(raw: object) -> bool:
    try:
        msgspec.convert(raw, _Entry)
    except msgspec.ValidationError:
        return False
    return True


def _own_records(paths: Iterable[Path], on_unreadable: OnUnreadable) -> list[Record]:
    records = read_documents(paths, Record, on_unreadable)
    own = (record for record in records if record.source == OWN_SOURCE and record.commit)
    return sorted(own, key=lambda record: record.measured_at or 0)


def _derive(target: Path, records: list[Record], index: _Index) -> None:
    if not records:
        return
    newest = records[-1]
    benchmarks = defaultdict(list)
    for result in {r.label: r for record in records for r in record.results}.values():
        benchmarks[result.name].append(result)
    benchmarks |= {name: _on_a_grid(cases) for name, cases in benchmarks.items()}
    # Each further value in `params` would start a new series in asv's graphs.
    machine = {"machine": target.parent.name}
    target.parent.mkdir(exist_ok=True)
    if not _opens(target.parent / "machine.json"):
        _write(target.parent / "machine.json", {**machine, "version": 1})
    # The result goes last: its presence says that the rest was written.
    index.update(benchmarks, plausible_date(newest.committed_at))
    started = int(plausible_date(newest.measured_at) * 1000)
    python = newest.device.versions.get("python", "") if newest.device else ""
    content = {
        "version": 2,
        "commit_hash": newest.commit,
        "env_name": OWN_SOURCE,
        "date": int(plausible_date(newest.committed_at) * 1000),
        "params": machine,
        "python": python,
        "requirements": {},
        "result_columns": _COLUMNS,
        "results": {name: _row(cases, started) for name, cases in benchmarks.items()},
    }
    _write(target, content)


def _on_a_grid(cases: list[Result]) -> list[Result]:
    """asv stores every combination of the parameters, of which a script may have very few."""
    is_alike = len({tuple(case.params) for case in cases}) == 1
    is_script = ".py" in cases[0].name
    if not is_script or (is_alike and math.prod(map(len, _axes(cases))) <= 10 * len(cases)):
        return cases
    return [
        msgspec.structs.replace(c, params={"case": ", ".join(c.params.values())}) for c in cases
    ]


def _axes(cases: list[Result]) -> list[list[str]]:
    rows = [c.params.values() for c in cases if len(c.params) == len(cases[-1].params)]
    return [list(dict.fromkeys(axis)) for axis in zip(*rows, strict=True)]


def _row(cases: list[Result], started: int) -> list[Any]:
    axes = _axes(cases)
    by_params = {tuple(case.params.values()): case for case in cases}
    values, statistics, samples = [], [], []
    for combination in product(*axes):
        case = by_params.get(combination) or Result(name="")
        # To asv, null is a failure and NaN is a case that was not run.
        values.append(case.value if case.value is not None or case.failure else math.nan)
        pooled = [s for process in case.samples for s in process] if case.value is not None else []
        statistics.append(compute_stats(pooled, 1)[1] if pooled else {})
        samples.append(pooled or None)
    columns = [[entry.get(name) for entry in statistics] for name in _STATISTICS]
    return [values, axes, cases[-1].version, started, None, *columns, samples]


def _write(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, json.dumps(content).encode())
