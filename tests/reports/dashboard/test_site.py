"""The dashboard in Chromium, from file://. The `page` fixture fails on any error or request."""

import numpy as np
import pytest

from kernelwatch.history.traces import Trace, TracedCase
from kernelwatch_reports.comparison import Failure, Work
from support.histories import GPU, Past, timing

expect = pytest.importorskip("playwright.sync_api").expect

MARKUP = "<img src=x onerror=alert(1)></script>"
CAST = "#/benchmark?name=casts.Cast.track_time"


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    """On two GPUs: a win at commit 10, a regression at 30, creep, and a failure from 38."""
    subjects = {10: "Use wider loads", 30: "Clamp the scales"}
    asv = {"show_commit_url": "https://example.org/commit/"}
    past = Past(tmp_path_factory.mktemp("site"), 40, subjects, asv=asv)
    random = np.random.default_rng(0)
    for hardware, speed in ((GPU, 1), ("NVIDIA H200", 0.5)):
        for number in range(40):
            results = [
                timing(
                    rows * 1e-6 * speed * (1.2 if number >= 30 and rows == 20 else 1),
                    params={"rows": str(rows), "kind": kind},
                    work=Work(bytes=rows * 1e6),
                    speedups={"bf16": 1.8, "vendor": 0.9},
                )
                for rows in (10, 20)
                for kind in ("'a'", "'b'")
            ]
            results.append(timing(1e-3 * (0.5 if number >= 10 else 1), "gemm.Gemm.track_time"))
            results.append(timing(1e-3 * 1.002**number, "layers.Decode.track_time"))
            results.append(timing(1.0, "layers.Prefill.track_time"))
            for result in results:
                result.value *= float(np.exp(random.uniform(-0.0004, 0.0004)))
            if number >= 38:
                results[-1].value, results[-1].failure = None, Failure(message="Out of memory")
            past.add(number, *results, hardware=hardware, driver="570" if number >= 30 else "550")
    past.url = past.publish()
    return past


def section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))


def plotted(page):
    """The points on the chart, one list a GPU."""
    page.wait_for_selector(".canvas .scatterlayer .point")
    points = "node => node.data.filter(t => t.mode === 'markers' && !t.yaxis).map(t => t.y)"
    return page.locator(".canvas").evaluate(points)


def test_the_overview_leads_with_what_is_wrong_and_loads_no_more_than_it_needs(page, past):
    files = []
    page.on("request", lambda request: files.append(request.url.split("/")[-1].split("?")[0]))
    page.goto(past.url)
    expect(page.locator("h1")).to_have_text("1 open regression, 1 case creeping, 1 case failing")
    for title, texts in {
        "Open regressions": ["Clamp the scales", "2 cases", "1.20x slower", "driver 550 → 570"],
        "Recent wins": ["Use wider loads", "2.00x faster"],
        "Failing": ["Out of memory", past.commits[38][:8]],
        "Creep": ["layers.Decode", "1.08x slower"],
        "Families": ["casts", "1.10x worse", "gemm", "2.00x better"],
        "Latest speedups": ["bf16", "1.80x", "vendor", "0.90x"],
    }.items():
        for text in texts:
            expect(section(page, title)).to_contain_text(text)
    assert sorted(files) == ["app.js", "index.html", "index.js", "style.css"]


def test_a_regression_leads_to_its_chart_with_the_commit_pinned(page, past):
    page.goto(past.url)
    section(page, "Open regressions").locator(".name a").first.click()
    tooltip = page.locator(".tooltip")
    expect(tooltip).to_contain_text("Clamp the scales")
    expect(tooltip.locator("a.hash")).to_have_attribute(
        "href", f"https://example.org/commit/{past.commits[30]}"
    )
    tooltip.get_by_text("Compare with the commit before").click()
    expect(page.get_by_role("button", name="4 worse")).to_be_visible()
    page.go_back()
    expect(tooltip).to_contain_text("24.0 µs")


def test_cases_are_searched_and_sorted_and_the_address_keeps_both(page, past):
    page.goto(past.url)
    page.wait_for_selector("h1")
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.keyboard.type("CAST h200")
    page.get_by_role("button", name="Latest").press("Enter")
    expect(page.get_by_role("button", name="Latest")).to_be_focused()
    page.reload()
    expect(page.locator("td.latest")).to_have_text(["12.0 µs", "12.0 µs", "5.00 µs", "5.00 µs"])
    expect(page.locator("tbody svg.spark")).to_have_count(4)


def test_the_chart_overlays_gpus_and_switches_between_metrics(page, past):
    page.goto(f"{past.url}{CAST}&case=10,+'a'")
    assert [points[0] for points in plotted(page)] == pytest.approx([10, 5], rel=0.01)
    page.get_by_role("button", name="Throughput").click()
    assert [points[0] for points in plotted(page)] == pytest.approx([1, 2], rel=0.01)
    expect(page.locator(".unit")).to_have_text("TB/s")
    page.get_by_role("button", name="Share of ceiling").click()
    page.get_by_label("H100").uncheck()
    page.reload()
    assert [points[0] for points in plotted(page)] == pytest.approx([100], rel=0.01)


def test_the_pointer_hovers_pins_and_zooms(page, past):
    page.goto(past.url + CAST)
    plotted(page)
    dots = page.locator(".canvas .scatterlayer .point")
    (x5, y), (x20, _) = (
        (b["x"] + 3, b["y"]) for b in (dots.nth(n).bounding_box() for n in (5, 20))
    )
    page.mouse.move(x5, y)
    expect(page.locator(".tooltip")).to_contain_text("Change 5")
    page.mouse.move(x5 - 6, y)
    page.mouse.down()
    page.mouse.move(x20 + 6, y, steps=4)
    page.mouse.up()
    expect(dots).to_have_count(2 * 16)
    assert f"from={past.commits[5][:12]}&to={past.commits[20][:12]}" in page.url
    page.mouse.click(x5, y)
    expect(page.locator(".tooltip.pinned")).to_be_visible()
    page.get_by_label("Show all commits").click()
    expect(dots).to_have_count(2 * 40)


def test_the_keyboard_moves_between_commits_and_zooms(page, past):
    page.goto(past.url + CAST)
    plotted(page)
    page.get_by_label("Show all commits").focus()
    for key in ("Tab", "ArrowLeft", "ArrowLeft", "ArrowLeft", "+"):
        page.keyboard.press(key)
    expect(page.locator(".tooltip")).to_contain_text("Change 37")
    assert len(plotted(page)[0]) == 21
    page.keyboard.press("Escape")
    expect(page.locator(".tooltip")).to_be_hidden()


def test_the_heat_map_spans_the_parameters_and_selects_a_case(page, past):
    page.goto(past.url + CAST)
    cells = page.locator(".heat").first.locator("td button")
    expect(cells).to_have_text(["10.0 µs", "10.0 µs", "24.0 µs", "24.0 µs"])
    page.get_by_role("button", name="Change", exact=True).click()
    expect(cells).to_have_text(["1.00x", "1.00x", "1.20x slower", "1.20x slower"])
    cells.nth(1).click()
    expect(page.locator(".picker select")).to_have_value("10, 'b'")


def test_any_two_commits_are_compared(page, past):
    page.goto(f"{past.url}#/compare")
    page.get_by_label("From").fill(past.commits[9][:7])
    page.keyboard.press("Enter")
    expect(page.locator(".choice button")).to_have_text(
        ["All", "6 worse", "2 newly failing", "2 better", "4 within noise"]
    )
    expect(page.locator(".notice").first).to_contain_text("driver 550 → 570")
    page.goto(f"{past.url}#/compare?a=nonsense")
    expect(page.locator("main")).to_contain_text("No commit with results")


def test_every_view_fits_a_phone(page, past):
    page.set_viewport_size({"width": 360, "height": 740})
    for view, landmark in (
        ("", ".halves"),
        ("#/cases", ".cases"),
        (CAST, ".point"),
        ("#/compare", ".compared"),
    ):
        page.goto(past.url + view)
        page.wait_for_selector(landmark)
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_theme_follows_the_system_until_it_is_switched(page, past):
    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0]) < 64

    page.emulate_media(color_scheme="dark")
    page.goto(past.url + CAST)
    plotted(page)
    ink = page.locator(".canvas").evaluate("node => node.layout.font.color")
    assert is_dark()
    page.get_by_label("Switch between light and dark").click()
    assert page.locator(".canvas").evaluate("node => node.layout.font.color") != ink
    page.reload()
    assert not is_dark()


def test_markup_stays_text_and_odd_values_do_no_harm(page, tmp_path):
    asv = {"project": MARKUP, "show_commit_url": "javascript:alert(1)//"}
    past = Past(tmp_path, 8, {4: MARKUP}, asv=asv)
    odd = [0.0, float("nan"), float("inf"), -1.0, 1e308, 5e-324, 0.0, 1.0]
    for number in range(8):
        fields = {"params": {MARKUP: MARKUP}, "unit": MARKUP, "speedups": {MARKUP: 2.0}}
        results = [timing(4.0 * (number >= 4), MARKUP, **fields), timing(odd[number], "odd")]
        results.append(timing(None, "never", skipped=MARKUP))
        past.add(number, *results, hardware=MARKUP)
    url = past.publish()

    page.goto(url)
    expect(page.locator(".commit h3").first).to_contain_text(MARKUP)
    page.locator(".name a", has_text=MARKUP).first.click()
    expect(page.locator(".tooltip")).to_contain_text(MARKUP)
    assert page.locator("img, a[href^=javascript]").count() == 0
    for view, title in (
        ("cases", "Cases"),
        ("compare", "Compare two commits"),
        ("benchmark?name=odd&scale=log", "odd"),
        ("benchmark?name=never", "never"),
        ("benchmark?name=gone", "No such benchmark"),
    ):
        page.goto(f"{url}#/{view}")
        expect(page.locator("h1")).to_have_text(title)
        text = page.locator("main").inner_text()
        assert "NaN" not in text and "undefined" not in text and page.locator("img").count() == 0


def test_a_culprit_without_results_of_its_own_is_shown_between_its_neighbours(page, tmp_path):
    past = Past(tmp_path, 36)
    for number in range(0, 36, 5):
        past.add(number, timing(2.0 if number >= 18 else 1.0))
    good, parent, commit, bad = (past.commits[n] for n in (15, 17, 18, 20))
    case = TracedCase(label=timing(1).label, outcome="confirmed", parent=parent, commit=commit)
    trace = Trace(format=1, hardware=GPU, good=good, bad=bad, measured_at=1, cases=[case])
    past.store.write("traces", GPU, bad, trace)
    url = past.publish()

    page.goto(url)
    expect(page.locator(".headline")).to_contain_text("over 8 commits")
    page.locator("a.compare").click()
    expect(page.locator("td.overall")).to_have_text("2.00x slower")
    page.go_back()
    page.locator(".name a").click()
    expect(page.locator(".tooltip")).to_contain_text("2.00x slower")
    plotted(page)
    assert page.locator(".canvas").evaluate("node => node.layout.annotations[0].y") == 2
    page.get_by_text("Compare with the commit before").click()
    expect(page.locator("td.overall")).to_have_text("2.00x slower")
    page.goto(f"{url}#/compare?b={commit}")
    expect(page.locator(".notice").last).to_contain_text(f"{bad[:8]}, 2 commits later")


def test_the_labels_of_steps_at_either_end_stay_on_the_chart(page, tmp_path):
    past = Past(tmp_path, 100)
    for number in range(100):
        past.add(number, timing(1.0 if 3 <= number < 97 else 3.0))
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(past.publish() + CAST)
    labels = page.locator(".annotation-text")
    expect(labels).to_have_text(["▼ 3.00x faster", "▲ 3.00x slower"])
    chart = page.locator(".canvas").bounding_box()
    for box in (label.bounding_box() for label in labels.all()):
        assert chart["x"] <= box["x"] <= chart["x"] + chart["width"] - box["width"]


def test_a_benchmark_that_gains_parameters_keeps_each_of_its_cases_within_reach(page, tmp_path):
    past = Past(tmp_path, 3)
    past.add(0, timing(1.0, params={"n": "1"}))
    past.add(1, timing(2.0))
    past.add(2, *(timing(3.0, params={"n": "1", "m": m}) for m in "12"))
    page.goto(f"{past.publish()}#/cases")
    page.get_by_role("link", name="casts.Cast", exact=True).click()
    expect(page.locator(".now")).to_contain_text("was 2.00 s")
    page.locator(".picker select").select_option("1, 2")
    expect(page.locator(".heat td button")).to_have_text(["3.00 s", "3.00 s"])
