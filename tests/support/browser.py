"""Playwright helpers that open generated pages in a real Chromium and save their results."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from nanproof.backends.browser.chromium import build_launch_flags


def launch_chromium(chromium):
    return chromium.launch(executable_path=shutil.which("chromium"), args=build_launch_flags("system"))


@contextmanager
def open_page(browser, path, init_script="", use_fake_clock=False, **options):
    """Yield a page that shows the file at `path`, and assert that it raises no error and fetches no resource.

    With `use_fake_clock`, a test can fast-forward the page's timers.
    """
    page, errors = browser.new_page(**options), []
    page.set_default_timeout(90_000)
    page.on("pageerror", errors.append)
    page.on(
        "request",
        lambda request: request.is_navigation_request() or request.url.startswith("blob:") or errors.append(request),
    )
    page.add_init_script(init_script)
    if use_fake_clock:
        page.clock.install()
    page.goto(path.as_uri())
    yield page
    page.close()
    assert not errors


def save_download(page, path, button="Save results"):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    download.value.save_as(path)
    return path


def run_page_and_save_results(path):
    """Run the page at `path` to completion, and save results.json in the same directory."""
    with (
        sync_playwright() as playwright,
        launch_chromium(playwright.chromium) as browser,
        open_page(browser, path) as page,
    ):
        return save_download(page, path.with_name("results.json"))
