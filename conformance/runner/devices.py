"""The devices that a runner submits cases to."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Protocol, get_args

from ...backends.drivers.discovery import DeviceRegistry
from ...backends.drivers.pool import DriverPool
from ...backends.errors import InputError, create_unknown_name_error
from ...backends.ir.arrays import NUMPY_TYPES
from ...backends.job import Language, Reply
from ...backends.libraries.names import Library
from ...backends.libraries.pools import open_libraries
from ...reports.device import Device
from ...reports.records import ADAPTER
from ...reports.redaction import format_public_path
from ..cases.compiled import PreparedCase
from ..ops.table import OPS
from ..suites.selection import Selection
from .options import DEFAULT_TIMEOUT, build_library_requests, validate_browser


class DeviceHandle(Protocol):
    """A driver, or a substitute for one, such as the replies that a page saved."""

    @property
    def device(self) -> Device: ...

    @property
    def can_repeat(self) -> bool: ...

    def submit(self, prepared: PreparedCase) -> Callable[[], Reply]:
        """Submit `prepared`, and return a function that waits for the reply or raises DeviceLostError."""


class LocalDevice:
    """A device of this machine."""

    can_repeat = True

    def __init__(self, pool: DriverPool) -> None:
        self.pool, self.device = pool, pool.info

    def submit(self, prepared: PreparedCase) -> Callable[[], Reply]:
        if reason := prepared.describe_unsupported(self.device):
            return lambda: Reply("unsupported", message=reason)
        return partial(self.pool.wait, self.pool.submit(prepared.job))


@contextmanager
def open_devices(
    selection: Selection, required_backends: Collection[str], *, timeout: float = DEFAULT_TIMEOUT, worker_count: int = 1
) -> Iterator[list[LocalDevice]]:
    """Open the devices of `selection` that provide `required_backends`, using 1/`worker_count` of the CPU cores."""
    validate_browser(selection)
    requests = [request for request in build_library_requests(selection) if request.library.name in required_backends]
    if requests:
        pools = open_libraries(requests, timeout=timeout, core_divisor=worker_count)
    else:
        pools = _open_drivers(selection, required_backends, timeout, worker_count)
    try:
        for request, pool in zip(requests, pools, strict=False):
            if request.library.path:
                _require_known_ops(request.library, pool.info)
                pool.info.details[ADAPTER] = format_public_path(Path(request.library.path))
        yield [LocalDevice(pool) for pool in pools]
    finally:
        # Kill every pool before waiting for any, because a GPU driver is slow to release each process.
        for pool in pools:
            pool.close()
        for pool in pools:
            pool.wait_closed()


def _open_drivers(
    selection: Selection, required_backends: Collection[str], timeout: float, worker_count: int
) -> list[DriverPool]:
    registry = DeviceRegistry()
    try:
        languages = [language for language in get_args(Language) if language in required_backends]
        selected_devices = registry.select_devices(languages, selection.device, selection.browser)
        return registry.open_pools(selected_devices, timeout=timeout, core_divisor=worker_count)
    finally:
        registry.close()


def _require_known_ops(library: Library, info: Device) -> None:
    """Reject unknown op and dtype names in an adapter, because a misspelled name would never be tested."""
    for name in info.features:
        if name not in OPS and name not in NUMPY_TYPES:
            raise InputError(
                f"{library.path} has an {create_unknown_name_error('op or dtype', name, [*OPS, *NUMPY_TYPES])}"
            )
