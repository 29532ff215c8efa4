"""Measure the watcher's time and memory overhead: `python benchmarks/watch.py URL|FILE.html [RUNS]`.

The page must define `window.infer`, an async function that runs one inference and returns a typed array. Runs alternate
between a tab with the watcher and a tab without, so that load affects both equally. Memory measurement requires Linux.
"""

import statistics
import sys
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

from nanproof.backends.browser.chromium import build_launch_flags, find_executable
from nanproof.backends.browser.watcher import PUSH_FUNCTION, build_watcher_script
from nanproof.conformance.commands.watch.app import authorize_sync_browser, open_app

_TIME_INFERENCE_SCRIPT = (
    "async () => { const start = performance.now(); await infer(); return performance.now() - start; }"
)
_READ_OUTPUT_SCRIPT = (
    "async () => { const a = await infer(); return new Uint8Array(a.buffer, a.byteOffset, a.byteLength).toBase64(); }"
)


def open_page(browser: Browser, url: str, *, is_watched: bool) -> Page:
    page = browser.new_page()
    if is_watched:
        page.expose_function(PUSH_FUNCTION, lambda text: None)
        page.add_init_script(build_watcher_script(for_reporter=False))
    page.goto(url, timeout=0)
    page.wait_for_function("window.infer !== undefined", timeout=0, polling=100)
    return page


def measure_memory(browser: Browser, page: Page, run_count: int) -> str:
    page.evaluate("async (runs) => { while (runs--) await infer(); }", run_count)
    session = page.context.new_cdp_session(page)
    session.send("HeapProfiler.collectGarbage")
    heap_bytes = session.send("Runtime.getHeapUsage")["usedSize"]
    processes = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    resident_page_count = sum(int(Path(f"/proc/{process['id']}/statm").read_text().split()[1]) for process in processes)
    return f"{heap_bytes / 2**20:.1f} MiB of JavaScript heap, {resident_page_count * 4096 / 2**20:,.0f} MiB in all"


def main(app: str, run_count: int) -> None:
    with open_app(app) as opened_app, sync_playwright() as playwright:
        chromium = playwright.chromium
        browser = chromium.launch(
            executable_path=find_executable(chromium.executable_path), args=build_launch_flags("system")
        )
        authorize_sync_browser(browser, opened_app)
        plain_page = open_page(browser, opened_app.url, is_watched=False)
        watched_page = open_page(browser, opened_app.url, is_watched=True)
        print("Bit-identical:", plain_page.evaluate(_READ_OUTPUT_SCRIPT) == watched_page.evaluate(_READ_OUTPUT_SCRIPT))
        pairs = [
            (plain_page.evaluate(_TIME_INFERENCE_SCRIPT), watched_page.evaluate(_TIME_INFERENCE_SCRIPT))
            for _ in range(run_count)
        ]
        plain_ms, watched_ms = map(statistics.median, zip(*pairs, strict=True))
        slowdown = watched_ms / plain_ms
        summary = f"{plain_ms:,.1f} ms plain, {watched_ms:,.1f} ms watched, {slowdown:.2f}×"
        print(f"Median of {run_count}: {summary}", flush=True)
        plain_page.close()
        print(f"After {run_count} runs:  {measure_memory(browser, watched_page, 0)}", flush=True)
        print(f"After {10 * run_count} runs: {measure_memory(browser, watched_page, 9 * run_count)}")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 20)
