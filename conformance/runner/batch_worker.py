"""The code that runs in a worker of the process pool. Each worker has its own Runner and driver processes."""

import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from multiprocessing.connection import Connection, wait
from multiprocessing.synchronize import Semaphore
from pathlib import Path

from ...backends.drivers.pool import DriverPool
from ...backends.drivers.process import stop_all_processes
from ...reports.records import LARGE_SUITE
from ..cases.case import Case
from ..suites.case_file import CaseFile
from ..suites.select import select_cases
from .devices import LocalDevice
from .loop import CaseRun, Runner
from .options import RunOptions

_driver_pools: list[DriverPool] = []
_large_case_semaphore: Semaphore


@dataclass(frozen=True)
class RunContext:
    """What a worker needs to rebuild the run. A case cannot be pickled, so a task has only its id."""

    pool_factories: Sequence[Callable[[], DriverPool]]
    options: RunOptions
    files: list[CaseFile]


def initialize_worker(stop_reader: Connection, large_case_semaphore: Semaphore) -> None:
    global _large_case_semaphore
    _large_case_semaphore = large_case_semaphore
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process handles Ctrl-C
    threading.Thread(target=_wait_for_stop, args=(stop_reader,), daemon=True).start()


def _wait_for_stop(stop_reader: Connection) -> None:
    """Stop the drivers and exit at EOF on `stop_reader`, which means that the main process closed the pool or died."""
    wait([stop_reader])
    # Let the current batch finish: a worker that dies while it sends a result blocks the executor forever.
    for pool in _driver_pools:
        pool.close()
    stop_all_processes()
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(0)


@cache
def _load_context(path: Path) -> tuple[Runner, dict[str, Case]]:
    context: RunContext = pickle.loads(path.read_bytes())
    _driver_pools.extend(create_pool() for create_pool in context.pool_factories)
    options = context.options
    runner = Runner(list(map(LocalDevice, _driver_pools)), strict=options.strict, baseline=options.baseline)
    return runner, {case.id: case for case in select_cases(options.selection, context.files)}


def run_batch(context_path: Path, case_ids: Sequence[str]) -> dict[str, CaseRun]:
    """Return the runs by case id. A case that raises is left out, so that the main process reports its exception."""
    runner, cases_by_id = _load_context(context_path)
    cases, runs = [cases_by_id[case_id] for case_id in case_ids], {}
    with _large_case_semaphore if cases[0].suite == LARGE_SUITE else nullcontext():
        runner.enqueue(cases)
        for case in cases:
            with suppress(Exception):
                runs[case.id] = runner.run(case)
    return runs
