"""Enumerates this machine's devices, and opens worker pools for the selected devices."""

import sys
from collections.abc import Collection, Sequence

from ..errors import DeviceError
from ..job import Language
from .base import DeviceEnumeration
from .pool import DriverPool
from .process import NATIVE_DRIVERS, DriverProcess, DriverProcessError, acquire_discovery_process, count_cores
from .selection import DeviceInventory, DiscoveredDevice, list_devices, needs_wgpu_opengl_fallback, select_devices
from .system_gpus import list_system_gpus

_MAX_PROCESSES_PER_DEVICE = 8


class DeviceRegistry:
    """The devices enumerated so far. Each discovery process is reused as the first worker of one of its devices."""

    def __init__(self) -> None:
        self._system_gpus = list_system_gpus()
        self._enumerations: dict[str, DeviceEnumeration] = {}
        self._discovery_processes: dict[str, DriverProcess] = {}

    @property
    def devices(self) -> list[DiscoveredDevice]:
        return list_devices(self._enumerations)

    @property
    def _inventory(self) -> DeviceInventory:
        return DeviceInventory(sys.platform, self._system_gpus, self.devices)

    def enumerate_devices(self, *drivers: str) -> None:
        started = {driver: acquire_discovery_process(driver) for driver in drivers if driver not in self._enumerations}
        self._discovery_processes |= started
        for driver, process in started.items():
            try:
                self._enumerations[driver] = process.receive_startup_message()
            except DriverProcessError as error:
                self._enumerations[driver] = DeviceEnumeration(errors=[str(error)])

    def select_devices(
        self, languages: Collection[Language], device_filters: Sequence[str], browser: str | None
    ) -> list[DiscoveredDevice]:
        """Return the devices to run on, given `device_filters` (`--device`) and `browser` (`--browser`)."""
        if browser:
            self.enumerate_devices(browser)
            if not self.devices:
                raise self._build_error(f"--browser {browser} found no device.")
        else:
            self.enumerate_devices(*(driver for language, driver in NATIVE_DRIVERS.items() if language in languages))
            if "wgsl" in languages and (device_filters or needs_wgpu_opengl_fallback(self._inventory)):
                self.enumerate_devices("wgpu-opengl")
        if sys.platform == "darwin" and not self._inventory.gpu_name:
            self.enumerate_devices("wgpu")  # only Metal can tell whether this Mac has a GPU
        try:
            return select_devices(self._inventory, languages, device_filters, browser)
        except DeviceError as error:
            raise self._build_error(str(error)) from None

    def _build_error(self, message: str) -> DeviceError:
        problems = [
            f"{driver}: {problem}"
            for driver, enumeration in self._enumerations.items()
            for problem in enumeration.errors
        ]
        return DeviceError("\n".join([message, *problems]))

    def open_pools(
        self, selected: Sequence[DiscoveredDevice], *, timeout: float, core_divisor: int = 1
    ) -> list[DriverPool]:
        """Open a pool for each device in `selected`. Together they use 1/`core_divisor` of the CPU cores."""
        size = compute_pool_size(len(selected), core_divisor)
        pools = []
        for device in selected:
            process = self._discovery_processes.pop(device.driver, None)
            pools.append(DriverPool(device.info, device.driver, device.index, process, size=size, timeout=timeout))
        self.close()
        return pools

    def close(self) -> None:
        while self._discovery_processes:
            self._discovery_processes.popitem()[1].stop()


def compute_pool_size(device_count: int, core_divisor: int) -> int:
    core_count = count_cores()
    # One device often finishes well before the others, so each may use up to twice its equal share of the cores.
    double_share = 2 * core_count // core_divisor // max(1, device_count)
    return max(1, min(_MAX_PROCESSES_PER_DEVICE, core_count // core_divisor, double_share))
