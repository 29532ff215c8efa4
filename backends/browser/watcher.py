"""Bundles the watcher into one script, for a browser that nanproof launches or for a reporter's browser."""

from pathlib import Path

import msgspec

FORMAT_VERSION = 2
WATCH_FILE = "nanproof-watch.json"
# The functions that a page calls to send its results to nanproof.
PUSH_FUNCTION = "nanproofWatchPush"
FINISH_FUNCTION = "nanproofWatchFinish"

_ASSETS = Path(__file__).parent / "assets"
_SCRIPT_NAMES = [
    *("hooks", "values", "stains", "findings", "follow", "uploads", "record"),
    *("wgsl", "wgsl_bits", "gpu_objects", "gpu_counter", "gpu_dispatch", "gpu_rerun", "gpu_queue"),
    *("gpu_encoders", "gpu_copies", "gpu_draws"),
    *("gl_objects", "gl_blocks", "gl_tools", "gl_draw", "gl_capture", "gl_calls"),
    *("workers", "collector", "panel", "start"),
]


def build_watcher_script(*, for_reporter: bool) -> str:
    """Return the watcher as one function, so that it can inject itself into each web worker.

    With `for_reporter`, the script shows a panel and does not push results to nanproof.
    """
    settings = {"format": FORMAT_VERSION, "file": WATCH_FILE}
    if not for_reporter:
        settings |= {"push": PUSH_FUNCTION, "finish": FINISH_FUNCTION}
    files = [_ASSETS / "bundle.js", *(_ASSETS / "watch" / f"{name}.js" for name in _SCRIPT_NAMES)]
    lines = [
        "(function nanproofWatch(workerAddress) {",
        '"use strict";',
        f"const SETTINGS = {msgspec.json.encode(settings).decode()};",
        *(file.read_text(encoding="utf-8") for file in files),
        "})();",
    ]
    return "\n".join(lines) + "\n"
