"""The parent's handle to a driver worker process.

This module has few imports, so that drivers can start before numpy and pytest load.
"""

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import time
import weakref
import zlib
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from .lifetime import ProcessGroup, describe_exit_status

NATIVE_DRIVERS = {"wgsl": "wgpu", "glsl": "opengl"}
LOCAL_DRIVERS = (*NATIVE_DRIVERS.values(), "wgpu-opengl")
STARTUP_TIMEOUT_SECONDS = 60
# A GPU driver can take a second to clean up after a killed process, and the OS finishes that asynchronously. But on
# Windows, a process's working directory cannot be removed until the process has exited.
_EXIT_TIMEOUT_SECONDS = 5 if sys.platform == "win32" else 0.03
_STDERR_TAIL_BYTES = 2000
_DRIVER_SELECTION_VARIABLES = """VK_DRIVER_FILES VK_ICD_FILENAMES __EGL_VENDOR_LIBRARY_FILENAMES LIBGL_DRIVERS_PATH
LD_LIBRARY_PATH""".split()

_live_processes: set["DriverProcess"] = set()
_prestarted_processes: defaultdict[str, list["DriverProcess"]] = defaultdict(list)


class DriverProcessError(Exception):
    pass


class DriverProcess:
    def __init__(self, driver: str, index: int | None = None) -> None:
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self._stderr_offset = 0
        arguments = [driver] if index is None else [driver, str(index)]
        # -P prevents modules in the working directory from shadowing nanproof's imports.
        command = [sys.executable, "-P", "-m", f"{__package__}.worker", *arguments]
        self._group = ProcessGroup(command, _build_environment(), self._stderr)
        self._process = self._group.leader
        self.pid = self._process.pid
        _live_processes.add(self)
        # Close the streams on finalization, not in `stop`: another thread may still be reading the final output.
        for stream in (self._stderr, self._process.stdout):
            assert stream
            weakref.finalize(self, stream.close).atexit = False

    def send(self, message: Any) -> None:
        """Send `message`. Ignore write errors, because `receive` reports a process that has exited."""
        assert self._process.stdin
        with contextlib.suppress(OSError, ValueError):
            pickle.dump(message, self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()

    def receive(self) -> Any:
        assert self._process.stdout
        try:
            message = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise self.terminate_with_error() from None
        if isinstance(message, DriverProcessError):
            raise self.terminate_with_error(str(message))
        return message

    def receive_startup_message(self) -> Any:
        """Return the next message, or raise DriverProcessError after STARTUP_TIMEOUT_SECONDS.

        Read in a thread and poll, because on Windows Ctrl-C interrupts neither a read nor a long wait.
        """
        reader = ThreadPoolExecutor(1)
        future = reader.submit(self.receive)
        reader.shutdown(wait=False)
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        try:
            while not wait([future], timeout=0.1).done:
                if time.monotonic() > deadline:
                    raise self.terminate_with_error(f"the driver did not start in {STARTUP_TIMEOUT_SECONDS} s")
        except KeyboardInterrupt:
            self.kill()  # unblocks the reader thread
            raise
        return future.result()

    def discard_stderr(self) -> None:
        """Exclude the stderr output so far from error messages: startup output does not explain a later crash."""
        self._stderr_offset = os.fstat(self._stderr.fileno()).st_size

    def terminate_with_error(self, cause: str = "") -> DriverProcessError:
        """Kill the process, and return an error with `cause` (default: the exit status) and the tail of its stderr."""
        if not cause:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)  # let it exit, so that the status is not that of the kill below
        self.kill()
        cause = cause or f"the driver process {describe_exit_status(self._process.wait())}"
        self._stderr.seek(max(self._stderr_offset, os.fstat(self._stderr.fileno()).st_size - _STDERR_TAIL_BYTES))
        stderr_lines = self._stderr.read().decode(errors="replace").splitlines()
        return DriverProcessError("\n".join([cause, *stderr_lines]).strip())

    def kill(self) -> None:
        with contextlib.suppress(KeyError):  # if two threads race, only one removes the process and kills it
            _live_processes.remove(self)
            self._group.kill()

    def stop(self, timeout: float = 5) -> None:
        self.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # a hung GPU can block even a killed process
            self._process.wait(timeout)
        assert self._process.stdin
        with contextlib.suppress(OSError, ValueError):  # another thread may be closing it
            self._process.stdin.close()


def _build_environment() -> dict[str, str]:
    """Return the worker's environment, with a separate Mesa shader cache for each driver selection.

    Two Mesa versions that share a cache resize its index concurrently, and crash with SIGBUS.
    """
    driver_settings = [os.environ.get(name, "") for name in _DRIVER_SELECTION_VARIABLES]
    if not any(driver_settings) or "MESA_SHADER_CACHE_DIR" in os.environ:
        return dict(os.environ)
    cache_directory = os.path.join(get_cache_root(), f"nanproof-mesa-{zlib.crc32(repr(driver_settings).encode()):08x}")
    return os.environ | {"MESA_SHADER_CACHE_DIR": cache_directory}


def get_cache_root() -> str:
    return os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def prestart_drivers(*drivers: str, processes_per_driver: int = 1) -> None:
    """Start processes for `drivers` early, for `acquire_discovery_process` and `acquire_prestarted_processes`.

    This reduces a run of one WGSL case from 1.6 s to 1.4 s.
    """
    for driver in drivers:
        while len(_prestarted_processes[driver]) < processes_per_driver:
            _prestarted_processes[driver].append(DriverProcess(driver))


def acquire_discovery_process(driver: str) -> DriverProcess:
    """Return a process for `driver`, prestarted if possible, whose first message is its `DeviceEnumeration`."""
    return _prestarted_processes[driver].pop(0) if _prestarted_processes[driver] else DriverProcess(driver)


def acquire_prestarted_processes(driver: str) -> list[DriverProcess]:
    return _prestarted_processes.pop(driver, [])


def stop_processes(processes: Sequence[DriverProcess]) -> None:
    for process in processes:
        process.kill()
    deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
    for process in processes:
        process.stop(max(0, deadline - time.monotonic()))


@atexit.register
def stop_all_processes() -> None:
    _prestarted_processes.clear()
    stop_processes(list(_live_processes))
