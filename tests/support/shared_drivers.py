"""Keeps real driver processes open between the commands and tests of one pytest worker."""

import os
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from nanproof.backends.drivers.discovery import DeviceRegistry
from nanproof.backends.libraries.pools import open_libraries

_enumerations = defaultdict(dict)  # by environment, then by driver
_pools = {}


def _get_environment_key():
    """A driver is shared only while the environment is the one that it started in."""
    return frozenset(item for item in os.environ.items() if not item[0].startswith(("PYTEST_", "OPENBLAS_")))


class _BorrowedPool:
    """A pool that its borrower cannot close."""

    def __init__(self, pool):
        self._pool = pool

    def __getattr__(self, name):
        return getattr(self._pool, name)

    def close(self):
        pass

    wait_closed = close


def _borrow_pool(key, open_pool):
    key = (key, _get_environment_key())
    if key not in _pools or _pools[key].lost_error:
        (_pools[key],) = open_pool()
        _pools[key].size = 1  # the other core has a pytest worker of its own
    return _BorrowedPool(_pools[key])


class _SharedRegistry(DeviceRegistry):
    def enumerate_devices(self, *drivers):
        cached = _enumerations[_get_environment_key()]
        self._enumerations |= {driver: cached[driver] for driver in drivers if driver in cached}
        super().enumerate_devices(*drivers)
        cached.update(self._enumerations)

    def open_pools(self, selected, *, timeout, core_divisor=1):
        open_pools = super().open_pools
        return [
            _borrow_pool((device.driver, device.index, timeout), lambda: open_pools([device], timeout=timeout))  # noqa: B023
            for device in selected
        ]


def _open_shared_libraries(requests, *, timeout, core_divisor=1):
    # An adapter is a test's own file, and a browser library is loaded from the test's directory.
    if any(request.library.path or request.library.is_in_browser for request in requests):
        return open_libraries(requests, timeout=timeout)
    return [
        _borrow_pool((request.driver_argument, timeout), lambda: open_libraries([request], timeout=timeout))  # noqa: B023
        for request in requests
    ]


@contextmanager
def share_drivers():
    with ExitStack() as stack:
        stack.enter_context(patch("nanproof.conformance.runner.devices.DeviceRegistry", _SharedRegistry))
        stack.enter_context(patch("nanproof.conformance.runner.devices.open_libraries", _open_shared_libraries))
        stack.enter_context(patch("nanproof.conformance.runner.options.start_extra_processes"))
        for module in ("cli.devices", "cli.sweep", "conformance.runner.options"):
            stack.enter_context(patch(f"nanproof.{module}.prestart_drivers"))
        yield
