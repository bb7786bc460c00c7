"""Each tool's file is written twice: as it was, and with one case taking `x` times as long."""

import json
import math
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelwatch.errors import UserError
from kernelwatch.formats.result_files import read_result_file
from kernelwatch_reports import findings


def nsys_csv(x, calls=100):
    return (
        "Generating SQLite file a.sqlite from a.nsys-rep\n"
        "Time (%),Total Time (ns),Num Calls,Avg (ns),Med (ns),Min (ns),Max (ns),StdDev (ns),Name\n"
        f"100.0,900,1,{900 / x},900.0,900,900,0.0,cudaMalloc\n\nProcessing [a.sqlite]...\n"
        "Time (%),Total Time (us),Instances,Avg (us),Med (us),Min (us),Max (us),StdDev (us),Name\n"
        f'75.0,3000,{calls},{30.0 * x},30.0,29,31,0.5,"gemm<float, 4>"\n'
        "25.0,1000,100,10.0,10.0,9,11,0.5,norm\n\n"
        "Total (MB),Count,Avg (MB),Med (MB),Min (MB),Max (MB),StdDev (MB),Operation\n"
        "8.0,2,4.0,4.0,4.0,4.0,0.0,[CUDA memcpy HtoD]\n"
    )


def nsys_columns(x):
    return (
        " ** CUDA GPU Kernel Summary (cuda_gpu_kern_sum):\n\n"
        " Time (%)  Total Time (ns)  Instances  Avg (ns)  StdDev (ns)   Name \n"
        " --------  ---------------  ---------  --------  -----------  ------\n"
        f"    100.0       30,000,000      1,000  {30_000.0 * x:,}         90.5  my gemm\n\nDone\n"
    )


def nsys_json(x):
    return [{"Time(%)": 100, "Total Time": 1, "Instances": 2, "Average": 3e4 * x, "Name": "k"}]


def nsys_reports(x):
    calls = [{"Time (%)": 100, "Total Time (ns)": 1, "Num Calls": 1, "Avg (ns)": x, "Name": "c"}]
    return f"Processing [a.sqlite]\n{json.dumps(calls)}\n\nProcessing\n{json.dumps(nsys_json(x))}"


def nsys_ranges(x):
    header = "Range,Total Proj Time (ns),Total Range Time (ns),Range Instances,Proj Avg (ns)"
    return f"{header}\n:step,{6000 * x},50,2,{3000 * x}\n"


def nsys_of_many_sizes(x):
    header = "Time (%),Total Time (ns),Instances,Avg (ns),StdDev (ns),Name"
    return f"{header}\n100,1,400,{3000 * x},{2900 * x},k\n"


def nsys_trace(x):
    row = "0,{},1,{},1,1,NVIDIA H100 (0),k\n"
    rows = row.format(3000 * x, 8) + row.format(9e6, 4096) * 3
    return "Start (ns),Duration (ns),CorrId,GrdX,GrdY,GrdZ,Device,Name\n" + rows


def ncu_details(x, mark=","):
    rows = [("SM Frequency", "hz", "1,410,000.50"), ("Duration", "ns", f"{50 * x}{mark}200")]
    return (
        "==PROF== Connected to process 4 (app)\n"
        + "step, loss\n" * 80
        + '"ID","Kernel Name","Grid Size","CC","Metric Name","Metric Unit","Metric Value","Rule"\n'
        + "".join(f'"0","k","({x}, 1, 1)","9.0","{n}","{u}","{v}",\n' for n, u, v in rows)
        + '"0","k","(1, 1, 1)","9.0","","","","SOLBottleneck"\n'
    )


def ncu_summary(x):
    header = '"Kernel Name","Invocations","Metric Name","Metric Unit","Minimum","Average"'
    return f'{header}\n"k","4","Duration (gpu__time_duration.sum)","us","1.00","{1.5 * x:.2f}"\n'


def ncu_raw(x):
    wide = "".join(f',"sm__m{n}.sum"' for n in range(1200))
    return (
        f'"ID","Kernel Name","gpu__time_duration.sum"{wide}\n"","","usecond"\n'
        f'"0","k","{1.5 * x:.2f}"\n"1","k","{1.5 * x:.2f}"\n'
    )


def torch_trace(x):
    events = [("cpu_op", "aten::mm", 900 / x), ("kernel", "gemm", 30 * x), ("gpu_memset", "Set", 1)]
    return {
        "deviceProperties": [{"id": 0, "name": "H100"}, {"id": 1, "name": "T4"}],
        "traceEvents": [
            {"ph": "M", "name": "process_name"},
            *(
                {"ph": "X", "cat": c, "name": n, "dur": d, "args": {"device": 0}}
                for c, n, d in events
            ),
        ],
    }


def torch_table(x):
    rows = [
        ("Name", "Self CPU %", "CPU time avg", "CUDA time avg", "# of Calls"),
        ("cudaLaunchKernel", "50.00%", f"{9 / x}us", "0.000us", 3),
        ("void gemm<a, b>", "0.00%", "0.000us", f"{1.5 * x}ms", 3),
    ]
    head, *body = ("  ".join(f"{cell:>16}" for cell in row) for row in rows)
    rule = "  ".join(["-" * 16] * 5)
    return "\n".join([rule, head, rule, *body, rule, "Self CPU time total: 1.000ms"])


def tritonbench_csv(x, accuracy=1.0, eager="0.5;9.1"):
    return (
        "(M, N);hw_roofline;eager-latency;eager-tflops;my-op-latency;my-op-speedup;my-op-accuracy\n"
        f"(8, 16);989;{eager};{0.25 * x};{2 / x};{accuracy}\naverage;989;;9.1;;2.0;1.0\n"
    )


def tritonbench_rates(x):
    return (
        f"  x_val           ours-gbps\n-------  ------------------\n"
        f"   4096  ({6 // x}.0, 1.25, 22.125)\n"
        "average\n[tritonbench] Output result csv to a.csv\n"
    )


def tritonbench_json(x):
    cells = {"[x_(8, 16)-ours]_latency": str(0.25 * x), "[x_average-ours]_latency": None}
    return {f"tritonbench_gemm_fwd{k}": v for k, v in (cells | {"[ours]-x-avg": x}).items()}


def flashinfer(x, more=("", "")):
    return (
        f"routine,median_time,std_time,tflops,backend,top_k,n,top_k,{more[0]}repro_command\n"
        f"moe,{0.25 * x},0.001,{9 / x},cutlass,8,,8,{more[1]}python b.py --shape 1,2\n"
        f"gemm,0.5,0.001,9,cutlass,,64,,{more[1]}python b.py\n"
    )


def vllm_serve(x, completed=64):
    run = {"date": f"2026010{x}", "model_id": "m", "num_prompts": 64, "completed": completed}
    return run | {"output_throughput": 9.5, "median_ttft_ms": 6 * x, "std_ttft_ms": 99 * x}


def vllm_latency(x):
    return {"avg_latency": 9, "latencies": [1.0 * x, 1.01 * x, 9], "percentiles": {"50": x}}


def vllm_throughput(x):
    return {"elapsed_time": x, "requests_per_second": 4 / x, "tokens_per_second": 400 / x}


def record(metric, values, **more):
    benchmark = {"name": "B", "extra_info": {"device": "H100"}}
    metric = {"name": metric, "benchmark_values": values}
    return {"benchmark": benchmark, "model": {"name": "k"}, "metric": metric, **more}


def pytorch_shapes(x):
    return [record("latency_ms", [2 * x, 50, 60], shape=["8", "16", "32"])]


def pytorch_lines(x):
    lines = record("ours_speedup", [4 / x]), record("std_itl_ms", [x]), record("accuracy", [1])
    return "\n".join(map(json.dumps, lines))


def pyperf(x):
    runs = [{"warmups": [[1, 9.0]]}, *({"values": [x * v, x * v]} for v in (1.0, 1.01, 0.99))]
    return {"version": "1.0", "metadata": {"name": "k", "loops": 8}, "benchmarks": [{"runs": runs}]}


def hyperfine(x, code=0):
    figures = dict.fromkeys(("mean", "stddev", "median", "user", "system"), 1)
    run = {
        "command": "a",
        **figures,
        "times": [2, 2],
        "exit_codes": [0, 0],
        "parameters": {"n": "1"},
    }
    other = {"times": [x, x], "exit_codes": [0, code], "parameters": {"n": "2"}}
    return {"results": [run, run | other]}


def hyperfine_csv(x):
    return f"command,mean,stddev,median,user,system,min,max\nmake -j2,9,0.01,{1.5 * x},1,1,1,9\n"


TOOLS = [
    (nsys_csv, "gemm<float, 4>", 30e-6, 2),
    (nsys_columns, "my gemm", 30e-6, 1),
    (lambda x: nsys_columns(x).replace("Name", "\x1b[1mName\x1b[0m"), "my gemm", 30e-6, 1),
    (lambda x: hyperfine_csv(x) + f"Total,9,0.01,{x},1,1,1,9", "make -j2", 1.5, 1),
    (nsys_json, "k", 30e-6, 1),
    (nsys_reports, "k", 30e-6, 1),
    (nsys_ranges, ":step", 3e-6, 1),
    (nsys_of_many_sizes, "k", 3e-6, 1),
    (lambda x: hyperfine_csv(x).replace("\n", "\n,s,s,s,-,-,s,s\n", 1), "make -j2", 1.5, 1),
    (
        lambda x: tritonbench_csv(x).replace("\n", "\n;-;ms\n", 1),
        "my-op((8, 16), latency)",
        25e-5,
        2,
    ),
    (tritonbench_rates, "ours(4096, gbps)", 6e9, 1),
    (lambda x: {"tritonbench_a[x_8-b]_gbps": [6 / x, 1, 9]}, "a.b(8, gbps)", 6e9, 1),
    (
        lambda x: f"{json.dumps(record('a_ms', [x]))}\n{json.dumps([record('b', [1])])}",
        "k(a_ms)",
        1e-3,
        2,
    ),
    (ncu_summary, "k", 1.5e-6, 1),
    (nsys_trace, "k(8x1x1)", 3e-6, 2),
    (ncu_details, "k", 50.2e-6, 1),
    (lambda x: ncu_details(x, mark="."), "k", 50.2e-6, 1),
    (ncu_raw, "k", 1.5e-6, 1),
    (torch_trace, "gemm", 30e-6, 2),
    (torch_table, "void gemm<a, b>", 1.5e-3, 1),
    (tritonbench_csv, "my-op((8, 16), latency)", 0.25e-3, 2),
    (tritonbench_json, "gemm_fwd.ours((8, 16), latency)", 0.25e-3, 1),
    (flashinfer, "moe(cutlass, 8)", 0.25e-3, 2),
    (vllm_serve, "median_ttft(m, 64)", 6e-3, 2),
    (vllm_latency, "latency", 1.01, 1),
    (vllm_throughput, "tokens_per_second", 400, 1),
    (pytorch_shapes, "k(8, latency_ms)", 2e-3, 3),
    (pytorch_lines, "k(ours_speedup)", 4, 2),
    (pyperf, "k", 1, 1),
    (hyperfine, "a(2)", 1, 2),
    (hyperfine_csv, "make -j2", 1.5, 1),
]


def changes(comparison):
    return {case.label: case.verdict for case in comparison.cases if case.verdict != "unchanged"}


@pytest.mark.parametrize(("write", "label", "value", "count"), TOOLS)
def test_only_the_case_that_got_slower_is_called_so(compare, write, label, value, count):
    comparison = compare(write(1), write(3 if write is not vllm_latency else 6))
    assert (changes(comparison), len(comparison.cases)) == ({label: "slower"}, count)
    (case,) = (case for case in comparison.cases if case.label == label)
    assert case.base.value == pytest.approx(value)


@pytest.mark.parametrize(
    ("base", "head", "expected"),
    [
        (tritonbench_csv(1), tritonbench_csv(0.5, 0.0), {"my-op((8, 16), latency)": "wrong"}),
        (
            tritonbench_csv(1),
            tritonbench_csv(1, eager="CUDA OOM;"),
            {"eager((8, 16), latency)": "broken"},
        ),
        (vllm_serve(1), vllm_serve(1, completed=60), {"requests(m, 64)": "broken"}),
        (hyperfine(1), hyperfine(0.1, code=1), {"a(2)": "broken"}),
        ([record("accuracy", [1.0])], [record("accuracy", [0.0])], {"k(accuracy)": "wrong"}),
        (nsys_csv(1), nsys_csv(1, calls=200), {"gemm<float, 4>": "inconclusive"}),
        (nsys_csv(1), nsys_csv(1, calls=110), {}),
        (flashinfer(1), flashinfer(1, more=("enable_pdl,", "False,")), {}),
    ],
)
def test_what_a_tool_says_beside_the_time_counts(compare, base, head, expected):
    assert changes(compare(base, head)) == expected


def test_a_profile_from_another_gpu_clears_nothing(compare):
    comparison = compare(ncu_details(2), ncu_details(1).replace('"9.0"', '"10.0"'))
    assert changes(comparison) == {"k": "inconclusive"}
    assert findings.of(comparison)[0].harm


def test_vllms_metadata_tells_runs_and_gpus_apart(compare):
    runs = [vllm_serve(x) | {"deployment": name, "gpu": "X"} for x, name in ((1, "a"), (3, "b"))]
    assert not changes(compare(runs, runs[::-1]))
    assert set(changes(compare(runs[0], runs[0] | {"gpu": "Y"})).values()) == {"inconclusive"}


def test_kernels_whose_names_were_cut_alike_stay_paired_when_they_change_places(compare):
    header = "Time (%),Total Time (ns),Instances,Avg (ns),Name"
    rows = "50,900,1,900,k…", "50,900,9,100,k…"
    assert not changes(compare("\n".join([header, *rows]), "\n".join([header, *rows[::-1]])))


def test_ncu_without_times_says_which_metric_to_add(compare):
    with pytest.raises(UserError, match="add --metrics gpu__time_duration"):
        compare(*[ncu_details(1).replace("Duration", "Cycles")] * 2)


def test_a_real_page_of_ncu_is_read():
    page = Path(__file__).parents[2] / "reports/render/h100/base.ncu.csv"
    (found,) = read_result_file(page).records
    assert (found.results[0].name, found.results[0].value) == (
        "_nvfp4_kernel",
        pytest.approx(17.44e-6),
    )


def test_both_files_of_torchs_own_profiler_agree(tmp_path):
    torch = pytest.importorskip("torch")
    x = torch.ones(64, 64)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        for _ in range(3):
            x @ x
    profile.export_chrome_trace(str(tmp_path / "trace"))
    (tmp_path / "table").write_text(profile.key_averages().table())
    trace, table = (
        {r.name: r for r in read_result_file(tmp_path / name).records[0].results}["aten::mm"]
        for name in ("trace", "table")
    )
    assert (trace.calls, trace.value) == (table.calls, pytest.approx(table.value, rel=0.01))


def test_a_table_that_only_resembles_tritonbenchs_is_not_taken_for_milliseconds(compare):
    (case,) = compare(*["N,ours-latency\n8,1.5\n"] * 2).cases
    assert (case.unit, case.base.value) == (None, 1.5)


DAMAGE = ["", "0", "-1", "nan", "1e999", "null", "[]", "{}", '"', ",", ";", "\n", "true", '"a"']


@settings(max_examples=400)
@given(st.sampled_from([tool[0] for tool in TOOLS if tool[0] is not ncu_raw]), st.data())
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path_factory, write, data):
    text = content if isinstance(content := write(1), str) else json.dumps(content)
    at, length = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 12))
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_text(text[:at] + data.draw(st.sampled_from(DAMAGE)) + text[at + length :])
    try:
        records = read_result_file(path).records
    except UserError as refusal:
        assert refusal.remedy
    else:
        results = (result for found in records for result in found.results)
        assert all(r.failure or r.skipped or math.isfinite(r.value) for r in results)
