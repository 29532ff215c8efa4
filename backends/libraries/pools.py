"""Starts a worker process for each library, and opens a DriverPool for it."""

import time
from collections.abc import Sequence

from ..drivers.discovery import compute_pool_size
from ..drivers.pool import DriverPool
from ..drivers.process import STARTUP_TIMEOUT_SECONDS, DriverProcess, DriverProcessError, acquire_discovery_process
from ..errors import DeviceError
from .request import LibraryRequest

# One broken op may crash in twenty consecutive cases, which must not stop the other ops from running.
_FAILURE_LIMIT_MULTIPLIER = 6


def open_libraries(requests: Sequence[LibraryRequest], *, timeout: float, core_divisor: int = 1) -> list[DriverPool]:
    """Open a pool for every request, or none on error. Together they use 1/`core_divisor` of the CPU cores."""
    processes = [acquire_discovery_process(request.driver_argument) for request in requests]
    size, pools = compute_pool_size(len(requests), core_divisor), []
    try:
        for request, process in zip(requests, processes, strict=True):
            pools.append(_open_pool(request, process, size, timeout))
    except BaseException:
        for pool in pools:
            pool.close()
        for process in processes:
            process.stop()
        raise
    return pools


def _open_pool(request: LibraryRequest, process: DriverProcess, size: int, timeout: float) -> DriverPool:
    library, start_time = request.library, time.monotonic()
    try:
        enumeration = process.receive_startup_message()
    except DriverProcessError as error:
        timed_out = time.monotonic() - start_time >= STARTUP_TIMEOUT_SECONDS
        cause = f"timed out after {STARTUP_TIMEOUT_SECONDS} s" if timed_out else error
        raise DeviceError(f"--library {library.argument} did not start: {cause}") from None
    if not enumeration.devices:
        raise DeviceError(
            "\n".join([f"--library {library.argument}: {enumeration.errors[0]}", *enumeration.errors[1:]])
        )
    ((index, info),) = enumeration.devices.items()
    if library.path:  # an adapter's library may allocate most of the GPU's memory, as JAX does
        size = 1
    return DriverPool(
        info,
        request.driver_argument,
        index,
        process,
        size=size,
        timeout=timeout,
        failure_limit_multiplier=_FAILURE_LIMIT_MULTIPLIER,
    )
