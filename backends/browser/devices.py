"""Builds a Device from the properties that a browser reports, for both the Chromium driver and a reporter's page."""

import re
from typing import Annotated

from msgspec import Meta, Struct

from ...reports.device import Device
from ..drivers.base import is_software
from ..drivers.ids import build_device_id
from ..job import Language

APIS: dict[Language, str] = {"wgsl": "webgpu", "glsl": "webgl2"}

# A page's results are untrusted input, so their sizes are bounded.
BoundedText = Annotated[str, Meta(max_length=500)]
_MAX_32_ITEMS = Meta(max_length=32)

_USER_AGENT_PATTERNS = {  # in match order: a user agent also contains the tokens of some later entries
    "Edge": r"Edg\w*",
    "Opera": "OPR",
    "Samsung Internet": "SamsungBrowser",
    "Firefox": "Firefox|FxiOS",
    "Chrome": "Chrome|CriOS",
    "Safari": "Version",
}
# WebKit reports Safari and "Apple GPU" on non-Apple systems too, even for a software driver.
_APPLE_SYSTEMS = re.compile("Macintosh|iPhone|iPad")


class BrowserProperties(Struct, frozen=True):
    user_agent: BoundedText
    # Brand name -> full version, which the user agent omits.
    brands: Annotated[dict[BoundedText, BoundedText], _MAX_32_ITEMS] = {}


class DeviceProperties(Struct, frozen=True):
    language: Language
    missing: BoundedText = ""  # the reason that the device is unavailable, or empty
    vendor: BoundedText = ""
    renderer: BoundedText = ""
    architecture: BoundedText = ""
    driver: BoundedText = ""
    fallback: bool = False
    features: Annotated[list[BoundedText], _MAX_32_ITEMS] = []
    limits: Annotated[dict[BoundedText, Annotated[int, Meta(ge=0, le=2**53)]], _MAX_32_ITEMS] = {}

    @property
    def is_unnamed(self) -> bool:
        return not (self.vendor or self.renderer or self.architecture)


def build_device_info(properties: DeviceProperties, browser: BrowserProperties) -> Device:
    api, (product, version) = APIS[properties.language], _identify_browser(browser)
    vendor, name, native_driver = _parse_renderer(properties)
    is_masked = properties.renderer == "Apple GPU" and not _APPLE_SYSTEMS.search(browser.user_agent)
    if properties.is_unnamed or is_masked:
        vendor, name = "", "No device" if properties.missing else "Unnamed GPU"
    # Browsers expose the WebGPU model name only behind a flag, and the id must not depend on that flag.
    model = properties.architecture or name
    renderer = properties.renderer or f"{properties.vendor} {properties.architecture}".strip()
    pci_match = re.search(r"\(0x([0-9A-Fa-f]{1,8})\)", properties.renderer)  # ANGLE appends the PCI device id
    pci_device = int(pci_match[1], 16) if pci_match else 0
    is_unconfirmed_gpu = bool(properties.missing) or properties.fallback or is_masked
    return Device(
        id=f"none-{api}" if properties.missing else build_device_id(vendor, model, api, pci_device),
        name=name,
        api=api,
        driver=", ".join(filter(None, [f"{product} {version}".strip(), native_driver])),
        software=is_unconfirmed_gpu or is_software(f"{renderer} {properties.architecture}"),
        language=properties.language,
        features=properties.features,
        limits=properties.limits,
        details={"browser": product, "version": version, "renderer": renderer, "user agent": browser.user_agent},
    )


def _parse_renderer(properties: DeviceProperties) -> tuple[str, str, str]:
    """Return the vendor, model and native driver, from a renderer string such as "ANGLE (vendor, model, driver)"."""
    renderer = properties.renderer.removesuffix(", or similar")  # Firefox reports a similar, common model
    angle_match = re.fullmatch(r"ANGLE \(([^,]*), (.*?)(?:, ([^,()]*(?:\([^()]*\)[^,()]*)?))?\)", renderer)
    if not angle_match:
        model = renderer or f"{properties.vendor} {properties.architecture}".strip()
        return properties.vendor, model, properties.driver
    vendor, model, driver = angle_match.groups("")
    model = re.sub(r"^Vulkan [\d.]+ \((.*)\)$", r"\1", model)
    model = re.sub(r"^ANGLE Metal Renderer: | \(0x\w+\)| Direct3D.*", "", model)
    model = re.sub(r"^(\w+) (?=\1\b)", "", model)  # on Vulkan, ANGLE may repeat the vendor before the model
    return vendor, model, f"ANGLE on {driver}" if driver else "ANGLE"


def _identify_browser(browser: BrowserProperties) -> tuple[str, str]:
    brands = [(brand, version) for brand, version in browser.brands.items() if not brand.endswith("Brand")]
    if brands:
        return min(brands, key=lambda pair: pair[0] == "Chromium")
    for product, token in _USER_AGENT_PATTERNS.items():
        if match := re.search(rf"(?:{token})/([\d.]+)", browser.user_agent):
            is_non_apple_webkit = product == "Safari" and not _APPLE_SYSTEMS.search(browser.user_agent)
            return ("WebKit", "") if is_non_apple_webkit else (product, match[1])
    return "Unknown browser", ""
