"""`flashinfer_benchmark.py --output_path`: all routines share one header, with repeats in it."""

from kernelwatch.formats.common import measured, quartiles_from_deviation, record_of
from kernelwatch.formats.tables.numbers import spelt_alike
from kernelwatch.formats.tools.rows import Table, lowered, numbers
from kernelwatch.records.result import Record

CLUE = "median_time"
# Every other column is an argument of the routine.
_NO_KEYS = {
    *("", "routine", "median_time", "std_time", "tflops", "tb_per_sec", "avg_actual_seq_len"),
    *("resolved_backend", "kda_variant", "kda_variant_policy", "sm_count", "case_tag"),
    *("refcheck", "allow_output_mismatch", "generate_repro_command", "repro_command"),
}


def is_header(headings: list[str]) -> bool:
    return {"routine", "median_time", "std_time", "backend"} <= set(headings)


def read(tables: list[Table]) -> list[Record]:
    rows = [row for table in tables for row in lowered(table)]
    headings = [h for h in dict.fromkeys(h for row in rows for h in row) if h not in _NO_KEYS]
    keys = {h: spelt_alike([row.get(h, "") for row in rows], ".") for h in headings}
    times, deviations = (numbers(row[h] for row in rows) for h in ("median_time", "std_time"))
    results = []
    for at, row in enumerate(rows):
        params = {key: cells[at] for key, cells in keys.items() if cells[at] not in ("", "None")}
        result = measured(row["routine"], params, [times[at] or 0.0], "ms")
        result.quartiles = quartiles_from_deviation(result.value, (deviations[at] or 0) * 1e-3)
        results.append(result)
    return [record_of("flashinfer", results)]
