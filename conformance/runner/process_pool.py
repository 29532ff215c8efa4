"""The worker processes of a long run. It imports little, so that workers can start while the main process loads."""

import gc
import multiprocessing
import os
import pkgutil
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

from ...backends.drivers.process import count_cores, prestart_drivers

_MAX_WORKERS = 8
_prestarted_pools: list["ProcessPool"] = []


class ProcessPool(ProcessPoolExecutor):
    """Starts all of its workers at once. Each starts `drivers` before it imports numpy."""

    def __init__(self, worker_count: int, drivers: Sequence[str] = ()) -> None:
        self.worker_count = worker_count
        context = multiprocessing.get_context("spawn")
        # Without it, a module in the user's working directory can shadow the standard library in a spawned process.
        os.environ["PYTHONSAFEPATH"] = "1"
        stop_reader, self._stop_writer = context.Pipe(duplex=False)
        large_case_semaphore = context.Semaphore(worker_count // 2)  # a large case needs up to 2 GB
        arguments = (drivers, gc.get_threshold(), stop_reader, large_case_semaphore)
        super().__init__(worker_count, context, _initialize_worker, arguments)
        for _ in range(worker_count):  # the executor starts one worker for each task
            self.submit(os.getpid)

    def close(self) -> None:
        """Cancel the pending tasks, and make the running ones end early."""
        self._stop_writer.close()
        self.shutdown(wait=False, cancel_futures=True)


def _initialize_worker(drivers: Sequence[str], gc_thresholds: tuple[int, int, int], *arguments: object) -> None:
    prestart_drivers(*drivers)
    gc.set_threshold(*gc_thresholds)
    pkgutil.resolve_name(f"{__package__}.batch_worker:initialize_worker")(*arguments)


def get_max_worker_count() -> int:
    """Return the worker limit. A worker needs one core for itself and one for its drivers; one worker gains nothing."""
    count = min(_MAX_WORKERS, count_cores() // 2)
    return count if count > 1 else 0


def prestart_process_pool(drivers: Sequence[str]) -> None:
    if worker_count := get_max_worker_count():
        _prestarted_pools.append(ProcessPool(worker_count, drivers))


def acquire_process_pool(worker_count: int) -> ProcessPool | None:
    """Return the prestarted pool, or else a new one. If `worker_count` is 0, close the prestarted pool instead."""
    pool = _prestarted_pools.pop() if _prestarted_pools else None
    if worker_count:
        return pool or ProcessPool(worker_count)
    if pool:
        pool.close()
    return None
