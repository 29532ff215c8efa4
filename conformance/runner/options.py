"""The options of a run. This module imports little, because it is loaded before the drivers start."""

from dataclasses import dataclass
from pathlib import Path

from ...backends.drivers.process import NATIVE_DRIVERS, count_cores, prestart_drivers
from ...backends.errors import create_unknown_name_error
from ...backends.libraries.names import filter_flags
from ...backends.libraries.request import LibraryRequest
from ..suites.selection import Selection, resolve_libraries, resolve_library_flags

DEFAULT_OUTPUT_DIRECTORY = Path("nanproof-results")
DEFAULT_TIMEOUT = 30.0
BROWSERS = ("chromium",)
# A run allocates millions of small objects and few cycles. With the default GC thresholds, a report of 50 devices
# takes 6.9 s instead of 4.7 s.
GC_THRESHOLDS = (200_000, 20, 100)


@dataclass(frozen=True)
class RunOptions:
    selection: Selection
    out: Path = DEFAULT_OUTPUT_DIRECTORY
    strict: bool = False
    baseline: Path | None = None
    require_gpu: bool = False
    expect_gpus: int | None = None
    timeout: float = DEFAULT_TIMEOUT


def validate_browser(selection: Selection) -> None:
    if selection.browser and selection.browser not in BROWSERS:
        raise create_unknown_name_error("browser", selection.browser, BROWSERS)


def build_library_requests(selection: Selection) -> list[LibraryRequest]:
    flags = resolve_library_flags(selection)
    return [
        LibraryRequest(library, filter_flags(library, flags), selection.device)
        for library in resolve_libraries(selection)
    ]


def start_drivers(selection: Selection) -> None:
    """Start the drivers that `selection` is likely to need, so that they load in parallel with this process."""
    if requests := build_library_requests(selection):
        prestart_drivers(*(request.driver_argument for request in requests))
    elif not selection.browser:
        prestart_drivers(*_select_native_drivers(selection))
    elif selection.browser in BROWSERS:
        prestart_drivers(selection.browser)


def start_extra_processes(selection: Selection) -> None:
    """Start the extra processes of a long run early, because starting wgpu takes as long as compiling 100 shaders."""
    if selection.browser or selection.library or selection.sources or selection.keyword:
        return
    drivers = _select_native_drivers(selection)
    if not (selection.op or selection.scenario or selection.shard):
        from .process_pool import prestart_process_pool  # multiprocessing would slow every command's start

        prestart_process_pool(drivers)
    elif len(selection.op) != 1 and NATIVE_DRIVERS["wgsl"] in drivers and count_cores() >= 8:
        prestart_drivers(NATIVE_DRIVERS["wgsl"], processes_per_driver=2)


def _select_native_drivers(selection: Selection) -> list[str]:
    selectors = [*selection.target, *(source for source in selection.sources if source.count("/") == 4)]
    languages = [language for language in NATIVE_DRIVERS if any(language in name.lower() for name in selectors)]
    return [NATIVE_DRIVERS[language] for language in languages or NATIVE_DRIVERS]
