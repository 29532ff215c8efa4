"""Spreads a long run over a process pool, since one thread cannot build and compare cases as fast as a GPU runs them.

A case that its worker could not finish runs in the main process, so it fails just as it does in a serial run.
"""

import pickle
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, Future, wait
from contextlib import suppress
from pathlib import Path

from ...backends.drivers.pool import DriverPool
from ...backends.job import OUT_OF_MEMORY_SUFFIX
from ...reports.records import CHAIN, LARGE_SUITE
from ..cases.case import Case
from ..suites.case_file import CaseFile
from .batch_worker import RunContext, run_batch
from .loop import CaseRun, Runner
from .options import RunOptions
from .process_pool import ProcessPool, get_max_worker_count

_MIN_CASES_PER_WORKER = 250  # fewer would be done before the worker had started
_LARGE_CASE_WEIGHT = 250
_POLL_SECONDS = 0.1  # on Windows, Ctrl-C does not interrupt a long wait


def choose_worker_count(cases: Sequence[Case], driver_pools: Sequence[DriverPool]) -> int:
    """Return the number of worker processes for `cases`, or 0 if a serial run would be as fast."""
    weight = sum(_LARGE_CASE_WEIGHT if case.suite == LARGE_SUITE else 1 for case in cases)
    count = min(weight // _MIN_CASES_PER_WORKER, get_max_worker_count(), *(pool.size for pool in driver_pools))
    return count if count > 1 else 0


def _get_batch_key(case: Case) -> tuple[str, ...]:
    """Return a key that puts cases that share shaders in one batch, so that each shader is compiled once."""
    if case.suite == LARGE_SUITE:
        return (case.id,)
    return case.op, case.kernel, case.scenario if case.op == CHAIN else ""


class ParallelRunner:
    def __init__(self, local_runner: Runner, process_pool: ProcessPool) -> None:
        self._local_runner = local_runner
        self._process_pool = process_pool
        self._directory = tempfile.TemporaryDirectory(prefix="nanproof-", ignore_cleanup_errors=True)
        self._futures: dict[Case, Future[dict[str, CaseRun]]] = {}

    def start(
        self, cases: Sequence[Case], driver_pools: Sequence[DriverPool], options: RunOptions, files: list[CaseFile]
    ) -> None:
        """Submit `cases`. The workers divide the driver processes that `driver_pools` may start."""
        worker_count = self._process_pool.worker_count
        factories = [pool.create_pool_factory(pool.size // worker_count) for pool in driver_pools]
        for pool in driver_pools:
            pool.size = 1
        context_path = Path(self._directory.name, "context.pickle")  # case files are too large to send with each task
        context_path.write_bytes(pickle.dumps(RunContext(factories, options, files)))
        batches = defaultdict(list)
        for case in cases:
            batches[_get_batch_key(case)].append(case)
        with suppress(BrokenExecutor):
            for batch in batches.values():
                future = self._process_pool.submit(run_batch, context_path, [case.id for case in batch])
                self._futures |= dict.fromkeys(batch, future)

    def run(self, case: Case) -> CaseRun:
        run = self._wait_for_run(case)
        if run and not any(OUT_OF_MEMORY_SUFFIX in result.detail for _, result in run.results):
            return run
        if run:  # the other workers may have taken the memory, so run the case again after they finish
            while wait(set(self._futures.values()), _POLL_SECONDS).not_done:
                pass
        return self._local_runner.run(case)

    def _wait_for_run(self, case: Case) -> CaseRun | None:
        if (future := self._futures.pop(case, None)) is None:
            return None
        while not future.done():
            wait([future], _POLL_SECONDS)
        return None if future.exception() else future.result().get(case.id)

    def close(self) -> None:
        self._process_pool.close()
        self._directory.cleanup()
