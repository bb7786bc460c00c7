"""Chromium for tests. Import `browser` beside `page` or `touch_page`."""

import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    # The whole browser takes seconds to build a window for each test, where the shell has none.
    names = ("chromium-headless-shell", "chromium", "chromium-browser")
    executable = next(filter(None, map(shutil.which, names)), None)
    if executable is None:
        pytest.skip("needs chromium on PATH")
    api = pytest.importorskip("playwright.sync_api")
    # On a busy machine, the chart library alone can hold a page for the default five seconds.
    api.expect.set_options(timeout=30_000)
    with api.sync_playwright() as playwright:
        instance = playwright.chromium.launch(executable_path=executable)
        yield instance
        instance.close()


@pytest.fixture
def page(browser):
    yield from _guarded_page(browser, viewport={"width": 1280, "height": 900})


@pytest.fixture
def touch_page(browser):
    """A small phone."""
    size = {"width": 375, "height": 553}
    yield from _guarded_page(browser, viewport=size, has_touch=True, is_mobile=True)


def _guarded_page(browser, **options):
    """A page that fails its test on a script error, or on a request that leaves this machine."""
    context = browser.new_context(**options)
    problems = []

    def refuse(route):
        problems.append(f"requested {route.request.url}")
        route.abort()

    def note_error(message):
        if message.type == "error":
            problems.append(message.text)

    local = ("file:", "data:", "blob:", "http://127.0.0.1:")
    context.route(lambda url: not url.startswith(local), refuse)
    tab = context.new_page()
    tab.on("pageerror", lambda error: problems.append(str(error)))
    tab.on("console", note_error)
    yield tab
    context.close()
    assert problems == []
