"""Runs an app in Chromium with the watcher injected, until a stop condition is met."""

import asyncio
import os
import re
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import msgspec

from ....backends.browser.chromium import BrowserUnavailableError, build_launch_flags, find_executable
from ....backends.browser.devices import BrowserProperties
from ....backends.browser.watcher import FINISH_FUNCTION, FORMAT_VERSION, PUSH_FUNCTION, build_watcher_script
from ....backends.errors import DeviceError, InputError
from .app import App, authorize_browser
from .recording import Recording, StopInfo, StopReason
from .service_workers import ServiceWorkerMonitor
from .verdict import IDLE_TIMEOUT_SECONDS, STARTUP_TIMEOUT_SECONDS

if TYPE_CHECKING:
    from playwright.async_api import Browser, BrowserContext, BrowserType, Page, Request, Response

_POLL_SECONDS = 0.05
_FINISH_TIMEOUT_SECONDS = 120.0
_MAX_FAILED_REQUESTS = 5


@dataclass(frozen=True)
class WatchOptions:
    timeout: float
    until: str | None = None
    show: bool = False


@dataclass
class Session:
    """The state of a watch: each page's recording, and the events observed from outside the page."""

    pages: dict[str, Recording] = field(default_factory=dict)  # by recording id, since the app may navigate
    problems: list[str] = field(default_factory=list)  # each completes the sentence "The app …"
    notes: list[str] = field(default_factory=list)
    was_interrupted: bool = False
    stop: StopInfo = field(default_factory=lambda: StopInfo("running", 0))

    @property
    def recording(self) -> Recording:
        browser = next((page.browser for page in self.pages.values()), BrowserProperties(""))
        scopes = [scope for page in self.pages.values() for scope in page.scopes]
        return Recording(FORMAT_VERSION, "", browser, 0, False, self.stop, scopes)


def watch_app(app: App, options: WatchOptions) -> Session:
    try:
        from playwright.async_api import async_playwright
    except ImportError:
        raise DeviceError("playwright is not installed. Install nanproof[browser].") from None

    async def run_session() -> None:
        async with async_playwright() as playwright:
            await _SessionRunner(session, options).run(playwright.chromium, app)

    session = Session()
    with _handle_interrupts(session):
        asyncio.run(run_session())
    return session


@contextmanager
def _handle_interrupts(session: Session) -> Iterator[None]:
    """Make the first SIGINT stop the watch and keep its results. A second SIGINT terminates nanproof."""

    def handle_sigint(signal_number: int, frame: object) -> None:
        session.was_interrupted = True
        signal.signal(signal.SIGINT, previous_handler)

    previous_handler = signal.signal(signal.SIGINT, handle_sigint)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)


class _SessionRunner:
    def __init__(self, session: Session, options: WatchOptions) -> None:
        self._session, self._options = session, options
        self._pending_requests: set[Request] = set()
        self._finished_page_ids: set[str] = set()
        self._failed_requests: list[str] = []
        self._last_activity = time.monotonic()
        self._until_error = ""
        self._summary_error = ""
        self._has_crashed = False

    async def run(self, chromium: "BrowserType", app: App) -> None:
        browser = await self._launch_browser(chromium)
        try:
            await authorize_browser(browser, app)
            # The watcher starts workers from blobs, which an app's content security policy may forbid.
            context = await browser.new_context(bypass_csp=True, no_viewport=self._options.show)
            await self._register_listeners(context)
            service_workers = ServiceWorkerMonitor(context)
            page = await context.new_page()
            start_time = time.monotonic()
            stop_reason = await self._wait_for_stop(page, app.url)
            self._session.stop = StopInfo(stop_reason, time.monotonic() - start_time)
            await self._collect_final_summaries(context)
            self._session.problems += await service_workers.list_problems()
        finally:
            with suppress(Exception):  # the browser may have crashed, or the user may have closed it
                await browser.close()

    async def _launch_browser(self, chromium: "BrowserType") -> "Browser":
        from playwright.async_api import Error

        try:
            executable = find_executable(chromium.executable_path)
        except BrowserUnavailableError as error:
            raise DeviceError(str(error)) from None
        settings: dict[str, Any] = {"executable_path": executable, "args": build_launch_flags("system")}
        settings |= {"headless": not self._options.show, "handle_sigint": False}
        # The app is untrusted, so try the sandbox first. It is unavailable as root and in many containers.
        if not hasattr(os, "geteuid") or os.geteuid():
            with suppress(Error):
                return await chromium.launch(**settings, chromium_sandbox=True)
            self._session.notes.append("Chromium ran without its sandbox, which does not start on this machine.")
        try:
            return await chromium.launch(**settings)
        except Error as error:
            hint = " --show needs a display." if self._options.show else ""
            raise DeviceError(f"{executable} did not start: {_format_error_summary(error)}{hint}") from None

    async def _register_listeners(self, context: "BrowserContext") -> None:
        await context.expose_function(PUSH_FUNCTION, self._receive_summary)
        await context.add_init_script(build_watcher_script(for_reporter=False))
        context.on("page", lambda page: page.on("crash", self._on_crash))
        context.on("request", self._on_request)
        context.on("requestfinished", self._on_request_end)
        context.on("requestfailed", self._on_request_end)
        context.on("response", self._on_response)

    def _receive_summary(self, text: str, is_final: bool = False) -> None:
        try:
            recording = msgspec.json.decode(text, type=Recording)
        except (msgspec.DecodeError, TypeError, RecursionError) as error:
            self._summary_error = str(error)
            return
        previous = self._session.pages.get(recording.id)
        if recording.id in self._finished_page_ids:
            return
        activity = [scope.activity for scope in recording.scopes]
        if not previous or activity != [scope.activity for scope in previous.scopes]:
            self._last_activity = time.monotonic()
        elif any(scope.capture for scope in previous.scopes) and recording.stop.reason == previous.stop.reason:
            return  # a duplicate of `previous` that lacks the capture
        if is_final:
            self._finished_page_ids.add(recording.id)
        self._session.pages[recording.id] = recording

    def _on_crash(self, page: "Page") -> None:
        self._has_crashed = True
        self._session.problems.append("crashed its page")

    def _on_request(self, request: "Request") -> None:
        if request.resource_type != "eventsource" and not request.url.startswith(("blob:", "data:")):
            self._pending_requests.add(request)

    def _on_request_end(self, request: "Request") -> None:
        self._pending_requests.discard(request)
        if not self._has_seen_work:
            self._last_activity = time.monotonic()

    def _on_response(self, response: "Response") -> None:
        if response.status >= 400 and not response.url.endswith("/favicon.ico"):
            url = response.url.partition("?")[0]
            self._failed_requests.append(f"{url} gave {response.status}: {response.status_text}")

    @property
    def _has_seen_work(self) -> bool:
        return any(scope.submitted for scope in self._session.recording.scopes)

    @property
    def _has_pending_gpu_work(self) -> bool:
        latest = list(self._session.pages.values())[-1:]
        return any(scope.pending for page in latest for scope in page.scopes)

    async def _wait_for_stop(self, page: "Page", url: str) -> StopReason:
        """Open `url` and return the stop reason. `_run_app` is a separate task, since a hung page never responds."""
        app_task = asyncio.create_task(self._run_app(page, url))
        deadline = time.monotonic() + self._options.timeout
        try:
            while True:
                if self._has_crashed:
                    return "crashed"
                if app_task.done():
                    return app_task.result()
                if self._session.was_interrupted:
                    return "interrupted"
                if page.is_closed():
                    return "closed"
                if time.monotonic() > deadline:
                    self._session.problems.append(self._format_timeout_message())
                    return "timeout"
                await asyncio.wait([app_task], timeout=_POLL_SECONDS)
        finally:
            app_task.cancel()

    def _format_timeout_message(self) -> str:
        text = f"timed out after {self._options.timeout:g} s"
        if self._options.until is None:
            return f"{text}. If it never stops, set a stop condition, as in --until 'performance.now() > 5000'"
        return f"{text}, and --until was still not true{self._until_error}"

    async def _run_app(self, page: "Page", url: str) -> StopReason:
        from playwright.async_api import Error

        try:
            response = await page.goto(url, wait_until="commit", timeout=0)
        except Error as error:
            raise InputError(f"{url} did not load: {_format_error_summary(error)}") from None
        if response and response.status >= 400:
            raise InputError(f"{url} did not load: {response.status}, {response.status_text}")
        while not (stop_reason := await self._poll_stop_reason(page)):
            await asyncio.sleep(_POLL_SECONDS)
        return stop_reason

    async def _poll_stop_reason(self, page: "Page") -> StopReason | None:
        from playwright.async_api import Error

        until, poll_start = self._options.until, time.monotonic()
        try:
            if await page.evaluate(f"async () => Boolean(await (\n{until or 'false'}\n))"):
                return "until"
        except Error as error:  # such as a name that the app has not defined yet
            if re.match(r".*SyntaxError.*\n\s*at eval \(<anonymous>\)", error.message):
                raise InputError(f"--until takes a JavaScript expression: {_format_error_summary(error)}") from None
            self._until_error = f" ({_format_error_summary(error)})"
        now = time.monotonic()
        is_main_thread_busy = now - poll_start > 1
        if self._pending_requests or self._has_pending_gpu_work or is_main_thread_busy:
            self._last_activity = now
        has_failed = any(scope.problems for scope in self._session.recording.scopes)
        if until is not None and not has_failed:
            return None
        if self._has_seen_work or has_failed:
            return "idle" if now - self._last_activity > IDLE_TIMEOUT_SECONDS else None
        return "no_work" if now - self._last_activity > STARTUP_TIMEOUT_SECONDS else None

    async def _collect_final_summaries(self, context: "BrowserContext") -> None:
        """Wait for each page's watcher to finish and collect its captures. Record a problem for a missing summary."""
        from playwright.async_api import Error

        for page in context.pages:
            with suppress(Error, TimeoutError):
                await asyncio.wait_for(page.evaluate("0"), IDLE_TIMEOUT_SECONDS)
                async with asyncio.timeout(_FINISH_TIMEOUT_SECONDS):
                    self._receive_summary(await page.evaluate(f"{FINISH_FUNCTION}()"), is_final=True)
        for recording in self._session.pages.values():
            pass_count = sum(scope.submitted for scope in recording.scopes)
            if pass_count and recording.stop.reason == "running":
                self._session.problems.append(
                    f"gave no final summary of {recording.scopes[0].where}, which hung, crashed or was left while "
                    f"it used the GPU. Any work after pass {pass_count:,} was not watched"
                )
        if self._summary_error:
            self._session.problems.append(f"could not be watched, as a summary was refused: {self._summary_error}")
        self._session.notes += self._failed_requests[:_MAX_FAILED_REQUESTS]


def _format_error_summary(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].removeprefix("Page.goto: ").removeprefix("Page.evaluate: ")
