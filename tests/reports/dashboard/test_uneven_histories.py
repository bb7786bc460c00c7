"""Histories with skipped commits, partial runs and failures, and the pages' controls."""

from itertools import combinations

import pytest

from kernelwatch.history.traces import Trace, TracedCase
from kernelwatch_reports.comparison import Failure, Work
from support.histories import GPU, Past, timing

expect = pytest.importorskip("playwright.sync_api").expect

OTHER = "NVIDIA H200"
CAST = "#/benchmark?name=casts.Cast.track_time"
GEMM = "#/benchmark?name=gemm.Gemm.track_time"


def gemms():
    """One at 90% of the bandwidth ceiling, and two at 30% and 60% of the arithmetic one."""
    works = {"1": Work(bytes=1.8e9), "64": Work(flops=3e11), "512": Work(flops=6e11)}
    speedups = {"1": 2.0, "64": 0.7, "512": 3.0}
    return [
        timing(
            1e-3, "gemm.Gemm.track_time", params={"m": m}, work=w, speedups={"peer": speedups[m]}
        )
        for m, w in works.items()
    ]


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    """Commit 10 doubles a cast's time. The H200 skipped it, and no GPU measured commit 4.

    On the H100 a case fails from commit 17, and the last run was of the cast alone.
    """
    past = Past(tmp_path_factory.mktemp("uneven"), 20, {10: "The culprit"})
    past.git("tag", "--annotate", "v1", "-m", "A release", past.commits[4])
    for number in sorted(set(range(20)) - {4}):
        cast = timing(2.0 if number >= 10 else 1.0)
        if number != 10:
            past.add(number, cast, hardware=OTHER)
        if number == 19:
            past.add(number, cast, selection=["Cast"])
            continue
        load = timing(5.0, "io.time_load", speedups={"peer": 9.0}, work=Work(bytes=1e9))
        if number >= 17:
            load = timing(None, "io.time_load", failure=Failure(message="No such file"))
        score = timing(30.0 if number < 10 else 20.0, "io.track_snr", unit="dB")
        score.higher_is_better = True
        past.add(number, cast, load, score, *gemms(), flops={"bf16": 1e15})
    past.url = past.publish()
    return past


def row(page, text):
    return page.locator("tbody tr", has_text=text)


def test_a_regression_that_one_gpu_saw_late_counts_once_at_its_culprit(page, past):
    page.goto(past.url)
    expect(page.locator("h1")).to_have_text("1 open regression, 1 case failing")
    card = page.locator("article.commit")
    expect(card.locator("h3")).to_contain_text("The culprit")
    expect(card.locator(".change")).to_have_text(["2.00x slower", "2.00x slower", "1.50x worse"])
    card.locator("a.compare").click()
    expect(row(page, "casts.Cast").locator("td.overall")).to_have_text(["2.00x slower"] * 2)
    asked, used = past.commits[10][:8], past.commits[11][:8]
    expect(page.locator(".notice")).to_have_text(
        f"{OTHER}: {asked} was not measured, so {used}, 1 commit later, stands in"
    )


def test_a_tag_on_an_unmeasured_commit_is_compared_by_its_neighbour(page, past):
    page.goto(f"{past.url}#/compare?a=v1&b={past.commits[12]}")
    expect(page.locator(".notice").first).to_contain_text(
        f"{past.commits[3][:8]}, 1 commit earlier"
    )
    expect(page.get_by_role("button", name="3 worse")).to_be_visible()


@pytest.mark.parametrize("count", [2, 12])
def test_a_newest_commit_that_is_twice_as_slow_awaits_confirming(page, tmp_path, count):
    past = Past(tmp_path, count)
    for number in range(count):
        past.add(number, timing(2.0 if number == count - 1 else 1.0))
    page.goto(url := past.publish())
    expect(page.locator(".headline.doubt h1")).to_have_text("1 regression awaiting confirmation")
    expect(page.locator(".trend .change")).to_have_text("2.00x worse")
    page.goto(f"{url}#/cases?show=trouble")
    expect(page.locator("td.status")).to_have_text("awaits confirming")
    expect(page.locator("td.overall")).to_have_text("2.00x slower")


def test_a_newest_commit_still_shows_its_size_once_it_is_confirmed(page, tmp_path):
    past = Past(tmp_path, 12)
    for number in range(12):
        moved = timing(2.0 if number == 11 else 1.0, params={"n": "1"})
        past.add(number, moved, timing(1.0, params={"n": "2"}))
    good, bad = past.commits[-2:]
    case = TracedCase(label=moved.label, outcome="confirmed", parent=good, commit=bad)
    trace = Trace(format=1, hardware=GPU, good=good, bad=bad, measured_at=1, cases=[case])
    past.store.write("traces", GPU, bad, trace)
    page.goto(url := past.publish())
    expect(page.locator("h1")).to_have_text("1 open regression")
    expect(page.locator(".trend .change")).to_have_text("1.41x worse")
    page.goto(f"{url}#/cases")
    expect(page.locator("td.overall")).to_have_text(["2.00x slower", "1.00x"])
    page.goto(f"{url}{CAST}&heat=change")
    expect(page.locator(".heat td button")).to_have_text(["2.00x slower", "1.00x"])


def test_a_partial_run_keeps_the_ceilings_and_old_values_say_that_they_are_old(page, past):
    page.goto(f"{past.url}#/cases")
    expect(row(page, "Gemm m=512").locator("td.share")).to_have_text("60%")
    expect(row(page, "Gemm m=512").locator("td.latest small")).to_contain_text(past.commits[18][:8])
    failing = row(page, "time_load")
    expect(failing.locator("td.latest")).to_have_text(f"failedwas 5.00 s at {past.commits[16][:8]}")
    expect(failing.locator("td.rate, td.speedup, td.overall")).to_have_text(["", "", "–"])
    page.goto(past.url + GEMM)
    expect(page.locator(".heat td small")).to_have_text([f"at {past.commits[18][:8]}"] * 3)


def test_rates_of_two_units_are_shaded_by_their_share_and_sorted_by_their_value(page, past):
    page.goto(f"{past.url}{GEMM}&metric=throughput")
    cells = page.locator(".heat td button")
    expect(cells).to_contain_text(["1.80 TB/s", "300 TFLOP/s", "600 TFLOP/s"])
    heat = "cells => cells.map(cell => parseFloat(cell.style.getPropertyValue('--heat')))"
    memory, slow, fast = cells.evaluate_all(heat)
    assert memory > fast > slow
    page.goto(f"{past.url}#/cases?q=gemm")
    page.get_by_role("button", name="Throughput").click()
    expect(page.locator("td.rate")).to_have_text(["600 TFLOP/s", "300 TFLOP/s", "1.80 TB/s"])


def test_a_case_that_loses_to_a_peer_does_not_hide_behind_the_mean(page, past):
    page.goto(past.url)
    expect(page.locator(".speedups li.doubt .change")).to_have_text("1.61x")
    expect(page.locator(".speedups")).to_have_count(1)  # not the failing case's old 9x
    page.get_by_text("1 case behind").click()
    expect(page.locator("td.speedup")).to_have_text("0.70xover peer")


def test_the_first_click_on_swap_works_keeps_the_search_and_drops_an_empty_filter(page, past):
    page.goto(f"{past.url}#/compare?a={past.commits[9]}&b={past.commits[12]}&show=worse&q=h200")
    page.get_by_label("From").fill(past.commits[8][:8])
    page.get_by_label("Swap the commits").click()
    expect(page.get_by_label("To", exact=True)).to_have_value(past.commits[8][:8])
    expect(page.locator("td.overall")).to_have_text(["2.00x faster"])
    expect(page.get_by_role("searchbox")).to_have_value("h200")
    expect(page.get_by_role("button", name="All")).to_have_attribute("aria-pressed", "true")


def test_the_list_of_cases_fits_a_tablet(page, past):
    page.set_viewport_size({"width": 780, "height": 900})
    page.goto(f"{past.url}#/cases")
    page.wait_for_selector(".cases")
    assert page.evaluate("document.documentElement.scrollWidth") == 780


def test_back_returns_to_the_same_row_of_a_long_list(page, tmp_path):
    past = Past(tmp_path, 1)
    past.add(0, *(timing(1.0, params={"n": str(n)}) for n in range(200)))
    page.goto(f"{past.publish()}#/cases")
    page.get_by_text("Show more").click()
    link = page.get_by_role("link", name="n=170")
    link.click()
    page.wait_for_selector(".stage")
    page.wait_for_function("() => scrollY === 0")  # the chart appears before the view is whole
    page.go_back()
    expect(link).to_be_in_viewport()


def span(page):
    page.wait_for_selector(".canvas .point")
    return [round(end) for end in page.locator(".canvas").evaluate("n => n.layout.xaxis.range")]


def test_a_tap_pins_a_commit_and_keeps_the_zoom(touch_page, past):
    page = touch_page
    page.goto(past.url + CAST)
    whole = span(page)
    page.get_by_label("Zoom in").tap()
    zoomed = span(page)
    assert whole[0] + 3 < zoomed[0] < zoomed[1] < whole[1] - 3  # around the middle
    for x in (120, 200):
        page.locator(".stage").tap(position={"x": x, "y": 100})
    expect(page.locator(".tooltip.pinned")).to_be_visible()
    page.wait_for_timeout(400)  # for the mouse events that a browser adds to a tap
    assert span(page) == zoomed


def test_a_click_gives_the_chart_the_keys_and_a_double_click_shows_all(page, past):
    page.goto(past.url + CAST)
    whole = span(page)
    box = page.locator(".stage").bounding_box()
    middle = box["x"] + box["width"] / 2, box["y"] + 150
    page.mouse.click(*middle)
    page.keyboard.press("+")
    assert span(page) != whole
    page.mouse.dblclick(*middle)
    assert span(page) == whole


def test_the_page_shows_while_the_chart_library_loads_and_says_so(page, past):
    held = []
    page.route("**/plotly.js*", held.append)
    page.goto(past.url + GEMM, wait_until="commit")
    expect(page.get_by_text("Loading the chart")).to_be_visible()
    expect(page.locator(".heat td button")).to_have_count(3)
    held[0].continue_()
    page.wait_for_selector(".canvas .point")
    expect(page.get_by_text("Loading the chart")).to_be_hidden()


def test_the_labels_of_close_steps_do_not_overprint(touch_page, tmp_path):
    past = Past(tmp_path, 60)
    for hardware, scale in ((GPU, 1.0), (OTHER, 1.02)):
        for number in range(60):
            level = 1.1 ** min(max(number // 5 - 3, 0), 4) * (3 if number < 8 else 1)
            past.add(number, timing(scale * level), hardware=hardware)
    touch_page.goto(past.publish() + CAST)
    touch_page.wait_for_selector(".annotation-text")
    boxes = [label.bounding_box() for label in touch_page.locator(".annotation-text").all()]
    assert len(boxes) >= 4
    for one, other in combinations(boxes, 2):
        assert any(
            one[start] + one[size] <= other[start] or other[start] + other[size] <= one[start]
            for start, size in (("x", "width"), ("y", "height"))
        )
