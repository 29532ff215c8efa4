"""Time and memory limits for processing an untrusted results file."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ....reports.files import create_path_error

MAX_MEMORY = 4 * 2**30


class _TimeoutInterrupt(BaseException):
    """Derives from BaseException so that no `except Exception` handler catches it."""


@contextmanager
def limit_time_and_memory(path: Path, timeout: float) -> Iterator[None]:
    """Raise ReportError for `path` if the block exceeds `timeout` seconds or MAX_MEMORY bytes."""
    timed_out = threading.Event()

    def interrupt_main_thread() -> None:
        timed_out.set()
        _thread.interrupt_main(signal.SIGTERM)  # SIGALRM does not exist on Windows

    def handle_sigterm(signal_number: int, frame: object) -> None:
        raise _TimeoutInterrupt if timed_out.is_set() else SystemExit(128 + signal_number)

    previous_handler = signal.signal(signal.SIGTERM, handle_sigterm)
    timer = threading.Timer(timeout, interrupt_main_thread)
    try:
        timer.start()
        with _limit_memory():
            yield
    except _TimeoutInterrupt:
        raise create_path_error(path, f"takes over {timeout:g} s to judge. If you trust it, raise --timeout.") from None
    except MemoryError:
        raise create_path_error(
            path, f"takes over {MAX_MEMORY >> 30} GiB of memory to judge. Make smaller pages."
        ) from None
    finally:
        timer.cancel()
        signal.signal(signal.SIGTERM, previous_handler)


@contextmanager
def _limit_memory() -> Iterator[None]:
    if sys.platform != "linux":  # only Linux enforces RLIMIT_DATA
        yield
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    limit = MAX_MEMORY if soft == resource.RLIM_INFINITY else min(soft, MAX_MEMORY)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
