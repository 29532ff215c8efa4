"""Selects a run's devices, as a pure function of the inventory. Software never silently replaces an installed GPU."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ...reports.device import Device
from ..errors import DeviceError
from ..job import Language
from .advice import get_driver_advice
from .base import VULKAN_DRIVER, DeviceEnumeration, matches_device_filter
from .gpu_count import count_gpus, is_limited_to_one_gpu
from .ids import split_words

_API_NAME_PATTERN = re.compile("vulkan|metal|d3d12|opengl|webgpu|webgl", re.IGNORECASE)


@dataclass(frozen=True)
class DiscoveredDevice:
    info: Device
    driver: str
    index: int


@dataclass(frozen=True)
class DeviceInventory:
    platform: str  # a value of `sys.platform`
    system_gpus: Sequence[str]  # the GPUs that the operating system reports
    devices: Sequence[DiscoveredDevice]

    @property
    def gpu_name(self) -> str:
        """The name of a GPU that every language must be able to use, or an empty string.

        Paravirtual GPUs are excluded: Apple's virtual machines expose one to Metal, but have only software OpenGL.
        """
        hardware_names = [device.info.name for device in self.devices if not device.info.software]
        return next((name for name in (*hardware_names, *self.system_gpus) if "paravirtual" not in name.lower()), "")


def list_devices(enumerations: Mapping[str, DeviceEnumeration]) -> list[DiscoveredDevice]:
    """Return the devices of all `enumerations`. Identical cards get increasing ordinals."""
    devices = []
    id_counts: Counter[str] = Counter()
    for driver, enumeration in enumerations.items():
        for index, info in enumeration.devices.items():
            unique_id = _build_unique_id(info, enumeration.devices.values())
            # EGL lists its software driver once for each card that it has no driver for.
            if id_counts[unique_id] and info.software:
                continue
            id_counts[unique_id] += 1
            devices.append(DiscoveredDevice(replace(info, id=unique_id, ordinal=id_counts[unique_id]), driver, index))
    return devices


def _build_unique_id(info: Device, others: Collection[Device]) -> str:
    """Return the id of `info`, with its Vulkan driver's name if `others` has the same card under another driver.

    Two drivers give different results, so each needs its own baseline. Mesa's driver keeps the unqualified id.
    """
    drivers = {other.details.get(VULKAN_DRIVER) for other in others if other.id == info.id}
    if len(drivers) == 1 or info.driver.startswith("Mesa"):
        return info.id
    model_words = split_words(_get_model_id(info))
    driver_words = [word for word in split_words(info.details[VULKAN_DRIVER]) if word not in (*model_words, "driver")]
    return "-".join([*model_words, *driver_words, info.api])


def _get_model_id(info: Device) -> str:
    return info.id.removesuffix(info.api)


def needs_wgpu_opengl_fallback(inventory: DeviceInventory) -> bool:
    """Return whether there is no WGSL device, or some GPU has none."""
    wgsl, glsl = _filter_by_language(inventory.devices, "wgsl"), _filter_by_language(inventory.devices, "glsl")
    return not wgsl or count_gpus(wgsl) < max(count_gpus(glsl), len(inventory.system_gpus))


def select_devices(
    inventory: DeviceInventory, languages: Collection[Language], device_filters: Sequence[str], browser: str | None
) -> list[DiscoveredDevice]:
    """Return the devices to run on, given `device_filters` (`--device`) and `browser` (`--browser`)."""
    candidates = [device for device in inventory.devices if device.info.language in languages]
    if browser:
        candidates = [device for device in candidates if device.driver == browser]
    if device_filters:
        selected = _apply_device_filters(candidates, device_filters)
        # A filter that names an API also restricts the languages.
        if all(_API_NAME_PATTERN.search(device_filter) for device_filter in device_filters):
            return selected
    else:
        selected = _drop_redundant_wgpu_opengl([device for device in candidates if not device.info.software])
        if not inventory.gpu_name:
            selected += _select_software_fallbacks(candidates, selected)
    for language in languages:
        if not _filter_by_language(selected, language):
            excluded = _filter_by_language(candidates, language) if device_filters else []
            raise DeviceError(
                _format_no_device_error(inventory, language, browser, excluded)
                + _format_workarounds(inventory, language, selected)
            )
    if not device_filters and not browser:  # a browser opens one GPU
        _require_all_gpus(inventory, languages, selected)
    return sorted(selected, key=candidates.index)


def _filter_by_language(devices: Sequence[DiscoveredDevice], language: str) -> list[Device]:
    return [device.info for device in devices if device.info.language == language]


def _apply_device_filters(candidates: list[DiscoveredDevice], device_filters: Sequence[str]) -> list[DiscoveredDevice]:
    for device_filter in device_filters:
        if not any(matches_device_filter(device_filter, device.info) for device in candidates):
            available_ids = ", ".join(device.info.id for device in candidates) or "none"
            raise DeviceError(
                f"no device for the selected cases matches --device {device_filter!r}. "
                f"Available devices: {available_ids}."
            )
    return [
        device
        for device in candidates
        if any(matches_device_filter(device_filter, device.info) for device_filter in device_filters)
    ]


def _drop_redundant_wgpu_opengl(devices: list[DiscoveredDevice]) -> list[DiscoveredDevice]:
    """Drop each `wgpu-opengl` device whose card wgpu also opens through Vulkan, Metal or Direct3D."""
    native_models = {_get_model_id(device.info) for device in devices if device.driver == "wgpu"}
    return [
        device
        for device in devices
        if device.driver != "wgpu-opengl" or _get_model_id(device.info) not in native_models
    ]


def _select_software_fallbacks(
    candidates: list[DiscoveredDevice], selected: list[DiscoveredDevice]
) -> list[DiscoveredDevice]:
    """Return the first of `candidates` for each language that has no device in `selected`."""
    fallbacks: dict[str, DiscoveredDevice] = {}
    for device in candidates:
        if not _filter_by_language(selected, device.info.language):
            fallbacks.setdefault(device.info.language, device)
    return list(fallbacks.values())


def _format_no_device_error(
    inventory: DeviceInventory, language: Language, browser: str | None, excluded: Sequence[Device]
) -> str:
    name = language.upper()
    if excluded:
        return f"no device selected by --device runs {name}: add --device {excluded[0].id}."
    advice = get_driver_advice(inventory.platform, language, has_gpu=bool(inventory.gpu_name))
    if inventory.gpu_name:
        cause = f"{browser} does not open it" if browser else "no driver opens it"
        return (
            f"no device runs {name}: this machine has a GPU ({inventory.gpu_name}), but {cause}. To fix that, {advice}."
        )
    return f"no device runs {name}: {f'update {browser}' if browser else advice}."


def _format_workarounds(inventory: DeviceInventory, language: Language, selected: Sequence[DiscoveredDevice]) -> str:
    workarounds = ""
    if selected:
        workarounds += f" To test only the other language, pass --target {selected[0].info.language}."
    if inventory.gpu_name and any(info.software for info in _filter_by_language(inventory.devices, language)):
        workarounds += " To test the software drivers instead, pass --device software."
    return workarounds


def _require_all_gpus(
    inventory: DeviceInventory, languages: Collection[Language], selected: list[DiscoveredDevice]
) -> None:
    for language in languages:
        infos = _filter_by_language(selected, language)
        if count_gpus(infos) < len(inventory.system_gpus) and not is_limited_to_one_gpu(infos, language):
            raise DeviceError(
                f"this machine has {len(inventory.system_gpus)} GPUs ({', '.join(inventory.system_gpus)}), "
                f"but drivers open only {count_gpus(infos)} for {language.upper()}. "
                "Install the missing graphics driver, or name the devices to test with --device."
            )
