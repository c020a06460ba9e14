"""HTML reports, opened in Chromium."""

import copy
import shutil
from pathlib import Path

import pytest

import percore
from support.reporting import FIRST_RELEASE, nasty
from support.running import DATA


def crowded():
    """A hundred cases, of which the fastest has 128 workers."""
    result = percore.load_result(DATA / "format-1.json")
    first = next(case for case in result.cases if len(case.workers) > 1)
    result.cases = [
        first.model_copy(update={"id": str(n), "label": f"case {n}"}) for n in range(100)
    ]
    result.cases[0] = wide = copy.deepcopy(result.cases[0])
    for owner in [wide, *wide.trials]:
        owner.workers = [owner.workers[0].model_copy(update={"index": n}) for n in range(128)]
    return result


def test_pages_open_in_a_browser_with_no_error_request_or_overflow():
    from playwright.sync_api import sync_playwright

    names = ("chromium", "chromium-headless-shell", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None) or pytest.skip("no Chromium")
    order = percore.plan(FIRST_RELEASE[-1], target=100)
    subjects = [
        *FIRST_RELEASE,
        FIRST_RELEASE,
        nasty(),
        crowded(),
        order,
        percore.compare(FIRST_RELEASE[-1], FIRST_RELEASE[-1]),
    ]
    quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program, args=quiet).new_page()
        events = []
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(error))
        page.on("request", lambda request: events.append(request.url))
        for index, subject in enumerate(subjects):
            url = Path(*percore.report(subject, f"{index}.html")).absolute().as_uri()
            page.goto(url)
            for width, scheme in ((1200, "light"), (360, "dark")):
                page.set_viewport_size({"width": width, "height": 800})
                page.emulate_media(color_scheme=scheme)
                assert page.evaluate("document.documentElement.scrollWidth") <= width, subject
            assert page.locator("h1 + .answers p").count() and page.locator("figure svg").count()
            assert page.locator(".answers + figure").count(), "the chart follows the answer"
            assert not page.locator("img, a, script").count()
            assert events == [url]
            events.clear()
