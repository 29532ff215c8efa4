"""Killing or suspending a real driver process does not affect other cases or devices."""

import json
import os
import re
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest
from support.commands import NANPROOF_COMMAND
from support.devices import run_cases_in_batch
from support.markers import needs_linux

from nanproof.conformance.runner.devices import open_devices
from nanproof.conformance.runner.loop import Runner
from nanproof.conformance.suites.select import select_cases
from nanproof.conformance.suites.selection import Selection

pytestmark = needs_linux

CASES = select_cases(Selection(op=["relu", "minimum"], kernel=["portable"], dtype=["f32"]))


def get_cases(language):
    return [case for case in CASES if case.target.language == language]


@pytest.mark.device
@pytest.mark.parametrize("language", ["wgsl", "glsl"])
@pytest.mark.parametrize(("signal_name", "outcome"), [("SIGSEGV", "crash"), ("SIGSTOP", "timeout")])
def test_driver_fault_affects_only_one_case(language, signal_name, outcome):
    first, *rest = get_cases(language)
    with open_devices(Selection(), [language], timeout=3) as devices:
        runner = Runner(devices)
        runner.run(first)
        (pid,) = devices[0].pool.pids
        os.kill(pid, signal.SIGSTOP)
        runner.enqueue(rest)
        os.kill(pid, signal.Signals[signal_name])
        if outcome == "crash":
            os.kill(pid, signal.SIGCONT)
        results = [runner.run(case).results[0][1] for case in rest]
    (faulted_result,) = (
        result for result, expected in zip(results, run_cases_in_batch(rest), strict=True) if result != expected
    )
    assert faulted_result.outcome == outcome
    assert ("Segmentation fault" if outcome == "crash" else "no answer in 3 s") in faulted_result.detail
    assert not Path(f"/proc/{pid}").exists()


@pytest.mark.device
def test_varying_result_is_flaky_with_worse_outcome():
    first, second, *_ = get_cases("glsl")
    with open_devices(Selection(), ["glsl"], timeout=1) as devices:
        runner = Runner(devices)
        runner.run(first)
        os.kill(devices[0].pool.pids[0], signal.SIGSTOP)
        ((_, result),) = runner.run(second).results
    assert (result.outcome, result.flaky) == ("timeout", True)


def list_worker_processes(pid):
    """Return the command line, which names the driver, of each child process of `pid`, by process id."""
    command_by_pid = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                command_by_pid[int(stat.parent.name)] = (stat.parent / "cmdline").read_text()
        except OSError:  # the process exited during the scan
            continue
    return command_by_pid


def start_run(tmp_path, *arguments, stderr=None):
    environment = os.environ | {"MESA_SHADER_CACHE_DISABLE": "true"}
    process = subprocess.Popen(
        [*NANPROOF_COMMAND, "run", *arguments],
        cwd=tmp_path,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
    )
    while "GLSL on" not in (line := process.stdout.readline()):
        assert line
    return process


def read_reports_by_language(tmp_path):
    loaded = [json.loads(path.read_text()) for path in (tmp_path / "nanproof-results").glob("*.json")]
    return {report["device"]["language"]: report for report in loaded}


@pytest.mark.subprocess
@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_run_writes_incomplete_reports_and_stops_workers(tmp_path, stop_signal):
    master_fd, slave_fd = os.openpty()  # the progress bar updates frequently on a terminal
    process = start_run(tmp_path, "--scenario=specials", "--dtype=f32", "--kernel=portable", stderr=slave_fd)
    os.close(slave_fd)
    while not re.search(rb"\d\d of", os.read(master_fd, 4096)):  # after 10 cases, both devices have a result
        pass
    workers = list_worker_processes(process.pid)
    os.kill(next(iter(workers)), signal.SIGSTOP)  # a suspended worker cannot exit by itself
    process.send_signal(stop_signal)
    output, _ = process.communicate(timeout=60)
    os.close(master_fd)
    assert process.returncode == 1
    assert "incomplete" in output
    states = [(report["complete"], bool(report["results"])) for report in read_reports_by_language(tmp_path).values()]
    assert states == [(False, True)] * 2
    deadline = time.monotonic() + 10  # the run kills its workers, and does not wait for the kernel to remove them
    while remaining_pids := [pid for pid in workers if Path(f"/proc/{pid}").exists()]:
        assert time.monotonic() < deadline, remaining_pids
        time.sleep(0.02)


@pytest.mark.subprocess
def test_repeated_driver_crashes_disable_only_that_device(tmp_path):
    process = start_run(tmp_path, "--op", "minimum")
    while process.poll() is None:
        for pid, command in list_worker_processes(process.pid).items():
            if "opengl" in command:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)
    assert process.returncode == 1
    assert "failed repeatedly" in process.stdout.read()
    reports = read_reports_by_language(tmp_path)
    assert (reports["wgsl"]["complete"], reports["glsl"]["complete"]) == (True, False)
    assert len(reports["wgsl"]["results"]) == len(select_cases(Selection(op=["minimum"], target=["wgsl"])))
