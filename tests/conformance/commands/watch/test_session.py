"""Stop reasons of a watch session, and its verdict when a page or worker cannot report."""

import shutil

import pytest
from support.markers import needs_chromium
from support.watch import KIT_SCRIPT_PATH

from nanproof.conformance.commands.watch.app import open_app
from nanproof.conformance.commands.watch.session import WatchOptions, watch_app
from nanproof.conformance.commands.watch.verdict import EXIT_CLEAN, EXIT_INCONCLUSIVE, compute_watch_verdict

pytestmark = [pytest.mark.browser, needs_chromium]

DRAW_SCRIPT = "{ const { texture, map } = webGl(); map('x', texture([1, 2, 3, 4])); }"
REGISTER_SERVICE_WORKER = (
    "await navigator.serviceWorker.register('service.js'); await navigator.serviceWorker.ready; done = true;"
)


@pytest.fixture
def watch_files(tmp_path):
    def run_watch(files, timeout=60):
        shutil.copy(KIT_SCRIPT_PATH, tmp_path / "kit.js")
        for name, code in files.items():
            page = f"<script src=/kit.js></script><script>var done;</script><script type=module>{code}</script>"
            (tmp_path / name).write_text(page if name.endswith(".html") else code)
        with open_app(str(tmp_path / "index.html")) as app:
            session = watch_app(app, WatchOptions(timeout, "done"))
        return compute_watch_verdict(session.recording, session.problems)

    return run_watch


def test_navigation_and_a_service_worker_without_gpu_work_are_clean(watch_files):
    files = {"index.html": f"{DRAW_SCRIPT} location = 'next.html';", "next.html": DRAW_SCRIPT + REGISTER_SERVICE_WORKER}
    verdict = watch_files({**files, "service.js": "importScripts('cache.js');", "cache.js": "onfetch = () => {};"})
    assert (verdict.status, verdict.gaps) == (EXIT_CLEAN, [])
    assert "Watched 2 passes" in verdict.headline and verdict.headline.endswith("because --until became true.")


def test_draws_after_beforeunload_and_in_a_service_worker_are_inconclusive(watch_files):
    verdict = watch_files(
        {
            "index.html": f"onbeforeunload = () => {DRAW_SCRIPT}; location = 'next.html';",
            "next.html": DRAW_SCRIPT + REGISTER_SERVICE_WORKER,
            "service.js": f"importScripts('kit.js'); {DRAW_SCRIPT}",
        }
    )
    assert verdict.status == EXIT_INCONCLUSIVE
    assert "no final summary of the page" in verdict.gaps[0] and "index.html" in verdict.gaps[0]
    assert "may use the GPU in the service worker" in verdict.gaps[1]


def test_page_that_hangs_after_until_is_true_is_inconclusive(watch_files):
    hang_script = "done = { then(resolve) { resolve(true); setTimeout(() => { for (;;); }); } };"
    verdict = watch_files({"index.html": DRAW_SCRIPT + hang_script})
    assert verdict.status == EXIT_INCONCLUSIVE
    assert "no final summary of the page" in verdict.gaps[0]


def test_timeout_is_named_as_the_stop_reason(watch_files):
    verdict = watch_files({"index.html": DRAW_SCRIPT}, timeout=0.5)
    assert verdict.status == EXIT_INCONCLUSIVE
    assert verdict.headline.endswith("because it reached the time limit of --timeout.")
