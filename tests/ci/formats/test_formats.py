import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.errors import UserError
from kernelwatch.formats.result_files import read_result_file
from kernelwatch.formats.tables.numbers import parse_column
from kernelwatch.records.units import canonical

CLEAN = 'name,value,unit\ngemm,353.25,µs\n"cast (16, 4096)",1234.5,ms\nrate,2.75,TB/s\n'
MEANING = {
    "gemm": (pytest.approx(353.25e-6), "seconds"),
    "cast (16, 4096)": (pytest.approx(1.2345), "seconds"),
    "rate": (pytest.approx(2.75e12), "B/s"),
}
SEMICOLONS = "name;value;unit\ngemm;353,25;µs\ncast (16, 4096);1.234,5;ms\nrate;2,75;TB/s\n"
PYTEST = {
    "machine_info": {"node": "runner-7", "cpu": {"brand_raw": "Xeon"}, "python_version": "3.12.1"},
    "commit_info": {"id": "ab" * 20, "time": "2024-01-01T01:00:00+01:00"},
    "datetime": "2024-01-02T00:00:00",
    "benchmarks": [
        {
            "fullname": "t.py::test_a[x::y-[1]]",
            "stats": {"median": 2e-6, "mean": 9.0, "q1": 1e-6, "q3": 3e-6, "data": [2e-6, "..."]},
        }
    ],
}


def nvbench_state(device, seconds, **more):
    summary = {"tag": "nv/cold/time/gpu/mean", "data": [{"name": "value", "value": str(seconds)}]}
    axes = [{"name": "N", "value": "64"}]
    return {"device": device, "axis_values": axes, "summaries": [summary], **more}


NVBENCH = {
    "devices": [{"id": 0, "name": "H100"}, {"id": 1, "name": "H100"}],
    "benchmarks": [
        {"name": "copy", "states": [nvbench_state(0, 0.001), nvbench_state(1, 0.002)]},
        {"name": "odd", "states": [nvbench_state(0, 0, is_skipped=True, skip_reason="Too big.")]},
    ],
}
GOOGLE = {
    "context": {"host_name": "box"},
    "benchmarks": [
        *({"name": "a", "real_time": t, "time_unit": "us"} for t in (1, 2, 9)),
        {"name": "a_mean", "run_name": "a", "aggregate_name": "mean", "real_time": 4},
        {"name": "b_median", "real_time": 5, "time_unit": "ms"},
        {"name": "b_stddev", "real_time": 1, "time_unit": "ms"},
        {"name": "c_BigO", "real_coefficient": 4.2},
        {"name": "row_mean", "run_type": "iteration", "real_time": 7},
        {"name": "d", "error_occurred": True, "error_message": "No memory."},
    ],
}
LIST = [
    {"name": "a", "params": {"n": n}, "value": 2.5, "unit": "us", "range": "1%"} for n in (1, 2)
]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("formats") / "results"

    def records(content):
        content = json.dumps(content) if isinstance(content, dict) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_result_file(path).records

    return records


def figures(records):
    return {r.label: (r.value, r.unit) for record in records for r in record.results}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", "\u00a0").replace(",ms", ",\u00a0ms.").replace("TB/s", "TBps"),
        CLEAN.replace("name,value,unit", "NAME, Value ,Units").replace(",ms", ",MS"),
        "Nightly results, H100\n\n" + CLEAN + ",,\nTotal,1590.5,\n",
        CLEAN.partition("\n")[2],
        CLEAN + CLEAN,
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        SEMICOLONS.partition("\n")[2],
        SEMICOLONS.replace(";", "\t"),
        'unit,host,value,name\nus,a,353.25,gemm\ns,a,1.2345,"cast (16, 4096)"\nGB/s,a,2750,rate',
    ],
)
def test_a_table_means_the_same_however_it_was_saved(read, content):
    assert figures(read(content)) == MEANING


def test_repeated_names_are_samples_and_a_heading_can_give_the_unit(read):
    (result,) = read("kernel,time (ms)\na,1\na,2\na,60\n")[0].results
    assert (result.value, result.samples) == (0.002, [[0.001, 0.002, 0.06]])


def test_samples_may_differ_in_their_run_and_further_figures(read):
    table = ",kernel,shape,Run,time (ms),std (ms),GB/s\n0,a,64,1,1,0.1,9\n1,a,64,2,3,0.2,3\n"
    assert figures(read(table)) == {"a": (0.002, "seconds")}


def test_the_spread_in_google_benchmarks_table_is_no_time(read):
    table = "name,iterations,real_time,time_unit\na,5,2,s\na,6,4,s\na_stddev,2,1,s\na_cv,2,1,\n"
    assert figures(read(table)) == {"a": (3, "seconds")}


def test_a_value_that_is_not_finite_is_a_failure(read):
    (result,) = read("name,value,unit\na,NaN,ms\n")[0].results
    assert (result.value, result.failure.message) == (None, "The result was nan.")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        ("name,value,unit\n", "holds no results"),
        ("name,value,unit\na,1,5,ms\n", "line 2 has 4 fields"),
        ("name,value,unit\na,1,5,\n", "line 2 has the number 5 where its unit"),
        ('name,value,unit\na,"1,234",ms\n', "may mean 1.234 or 1234"),
        ("name;value;unit\na;1.234;ms\n", "may mean 1.234 or 1234"),
        ("name;value;unit\na;1.5;ms\nb;1,5;ms\n", "line 3, '1,5', has another decimal mark"),
        ("name,value,unit\na,quick,ms\n", "line 2, 'quick', is not a number"),
        ("name,value,unit\na,1,ms\na,1,MB\n", "line 3 repeats 'a' in another kind of unit"),
        ("kernel,time,warps\na,1,4\na,9,8\n", "line 3 repeats 'a' with another 'warps'"),
        ("name,host,value\na,x,1\nb,x,1\na,y,9\n", "line 4 repeats 'a' with another 'host'"),
        ("name,value,value\na,1,2\n", "two columns headed value"),
        ("just some words", "neither JSON nor a table"),
        (CLEAN.encode("utf-16-le"), "UTF-16 without a byte-order mark"),
        (b"PK\x03\x04rest", "spreadsheet"),
        ('{"machine_info": {}, "benchm', "cut short"),
        ("[" * 100_000, "nested too deeply"),
        (f"{json.dumps(GOOGLE)}\n{json.dumps(GOOGLE)}", "more than one JSON document"),
        ('{"schema": 1, "cases": []}', "it is a comparison"),
        ('{"context": {}, "benchmarks": [{"name": "a"}]}', "it lacks 'real_time'"),
        ({**PYTEST, "benchmarks": PYTEST["benchmarks"] * 2}, "in it twice"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_file_that_cannot_be_trusted_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(UserError) as refusal:
        read(content)
    assert cause in refusal.value.cause


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_pytest_benchmark_gives_medians_with_their_commit_and_processor(read, encoding):
    (record,) = read(json.dumps(PYTEST, indent=1).replace("\n", "\r\n").encode(encoding))
    assert figures([record]) == {"t.py::test_a(x::y-[1])": (2e-6, "seconds")}
    assert record.results[0].quartiles == (1e-6, 3e-6)
    assert (record.hardware, record.commit, record.committed_at) == ("Xeon", "ab" * 20, 1704067200)


def test_a_state_that_nvbench_repeats_is_numbered(read):
    states = [nvbench_state(0, 1), nvbench_state(0, 2)]
    found = read({**NVBENCH, "benchmarks": [{"name": "k", "states": states}]})
    assert figures(found) == {"k(64)": (1, "seconds"), "k(64, #2)": (2, "seconds")}


def test_google_benchmarks_mean_is_set_against_the_mean_of_repetitions(compare):
    mean = {"name": "a_mean", "real_time": 4, "time_unit": "us"}
    case = compare(GOOGLE, {**GOOGLE, "benchmarks": [mean]}).cases[0]
    assert (case.verdict, case.base.value) == ("unchanged", pytest.approx(4e-6))


def test_nvbench_gives_a_record_for_each_device(read):
    first, second = read(NVBENCH)
    assert (first.environment, second.environment) == ("device 0", "device 1")
    assert figures([first]) == {"copy(64)": (0.001, "seconds"), "odd(64)": (None, "seconds")}
    assert figures([second]) == {"copy(64)": (0.002, "seconds")}
    assert first.results[1].skipped == "Too big."


def test_google_benchmark_prefers_repetitions_to_aggregates_and_passes_over_log_lines(read):
    records = read("Running ./bench\n" + json.dumps(GOOGLE, indent=1) + "\n{'done': 1}")
    values = {label: value for label, (value, _) in figures(records).items()}
    assert values == pytest.approx({"a": 2e-6, "b": 5e-3, "row_mean": 7e-9, "d": None})
    assert records[0].results[-1].failure.message == "No memory."


def test_google_benchmarks_that_share_a_name_stay_apart(read):
    entries = [
        {"name": "k", "run_type": "iteration", "family_index": family, "real_time": time}
        for family, time in ((4, 900), (0, 1), (4, 902), (0, 3))
    ]
    table = "name,iterations,real_time,time_unit\nk,9,2,ns\nk,9,901,ns\n"
    for content in ({"context": {}, "benchmarks": entries}, table):
        values = {label: value for label, (value, _) in figures(read(content)).items()}
        assert values == pytest.approx({"k": 2e-9, "k(#2)": 901e-9})


def test_google_benchmarks_table_gives_what_its_json_does(read):
    table = (
        "name,iterations,real_time,cpu_time,time_unit,label,error_occurred,error_message\n"
        "a_mean,9,101,1,s,,,\na_median,9,100,1,s,,,\na_stddev,9,40,1,s,,,\na_cv,9,0.4,1,,,,\n"
        "a_BigO,,4,4,N,,,\na_RMS,,0.1,0.1,,,,\nrow_mean,9,7,7,s,,,\n"
        'b,,,,,,true,"No memory."\nc,,,,,,false,"No GPU."\n'
    )
    a, row_mean, b, c = read(table)[0].results
    assert (a.name, a.value, a.quartiles) == ("a", 100, pytest.approx((73.02, 126.98), abs=0.01))
    assert (row_mean.name, b.failure.message, c.skipped) == ("row_mean", "No memory.", "No GPU.")


@pytest.mark.parametrize(
    ("stored", "quartiles"),
    [({"stdev/relative": 0.4}, (73.02, 126.98)), ({"q1": 90, "q3": 95}, (90, 95)), ({}, None)],
)
def test_nvbench_gives_its_spread(read, stored, quartiles):
    state = nvbench_state(0, 100)
    for tag, value in stored.items():
        data = [{"name": "value", "value": str(value)}]
        state["summaries"].append({"tag": f"nv/cold/time/gpu/{tag}", "data": data})
    (record,) = read({**NVBENCH, "benchmarks": [{"name": "k", "states": [state]}]})
    assert record.results[0].quartiles == (quartiles and pytest.approx(quartiles, abs=0.01))


@pytest.mark.parametrize(
    "content",
    [
        "a,0,ms",
        "a,-1,GB/s",
        "a,5,ms\na,-1,ms\na,5,ms",
        "kernel,time\na,0",
        {"context": {}, "benchmarks": [{"name": "a", "real_time": 0}]},
        {**NVBENCH, "benchmarks": [{"name": "k", "states": [nvbench_state(0, -1)]}]},
        {**PYTEST, "benchmarks": [{"name": "a", "stats": {"median": 0, "q1": 0, "q3": 0}}]},
    ],
)
def test_a_time_or_rate_of_zero_or_less_is_no_measurement(read, content):
    (result,) = read(content)[0].results
    assert (result.value, result.samples) == (None, [])
    assert "no measurement" in result.failure.message


@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        ("ns/op", ("seconds", 1e-9)),
        ("Milliseconds", ("seconds", 1e-3)),
        ("KiB", ("bytes", 1024)),
        ("mb", ("bytes", 1e6)),
        ("GB/s", ("B/s", 1e9)),
        ("Gb/s", ("Gb/s", 1)),
        ("TFLOPS", ("FLOP/s", 1e12)),
        ("FLOPs", ("FLOPs", 1)),
        ("tokens per ms", ("tokens/s", 1e3)),
        ("cycles", ("cycles", 1)),
        ("GBps", ("B/s", 1e9)),
        ("gbps", ("B/s", 1e9)),
        ("GiBps", ("B/s", 2**30)),
        ("Gbps", ("Gbps", 1)),
        ("us.", ("seconds", 1e-6)),
        ("[µs]", ("seconds", 1e-6)),
        ("msec./iter.", ("seconds", 1e-3)),
        ("Megabytes", ("bytes", 1e6)),
        ("\u00a0GB\u00a0/\u202fs", ("B/s", 1e9)),
        ("tokens\u00a0per\u00a0second", ("tokens/s", 1)),
    ],
)
def test_a_unit_converts_to_one_that_converts_no_further(unit, expected):
    assert canonical(unit) == expected
    assert canonical(expected[0]) == (expected[0], 1)


@given(st.lists(st.floats(-1e12, 1e12), min_size=1), st.sampled_from([".,", ",.", ", ", ".'"]))
def test_a_column_reads_back_in_any_locale(values, marks):
    texts = [f"{value:,.4f}".translate(str.maketrans(".,", marks)) for value in values]
    for usual_mark in ".,":
        assert parse_column(texts, usual_mark) == [float(f"{value:.4f}") for value in values]


JUNK = st.sampled_from([None, True, 0, -1, 10**400, math.nan, "", "x", [], [1], {}, {"a": 1}])


def damaged(value, data):
    if not (value and isinstance(value, dict | list)) or data.draw(st.integers(0, 5)) == 0:
        return data.draw(JUNK)
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy = value.copy()
    copy[key] = damaged(value[key], data)
    return copy


@given(st.sampled_from([PYTEST, NVBENCH, GOOGLE, LIST]), st.data())
def test_a_damaged_file_is_read_or_refused_but_never_crashes(read, document, data):
    try:
        records = read(json.dumps(damaged(document, data)))
    except UserError as refusal:
        assert refusal.remedy
    else:
        assert all(r.value is None or math.isfinite(r.value) for x in records for r in x.results)
