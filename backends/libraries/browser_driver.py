"""Runs library jobs in Chromium, which is launched with the same flags as for shader jobs."""

import os
from pathlib import Path
from typing import Any

import msgspec

from ...reports.device import Device
from ..browser.chromium import BrowserUnavailableError, ChromiumDriver, LaunchProfile
from ..browser.devices import BrowserProperties
from ..browser.server import FileServer
from ..drivers.base import DeviceEnumeration, matches_device_filter
from ..drivers.system_gpus import list_gpu_nodes
from ..errors import DeviceError
from ..job import Reply
from .adapter import resolve_adapter_path
from .browser_setup import LibrarySetup, build_library_setup
from .devices import LibraryProperties, build_browser_device_info
from .job import CallResults, LibraryJob, LibraryReply
from .node_modules import find_installation
from .request import LibraryRequest

_BACKENDS_DIRECTORY = Path(__file__).parents[1]
_DRIVER_PAGE = Path(__file__).with_name("assets") / "driver.html"
_MAX_INLINE_BYTES = 2**17  # an HTTP round trip takes 10 ms, which is longer than most jobs
_LAUNCH_PROFILES: list[LaunchProfile] = ["system", "opengl", "swiftshader"]  # indexed by device index


class _OpenResponse(msgspec.Struct):
    browser: BrowserProperties
    facts: LibraryProperties | None = None
    error: str = ""
    is_lack: bool = False  # the error is a missing device, which another launch profile may provide


class BrowserDriver(ChromiumDriver):
    def __init__(self, request: LibraryRequest) -> None:
        super().__init__()
        self._request, self._server = request, FileServer()
        self._page_url = self._server.mount_directory(_BACKENDS_DIRECTORY, _DRIVER_PAGE)

    def enumerate_devices(self) -> DeviceEnumeration:
        try:
            return self._run_sync(self._find_matching_device())
        except (DeviceError, BrowserUnavailableError) as error:
            return DeviceEnumeration(errors=[str(error)])

    def open(self, index: int) -> Device:
        if not self._pages:
            self._run_sync(self._start_playwright())
            self._devices[index] = self._run_sync(self._open_library(_LAUNCH_PROFILES[index], self._build_setup()))
        return self._devices[index]

    def run(self, job: LibraryJob) -> Reply:  # type: ignore[override]
        status, message, inline_payload = self._run_sync(self._call_page_function("run", job))
        if status == "crash":
            raise RuntimeError(message)
        if status != "ok":
            return Reply(status, message=message)
        return LibraryReply("ok", results=msgspec.json.decode(inline_payload or self._server.message, type=CallResults))

    async def _call_page_function(self, function: str, message: LibrarySetup | LibraryJob) -> Any:
        data = self._server.message = msgspec.json.encode(message)
        inline_payload = data.decode() if len(data) <= _MAX_INLINE_BYTES else ""
        return await self._page.evaluate(f"small => {function}(small)", inline_payload)

    async def _find_matching_device(self) -> DeviceEnumeration:
        setup, problems = self._build_setup(), []
        await self._start_playwright()
        for index, profile in enumerate(_LAUNCH_PROFILES):
            if profile == "opengl" and not list_gpu_nodes():
                continue
            try:
                device = self._devices[index] = await self._open_library(profile, setup)
                self._require_matching_device(device)
                return DeviceEnumeration({index: device})
            except BrowserUnavailableError as error:
                problems.append(f"On the {profile} drivers, {error}.")
                await self._close_browser(profile)
        return DeviceEnumeration(errors=["Chromium has no device for this backend.", *problems])

    def _require_matching_device(self, device: Device) -> None:
        device_filters = self._request.device_filters
        if device_filters and not any(matches_device_filter(device_filter, device) for device_filter in device_filters):
            raise BrowserUnavailableError(f"the library runs on {device.id}, which --device does not match")
        if not device_filters and device.software and device.language and list_gpu_nodes():
            raise BrowserUnavailableError(
                f"the library runs on {device.name}, not this machine's GPU. "
                "To test the software driver, add --device software"
            )

    def _build_setup(self) -> LibrarySetup:
        library = self._request.library
        if library.path:
            file = resolve_adapter_path(library)
            return build_library_setup(
                library, "", [], {"adapter": self._server.mount_directory(_find_project_root(file), file)}, {}
            )
        install = find_installation(library)
        urls = {kind: self._server.mount_directory(path.parent, path) for kind, path in install.wasm.items()}
        return build_library_setup(library, install.version, install.read_scripts(), urls, self._request.flags)

    async def _open_library(self, profile: LaunchProfile, setup: LibrarySetup) -> Device:
        await self._launch_browser(profile)
        self._page = self._pages[profile]
        await self._page.goto(self._page_url)
        response_json = await self._call_page_function("describe", setup)
        response = msgspec.json.decode(response_json, type=_OpenResponse)
        if not response.facts:
            error = response.error.replace(self._page_url.partition("/0/")[0], "")
            raise BrowserUnavailableError(error) if response.is_lack else DeviceError(error)
        return build_browser_device_info(response.facts, response.browser, self._request.library, self._request.flags)


def _find_project_root(adapter: Path) -> Path:
    """Return the directory that `adapter` may import from.

    This is the outermost of the nearest ancestor with a node_modules and the current directory, if that contains
    `adapter`. If neither applies, it is the directory of `adapter`.
    """
    roots = [directory for directory in adapter.parents if os.path.isdir(directory / "node_modules")][:1]
    if adapter.is_relative_to(Path.cwd().resolve()):
        roots.append(Path.cwd().resolve())
    return min(roots, key=lambda directory: len(directory.parts), default=adapter.parent)
