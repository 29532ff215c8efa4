"""Runs small test apps in a shared Chromium instance, with or without the watcher script."""

import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from playwright.sync_api import sync_playwright

from nanproof.backends.browser.watcher import FINISH_FUNCTION, PUSH_FUNCTION, build_watcher_script
from nanproof.conformance.commands.watch.app import authorize_sync_browser, open_app
from nanproof.conformance.commands.watch.capture_decoding import decode_capture
from nanproof.conformance.commands.watch.case_writer import write_case
from nanproof.conformance.commands.watch.recording import Recording
from nanproof.conformance.commands.watch.verdict import compute_watch_verdict
from nanproof.conformance.suites.case_file import parse_cases, read_case_file
from support import devices as test_devices
from support.browser import launch_chromium

KIT_SCRIPT_PATH = Path(__file__).with_name("watch_kit.js")


@dataclass
class WatchResult:
    recording: Recording
    return_value: Any

    @property
    def verdict(self):
        return compute_watch_verdict(self.recording)

    @property
    def findings(self):
        return [finding for _, finding in self.recording.findings]

    @property
    def used_findings(self):
        return [(finding.label, finding.kind) for finding in self.findings if finding.used]

    def replay_first_finding(self, directory):
        """Replay the first finding as a case on the local native driver, and return the result."""
        scope, finding = self.recording.findings[0]
        case, *_ = parse_cases(read_case_file(write_case(decode_capture(scope.capture), finding, directory)))
        return test_devices.run_single_case(case)


class AppRunner:
    def __init__(self, browser, directory, url):
        self.browser, self.directory, self.url = browser, directory, url

    def run_watched(self, body):
        """Run `body`, the body of an async JavaScript function, with the watcher injected."""
        with self.browser.new_page() as page:
            page.expose_function(PUSH_FUNCTION, lambda text: None)
            page.add_init_script(build_watcher_script(for_reporter=False))
            return_value = self._run_script(page, body)
            return WatchResult(msgspec.json.decode(page.evaluate(f"{FINISH_FUNCTION}()"), type=Recording), return_value)

    def run_unwatched(self, body):
        with self.browser.new_page() as page:
            return self._run_script(page, body)

    def _run_script(self, page, body):
        page.goto(self.url)
        return page.evaluate(f"async () => {{ {body} }}")


@contextmanager
def serve_apps(directory):
    shutil.copy(KIT_SCRIPT_PATH, directory / "kit.js")
    (directory / "index.html").write_text('<script src="kit.js"></script><body></body>')
    with (
        open_app(str(directory / "index.html")) as app,
        sync_playwright() as playwright,
        launch_chromium(playwright.chromium) as browser,
    ):
        authorize_sync_browser(browser, app)
        yield AppRunner(browser, directory, app.url)
