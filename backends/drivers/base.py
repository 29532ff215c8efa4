"""The Driver protocol, and the matching of devices by name."""

import re
from typing import Protocol

from msgspec import Struct

from ...reports.device import Device
from ..job import Job, Reply

SOFTWARE_NAMES = re.compile(
    r"llvmpipe|softpipe|swiftshader|swrast|software|basic render|\bwarp\b|gdi generic", re.IGNORECASE
)
# The keys of `Device.details` that are used to count GPUs.
PCI_ID, VULKAN_DRIVER, GL_INTERFACE = "pci id", "vulkan driver", "interface"


class DeviceEnumeration(Struct):
    """The devices that a driver can open, by driver-specific index, and the errors for those that it cannot."""

    devices: dict[int, Device] = {}
    errors: list[str] = []


class Driver(Protocol):
    """Runs in a worker process. Any exception terminates the process, and the job's status is `crash`."""

    def enumerate_devices(self) -> DeviceEnumeration: ...

    def open(self, index: int) -> Device:
        """Open and return the device now at `index`. Called once, whether or not `enumerate_devices` was called."""

    def run(self, job: Job) -> Reply: ...


class _DeviceIdentity(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def software(self) -> bool: ...


def matches_device_filter(device_filter: str, device: _DeviceIdentity) -> bool:
    """Return whether `device_filter`, a value of `--device`, selects `device`."""
    device_filter = device_filter.lower()
    if device_filter == "software":
        return device.software
    return device_filter == "all" or device_filter in f"{device.id}\n{device.name}".lower()


def is_software(name: str) -> bool:
    return bool(SOFTWARE_NAMES.search(name))
