"""`nanproof devices`"""

from typing import TYPE_CHECKING

from ..backends.drivers.process import LOCAL_DRIVERS, prestart_drivers
from ..backends.errors import DeviceError
from ..conformance.runner import options
from ..conformance.suites.selection import Selection
from . import flags

if TYPE_CHECKING:
    from ..reports.device import Device


@flags.add_selection_flags("browser", *flags.LIBRARY_FLAGS)
def devices(selection: Selection) -> None:
    """List this machine's devices, and mark those that a run selects by default."""
    if requests := options.build_library_requests(selection):
        from ..conformance.runner.devices import open_devices

        with open_devices(selection, [request.library.name for request in requests]) as library_devices:
            for open_device in library_devices:
                _print_device(open_device.pool.info, is_selected=True)
        return
    if not selection.browser:
        prestart_drivers(*LOCAL_DRIVERS)

    from ..backends.drivers.discovery import DeviceRegistry

    options.validate_browser(selection)
    registry = DeviceRegistry()
    registry.enumerate_devices(*([selection.browser] if selection.browser else LOCAL_DRIVERS))
    selection_error = None
    try:
        selected = registry.select_devices(("wgsl", "glsl"), [], selection.browser)
    except DeviceError as error:
        selected, selection_error = [], error
    for discovered in registry.devices:
        _print_device(discovered.info, is_selected=discovered in selected)
    if selection_error:
        raise selection_error


def _print_device(info: "Device", *, is_selected: bool) -> None:
    from ..reports.render.console import BOLD, apply_style, print_lines

    execution_mode = "in software" if info.software else "on hardware"
    facts = {"name": info.name, "runs": f"{info.library or info.language.upper()} through {info.api}, {execution_mode}"}
    facts["driver"] = info.driver
    if info.language == "glsl" and not info.library:
        facts["f16"] = "half-float textures"
    elif not info.library:
        facts["f16"] = "yes" if "shader-f16" in info.features else "no"
    facts |= info.details | {limit: f"{value:,}" for limit, value in info.limits.items()}
    title = info.id if info.ordinal == 1 else f"{info.id} #{info.ordinal}"
    if is_selected:
        title += "   (selected by default)"
    width = max(map(len, facts))
    print_lines([apply_style(title, BOLD), *(f"  {name:{width}}  {fact}" for name, fact in facts.items()), ""])
