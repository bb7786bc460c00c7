"""A case's metrics in the history and on the dashboard."""

import numpy as np
import pytest

from kernelwatch.history.detection.exact import analyse_exact
from support.histories import Past, timing

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    """Only commits 0, 5 and 12 reach the case. The last of them adds a sync, but no GPU work.

    Commit 8 adds a little memory, and doubles the launch time, which does not block.
    """
    past = Past(tmp_path_factory.mktemp("metrics"), 20, {12: "Check the scale"})
    for number in range(20):
        metrics = {"launch_time": 2e-5 * (1 + (number >= 8)), "of_a_later_release": number}
        if number in (0, 5, 12):
            metrics |= {"syncs": int(number == 12), "leak": 0, "eager_time": 1e-3}
        memory = 2**20 + 4096 * (number >= 8)
        past.add(number, timing(1e-3, metrics=metrics, peak_memory=memory, fingerprint="1"))
    return past


def test_a_metric_that_is_seldom_taken_steps_at_the_commit_that_reached_it(past):
    history = past.history()
    steps = {
        history.series[change.series].metric.name: (change.since, change.position, change.open)
        for change in history.changes
    }
    assert steps == {"syncs": (11, 12, True), "launch_time": (7, 8, False)}


@pytest.mark.parametrize(("eager", "stepped"), [(2.1e-3, [None]), (9e-3, [None, "eager_time"])])
def test_a_time_that_only_follows_the_cases_own_is_no_second_step(tmp_path, eager, stepped):
    past = Past(tmp_path, 12)
    for number in range(12):
        own, loop = (2e-3, eager) if number >= 6 else (1e-3, 1.1e-3)
        past.add(number, timing(own, metrics={"eager_time": loop}))
    history = past.history()
    metrics = [history.series[change.series].metric for change in history.changes]
    assert [metric and metric.name for metric in metrics] == stepped


def test_a_metrics_regression_leads_to_its_own_chart(page, past):
    page.goto(url := past.publish())
    expect(page.locator("h1")).to_have_text("1 open regression")
    card = page.locator("article.commit")
    for text in ("Check the scale", "syncs", "0 → 1"):
        expect(card).to_contain_text(text)
    expect(page.locator(".trend .change")).to_have_text("1.00x")
    card.locator(".name a").click()
    expect(page.get_by_role("button", name="Syncs")).to_have_attribute("aria-pressed", "true")
    expect(page.locator(".annotation-text")).to_have_text("▲ worse")
    page.get_by_role("button", name="Launch time").click()
    expect(page.locator(".now")).to_have_text("40.0 µs")
    page.goto(f"{url}#/cases?show=trouble")
    expect(page.locator("td.status")).to_have_text("syncs")
    page.goto(f"{url}#/compare?a={past.commits[3]}")
    expect(page.locator("td.overall")).to_have_text(["worse", "2.00x slower", "1.00x"])


@pytest.mark.parametrize(
    ("values", "steps"),
    [
        ([0, 0, np.nan, 8], [(3, True)]),
        ([8, 20, 8, 8], []),
        ([8, 20, 20, 8], [(1, False), (3, False)]),
        ([8, 20, 40, 40, 20, 20], [(1, True), (2, False), (4, False)]),
        ([1, 3, 3], []),  # too small an amount
        ([100, 120, 120], []),  # too small a share
        ([np.nan], []),
    ],
)
def test_an_exact_figure_steps_where_it_passes_both_limits(values, steps):
    found = analyse_exact(np.array(values, float), threshold=0.5, least=4).steps
    assert [(step.index, step.open) for step in found] == steps
