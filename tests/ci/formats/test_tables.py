import csv
import io
import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelwatch.config import Settings, load_config
from kernelwatch.config.settings import BenchmarkSettings
from kernelwatch.errors import UserError
from kernelwatch.formats.result_files import read_result_file
from kernelwatch.formats.tables.columns import Hints
from kernelwatch.history.store import Store
from kernelwatch_reports import findings
from support.projects import Project

LONG = (
    "kernel_name,provider,metric_unit,x_value,y_value_50,y_value_20,y_value_80,config,gpu_name,"
    "timestamp,lib_version\n"
    'norm,ours,ms,4096,2.0,1.0,3.0,"{""B"": 8}",H100,2025-01-01 10:00:00,0.1\n'
    'norm,ours,ms,4096,4.0,3.9,4.1,"{""B"": 8}",A100,2025-01-02 10:00:00,0.2\n'
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


@pytest.fixture(scope="module")
def read(folder):
    def file(text, **hints):
        (folder / "table").write_text(text, encoding="utf-8")
        return read_result_file(folder / "table", Hints(**hints))

    return file


def results(file):
    return [result for record in file.records for result in record.results]


def values(file):
    return {result.label: result.value for result in results(file)}


def verdicts(comparison):
    return {case.label: case.verdict for case in comparison.cases}


def warned(comparison):
    return " ".join(notice.message for notice in comparison.warnings)


@pytest.mark.parametrize(
    ("text", "unit", "expected"),
    [
        # perf_report
        (
            "N,Ours (ms),Eager (ms)\n512.000000,1.0,2.0",
            "seconds",
            {"Ours(512)": 1e-3, "Eager(512)": 2e-3},
        ),
        ("M,N,Ours [fp8] (TFLOPS)\n1.0,2.0,3.0", "FLOP/s", {"Ours [fp8](1, 2)": 3e12}),
        ("N,Ours (Time in us)\n8,3", "seconds", {"Ours(8)": 3e-6}),
        ("N,Ours (Bandwidth (GB/s))\n8,3", "B/s", {"Ours(8)": 3e9}),
        ("N,Ours (cycles),Eager (cycles)\n8,3,4", "cycles", {"Ours(8)": 3, "Eager(8)": 4}),
        ("N,Ours (),Eager ()\n8,3,4", None, {"Ours(8)": 3, "Eager(8)": 4}),
        ("N,A [fp16],A [fp8]\n8.0,1.5,2.5", None, {"A [fp16](8)": 1.5, "A [fp8](8)": 2.5}),
        ("N,A,B\n8.0,8.0,8.0\n9.0,1.5,2.5", None, {"A(8)": 8, "B(8)": 8, "A(9)": 1.5, "B(9)": 2.5}),
        ("size (MB),Ours (GB/s)\n0.500000,3", "B/s", {"Ours(0.5)": 3e9}),
        ("N,Ours (MB),Eager (MB)\n8,3,4", "bytes", {"Ours(8)": 3e6, "Eager(8)": 4e6}),
        # Several keys
        ("kernel,shape,time (s)\na,64,1\na,4096,9", "seconds", {"a(64)": 1, "a(4096)": 9}),
        ("name,max_len,value\na,1,1\na,2,9", None, {"a(1)": 1, "a(2)": 9}),
        ("kernel,time (s),dtype\na,1,fp8\na,9,bf16", "seconds", {"a(fp8)": 1, "a(bf16)": 9}),
        (
            "B,H,S,block_s,causal,time_s,tflops\n1,2,3,4,TRUE,5,6",
            "seconds",
            {"time(1, 2, 3, 4, True)": 5},
        ),
        ("op,N,fwd_us,bwd_us\na,8,1,2", "seconds", {"a(8, fwd)": 1e-6, "a(8, bwd)": 2e-6}),
        ("model,tokens_s\nm,3.5", "tokens/s", {"tokens_s(m)": 3.5}),
        (
            "N,cuda,bytes_per_second\n8,3.1,3\n8,3.10,4",
            "B/s",
            {"bytes_per_second(8, 3.1)": 3, "bytes_per_second(8, 3.10)": 4},
        ),
        ("N,run,ms\n8,1,1\n8,2,3", "seconds", {"ms(8)": 2e-3}),
        ("N,min_ms,mean_ms,median_ms\n8,1,3,2", "seconds", {"median(8)": 2e-3}),
        (",time/ms\ngemm,2", "seconds", {"gemm": 2e-3}),
        (
            "| N | ours | speedup |\n|---|---|---|\n| 8 | 2 ms | 1.5x |",
            "seconds",
            {"ours(8)": 2e-3},
        ),
        (
            "GPU,H100\nDriver,550\n\nM,N,K,ms\n1,2,3,4\n5,6,7,8\nTotal,,,12",
            "seconds",
            {"ms(1, 2, 3)": 4e-3, "ms(5, 6, 7)": 8e-3},
        ),
        ("kernel,time (s),result\na,1,PASS", "seconds", {"a": 1}),
        ("name,value (score)\na,1\ntotal,2", "score", {"a": 1, "total": 2}),
        ('tile,ms,seq_len\n"64,64",1,1.024e3', "seconds", {"ms(64,64, 1024)": 1e-3}),
        ("N;ms\n1.024,000;1,5", "seconds", {"ms(1024)": 1.5e-3}),
        ("name,value,time\na,1,12:00\na,3,13:00", None, {"a": 2}),
        ("op,N,time\n,-,[us]\na,8,2", "seconds", {"a(8)": 2e-6}),
        ("op,ms,max_len\na,1,8\na,2,9", "seconds", {"a(8)": 1e-3, "a(9)": 2e-3}),
        # JSON
        ('[{"name": "a", "unit": "us", "value": 100, "extra": "x"}]', "seconds", {"a": 1e-4}),
        ('[{"name": "a", "value": [1, 2, 9], "unit": "us"}]', "seconds", {"a": 2e-6}),
        ('{"name": "a", "samples_ms": [10, 10]}', "seconds", {"a(samples)": 0.01}),
        ('{"name": "a", "latency": {"mean": 2, "unit": "ms"}}', "seconds", {"a": 2e-3}),
        ('Warming up\n[\n {"name": "a", "value": "100 us"}\n]\nDone', "seconds", {"a": 1e-4}),
        (
            '{"gpu": "H100", "results": [{"shape": [1, 2], "ours_s": 0.5}]}',
            "seconds",
            {"ours([1, 2])": 0.5},
        ),
        (
            '{"in": {"n": 1}, "ours_ms": 1}\n{"in": {"n": 2}, "ours_ms": 2}',
            "seconds",
            {"ours(1)": 1e-3, "ours(2)": 2e-3},
        ),
        ('{"n": 8, "run": {"date": "2026-01-01"}, "ours_ms": 2}', "seconds", {"ours(8)": 2e-3}),
        ('{"a": {"median_us": 2}, "b": {"median_us": 3}}', "seconds", {"a": 2e-6, "b": 3e-6}),
        ('{"gemm": 1.5, "norm": 2.5}', None, {"gemm": 1.5, "norm": 2.5}),
        ('[{"op": "a", "c": {"in": {"n": 8}}, "t": {"ms": 2}}]', "seconds", {"a(8, t)": 2e-3}),
        (
            '{"f": [{"n": 1, "ms": 1}], "b": [{"n": 1, "ms": 2}]}',
            "seconds",
            {"ms(f, 1)": 1e-3, "ms(b, 1)": 2e-3},
        ),
        ('[{"name": "a", "time_us": [1, 2, 60]}]', "seconds", {"a": 2e-6}),
        ('[{"name": "a", "unit": "us", "samples": [1.5, 2.5]}]', "seconds", {"a(samples)": 2e-6}),
        # What is no figure
        ("name,Time (%),calls,avg (us)\na,75.5,9,2", "seconds", {"a(9)": 2e-6}),
        ("kernel,runtime,time (s)\na,x,1\na,y,2", "seconds", {"a(x)": 1, "a(y)": 2}),
        ("kernel,time,ours_s\na,12:00,1.5", "seconds", {"a(ours)": 1.5}),
        ("op,n,ms,n\na,8,1,8\nb,,2,9", "seconds", {"a(8)": 1e-3, "b(9)": 2e-3}),
    ],
)
def test_a_table_gives_a_case_for_each_figure(read, text, unit, expected):
    file = read(text)
    assert values(file) == pytest.approx(expected)
    assert {result.unit for result in results(file)} == {unit}


def test_a_long_table_gives_a_record_for_each_gpu(read):
    file = read(LONG)
    assert [(r.hardware, r.results[0].value) for r in file.records] == [
        ("H100", 2e-3),
        ("A100", 4e-3),
    ]
    assert set(values(file)) == {'norm(ours, 4096, {"B": 8})'}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("kernel,time (ms),result\na,1,4096", "any of 'result' and 'time (ms)'"),
        ("kernel,value,time\na,1,4096", "any of 'value' and 'time'"),
        ("name,result,cycles\na,42,100", "any of 'result' and 'cycles'"),
        ("name,value,latency_ms\na,42,1", "any of 'value' and 'latency_ms'"),
        ("op,peak_mb,ours\na,10,1.5", "any of 'peak_mb' and 'ours'"),
        ("op,avg_seq_len,ours\na,10,1.5", "any of 'avg_seq_len' and 'ours'"),
        ("op,id,ms\na,1,1\na,2,2", "with another 'id'"),
        ("op,run,ms\na,cold,1\na,warm,2", "with another 'run'"),
        ("op,status,ms\na,cold,1\na,warm,2", "with another 'status'"),
        ("op,ms,min_k\na,1,1\na,2,2", "with another 'min_k'"),
        (",N,ms\n0,8,1\n1,8,2", "no key tells line 3 from line 2"),
        ("N,ms\n8,1\n# backward\nN,ms\n8,2", "no key tells line 5 from line 2"),
        ("M,N,Ours\n1,2,3", "unclear which columns are the figures"),
        ("N,dropout,Ours\n8,0.1,1.5\n8,0.5,2.5", "no key tells line 3 from line 2"),
        ("N,Ours,regs\n8,1.5,32", "unclear which columns are the figures"),
        ("N,ms,warps\n8,1,4\n8,2,8", "line 3 repeats '8' with another 'warps'"),
        ("N,version,ms\n8,a,4\n8,b,8", "line 3 repeats '8' with another 'version'"),
        ("name,loops\na,64", "unclear which columns are the figures"),
        ("name,Time (%)\na,64.5", "unclear which columns are the figures"),
        ("op,sparsity (%),ms\na,50,1\na,90,2", "with another 'sparsity (%)'"),
        ("op,buffer (MB),fwd_ms,kv (MB)\na,5,1,1\na,9,2,1", "with another 'buffer (MB)'"),
        ("op,max_error,ms\na,0.1,1\na,0.01,2", "with another 'max_error'"),
        ("op,gap (ms),time (us)\na,1,1\na,9,2", "with another 'gap (ms)'"),
        ("op,iterations,ms\na,10,1\na,20,2", "with another 'iterations'"),
        ("op,ms,notes\na,1,cold\na,2,warm", "with another 'notes'"),
        ('a,b,ms\n"x, y",z,1\nx,"y, z",2', "would get the same name"),
    ],
)
def test_an_ambiguous_table_asks_for_its_columns(read, text, cause):
    with pytest.raises(UserError) as refusal:
        read(text)
    assert cause in refusal.value.cause
    assert "--key" in refusal.value.remedy and "Its columns are" in refusal.value.remedy


@pytest.mark.parametrize(
    ("text", "hints", "expected"),
    [
        ("kernel,time (s),result\na,1,4096", {"values": ["TIME"]}, {"a": 1}),
        ("M,N,Ours\n1,2,3", {"keys": ["M,N"]}, {"Ours(1, 2)": 3}),
        ("M,N,Ours\n1,2,3", {"values": ["Ours"]}, {"Ours(1, 2)": 3}),
        ("N,dropout,Ours\n8,0.1,1.5", {"keys": ["dropout", "N"]}, {"Ours(0.1, 8)": 1.5}),
        ("kernel,512,1024\na,1,2", {"values": ["512", "1024"]}, {"a(512)": 1, "a(1024)": 2}),
        ("kernel,N,time\na,8,1", {"keys": ["kernel", "N"]}, {"a(8)": 1}),
        ('N,"a, b",other\n8,1,2', {"values": ["a, b"]}, {"a, b(8)": 1}),
    ],
)
def test_flags_name_the_columns(read, text, hints, expected):
    assert values(read(text, **hints)) == expected


@pytest.mark.parametrize(
    ("hints", "cause"),
    [
        ({"keys": ["K"]}, "it has no column 'K'"),
        ({"values": ["Ours"]}, "'Ours' fits 'Ours (ms)' and 'Ours (MB)'"),
        ({"keys": ["N"], "values": ["N"]}, "both --key and --value"),
    ],
)
def test_a_flag_must_name_one_column(read, hints, cause):
    with pytest.raises(UserError) as refusal:
        read("N,Ours (ms),Ours (MB)\n8,1,2", **hints)
    assert cause in refusal.value.cause


@pytest.mark.parametrize(
    ("text", "hints", "said"),
    [
        ("kernel,time (ms),backward (ms)\na,1,2", {}, "and not from 'backward (ms)'"),
        ("op,ref_ms,ours,n_calls\na,1,2,3", {}, "and not from 'ours'."),
        ("kernel,run,time\na,1,1\na,2,50\na,3,900", {}, "up to 900 times apart"),
        ("M,N,ms\n1,2,3\n1,4,3", {"keys": ["M"]}, "line 3 repeats '1' with another 'N'"),
    ],
)
def test_what_is_left_out_or_pooled_in_doubt_is_said(read, text, hints, said):
    (notice,) = read(text, **hints).notices
    assert said in notice.message


@pytest.mark.parametrize(
    "text",
    [
        "kernel,time (s),std (ms)\na,100,40000",
        "kernel,mean_s,stddev_s\na,100.0001,40",
        "N,Ours (s),Ours std (s),GB/s,std\n8,100,40,5,1",
        "N,s,std,GB/s,std\n8,100.0001,40,5,1",
        "sd,name,unit,value\n40,a,s,100",
        "N,time_s,time_s_std\n8,100,40",
        "N,GPU Time (sec),Noise\n8,100,0.4",
        "N,time (s),cv (%)\n8,100,40",
        "N,q1 (s),median (s),q3 (s)\n8,73.02,100,126.98",
        "N,p20 (s),p50 (s),p80 (s)\n8,66.335,100,133.665",
        "N,unit,y_50,y_20,y_80\n8,s,100,66.335,133.665",
        *(
            json.dumps([{"name": "a", "value": 100, "unit": "s", "range": r}])
            for r in (40, "± 40", "40%", "stddev: 40")
        ),
    ],
)
def test_a_stored_spread_gives_the_middle_half(read, text):
    (result,) = results(read(text))
    assert (result.value, *result.quartiles) == pytest.approx((100, 73.02, 126.98), abs=0.01)


@pytest.mark.parametrize(("deviation", "verdict"), [(40, "inconclusive"), (1, "slower")])
def test_a_change_counts_only_beyond_the_stored_spread(compare, deviation, verdict):
    sides = (f"kernel,time (us),std (us)\na,{mean},{deviation}" for mean in (100, 106))
    assert verdicts(compare(*sides)) == {"a": verdict}


@pytest.mark.parametrize("gap", ["", "OOM", "n/a", "nan", "0", "-1"])
def test_a_figure_that_head_lost_is_broken(compare, gap):
    table = "N,Ours (ms),Eager (ms)\n8,{0},{1}\n9,1,1\n"
    comparison = compare(table.format(1, gap), table.format(gap, gap))
    assert [each.case.label for each in findings.blocking(comparison)] == ["Ours(8)"]
    assert verdicts(comparison)["Ours(8)"] == "broken"


@pytest.mark.parametrize("sample", ["NaN", "9" * 400], ids=["nan", "huge"])
def test_one_sample_that_is_no_number_breaks_its_case(read, sample):
    (result,) = results(read(f'{{"name": "a", "time_ms": [1.5, 1.5, 1.5, 1.5, {sample}]}}'))
    assert result.failure


def test_a_row_can_say_that_it_failed_or_was_skipped(read):
    ran, failed, skipped = results(read("N,status,ms\n1,ok,1\n2,FAILED,1\n3,skipped,"))
    assert (ran.value, failed.value, skipped.value) == (1e-3, None, None)
    assert failed.failure and skipped.skipped


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ({}, "inconclusive"),
        ({"unit": "GB/s"}, "slower"),
        ({"unit": "ms"}, "faster"),
        ({"higher_is_better": True}, "slower"),
        ({"higher_is_better": False}, "faster"),
        (
            {"config": Settings(benchmarks={"Ours": BenchmarkSettings(higher_is_better=True)})},
            "slower",
        ),
    ],
)
def test_a_fall_in_an_unknown_unit_is_no_gain_until_the_direction_is_given(
    compare, options, verdict
):
    comparison = compare("N,Ours\n8,2400.5", "N,Ours\n8,1200.5", **options)
    assert verdicts(comparison) == {"Ours(8)": verdict}
    assert ("Ours(8) has no unit" in warned(comparison)) == (not options)


def test_a_heading_gives_the_direction_and_flags_overrule_no_unit(compare):
    assert verdicts(compare("name,throughput\na,2", "name,throughput\na,1")) == {
        "a(throughput)": "slower"
    }
    assert verdicts(compare("name,time\na,2", "name,time\na,1")) == {"a": "faster"}
    assert verdicts(compare("a,2,ms", "a,1,ms", unit="GB/s", higher_is_better=True)) == {
        "a": "faster"
    }


def test_two_tables_agree_on_their_keys(compare):
    grown = compare("kernel,N,time\na,8,1", "kernel,N,time\na,8,2\na,9,1")
    assert verdicts(grown) == {"a(8)": "slower", "a(9)": "added"}
    assert verdicts(compare("M,N,ms\n1,2,3", "N,M,ms\n2.0,1.0,6")) == {"ms(1, 2)": "slower"}
    assert verdicts(compare("N,ms\n1,3", "N,ms,checked\n1,6,yes")) == {"ms(1)": "slower"}
    swept = compare("N,ms\n1,3\n2,3", "N,ms\n1,3\n4,3")
    assert verdicts(swept) == {"ms(1)": "unchanged", "ms(2)": "removed", "ms(4)": "added"}


def test_a_figure_that_was_taken_for_a_key_hides_no_change(compare):
    sides = "N,regs,ms\n1,32,1\n2,32,1", "N,regs,ms\n1,32,1\n2,64,2"
    with pytest.raises(UserError, match="'regs' is '32' on base and '64' on head"):
        compare(*sides)
    assert verdicts(compare(*sides, keys=["N"])) == {"ms(1)": "unchanged", "ms(2)": "slower"}

    listed = compare("kernel,N,time\na,8,1", "kernel,N,time\na,9,2")
    assert verdicts(listed) == {"a": "slower"}
    assert "'N' is '8' on base and '9' on head" in warned(listed)
    moved = (f"name,device,time\na,{device},1\nb,X,1" for device in "XY")
    assert verdicts(compare(*moved)) == {"a": "inconclusive", "b": "unchanged"}


@pytest.mark.parametrize(
    ("heading", "was", "now", "verdict"),
    [
        ("max_abs_err", "0.001", "0.5", "slower"),
        ("RMSE", "0", "0.5", "slower"),
        ("mismatches (%)", "0.1", "7", "slower"),
        ("rel_diff", "0.001", "nan", "broken"),
        ("cos_sim", "0.999", "0.7", "slower"),
        ("cos_sim", "0.9999", "0.999", "slower"),
        ("accuracy (%)", "99.9", "96", "slower"),
        ("psnr", "60", "51", "slower"),
        ("maxAbsErr", "1e-15", "1e-7", "slower"),
        ("max_diff", "-0.001", "-0.5", "slower"),
        ("kl_div", "0.01", "0.5", "slower"),
        ("rel_l2", "0.01", "0.03", "slower"),
        ("loss", "2.0", "2.2", "slower"),
        ("status", "ok", "wrong result", "broken"),
        ("check", "PASS", "MISMATCH", "broken"),
        ("accuracy", "pass", "fail_accuracy", "wrong"),
        ("accuracy", "1", "0", "wrong"),
        ("correct", "True", "False", "wrong"),
        ("check", "PASS", "FAIL", "broken"),
        ("error", "", "illegal address", "broken"),
    ],
)
@pytest.mark.parametrize("table", ["name,{},time (ms)\na,{},{}", "N,{},a_ms,b_ms\n8,{},{},1"])
def test_a_gain_in_speed_does_not_excuse_a_loss_of_accuracy(
    compare, table, heading, was, now, verdict
):
    base, head = table.format(heading, was, 2), table.format(heading, now, 1)
    assert {each.case.verdict for each in findings.blocking(compare(base, head))} == {verdict}
    assert not findings.blocking(compare(head, table.format(heading, was, 1)))


@pytest.mark.parametrize(
    ("heading", "was", "now", "verdict"),
    [
        ("max_err", 1e-7, 1.1e-7, "unchanged"),
        ("max_err", 1e-7, 0.5e-7, "unchanged"),
        ("max_err", 0, 1e-7, "unchanged"),
        ("cos_sim", 0.9999999, 0.9999995, "unchanged"),
        ("cos_sim", 1.0000001, 0.9999999, "unchanged"),
        ("snr", 20, 18.5, "unchanged"),
        ("max_err", 2**-7, 2**-6, "inconclusive"),  # one more step of bf16
        ("rmse", 0.01, 0.014, "inconclusive"),
        ("accuracy", 0.8, 0.77, "inconclusive"),
        ("ppl", 6, 6.25, "inconclusive"),
        ("max_err", 1e-3, 1e-5, "faster"),
    ],
)
def test_noise_in_an_error_is_cleared_and_a_small_loss_is_not(compare, heading, was, now, verdict):
    comparison = compare(*(f"op,ms,{heading}\na,1,{value}" for value in (was, now)))
    assert verdicts(comparison) == {"a": "unchanged", f"a({heading})": verdict}


@pytest.mark.parametrize(
    ("heading", "was", "now", "verdict"),
    [
        ("linf", "1,0.001", "1,0.3", "inconclusive"),
        ("linf", "1,0", "0.5,0.3", "inconclusive"),
        ("linf", "1,0.001", "1,nan", "inconclusive"),
        ("agreement", "1,0.9999", "1,0.95", "inconclusive"),
        ("backward", "1,900 us", "1,2 ms", "inconclusive"),
        ("linf", "1,0.001", "2,0.3", "slower"),
        ("linf", "1,0.001", "1,0.0011", "unchanged"),
        ("linf", "1,0", "1,0", "unchanged"),
        ("backward", "1,990 us", "1,1.01 ms", "unchanged"),
        ("mfu", "2,0.2", "1,0.4", "faster"),
    ],
)
def test_a_column_of_unknown_meaning_that_moved_is_not_passed(compare, heading, was, now, verdict):
    sides = [f"name,time (ms),{heading}\na,{cells}" for cells in (was, now)]
    assert verdicts(compare(*sides)) == {"a": verdict}
    assert "inconclusive" not in verdicts(compare(*sides, values=["time (ms)"])).values()


def test_an_error_that_value_leaves_out_is_shown_and_does_not_block(compare):
    comparison = compare("op,ms,err\na,1,0.1", "op,ms,err\na,1,0.9", values=["ms"])
    assert verdicts(comparison) == {"a": "unchanged", "a(err)": "slower"}
    assert not findings.blocking(comparison)


def test_a_mean_is_compared_only_with_a_mean(compare):
    mean = "op,mean_ms\na,120"
    (case,) = compare("op,median_ms,mean_ms\na,100,120", mean).cases
    assert (case.verdict, case.base.value) == ("unchanged", 0.12)
    (case,) = compare("op,median_ms\na,100", mean).cases
    assert (case.verdict, "the median on base" in case.reason) == ("inconclusive", True)
    assert verdicts(compare("op,p99_ms\na,1", "op,p50_ms\na,1")) == {"a": "inconclusive"}


@pytest.mark.parametrize(
    "table", ["op,N,ms,gpu\na,8,1,X\nb,8,{},{}", "name,time,gpu\na,1,X\nb,{},{}"]
)
def test_rows_from_another_gpu_are_never_cleared(compare, table):
    def of_b(head):
        return [c.verdict for c in compare(table.format(2, "Y"), head).cases if c.name == "b"]

    assert of_b(table.format(2, "Z")) == of_b(table.format(1, "Z")) == ["inconclusive"]
    assert of_b(table.format(4, "Z")) == ["slower"]
    assert of_b(table.rpartition("\n")[0]) == ["removed"]


@pytest.mark.parametrize(
    "field", ['"gpu": "@"', '"device": "@"', '"env": {"device": "cuda:0", "gpu": {"name": "@"}}']
)
def test_the_gpu_above_a_list_of_results_is_theirs(compare, field):
    sides = (f'{{{field.replace("@", gpu)}, "results": [{{"n": 1, "ms": 1}}]}}' for gpu in "XY")
    assert verdicts(compare(*sides)) == {"ms(1)": "inconclusive"}


def test_the_flags_reach_compare_and_import(tmp_path):
    project = Project(tmp_path)
    old, new = project.commit(), project.commit()
    project.write({"a.csv": "M,N,Ours\n1,2,600", "b.csv": "M,N,Ours\n1,2,300", "long.csv": LONG})
    asked = project.run("compare", "a.csv", "b.csv")
    assert (asked.status, "Its columns are M, N, Ours." in asked.stderr) == (2, True)
    flags = "--key", "M", "--key", "N", "--value", "Ours"
    run = project.report("compare", "a.csv", "b.csv", *flags, "--unit", "TFLOPS")
    assert (run.status, run.verdicts) == (1, {"Ours(1, 2)": "slower"})

    for name, commit in (("a.csv", old), ("b.csv", new)):
        project.run("import", name, "--commit", commit, *flags, "--higher-is-better")
    assert project.report("compare", old, new).verdicts == run.verdicts

    assert "has no unit" in project.run("import", "a.csv", *flags).stderr
    assert project.run("import", "long.csv", "-m", "lab").status == 0
    assert len(Store.of(load_config(project.root / "asv.conf.json")).paths("records")) == 5


WORDS = st.text('abcé ,;"|x', min_size=1, max_size=6).map(
    lambda text: f"k{' '.join(text.split())}k"
)


@settings(max_examples=60)
@given(
    st.dictionaries(
        st.tuples(st.integers(1, 10**6), WORDS),
        st.tuples(*[st.floats(0.001, 1e6)] * 2),
        min_size=1,
        max_size=5,
    ),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("json", ".")]),
    st.sampled_from(["{} (us)", "{}_us", "{}\u00a0[µs.]", "{} (Time in us)"]),
    st.sampled_from(["{}", "{:.6f}"]),
    st.sampled_from(["", "Nightly run\n\n", "# made by a script\n"]),
)
def test_a_wide_table_reads_back_however_it_was_written(read, rows, dialect, heading, size, title):
    delimiter, mark = dialect
    header = ["N", "layout", heading.format("ours"), heading.format("eager")]
    cells = [
        [size.format(n).replace(".", mark), word, *(f"{t:.6f}".replace(".", mark) for t in times)]
        for (n, word), times in rows.items()
    ]
    text = io.StringIO()
    if delimiter == "json":
        json.dump([dict(zip(header, row, strict=True)) for row in cells], text, indent=1)
    else:
        csv.writer(text, delimiter=delimiter).writerows([header, *cells])
    expected = {
        f"{line}({n}, {word})": round(microseconds, 6) * 1e-6
        for (n, word), times in rows.items()
        for line, microseconds in zip(("ours", "eager"), times, strict=True)
    }
    assert values(read(title + text.getvalue())) == pytest.approx(expected)


HEADINGS = ["name", "N", "value", "unit", "time", "ms", "std", "p20", "p80", "median", "GB/s"]
HEADINGS += ["status", "gpu", "run", "noise", "real_time", "", "x (y)"]
CELLS = ["", "a", "1", "2.5", "-1", "1e999", "1e308", "OOM", "3 ms", "5%", "TB/s", "total", "1,5"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(HEADINGS), min_size=1, max_size=6), st.data())
def test_any_table_is_read_or_refused_but_never_crashes(read, header, data):
    row = st.lists(st.sampled_from(CELLS), min_size=len(header), max_size=len(header))
    text = io.StringIO()
    csv.writer(text).writerows([header, *data.draw(st.lists(row, max_size=3))])
    hints = data.draw(st.sampled_from([{}, {"keys": header[:1]}, {"values": header[-1:]}]))
    try:
        found = results(read(text.getvalue(), **hints))
    except UserError as refusal:
        assert refusal.remedy
    else:
        assert all(r.failure or r.skipped or math.isfinite(r.value) for r in found)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("N,ms\n" + "1,2\n" * 100_001, "more than 100,000 rows"),
        (",".join(f"c{n}" for n in range(1001)) + "\n" + "1," * 1001, "more than 1,000 columns"),
        (json.dumps([{f"c{n}": 1} for n in range(1001)]), "more than 1,000 columns"),
    ],
    ids=["rows", "columns", "json"],
)
def test_a_table_past_the_limits_is_refused(read, text, cause):
    with pytest.raises(UserError, match=cause):
        read(text)
