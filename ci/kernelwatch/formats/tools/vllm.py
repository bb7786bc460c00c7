"""`vllm bench`: the JSON of `serve`, `latency` and `throughput`, for one run or for several."""

import re
from collections.abc import Iterator
from typing import Any

from kernelwatch.formats.common import entries, measured, record_of, told_apart
from kernelwatch.formats.tables.grid import gpu_in
from kernelwatch.records.result import Record, Result
from kernelwatch_reports.comparison import Failure

_SIGNATURES = (
    {"model_id", "num_prompts", "completed"},
    {"avg_latency", "latencies"},
    {"elapsed_time", "requests_per_second", "tokens_per_second"},
)
_KEYS = ("model_id", "backend", "request_rate", "max_concurrency", "num_prompts", "num_requests")
_FACTS = ("burstiness", "total_input_tokens", "total_num_tokens")
_RATES = {
    "output_throughput": "tokens/s",
    "request_throughput": "requests/s",
    "request_goodput": "requests/s",
    "tokens_per_second": "tokens/s",
}
# Not `std_*`, which is the spread among a run's requests, and says nothing of the next run.
_LATENCY = re.compile(r"(mean|median|p[0-9.]+)_\w+_ms")


def is_json(raw: Any) -> bool:
    return any(run.keys() >= keys for run in entries(raw)[:1] for keys in _SIGNATURES)


def read_json(raw: Any) -> list[Record]:
    found = [(result, _facts(run)) for run in entries(raw) for result in _results(run)]
    return [record_of("vllm", told_apart(found), {*map(gpu_in, entries(raw))})]


def _facts(run: dict[str, Any]) -> dict[str, str]:
    """Whatever `--metadata` adds is text."""
    return {k: str(v) for k, v in run.items() if k in _FACTS or (type(v) is str and k != "date")}


def _results(run: dict[str, Any]) -> Iterator[Result]:
    params = {key: str(run[key]) for key in _KEYS if run.get(key) is not None}
    if "avg_latency" in run:
        yield measured("latency", params, [float(time) for time in run["latencies"]], "s")
    for key, value in run.items():
        if key in _RATES and value is not None:
            yield measured(key, params, [float(value)], _RATES[key])
        elif _LATENCY.fullmatch(key) and value:  # 0 where a reply has only one token
            yield measured(key.removesuffix("_ms"), params, [float(value)], "ms")
    if "completed" in run and run["completed"] < run["num_prompts"]:
        yield Result(name="requests", params=params, failure=Failure(message="Some failed."))
