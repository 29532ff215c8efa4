"""Builds a Device from wgpu's adapter info."""

import platform
from collections.abc import Mapping
from typing import Any

from ...reports.device import Device
from .base import PCI_ID, VULKAN_DRIVER, is_software
from .ids import build_device_id

_APIS = {"Vulkan": "vulkan", "Metal": "metal", "D3D12": "d3d12", "OpenGL": "wgpu-opengl"}


def convert_adapter_info(info: Mapping[str, Any], features: list[str], limits: dict[str, int], library: str) -> Device:
    """Convert `info`, whose "vendor" is the driver's name on Vulkan, its version on Direct3D, and empty on Metal."""
    api = _APIS[info["backend_type"]]
    driver = info["description"] or info["vendor"]
    if api == "metal":  # Metal is versioned with macOS
        driver = f"macOS {platform.mac_ver()[0]}"
    details = {"library": library}
    if info["vendor_id"]:
        details[PCI_ID] = f"{info['vendor_id']:04x}:{info['device_id']:04x}"
    if api == "vulkan":
        details[VULKAN_DRIVER] = info["vendor"]
    return Device(
        id=build_device_id(info["vendor"], info["device"], api, info["device_id"]),
        name=info["device"],
        api=api,
        driver=driver,
        software=info["adapter_type"] == "CPU" or is_software(info["device"]),
        language="wgsl",
        features=features,
        limits=limits,
        details=details,
    )
