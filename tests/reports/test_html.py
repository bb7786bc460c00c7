import pytest

from kernelwatch_reports.comparison import Failure, Side
from kernelwatch_reports.render.html import render_html
from support.comparisons import comparison, every_kind, many, timed


@pytest.fixture
def visit(page, tmp_path):
    def open_report(document):
        path = tmp_path / "report.html"
        path.write_text(render_html(document), encoding="utf-8")
        page.goto(path.as_uri())
        return page

    return open_report


def test_opening_a_case_draws_every_sample_of_every_process(visit):
    case = visit(every_kind()).locator(".case.slower").first
    case.locator("summary").click()
    case.locator("svg").wait_for()
    heights = {
        side: case.locator(f"g.{side} circle").evaluate_all("c => c.map(d => d.cy.baseVal.value)")
        for side in ("base", "head")
    }
    assert len(heights["base"]) == len(heights["head"]) == 8 * 9
    assert max(heights["head"]) < min(heights["base"])  # slower is higher up
    assert "head, 8 processes" in case.locator("svg").text_content()
    assert case.locator("tr.differs th").all_inner_texts() == ["spills", "registers"]


def test_identical_samples_and_a_stray_one_are_drawn(visit):
    base, head = Side(samples=[[1.0] * 9]), Side(samples=[[2.0] * 8 + [500.0]])
    page = visit(comparison(timed("a", "slower", 2.0, base=base, head=head)))
    assert page.locator("circle").count() == 18
    assert "drawn at its edge: 1." in page.locator("figure").inner_text()
    page = visit(comparison(timed("a", "slower", 2.0, base=base, head=base)))
    assert page.locator("circle").count() == 18


def test_worse_is_plotted_right_of_the_threshold_and_inside_its_interval(visit):
    rate = timed("rate", "slower", 0.95, higher_is_better=True)
    page = visit(comparison(rate, timed("time", "faster", 0.95)))
    band, whisker, point = (
        page.locator(f".slower .{part}").bounding_box() for part in ("band", "whisker", "point")
    )
    assert band["x"] + band["width"] < whisker["x"]
    assert whisker["x"] < point["x"] + point["width"] / 2 < whisker["x"] + whisker["width"]
    assert page.locator(".faster .point").bounding_box()["x"] < band["x"]


def test_it_follows_the_systems_theme_until_switched(visit):
    page = visit(every_kind())

    def brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0])

    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    assert brightness() < 50
    page.click("#theme")
    assert brightness() > 200


def test_the_filter_finds_one_folded_case_among_thousands(visit):
    page = visit(many(2000, slower=3))
    wanted = page.locator(".case", has_text="((1234, 4096))")
    assert not wanted.is_visible()
    page.fill("#filter", "FAMILY34 (1234,")
    assert wanted.is_visible()
    assert page.locator(".case:not([hidden])").count() == 1
    assert page.inner_text("#unchanged .count") == "1 of 1,997"
    page.fill("#filter", "no such case")
    assert page.is_visible("#no-match")


def test_a_phone_needs_no_sideways_scrolling(visit, page):
    page.set_viewport_size({"width": 375, "height": 700})
    document = every_kind()
    document.cases.append(timed("x" * 200, "slower", 1.1))
    assert visit(document).evaluate("document.documentElement.scrollWidth") == 375


def test_foreign_text_stays_text(visit):
    text = '"></code></script><img src=x>{{ 1 + 1 }}'
    head = Side(samples=[[1.0]], failure=Failure(message=text, details=text))
    case = timed(text, "broken", 1.0, text, head=head, reproduce=text)
    case.unit = text
    page = visit(comparison(case, error=text, left_out=[text]))
    assert page.locator("img").count() == 0
    assert page.locator(".name code").inner_text() == case.label
