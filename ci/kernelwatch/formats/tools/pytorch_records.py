"""The records of PyTorch's benchmark database, version 3, which Helion and vLLM write too."""

from collections.abc import Iterator
from typing import Any

from kernelwatch.formats.common import entries, record_of, told_apart
from kernelwatch.formats.tables.figures import named_figure
from kernelwatch.formats.tables.headings import parse_heading
from kernelwatch.records.result import Record, Result
from kernelwatch_reports.comparison import Failure

_Found = tuple[Result, dict[str, str]]


def is_json(raw: Any) -> bool:
    metrics = (entry.get("metric") for entry in entries(raw))
    return any(isinstance(metric, dict) and "benchmark_values" in metric for metric in metrics)


def read_json(raw: Any) -> list[Record]:
    by_gpu: dict[str | None, list[_Found]] = {}
    for entry in entries(raw):
        facts = entry["benchmark"].get("extra_info") or {}
        runner = (entry.get("runners") or [{}])[0]
        names = (runner.get("gpu_info"), facts.get("arch"), facts.get("device"))
        gpu = next((name for name in names if name and name not in ("cuda", "cpu")), None)
        by_gpu.setdefault(gpu, []).extend(_results(entry, facts))
    return [record_of("pytorch", told_apart(found), [gpu]) for gpu, found in by_gpu.items()]


def _results(entry: dict[str, Any], facts: dict[str, Any]) -> Iterator[_Found]:
    benchmark, model, metric = entry["benchmark"], entry.get("model") or {}, entry["metric"]
    heading, more = parse_heading(metric["name"]), metric.get("extra_info") or {}
    if heading.statistic == "deviation":
        return
    name = model.get("name") or benchmark["name"]
    given = {"backend": model.get("backend")} | {k: benchmark.get(k) for k in ("mode", "dtype")}
    params = {key: str(value) for key, value in given.items() if value and value != "unknown"}
    facts = {"benchmark": benchmark.get("name"), **facts, **(model.get("extra_info") or {})}
    facts = {key: str(value) for key, value in facts.items() if not isinstance(value, dict)}
    values = [float("nan" if v is None else v) for v in metric.get("benchmark_values") or []]
    # A run that gave no number has a word, such as "pass" or "fail_accuracy".
    if words := [str(word) for word in more.get("benchmark_values") or [] if "fail" in str(word)]:
        failure = Failure(message=f"Its {metric['name']} is {words[0]!r}.")
        yield Result(name=name, params={**params, "figure": metric["name"]}, failure=failure), facts
    # Helion's values are one for each shape, and no samples.
    shapes = entry.get("shape") or []
    cases = [({"shape": str(s)}, [value]) for s, value in zip(shapes, values, strict=bool(shapes))]
    for shape, samples in cases or [({}, values)] * bool(values):
        keys = {**params, **shape, "figure": metric["name"]}
        unit = metric.get("unit") or more.get("unit")
        yield named_figure(name, keys, heading, samples, unit), facts
