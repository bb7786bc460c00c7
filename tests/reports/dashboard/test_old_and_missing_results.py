"""What the pages say of a GPU that stopped, of runs without baselines, and of edited work."""

import pytest

from kernelwatch_reports.comparison import Failure, Work
from support.histories import Past, timing

expect = pytest.importorskip("playwright.sync_api").expect

OLD, OTHER = "NVIDIA A100", "NVIDIA H200"
CAST = "#/benchmark?name=casts.Cast.track_time"
BROKEN = timing(None, "io.time_load", failure=Failure(message="No such file"))


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    """The A100 stops at commit 11, in the midst of a regression and a failure that were mended.

    Commit 20 makes the casts faster, and the H200 skips it. Commit 24 doubles a norm's work, and
    the last run has no baselines.
    """
    past = Past(tmp_path_factory.mktemp("old"), 30)
    for number in range(30):
        time = 2.0 if 6 <= number < 14 else 0.5 if number >= 20 else 1.0
        speedups = {"vendor": 0.98} if number < 29 else {}
        casts = [
            timing(time * n, params={"n": str(n)}, speedups=speedups, work=Work(bytes=n * 5e11))
            for n in (1, 2)
        ]
        size = 1 + (number >= 24)
        norm = timing(1 / size, "norm.time_rms", work=Work(bytes=1e9 / size), version=str(size))
        ours, peer = timing(time, "b.py::ours"), timing(1.0, "b.py::torch", peer=True)
        past.add(number, *casts, norm, ours, peer, *[BROKEN] * (8 <= number < 12))
        if number < 12:
            past.add(number, *casts, *[BROKEN] * (number >= 8), hardware=OLD)
        if number != 20:
            past.add(number, *casts, hardware=OTHER)
    past.url = past.publish()
    return past


def test_a_gpu_that_stopped_reporting_leaves_the_headline_and_has_no_latest_value(page, past):
    page.goto(past.url)
    expect(page.locator(".headline.doubt h1")).to_have_text(
        "No open regressions on the hardware that still reports"
    )
    expect(page.locator(".notice")).to_contain_text(f"{OLD} has not reported for 18 commits")
    unknown = page.locator("section", has_text="Unknown now")
    expect(unknown).to_contain_text("2.00x slower")
    expect(unknown).to_contain_text("No such file")
    page.goto(f"{past.url}#/cases?q=a100 n=1")
    expect(page.locator("td.latest")).to_have_text(f"unknownwas 2.00 s at {past.commits[11][:8]}")
    page.get_by_role("button", name="Needs a look").click()
    expect(page.get_by_text("No case matches")).to_be_visible()


def test_speedups_outlive_a_run_without_baselines_and_a_familys_trend_has_no_peers(page, past):
    page.goto(past.url)
    expect(page.locator(".family", has_text="b.py").locator(".change")).to_have_text("2.00x better")
    age = f"as of {past.commits[28][:8]}"
    expect(page.locator(".speedups")).to_contain_text(age)
    page.get_by_text("2 cases behind").click()
    expect(page.get_by_role("button", name="0.98x or less")).to_be_visible()
    expect(page.locator("td.speedup")).to_have_text([f"0.98xover vendor{age}"] * 4)


def test_a_pin_covers_nothing_can_be_closed_and_does_not_count_out_of_sight(page, past):
    page.goto(f"{past.url}{CAST}&at={past.commits[3]}")
    page.wait_for_selector(".canvas .point")
    assert "case=1" in page.url
    chart, tooltip = page.locator(".stage").bounding_box(), page.locator(".tooltip")
    assert tooltip.bounding_box()["y"] >= chart["y"] + chart["height"]
    page.get_by_label("Unpin", exact=True).click()
    expect(tooltip).to_be_hidden()
    page.goto(f"{past.url}{CAST}&at={past.commits[3]}&from={past.commits[22]}&hide=NVIDIA-A100")
    expect(page.locator(".heat td button")).to_have_text(["500 ms", "1.00 s"] * 2)
    page.locator(".stage").hover()
    expect(tooltip).to_contain_text("Click to pin")
    for gpu in ("H100", "H200"):
        page.get_by_role("checkbox", name=gpu).uncheck()
    expect(page.get_by_text("Tick a GPU")).to_be_visible()
    expect(page.get_by_text("No steps")).to_be_hidden()


def test_the_tooltip_the_heat_map_and_the_labels_give_one_figure(page, past):
    cells = page.locator(".heat td button")
    for start, at in ((19, 20), (16, 21)):
        span = f"from={past.commits[start]}&at={past.commits[at]}"
        page.goto(f"{past.url}{CAST}&heat=change&hide=NVIDIA-A100&{span}")
        expect(cells).to_contain_text(["2.00x faster"] * 4)
    page.goto(f"{past.url}{CAST}&at={past.commits[20]}")
    expect(page.locator(".tooltip .change")).to_have_text(["2.00x faster"] * 2)
    expect(page.locator(".tooltip")).to_contain_text("placed by H100")
    page.goto(f"{past.url}#/benchmark?name=norm.time_rms&at={past.commits[24]}")
    expect(page.locator(".annotation-text")).to_have_text("▼ 2.00x faster")
    page.get_by_role("button", name="Throughput").click()
    expect(page.locator(".annotation-text")).to_have_count(0)
    expect(page.locator(".tooltip .change")).to_have_text("1.00x")


def test_a_phone_shows_every_figure_and_a_swipe_pans(touch_page, past):
    page = touch_page
    page.goto(f"{past.url}#/cases?q=h100 n=1")
    for column in ("rate", "share", "speedup", "noise"):
        expect(page.locator(f"td.{column}")).to_be_visible()
    page.goto(f"{past.url}{CAST}&from={past.commits[10]}&to={past.commits[20]}")
    page.wait_for_selector(".canvas .point")
    expect(page.locator(".key")).to_contain_text("swipe to pan")
    y = page.locator(".stage").bounding_box()["y"] + 60
    session = page.context.new_cdp_session(page)
    for kind, xs in (("Start", [300]), ("Move", [250]), ("Move", [160]), ("End", [])):
        points = [{"x": x, "y": y} for x in xs]
        session.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    page.wait_for_url(f"**from={past.commits[15][:12]}&to={past.commits[25][:12]}**")
    page.get_by_label("Earlier commits").click()  # a tap so soon would only stop the swipe's fling
    assert f"from={past.commits[10][:12]}" in page.url


def test_compare_counts_what_the_search_and_the_gpu_leave_and_keeps_lasting_failures(page, past):
    page.goto(f"{past.url}#/compare?a={past.commits[8]}&b={past.commits[11]}")
    counts = page.locator(".choice button")
    expect(counts).to_have_text(["All", "2 failing at both", "9 within noise"])
    page.get_by_label("All hardware").select_option(OLD)
    expect(counts).to_have_text(["All", "1 failing at both", "2 within noise"])
    page.get_by_role("searchbox").fill("n=2")
    page.reload()
    expect(counts).to_have_text(["All", "1 within noise"])
