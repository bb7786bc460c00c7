import io
import json
import math
import sys
from pathlib import Path

import numpy as np
import pytest

from kernelwatch.cli.output import show_report
from kernelwatch.errors import UserError
from kernelwatch.formats.comparison import read_comparison
from kernelwatch.formats.reports import write_reports
from kernelwatch_reports.comparison import LaunchedKernel, Side, Work
from support.comparisons import GPU, comparison, every_kind, many, retiled, timed


@pytest.fixture
def shown(capsys, monkeypatch):
    def show(document, columns=80):
        monkeypatch.setenv("COLUMNS", str(columns))
        monkeypatch.delenv("FORCE_COLOR", raising=False)
        show_report(document, Path("out"))
        return capsys.readouterr().out

    return show


def test_the_three_files_are_written_and_the_json_reads_back(tmp_path):
    out = tmp_path / "new folder" / "é"
    write_reports(every_kind(), out)
    assert {path.name for path in out.iterdir()} == {"comparison.json", "comment.md", "report.html"}
    assert read_comparison(out / "comparison.json") == every_kind()


def test_the_json_is_strict_whatever_was_measured(tmp_path):
    head = Side(value=np.float64("nan"), samples=[[np.float32(1.5), math.inf]])
    case = timed("a", "broken", math.nan, interval=(1.0, math.inf), head=head, reason="\udc80")
    write_reports(comparison(case), tmp_path)
    text = (tmp_path / "comparison.json").read_text()
    (stored,) = json.loads(text, parse_constant=pytest.fail)["cases"]
    assert (stored["ratio"], stored["interval"], stored["head"]["value"]) == (None, None, None)
    assert stored["head"]["samples"] == [[1.5]]


def test_a_kernels_argument_may_share_its_name_with_a_field(tmp_path):
    kernel = LaunchedKernel(name="k", arguments=dict.fromkeys(["interval", "metrics"], "16"))
    document = comparison(timed("a", "slower", 1.1, head=Side(kernels=[kernel])))
    write_reports(document, tmp_path)
    assert read_comparison(tmp_path / "comparison.json") == document


def test_a_folder_that_cannot_be_written_is_the_users_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match=r"Cannot write the reports to .*file"):
        write_reports(every_kind(), tmp_path / "file")


def test_a_wide_terminal_gets_one_line_a_case(shown):
    case = timed("a.B", "slower", 1.043, work=Work(bytes=4.3e7))
    assert shown(comparison(case, device=GPU), 120).splitlines()[:6] == [
        "Blocked: 1 case got slower (1.04x).",
        "Head aaaaaaaa against base bbbbbbbb, on NVIDIA H100 80GB HBM3.",
        "",
        "Worse (1)",
        "  case                       base     head  change        interval        "
        "     rate  share",
        "  a.B shape=(4096, 4096)  18.0 µs  18.8 µs  1.04x slower  [1.038, 1.048]  "
        "2.29 TB/s  76% of ceiling",
    ]


def test_a_pipe_gets_80_plain_columns_and_the_reports_name(shown):
    text = shown(every_kind())
    assert max(map(len, text.splitlines())) <= 80
    assert "\x1b" not in text
    assert text.endswith("Report: out/report.html\n")


def test_many_baselines_are_wrapped_into_80_columns(shown):
    speedups = {f"torch.compile-{index}": 2.0 for index in range(5)}
    head = Side(value=1e-5, speedups=speedups)
    text = shown(comparison(timed("a", "slower", 1.1, head=head, work=Work(bytes=1e7))))
    assert max(map(len, text.splitlines())) <= 80
    assert all(name in text for name in speedups)


def test_a_long_name_is_neither_cut_nor_wrapped(shown):
    case = timed("very_long_name_" * 9, "slower", 1.1)
    assert f"  {'very_long_name_' * 9} shape=(4096, 4096)" in shown(comparison(case)).splitlines()


def test_names_are_not_read_as_markup_or_terminal_codes(shown):
    text = shown(comparison(timed("[red]a[/x] :tada: \x1b[2J", "slower", 1.1)))
    assert "[red]a[/x] :tada: \ufffd[2J" in text


def test_many_unchanged_cases_are_counted_rather_than_listed(shown):
    text = shown(many(200, slower=1))
    assert "Unchanged (199): listed in report.html" in text
    assert text.count("shape=") == 1


def test_an_ascii_terminal_still_gets_the_table(monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    monkeypatch.setattr(sys, "stdout", stream)
    show_report(every_kind(), Path("out"))
    assert b"1.04x slower" in stream.buffer.getvalue()


def test_a_long_sweep_shows_its_pattern_and_only_its_worst_row(shown):
    text = shown(retiled(), 200)
    assert "slower for tokens up to 512" in text and "109 more are listed" in text
    assert text.count("gemm.Grouped tokens=") == 1


def test_a_run_that_ended_early_lists_only_the_undecided_cases_that_look_worse(shown):
    undecided = [timed(f"a.Open{n}", "inconclusive", 1.01) for n in range(20)]
    cases = [*undecided, timed("a.Doubled", "inconclusive", 2.0)]
    text = shown(comparison(*cases, error="The run was interrupted."))
    assert "a.Doubled" in text and "a.Open" not in text and "(20): listed in report" in text
    assert shown(comparison(*cases)).count("a.Open") == 20
