"""Builds the Device for a library backend and its hardware, so that each pair has its own report and baseline."""

import re
from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from ...reports.device import Device
from ..browser.devices import BoundedText, BrowserProperties, DeviceProperties, build_device_info
from ..drivers.ids import build_device_id
from ..errors import DeviceError
from ..ir.arrays import NUMPY_TYPES
from .names import Flags, Library, format_flags

UNNAMED_DEVICE = "unnamed device"


class LibraryProperties(DeviceProperties, frozen=True):
    """The properties that a page reports for the device that a library opened. For shaders, `library` is empty."""

    library: BoundedText = ""
    version: BoundedText = ""
    has_context: bool = True  # whether the library opened a WebGPU or WebGL2 context
    ops: Annotated[tuple[BoundedText, ...], Meta(max_length=1000)] = ()  # `ops` and `dtypes` are set only by adapters
    dtypes: Annotated[tuple[BoundedText, ...], Meta(max_length=8)] = ()


def build_basic_device_info(name: str, api: str, driver: str = "", *, is_gpu: bool = False) -> Device:
    """Return a Device that is not accessed through a graphics API."""
    return Device(
        id=build_device_id("", name, "").removesuffix("-"),
        name=name,
        api=api,
        driver=driver,
        software=not is_gpu,
        language="",
        features=[],
        limits={},
    )


def add_library_info(device: Device, library: Library, version: str, flags: Flags) -> Device:
    """Return `device` labelled with `library`.

    The id omits `version` and `flags`, so that a baseline survives a change to either, and shows its effect.
    """
    prefix = "-".join(re.findall(r"[a-z0-9_]+", library.name.lower()))
    flag_text = " ".join(format_flags(flags))
    release = " ".join(filter(None, [library.title, version, f"with {flag_text}" if flags else ""]))
    details = {"library": library.title, "library version": version, "library flags": flag_text}
    return replace(
        device,
        id=prefix if device.name in ("CPU", UNNAMED_DEVICE) else f"{prefix}-{device.id}",
        library=library.name,
        driver=", ".join(filter(None, [release, device.driver])),
        details={name: text for name, text in details.items() if text} | device.details,
    )


def build_browser_device_info(
    properties: LibraryProperties, browser: BrowserProperties, library: Library, flags: Flags
) -> Device:
    device = build_device_info(properties, browser)
    if not properties.has_context:
        basic_device = build_basic_device_info(UNNAMED_DEVICE if library.path else "CPU", "browser", device.driver)
        device = replace(basic_device, details={name: text for name, text in device.details.items() if text})
    library_device = add_library_info(device, library, properties.version, flags)
    if properties.missing:
        return replace(library_device, id=device.id)
    return add_adapter_features(library_device, properties.ops, properties.dtypes) if library.path else library_device


def add_adapter_features(device: Device, ops: Iterable[str], dtypes: Iterable[str]) -> Device:
    """Return `device` with an adapter's supported `ops` and `dtypes` as its features."""
    dtypes = list(dtypes)
    if not dtypes or not NUMPY_TYPES.keys() >= set(dtypes):
        raise DeviceError(f'its `dtypes` must be ["f32"], ["f16"] or ["f32", "f16"], not {str(dtypes)[:100]}')
    return replace(device, features=[*ops, *dtypes])
