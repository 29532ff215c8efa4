"""Counts the physical GPUs behind a list of devices. One GPU may have several APIs, and two Vulkan drivers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from .base import GL_INTERFACE, PCI_ID, VULKAN_DRIVER


class _CountableDevice(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def api(self) -> str: ...
    @property
    def language(self) -> str: ...
    @property
    def library(self) -> str: ...
    @property
    def software(self) -> bool: ...
    @property
    def details(self) -> dict[str, str]: ...


def count_gpus(devices: Iterable[_CountableDevice]) -> int:
    """Return a lower bound on the GPUs behind `devices`, which share one language. No API identifies the card."""
    devices_by_vendor = defaultdict(list)
    for device in devices:
        if not device.software:
            pci_vendor = device.details.get(PCI_ID, "").partition(":")[0]
            devices_by_vendor[pci_vendor or device.id.partition("-")[0]].append(device)
    total = 0
    for vendor_devices in devices_by_vendor.values():
        apis = {device.api for device in vendor_devices}
        total += max(_count_gpus_for_api([device for device in vendor_devices if device.api == api]) for api in apis)
    return total


def _count_gpus_for_api(devices: Sequence[_CountableDevice]) -> int:
    drivers_by_model: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for device in devices:
        # Zink is OpenGL on Vulkan. Mesa may offer it for a card that also has a native OpenGL driver.
        driver = "zink" if "-zink-" in device.id else device.details.get(VULKAN_DRIVER, "")
        drivers_by_model[device.details.get(PCI_ID, "")][driver] += 1
    return sum(max(drivers.values()) for drivers in drivers_by_model.values())


def find_gpu_count_mismatches(devices: Sequence[_CountableDevice], expected_count: int) -> Iterator[tuple[str, int]]:
    """Yield each language or library that did not run on `expected_count` GPUs, with its actual GPU count.

    On Windows and macOS, OpenGL opens only the GPU that the system selects. One GPU is then accepted for GLSL,
    provided that WGSL ran on `expected_count`.
    """
    devices_by_backend = defaultdict(list)
    for device in devices:
        devices_by_backend[device.library or device.language].append(device)
    for backend, backend_devices in devices_by_backend.items():
        gpu_count = count_gpus(backend_devices)
        wgsl_gpu_count = count_gpus(devices_by_backend.get("wgsl", []))
        is_exempt = gpu_count == 1 < expected_count == wgsl_gpu_count and is_limited_to_one_gpu(devices, backend)
        if gpu_count != expected_count and not is_exempt:
            yield backend, gpu_count


def is_limited_to_one_gpu(devices: Iterable[_CountableDevice], language: str) -> bool:
    interfaces = {device.details.get(GL_INTERFACE) for device in devices if device.language == language}
    return bool(interfaces) and interfaces <= {"WGL", "CGL"}
