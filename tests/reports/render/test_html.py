import pytest

from kernelwatch_reports.comparison import Failure, LaunchedKernel, Side
from kernelwatch_reports.render.html import render_html
from support.comparisons import (
    comparison,
    every_kind,
    many,
    retiled,
    several_harms,
    stored,
    sweep,
    timed,
)


def unfused():
    return stored("unfused-layer")


def open_report(page, folder, document):
    path = folder / f"report-{len(list(folder.iterdir()))}.html"
    path.write_text(render_html(document), encoding="utf-8")
    page.goto(path.as_uri())
    return page


@pytest.fixture
def visit(page, tmp_path):
    return lambda document: open_report(page, tmp_path, document)


def test_opening_a_case_draws_every_sample_of_every_process(visit):
    case = visit(every_kind()).locator(".case.slower").first
    case.locator("> summary").click()
    case.locator("svg").wait_for()
    heights = {
        side: case.locator(f"g.{side} circle").evaluate_all("c => c.map(d => d.cy.baseVal.value)")
        for side in ("base", "head")
    }
    assert len(heights["base"]) == len(heights["head"]) == 8 * 9
    assert max(heights["head"]) < min(heights["base"])  # slower is higher up
    assert "head, 8 processes" in case.locator("svg").text_content()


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
    page.reload()
    assert brightness() > 200


def test_the_filter_finds_one_folded_case_among_thousands(visit):
    page = visit(many(2000, slower=3))
    wanted = page.locator(".case", has_text="(1234, 4096)")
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


@pytest.mark.parametrize("document", [every_kind, retiled, unfused])
def test_on_a_small_phone_the_worst_case_is_in_the_first_screen(visit, page, document):
    page.set_viewport_size({"width": 375, "height": 553})
    box = visit(document()).locator(".lead p").first.bounding_box()
    assert box["y"] + box["height"] < 553
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def shown(page):
    return page.locator(".case:not([hidden]) .name > code").all_text_contents()


def small_sweep():
    cases = sweep(lambda rows, cols: 1.5 if rows == 2 else 1.0, "a", rows=[20, 2], cols=[2, 128])
    return comparison(*cases, timed("fp8", "wrong", 1.0))


def test_the_filter_sees_verdicts_parameters_and_whole_numbers(visit):
    page = visit(small_sweep())
    slower = ["a rows=2, cols=2", "a rows=2, cols=128"]
    for query, names in {
        "wrong": ["fp8 shape=(4096, 4096)"],
        "slower": slower,
        "rows 2": slower,
        "rows = 2, cols=128": slower[1:],
        "2": [*slower, "a rows=20, cols=2"],
        "8": [],
        "shape 4096": ["fp8 shape=(4096, 4096)"],
        "a.track_time(20, 128)": ["a rows=20, cols=128"],
        "[(": [],
    }.items():
        page.fill("#filter", query)
        assert (query, shown(page)) == (query, names)
    page.fill("#filter", "cols 128")
    assert page.locator("nav a:visible").all_inner_texts() == ["1 worse", "1 unchanged"]


def test_a_reload_and_back_keep_the_filter_the_order_and_the_open_case(visit):
    page = visit(small_sweep())
    page.fill("#filter", "cols 128")
    page.select_option("#sort", "name")
    page.click(".case.unchanged:visible > summary")
    for leave_and_return in (page.reload, lambda: (page.goto("about:blank"), page.go_back())):
        leave_and_return()
        assert shown(page) == ["a rows=2, cols=128", "a rows=20, cols=128"]
        assert (page.input_value("#filter"), page.input_value("#sort")) == ("cols 128", "name")
        assert page.locator(".case.unchanged[open] .facts").is_visible()


def test_a_cases_address_opens_it_in_another_report(visit):
    document = many(300, slower=3)
    address = visit(document).locator(".case").nth(250).get_attribute("id")
    page = visit(comparison(*document.cases[::-1]))
    page.goto(f"{page.url}#{address}")
    box = page.locator(f"[id='{address}'][open]").bounding_box()
    assert 0 <= box["y"] < 900


def test_cases_sort_by_change_name_and_time(visit):
    sizes = {"b": (1.5, 1e-6), "c": (1.1, 9e-6), "a": (1.3, 2e-6)}
    page = visit(comparison(*(timed(k, "slower", r, seconds=s) for k, (r, s) in sizes.items())))
    for order, names in {"best": "cab", "longest": "cab", "name": "bca", "worst": "bac"}.items():
        page.select_option("#sort", order)
        assert "".join(name[0] for name in shown(page)) == names


def kinds(page):
    return [name.partition("=")[2] for name in shown(page)]


def test_the_heat_map_the_chips_and_the_sorts_share_one_notion_of_harm(visit):
    page = visit(several_harms())
    assert [" ".join(text.split()) for text in page.locator(".heat a").all_text_contents()] == [
        "racy wrong",
        "retiled 2.06x slower",
        "copied 1.27x slower",
        "synced syncs worse",
        "queried launch time 10.7x slower",
        "wrapped launch time 1.29x slower",
        "same identical",
    ]
    chips = ["4 worse", "1 output differs", "4 worse in other metrics", "1 unchanged"]
    assert page.locator("nav a").all_inner_texts() == chips
    page.select_option("#sort", "best")
    assert kinds(page) == ["synced", "copied", "retiled", "racy", "wrapped", "queried", "same"]
    page.select_option("#sort", "worst")
    page.click("nav a[href='#metric']")
    assert kinds(page) == ["retiled", "synced", "queried", "wrapped"]


def test_the_filter_finds_the_words_that_the_page_shows_and_no_others(visit):
    page = visit(several_harms())
    for query, names in {
        "identical": ["same"],
        "unchanged": ["same"],
        "ROWS 8": ["retiled"],
        "different outputs": ["copied"],
        "launch time": ["queried", "wrapped"],
        "launch time 10.7x": ["queried"],
        "ops.py:12": ["synced"],
        "track": [],
    }.items():
        page.fill("#filter", query)
        assert (query, kinds(page)) == (query, names)


def test_the_open_case_stays_in_view_and_the_folds_stay_as_they_were(visit, page):
    page.set_viewport_size({"width": 375, "height": 553})
    visit(many(150, slower=100))
    case = page.locator("#unchanged .case").nth(40)

    def is_in_view():
        page.wait_for_timeout(100)  # for the browser's own restoring of the position
        return case.locator(".facts").is_visible() and -1 <= case.bounding_box()["y"] < 553

    page.fill("#filter", case.locator(".name code").text_content())
    case.locator("> summary").click()
    page.fill("#filter", "")
    assert is_in_view()
    page.click("#families > summary")
    case.scroll_into_view_if_needed()
    for leave_and_return in (page.reload, lambda: (page.goto("about:blank"), page.go_back())):
        leave_and_return()
        assert is_in_view() and page.is_visible("#families table")
    assert not page.is_visible("#no-case")
    page.evaluate("location.hash = 'case=0123'")
    page.wait_for_selector("#no-case")


def test_it_says_why_torchs_kernels_have_no_diff_and_that_a_strict_doubt_blocks():
    assert "have no diff" in render_html(unfused())
    assert "have no diff" not in render_html(stored("spill"))
    undecided = timed("a", "inconclusive", 1.02)
    for strict, said in ((True, ">blocks"), (False, ">does not block")):
        assert said in render_html(comparison(undecided, strict=strict))


def test_the_keyboard_reaches_the_copy_button_and_it_copies(visit):
    page = visit(unfused())
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.locator(".kernels summary").last.focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.get_by_text("Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == unfused().cases[0].reproduce


def test_a_kernels_signature_is_one_click_away(visit):
    row = visit(unfused()).locator(".kernels tr", has_text="aten::div")
    assert not row.get_by_text("DivFunctor").is_visible()
    row.locator("summary").click()
    assert row.get_by_text("DivFunctor").is_visible()


def test_a_tap_on_the_heat_map_opens_that_case_and_back_returns(touch_page, tmp_path):
    page = open_report(touch_page, tmp_path, retiled())
    assert [page.locator(f".heat a.{v}").count() for v in ("slower", "faster")] == [110, 100]
    page.tap(".heat a[title^='tokens=724, hidden=2048:']")
    case = page.locator(".case[open]", has_text="tokens=724, hidden=2048")
    assert 0 <= round(case.bounding_box()["y"]) < 553
    page.go_back()
    page.wait_for_function("scrollY < 300")


def test_a_curve_rises_with_the_speedup_and_runs_in_the_order_of_size(visit):
    page = visit(
        comparison(*sweep({64: 1.0, 8: 1.3, 4096: 0.8, 512: 0.9}.get, n=[64, 8, 4096, 512]))
    )
    boxes = [point.bounding_box() for point in page.locator(".curves circle").all()]
    assert [box["x"] for box in boxes] == sorted(box["x"] for box in boxes)
    assert [box["y"] for box in boxes] == sorted((box["y"] for box in boxes), reverse=True)
    same = page.locator(".curves .same").bounding_box()["y"]
    assert boxes[1]["y"] < same < boxes[1]["y"] + boxes[1]["height"]


def with_diff(name, ratio, diffs):
    before = LaunchedKernel(name="k", code_hash="1", instructions={"LDG.E.128": 1})
    after = LaunchedKernel(name="k", code_hash="2", instructions={"LDG.E": 4}, code_diffs=diffs)
    return timed(name, "slower", ratio, base=Side(kernels=[before]), head=Side(kernels=[after]))


def test_the_worst_case_shows_a_diff_that_another_holds_and_the_other_links_to_it(visit):
    diffs = {"SASS": "@@ cast.py:7\n-LDG.E.128 R, [R.64]\n+LDG.E R, [R.64]   ×4"}
    page = visit(comparison(with_diff("holder", 1.1, diffs), with_diff("worst", 2.0, {})))
    worst, holder = page.locator(".case").all()
    assert worst.locator(".diffs .deleted").all_text_contents() == [
        "    1 → 0     LDG.E.128",
        "-LDG.E.128 R, [R.64]",
    ]
    assert holder.locator(".diffs").count() == 0
    assert holder.locator("a").first.get_attribute("href") == f"#{worst.get_attribute('id')}"


def test_a_forks_endless_diff_is_cut():
    page = render_html(comparison(with_diff("a", 1.1, {"SASS": "+\n-\n" * 10**6})))
    assert len(page) < 3 * 2**20 and "The rest is left out" in page


def test_foreign_text_stays_text(visit):
    text = """'"></code></script><img src=x>`<img src=x>`{{ 1 + 1 }}"""
    case = with_diff(text, 1.1, {text: text})
    case.head.failure, case.reproduce = Failure(message=text, details=text), text
    case.head.kernels.append(LaunchedKernel(name=text, operator=text))
    case.unit, case.params = text, {text: text}
    swept = sweep(lambda *_: 1.2, text, **{text: [text, 1], "n": [1, 2, 4]})
    page = visit(comparison(case, *swept, error=text, left_out=[text]))
    assert page.locator("img").count() == 0
    assert f"{text} {text}={text}" in shown(page)
