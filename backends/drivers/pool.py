"""A pool of worker processes for one device. It queues jobs ahead, and restarts a worker that crashes or hangs."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from ...reports.device import Device
from ..job import AnyJob, Reply
from .base import DeviceEnumeration
from .process import (
    STARTUP_TIMEOUT_SECONDS,
    DriverProcess,
    DriverProcessError,
    acquire_prestarted_processes,
    stop_processes,
)

# A device is abandoned when the weights of a worker's consecutive failures add up to this score, or the weights of
# all failures to ten times this score. A timeout weighs more than a crash because it wastes more time.
_MAX_FAILURE_SCORE = 12
_FAILURE_WEIGHTS = {"crash": 1, "timeout": 3, "start": 4}
# Add a worker when every worker has this many shaders waiting to compile, and the shader count per worker is high
# enough to amortize the startup.
_BACKLOG_THRESHOLD = 4
_MIN_SHADERS_PER_WORKER = {"opengl": 32}
_DEFAULT_MIN_SHADERS_PER_WORKER = 64
_DEADLINE_POLL_SECONDS = 0.1


class DeviceLostError(Exception):
    """The pool was closed or its driver failed repeatedly, so the device accepts no more jobs."""


class DriverPool:
    """Runs jobs on one device, in up to `size` worker processes.

    Compilation dominates the run time, so all jobs with the same shader go to the same worker.
    """

    def __init__(
        self,
        info: Device,
        driver: str,
        index: int,
        discovery_process: DriverProcess | None,
        *,
        size: int,
        timeout: float,
        failure_limit_multiplier: int = 1,
    ) -> None:
        """`discovery_process`, if any, has enumerated the devices and is waiting to receive `index`.

        `failure_limit_multiplier` scales the failure score at which the device is abandoned.
        """
        self._failure_limit_multiplier = failure_limit_multiplier
        self._failure_limit = failure_limit_multiplier * _MAX_FAILURE_SCORE
        self.info, self.driver, self.index, self.timeout = info, driver, index, timeout
        self.lost_error: DeviceLostError | None = None
        self.size = size
        self._worker_by_shader: dict[str, _Worker] = {}
        self._failure_score = 0
        processes = [*filter(None, [discovery_process]), *acquire_prestarted_processes(driver)]
        for process in processes:
            process.send(index)
        self._workers = [_Worker(self, process) for process in processes] or [_Worker(self, None)]

    @property
    def pids(self) -> list[int]:
        return [worker.process.pid for worker in self._workers]

    def create_pool_factory(self, size: int) -> "Callable[[], DriverPool]":
        """Return a picklable callable that creates another pool of `size` workers for this device."""
        device_arguments = (self.info, self.driver, self.index)
        return partial(
            DriverPool,
            *device_arguments,
            None,
            size=size,
            timeout=self.timeout,
            failure_limit_multiplier=self._failure_limit_multiplier,
        )

    def submit(self, job: AnyJob) -> Future[Reply]:
        """Queue `job`. Get its reply with `wait`, which enforces the timeout."""
        if missing_capabilities := self.info.describe_missing_capabilities(job.features, job.limits):
            future = Future[Reply]()
            future.set_result(Reply("unsupported", message=missing_capabilities))
            return future
        shader = job.program
        is_new = shader not in self._worker_by_shader
        if is_new:
            self._worker_by_shader[shader] = self._select_worker()
        return self._worker_by_shader[shader].submit(job, is_new)

    def wait(self, future: Future[Reply]) -> Reply:
        """Return the reply to a submitted job, or raise DeviceLostError."""
        while True:
            try:
                return future.result(_DEADLINE_POLL_SECONDS)
            except TimeoutError:
                for worker in self._workers:
                    worker.enforce_deadline()

    def run(self, job: AnyJob) -> Reply:
        return self.wait(self.submit(job))

    def _select_worker(self) -> "_Worker":
        worker = min(self._workers, key=lambda worker: worker.pending_compile_count)
        min_shader_count = _MIN_SHADERS_PER_WORKER.get(self.driver, _DEFAULT_MIN_SHADERS_PER_WORKER)
        amortizes_startup = len(self._worker_by_shader) >= len(self._workers) * min_shader_count
        if (
            amortizes_startup
            and worker.pending_compile_count >= _BACKLOG_THRESHOLD
            and len(self._workers) < self.size
            and not self.lost_error
        ):
            self._workers.append(worker := _Worker(self, None))
        return worker

    def record_failure(self, kind: str, consecutive_score: int, cause: str) -> None:
        self._failure_score += _FAILURE_WEIGHTS[kind]
        if consecutive_score >= self._failure_limit or self._failure_score >= 10 * self._failure_limit:
            self.close(f"its driver failed repeatedly. Last failure: {cause}")

    def close(self, reason: str = "it was closed") -> None:
        self.lost_error = self.lost_error or DeviceLostError(reason)
        for worker in self._workers:
            worker.process.kill()

    def wait_closed(self) -> None:
        stop_processes([worker.process for worker in self._workers])


class _Worker:
    """A driver process and its job queue. Replies arrive in order, so a crash is attributed to the oldest job."""

    def __init__(self, pool: DriverPool, process: DriverProcess | None) -> None:
        self._pool = pool
        self._pending: deque[tuple[AnyJob, Future[Reply], bool]] = deque()
        self._lock = threading.Lock()
        self._consecutive_failure_score = 0
        self.pending_compile_count = 0
        self._start_process(process)
        threading.Thread(target=self._receive_messages, daemon=True).start()

    def _start_process(self, process: DriverProcess | None = None) -> None:
        self.process = process or DriverProcess(self._pool.driver, self._pool.index)
        self._deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        self._ready = self._timed_out = False
        self._outbox: queue.SimpleQueue[AnyJob | None] = queue.SimpleQueue()
        for job, _, _ in self._pending:
            self._outbox.put(job)
        threading.Thread(target=self._send_jobs, args=(self.process, self._outbox), daemon=True).start()

    @staticmethod
    def _send_jobs(process: DriverProcess, outbox: "queue.SimpleQueue[AnyJob | None]") -> None:
        while job := outbox.get():
            process.send(job)
            del job  # release a possibly large job before blocking on the queue

    def submit(self, job: AnyJob, needs_compile: bool) -> Future[Reply]:
        future = Future[Reply]()
        with self._lock:
            if self._pool.lost_error:
                future.set_exception(self._pool.lost_error)
                return future
            if self._ready and not self._pending:
                self._reset_deadline()
            self._pending.append((job, future, needs_compile))
            self.pending_compile_count += needs_compile
            self._outbox.put(job)
        return future

    def enforce_deadline(self) -> None:
        with self._lock:
            if self._pending and time.monotonic() > self._deadline:
                self._timed_out = True
                self.process.kill()

    def _reset_deadline(self) -> None:
        self._deadline = time.monotonic() + self._pool.timeout

    def _resolve_oldest_job(self, reply: Reply | DeviceLostError) -> None:
        _, future, needs_compile = self._pending.popleft()
        self.pending_compile_count -= needs_compile
        if isinstance(reply, DeviceLostError):
            future.set_exception(reply)
        else:
            future.set_result(reply)

    def _receive_messages(self) -> None:
        while True:
            try:
                self._handle_message(self.process.receive())
            except DriverProcessError as error:
                if not self._recover_from_exit(str(error)):
                    return

    def _handle_message(self, message: Reply | Device | DeviceEnumeration) -> None:
        if isinstance(message, DeviceEnumeration):  # sent by a prestarted process that was not used for discovery
            return
        # After a GPU is lost, its index may refer to a software driver, whose results must not be attributed to it.
        if isinstance(message, Device) and not message.is_same_as(self._pool.info):
            raise self.process.terminate_with_error(
                f"the device was lost, and its index now refers to {message.name} ({message.driver})"
            )
        with self._lock:
            self._reset_deadline()
            self._ready = True
            if isinstance(message, Reply):
                self._consecutive_failure_score = 0
                self._resolve_oldest_job(message)
            else:
                self.process.discard_stderr()

    def _recover_from_exit(self, crash_message: str) -> bool:
        """Fail the job that was running, and restart the process. Return False if the device is lost instead."""
        pool = self._pool
        with self._lock:
            self._outbox.put(None)
            self.process.stop()
            if not pool.lost_error:
                if self._timed_out:
                    stderr = crash_message.partition("\n")[2]
                    timeout = pool.timeout if self._ready else STARTUP_TIMEOUT_SECONDS
                    reply = Reply("timeout", message=f"the driver gave no answer in {timeout:g} s\n{stderr}".strip())
                else:
                    reply = Reply("crash", message=crash_message)
                if self._ready and self._pending:
                    self._resolve_oldest_job(reply)
                kind = reply.status if self._ready else "start"
                self._consecutive_failure_score += _FAILURE_WEIGHTS[kind]
                pool.record_failure(kind, self._consecutive_failure_score, reply.message)
            if pool.lost_error:
                while self._pending:
                    self._resolve_oldest_job(pool.lost_error)
                return False
            self._start_process()
            return True
