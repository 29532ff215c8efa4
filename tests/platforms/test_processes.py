"""Tests, on every platform, that a hung driver process is killed and that a terminated run leaks no process."""

import json
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from support.commands import NANPROOF_COMMAND
from support.devices import get_builtin_case

from nanproof.backends.drivers.lifetime import describe_exit_status
from nanproof.conformance.runner.devices import open_devices
from nanproof.conformance.suites.selection import Selection


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_and_kill_remaining(processes):
    """Wait up to 20 s for `processes` to exit, then kill and return any that are still alive."""
    deadline = time.monotonic() + 20
    while (alive := list(filter(is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in alive:
        with suppress(psutil.NoSuchProcess):  # killing the previous process may have terminated this one
            process.kill()
    return alive


def list_python_processes(pid):
    """Return the Python processes in the tree rooted at `pid`.

    In a virtual environment on Windows, each interpreter is the child of a launcher process, and both are returned.
    """
    root = psutil.Process(pid)
    return [
        process
        for process in (root, *root.children(recursive=True))
        if "python" in "".join(process.cmdline()[:1]).lower()
    ]


@pytest.mark.device
def test_hung_driver_process_is_killed_and_restarted():
    job = get_builtin_case("relu/portable/glsl-packed/f32/specials").compile().job
    with open_devices(Selection(), ["glsl"]) as (device, *_):
        first_reply, process_tree = device.pool.run(job), list_python_processes(device.pool.pids[0])
        process_tree[-1].suspend()
        original_timeout = device.pool.timeout
        device.pool.timeout = 1
        assert device.pool.run(job).status == "timeout"
        device.pool.timeout = original_timeout
        assert wait_and_kill_remaining(process_tree) == []
        assert first_reply.status == "ok" and device.pool.run(job) == first_reply


def start_run_with_hung_worker(directory):
    """Start a run and suspend its first worker. Later workers may still be starting.

    Return the `Popen` object, the main interpreter process and the processes of the first worker.
    """
    console_options = {"creationflags": subprocess.CREATE_NEW_CONSOLE} if sys.platform == "win32" else {}
    command = [*NANPROOF_COMMAND, "run", "--target=glsl", "--kernel=portable"]
    run = subprocess.Popen(command, cwd=directory, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, **console_options)
    next(line for line in run.stdout if b"GLSL on" in line)
    process_tree = list_python_processes(run.pid)
    workers = [process for process in process_tree if "worker" in " ".join(process.cmdline())]
    first_worker_tree = list_python_processes(min(workers, key=psutil.Process.create_time).pid)
    first_worker_tree[-1].suspend()
    return run, [process for process in process_tree if process not in workers][-1], first_worker_tree


@pytest.mark.subprocess
@pytest.mark.skipif(sys.platform == "darwin", reason="macOS cannot end a process with its parent")
def test_killing_a_run_terminates_its_hung_worker(tmp_path):
    run, main_process, workers = start_run_with_hung_worker(tmp_path)
    main_process.kill()
    assert wait_and_kill_remaining(workers) == []
    run.stdout.close()
    run.wait(20)


SEND_CTRL_C_SCRIPT = """
import ctypes, sys
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
assert kernel.AttachConsole(int(sys.argv[1]))
kernel.SetConsoleCtrlHandler(None, True)
assert kernel.GenerateConsoleCtrlEvent(0, 0)
"""


def cancel_run(run):
    """Send SIGTERM, or Ctrl-C on Windows, where the sender must be attached to the console of `run`."""
    if sys.platform == "win32":
        subprocess.run([sys.executable, "-c", SEND_CTRL_C_SCRIPT, str(run.pid)], check=True)
    else:
        run.terminate()


@pytest.mark.subprocess
def test_cancelled_run_writes_incomplete_report_and_stops_workers(tmp_path):
    run, _, workers = start_run_with_hung_worker(tmp_path)
    cancel_run(run)
    output, _ = run.communicate(timeout=25)
    assert (run.returncode, b"incomplete" in output, wait_and_kill_remaining(workers)) == (1, True, [])
    reports = [json.loads(path.read_bytes()) for path in (tmp_path / "nanproof-results").glob("*.json")]
    assert reports and not any(report["complete"] for report in reports)


def test_windows_exit_status_is_described_as_exception_code():
    assert describe_exit_status(3221225477) == "was ended by the exception 0xC0000005"
