"""Cleans up after a browser worker exits for any reason: `python reaper.py DIRECTORY`, with browser PIDs on stdin.

Playwright starts a browser in a separate process group, so killing the worker does not kill the browser. A hung
browser would run indefinitely, and every browser would leave its profile directory behind.
"""

import contextlib
import os
import shutil
import signal
import sys
import time


def reap_browsers(directory: str) -> None:
    """At EOF on stdin, kill the running browsers and remove `directory`. A repeated PID marks a closed browser."""
    running_pids: set[int] = set()
    for line in sys.stdin:
        running_pids ^= {int(line)}
    if sys.platform != "win32":  # on Windows, the worker's job object kills the browser
        for pid in running_pids:
            with contextlib.suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
    # Remove twice: a browser that was still starting exits by itself, and writes files until then.
    for delay_seconds in (0.1, 2):
        time.sleep(delay_seconds)
        shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    reap_browsers(sys.argv[1])
