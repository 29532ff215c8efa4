"""Runs jobs on the WebGPU and WebGL2 of the installed Chromium, headless, through playwright."""

import asyncio
import io
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import uuid
from base64 import b64decode, b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import msgspec

from ...reports.device import Device
from ..drivers.base import DeviceEnumeration
from ..drivers.lifetime import DETACHED_POPEN_OPTIONS
from ..drivers.system_gpus import list_gpu_nodes
from ..job import Job, Language, Reply
from .bundle import encode_bundle, get_output_sizes
from .devices import BrowserProperties, DeviceProperties, build_device_info

if TYPE_CHECKING:
    from playwright.async_api import Page

EXECUTABLE_VARIABLE, FLAGS_VARIABLE = "NANPROOF_CHROMIUM", "NANPROOF_CHROMIUM_FLAGS"

_COMMON_FLAGS = [
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--enable-unsafe-webgpu",
    "--enable-webgpu-developer-features",  # for the adapter's model and driver
    "--disable-gpu-watchdog",  # --timeout detects hangs instead
]
# Chromium selects its drivers at launch, so each profile needs a separate browser process.
LaunchProfile = Literal["system", "opengl", "swiftshader"]
_SWIFTSHADER_FLAGS = ["--use-angle=swiftshader", "--use-webgpu-adapter=swiftshader", "--enable-unsafe-swiftshader"]
# On Linux, WebGPU needs these flags to use a GPU. Without a Vulkan GPU, they disable system OpenGL for WebGL2.
_VULKAN_FLAGS = ["--enable-features=Vulkan", "--disable-vulkan-surface"]
# Dawn disables f16 on NVIDIA's Vulkan driver by default. On NVIDIA's OpenGL driver, `a - a` loses the WebGL2 context.
_NVIDIA_FLAGS = ["--use-angle=vulkan", "--enable-dawn-features=vulkan_enable_f16_on_nvidia"]
_DEVICES: list[tuple[LaunchProfile, Language]] = [
    ("system", "wgsl"),
    ("swiftshader", "wgsl"),
    ("system", "glsl"),
    ("opengl", "glsl"),
    ("swiftshader", "glsl"),
]
_OPENGL_FALLBACK_INDEX, _SYSTEM_WEBGL2_INDEX = _DEVICES.index(("opengl", "glsl")), _DEVICES.index(("system", "glsl"))
_EXECUTABLE_CANDIDATES = [
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    r"C:\Program Files\Google\Chrome\Application\chrome.exe",
    r"C:\Program Files (x86)\Google\Chrome\Application\chrome.exe",
    os.path.expandvars(r"%LOCALAPPDATA%\Google\Chrome\Application\chrome.exe"),
]
_DRIVER_PAGE = Path(__file__).parent / "assets" / "driver.html"
_MAX_MESSAGE_BYTES = 2**21  # playwright messages transfer about 10 MB/s; files are much faster
# Shorter than the worker's startup timeout, so that one hung profile does not fail the others.
_LAUNCH_TIMEOUT_SECONDS = 45


class BrowserUnavailableError(Exception):
    pass


class ChromiumDriver:
    def __init__(self) -> None:
        self._run_sync = asyncio.new_event_loop().run_until_complete
        self._pages: dict[LaunchProfile, Page] = {}
        self._pids: dict[LaunchProfile, int] = {}
        self._devices: dict[int, Device] = {}

    def enumerate_devices(self) -> DeviceEnumeration:
        return self._run_sync(self._enumerate_devices())

    def open(self, index: int) -> Device:
        return self._run_sync(self._open_device(index))

    def run(self, job: Job) -> Reply:
        return self._run_sync(self._run_job(job))

    async def _enumerate_devices(self) -> DeviceEnumeration:
        enumeration = DeviceEnumeration(self._devices)

        async def probe_profile(profile: LaunchProfile) -> None:
            try:
                async with asyncio.timeout(_LAUNCH_TIMEOUT_SECONDS):
                    await self._launch_browser(profile)
                    for index, (device_profile, language) in enumerate(_DEVICES):
                        try:
                            if device_profile == profile:
                                enumeration.devices[index] = await self._describe_device(profile, language)
                        except BrowserUnavailableError as unavailable:
                            enumeration.errors.append(str(unavailable))
            except Exception as error:
                cause = str(error).strip().partition("\n")[0] or f"timed out after {_LAUNCH_TIMEOUT_SECONDS} s"
                enumeration.errors.append(f"{self._executable} did not start on the {profile} drivers: {cause}")

        try:
            await self._start_playwright()
        except BrowserUnavailableError as unavailable:
            return DeviceEnumeration(errors=[str(unavailable)])
        profiles: list[LaunchProfile] = ["system", "swiftshader"]
        if list_gpu_nodes():
            profiles.append("opengl")
        await asyncio.gather(*map(probe_profile, profiles))
        if _SYSTEM_WEBGL2_INDEX in enumeration.devices:
            enumeration.devices.pop(_OPENGL_FALLBACK_INDEX, None)
        return DeviceEnumeration(dict(sorted(enumeration.devices.items())), enumeration.errors)

    async def _open_device(self, index: int) -> Device:
        profile, language = _DEVICES[index]
        if not self._pages:
            await self._start_playwright()
            await self._launch_browser(profile)
            self._devices[index] = await self._describe_device(profile, language)
        self._page = self._pages.pop(profile)
        self._close_tasks = [asyncio.create_task(self._close_browser(unused)) for unused in self._pages]
        return self._devices[index]

    async def _close_browser(self, profile: LaunchProfile) -> None:
        browser = self._pages[profile].context.browser
        assert browser
        await browser.close()
        self._notify_reaper(self._pids[profile])

    async def _start_playwright(self) -> None:
        try:
            from playwright.async_api import async_playwright
        except ImportError:
            raise BrowserUnavailableError(
                "playwright is not installed. Install nanproof[browser], which has it."
            ) from None
        directory = os.environ["TMPDIR"] = os.environ["TEMP"] = tempfile.mkdtemp(prefix="nanproof-")
        self._temporary_directory = Path(directory)
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name("reaper.py"), directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            text=True,
            **DETACHED_POPEN_OPTIONS,
        )
        self._chromium = (await async_playwright().start()).chromium
        self._executable = find_executable(self._chromium.executable_path)

    def _notify_reaper(self, pid: int) -> None:
        print(pid, file=self._reaper.stdin, flush=True)

    async def _launch_browser(self, profile: LaunchProfile) -> None:
        browser = await self._chromium.launch(executable_path=self._executable, args=build_launch_flags(profile))
        processes = await (await browser.new_browser_cdp_session()).send("SystemInfo.getProcessInfo")
        self._pids[profile] = next(
            process["id"] for process in processes["processInfo"] if process["type"] == "browser"
        )
        self._notify_reaper(self._pids[profile])
        self._pages[profile] = await browser.new_page(no_viewport=True)
        await self._pages[profile].goto(_DRIVER_PAGE.as_uri())

    async def _describe_device(self, profile: LaunchProfile, language: Language) -> Device:
        """Open the `language` device in the browser of `profile`, and return its description."""
        response = await self._pages[profile].evaluate("language => describe(language)", language)
        properties, browser = msgspec.json.decode(response, type=tuple[DeviceProperties, BrowserProperties])
        info = build_device_info(properties, browser)
        # Chromium silently falls back to SwiftShader, and uses the GPU instead of it if VK_DRIVER_FILES names one.
        if properties.missing or (profile == "swiftshader") != ("swiftshader" in info.id):
            raise BrowserUnavailableError(
                f"{profile} drivers: {properties.missing or f'no {info.api} device is available'}"
            )
        return info

    async def _run_job(self, job: Job) -> Reply:
        sizes = get_output_sizes(job)
        is_output_inline = sum(sizes) <= _MAX_MESSAGE_BYTES
        request = [await self._upload_bundle(encode_bundle([job])), is_output_inline]
        status, message, inline_output = msgspec.json.decode(await self._page.evaluate("r => run(r)", request))
        if status == "crash":
            raise RuntimeError(message)
        if status != "ok":
            return Reply(status, message=message)
        outputs = io.BytesIO(b64decode(inline_output) if is_output_inline else await self._download_outputs())
        return Reply("ok", [outputs.read(size) for size in sizes])

    async def _upload_bundle(self, data: bytes) -> str:
        """Return `data` as base64 or, if too large, attach it to the file input and return an empty string."""
        if len(data) <= _MAX_MESSAGE_BYTES:
            return b64encode(data).decode()
        for stale_bundle in self._temporary_directory.glob("*.bundle"):
            stale_bundle.unlink()
        # Use a new name each time, because the browser does not reread a file that is already selected.
        path = self._temporary_directory / f"{uuid.uuid4()}.bundle"
        path.write_bytes(data)
        await self._page.set_input_files("input", path)
        return ""

    async def _download_outputs(self) -> bytes:
        await asyncio.sleep(0.12)  # Chromium drops the eleventh download in one second
        async with self._page.expect_download(timeout=0) as download_event:
            await self._page.evaluate("link.click()")
        download = await download_event.value
        data = (await download.path()).read_bytes()
        await download.delete()
        return data


def build_launch_flags(profile: LaunchProfile) -> list[str]:
    """Return Chromium's flags for `profile`. The `system` profile uses the GPU, if any, for both WebGPU and WebGL2."""
    if profile == "swiftshader":
        return [*_COMMON_FLAGS, *_SWIFTSHADER_FLAGS]
    driver_flags = select_driver_flags(sys.platform, list_gpu_nodes() if profile == "system" else [])
    return [*_COMMON_FLAGS, "--ignore-gpu-blocklist", *driver_flags, *shlex.split(os.environ.get(FLAGS_VARIABLE, ""))]


def select_driver_flags(platform: str, gpus: Sequence[str]) -> list[str]:
    if platform != "linux":
        return ["--enable-gpu"]
    if any("nvidia" in gpu for gpu in gpus):
        return [*_VULKAN_FLAGS, *_NVIDIA_FLAGS]
    return [*_VULKAN_FLAGS, "--use-angle=gl-egl"] if gpus else ["--use-angle=gl-egl"]


def find_executable(playwright_executable: str) -> str:
    override = os.environ.get(EXECUTABLE_VARIABLE)
    candidates = [override] if override else [*_EXECUTABLE_CANDIDATES, playwright_executable]
    for candidate in candidates:
        if executable := shutil.which(candidate):
            return executable
    if override:
        raise BrowserUnavailableError(f"{EXECUTABLE_VARIABLE} names {override}, which is not a program.")
    raise BrowserUnavailableError(
        "Chromium is not installed. Install it or Chrome, run `playwright install chromium`, "
        f"or set {EXECUTABLE_VARIABLE} to its path."
    )
