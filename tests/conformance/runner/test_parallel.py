"""A parallel run gives the same results as a serial run, whatever happens to its workers."""

import multiprocessing
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from types import SimpleNamespace

import psutil
import pytest
from support.commands import run_nanproof
from support.devices import get_shared_runner

from nanproof.conformance.runner import process_pool
from nanproof.conformance.runner.devices import open_devices
from nanproof.conformance.runner.loop import Runner
from nanproof.conformance.runner.options import RunOptions
from nanproof.conformance.runner.parallel import ParallelRunner, choose_worker_count
from nanproof.conformance.suites.built_in import list_built_in_cases
from nanproof.conformance.suites.select import select_cases
from nanproof.conformance.suites.selection import Selection
from nanproof.reports.files import read_reports

SELECTION = Selection(op=["relu", "not_equal", "tanh"], dtype=["f32"], scenario=["specials"])
# With four cores, a run with no --op prestarts its workers. Here one case for each is enough to keep them.
PARALLEL_SCRIPT = (
    "import os; os.sched_getaffinity = lambda _: range(4); os.cpu_count = lambda: 4;"
    "from nanproof.conformance.runner import parallel; parallel._MIN_CASES_PER_WORKER = 1;"
    "from nanproof.cli.main import main; main()"
)
PARALLEL_COMMAND = [sys.executable, "-P", "-c", PARALLEL_SCRIPT]


class CountingRunner(Runner):
    run_count = 0

    def run(self, case):
        self.run_count += 1
        return super().run(case)


def list_workers():
    return [psutil.Process(child.pid) for child in multiprocessing.active_children()]


def is_running(process):
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_until(predicate):
    deadline = time.monotonic() + 60
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def start_two_workers(cases):
    with pytest.MonkeyPatch.context() as patch, open_devices(SELECTION, ("wgsl", "glsl")) as devices:
        patch.setenv("PYTHONSAFEPATH", "")  # so that it is restored
        local_runner = CountingRunner(devices)
        with closing(ParallelRunner(local_runner, process_pool.ProcessPool(2, ["wgpu", "opengl"]))) as runner:
            runner.start(cases, [device.pool for device in devices], RunOptions(SELECTION), [])
            wait_until(lambda: [len(worker.children(recursive=True)) >= 2 for worker in list_workers()] == [True] * 2)
            yield runner, local_runner
    wait_until(lambda: not list_workers())


@pytest.mark.device
def test_workers_give_the_same_runs_and_exit_on_close():
    cases = select_cases(SELECTION)
    with start_two_workers(cases) as (runner, local_runner):
        processes = [process for worker in list_workers() for process in (worker, *worker.children(recursive=True))]
        assert [runner.run(case) for case in cases] == list(get_shared_runner().run_all(cases))
        assert local_runner.run_count == 0
    wait_until(lambda: not any(map(is_running, processes)))


@pytest.mark.device
def test_cases_of_a_killed_worker_run_in_the_main_process():
    cases = select_cases(SELECTION)
    with start_two_workers(cases) as (runner, local_runner):
        list_workers()[0].kill()
        assert [runner.run(case) for case in cases] == list(get_shared_runner().run_all(cases))
        assert local_runner.run_count > 0


@pytest.mark.device
def test_close_stops_busy_workers_and_their_drivers():
    with start_two_workers(select_cases(SELECTION)):
        processes = [process for worker in list_workers() for process in (worker, *worker.children(recursive=True))]
    wait_until(lambda: not any(map(is_running, processes)))


@pytest.mark.subprocess
def test_workers_and_drivers_exit_when_the_main_process_is_killed(tmp_path):
    with subprocess.Popen([*PARALLEL_COMMAND, "run"], cwd=tmp_path, stdout=subprocess.DEVNULL) as command:
        main_process = psutil.Process(command.pid)
        wait_until(lambda: sum(len(child.children()) >= 2 for child in main_process.children(recursive=True)) >= 2)
        processes = main_process.children(recursive=True)
        command.kill()
    wait_until(lambda: not any(map(is_running, processes)))


@pytest.mark.parametrize(
    ("ops", "core_count", "pool_size", "expected"),
    [([], 16, 8, 8), ([], 4, 4, 2), ([], 2, 2, 0), (["relu"], 16, 8, 0), ([], 16, 1, 0)],
)
def test_only_a_long_run_with_spare_cores_is_parallel(monkeypatch, ops, core_count, pool_size, expected):
    monkeypatch.setattr(process_pool, "count_cores", lambda: core_count)
    assert choose_worker_count(list_built_in_cases(ops), [SimpleNamespace(size=pool_size)]) == expected


@pytest.mark.device
@pytest.mark.subprocess
def test_parallel_run_writes_the_same_report(tmp_path):
    (tmp_path / "pickle.py").write_text("raise SystemExit('the working directory is on sys.path')")
    arguments = ["run", "--kernel=self_compare", "--kernel=bits", "--dtype=f32"]
    command = subprocess.run([*PARALLEL_COMMAND, *arguments, "--out=parallel"], cwd=tmp_path, capture_output=True)
    assert (command.returncode, command.stderr) == (0, b"")
    assert run_nanproof(*arguments, "--out=serial", cwd=tmp_path).returncode == 0
    assert read_reports([tmp_path / "parallel"]) == read_reports([tmp_path / "serial"])
