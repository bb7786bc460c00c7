"""hyperfine's `--export-json` and `--export-csv`, in seconds."""

from typing import Any

from kernelwatch.formats.common import (
    entries,
    measured,
    quartiles_from_deviation,
    record_of,
    told_apart,
)
from kernelwatch.formats.tools.rows import Table, lowered, numbers
from kernelwatch.records.result import Record, Result
from kernelwatch_reports.comparison import Failure

CLUE = "stddev"
_SIGNATURE = {"command", "mean", "stddev", "median", "user", "system"}


def is_header(headings: list[str]) -> bool:
    return set(headings) >= _SIGNATURE


def read(tables: list[Table]) -> list[Record]:
    rows = [row for table in tables for row in lowered(table)]
    medians, deviations = (numbers(row[h] for row in rows) for h in ("median", "stddev"))
    found = []
    for row, median, deviation in zip(rows, medians, deviations, strict=True):
        result = measured(row["command"], {}, [median or 0.0], "seconds")
        result.quartiles = quartiles_from_deviation(result.value, deviation or 0.0)
        facts = {h.removeprefix("parameter_"): row[h] for h in row if h.startswith("parameter_")}
        found.append((result, facts))
    return [record_of("hyperfine", told_apart(found))]


def is_json(raw: Any) -> bool:
    runs = entries(raw.get("results")) if isinstance(raw, dict) else []
    return any(run.keys() >= _SIGNATURE for run in runs)


def read_json(raw: dict[str, Any]) -> list[Record]:
    found = [(_result(run), run.get("parameters") or {}) for run in raw["results"]]
    return [record_of("hyperfine", told_apart(found))]


def _result(run: dict[str, Any]) -> Result:
    """With --ignore-failure a command that fails is timed too, and is often quick."""
    if codes := [code for code in run.get("exit_codes") or [] if str(code) != "0"]:
        how = "was killed" if codes[0] is None else f"exited with status {codes[0]}"
        return Result(name=run["command"], unit="seconds", failure=Failure(message=f"It {how}."))
    times = [float(time) for time in run.get("times") or [run["median"]]]
    return measured(run["command"], {}, times, "seconds")
