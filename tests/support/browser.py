"""A real browser: the system's Chromium."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

PHONE = {"width": 390, "height": 800}


@contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("needs Chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextmanager
def page_at(browser, url):
    """The page, with the URLs that it asks for as `requested`. No script may fail, or be refused."""
    with browser.new_page() as page:
        problems, page.requested = [], []
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", lambda request: page.requested.append(request.url))
        page.goto(url)
        yield page
    assert [problem for problem in problems if not problem.startswith("Failed to load resource")] == []


def broken_words(page, selector):
    """Those of ordinary length that lie on two lines."""
    return page.evaluate(
        r"""selector => [...document.querySelectorAll(selector)].flatMap(root => {
            const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT), found = [];
            while (walker.nextNode()) for (const word of walker.currentNode.data.matchAll(/\w[\w.%]{1,15}/g)) {
                const range = new Range();
                range.setStart(walker.currentNode, word.index);
                range.setEnd(walker.currentNode, word.index + word[0].length);
                if (new Set([...range.getClientRects()].map(box => box.top)).size > 1) found.push(word[0]);
            }
            return found;
        })""",
        selector,
    )


def seconds_of_work(page):
    """The CPU time of the page's process so far. Unlike the clock's, it holds on a busy machine."""
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable")
    return next(x["value"] for x in session.send("Performance.getMetrics")["metrics"] if x["name"] == "ProcessTime")


def is_too_wide(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def out_of_keyboards_reach(page):
    """The controls on show that Tab never comes to, or comes to without a mark."""
    controls = page.locator(":is(a[href], button, input, select, textarea, summary):visible:not([tabindex='-1'])")
    for _ in range(2 * controls.count() + 10):  # from wherever the focus is, once round
        page.keyboard.press("Tab")
        page.evaluate("(one => one.isReached ||= getComputedStyle(one).outlineStyle != 'none')(document.activeElement)")
    return controls.evaluate_all("all => all.filter(one => !one.isReached).map(one => one.outerHTML)")
