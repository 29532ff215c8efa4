"""Detects GPU work in a service worker, where the watcher cannot run."""

import asyncio
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from playwright.async_api import BrowserContext, Response, Worker

_TIMEOUT_SECONDS = 10.0
# The hooks are installed after the worker's scripts have started, so they miss the work of its first task.
_GPU_API_PATTERN = re.compile(rb"""\brequestAdapter\b|["'`](experimental-)?webgl2?["'`]""")
_INSTALL_HOOKS = """() => {
  globalThis.nanproofGpuUse = new Promise((resolve) => {
    const apply = (...call) => (resolve(), Reflect.apply(...call));
    for (const type of ["GPUQueue", "WebGLRenderingContext", "WebGL2RenderingContext"]) {
      const prototype = globalThis[type]?.prototype ?? {};
      for (const name of ["submit", "useProgram"].filter((name) => name in prototype)) {
        prototype[name] = new Proxy(prototype[name], { apply });
      }
    }
  });
}"""


class ServiceWorkerMonitor:
    def __init__(self, context: "BrowserContext") -> None:
        self._script_urls: set[str] = set()
        self._gpu_worker_urls: set[str] = set()
        self._scans: list[tuple[str, asyncio.Task[bool]]] = []
        context.on("serviceworker", self._instrument_worker)
        context.on("response", self._scan_response)

    async def list_problems(self) -> list[str]:
        """Return a problem message for each service worker whose GPU use cannot be ruled out."""
        if self._scans:
            await asyncio.wait([scan for _, scan in self._scans], timeout=_TIMEOUT_SECONDS)
        suspect_urls = {url for url, scan in self._scans if not scan.done() or scan.exception() or scan.result()}
        unscanned_urls = self._script_urls - {url for url, _ in self._scans}
        urls = sorted(url.partition("?")[0] for url in self._gpu_worker_urls | suspect_urls | unscanned_urls)
        return [f"may use the GPU in the service worker {url}, which cannot be watched" for url in urls]

    async def _instrument_worker(self, worker: "Worker") -> None:
        from playwright.async_api import Error

        self._script_urls.add(worker.url)
        try:
            await worker.evaluate(_INSTALL_HOOKS)
            await worker.evaluate("nanproofGpuUse")
        except Error:  # the worker terminated, so only the scan of its scripts can detect GPU use
            return
        self._gpu_worker_urls.add(worker.url)

    def _scan_response(self, response: "Response") -> None:
        worker = response.request.service_worker
        if worker and response.request.resource_type != "fetch" and response.ok:
            self._scans.append((worker.url, asyncio.create_task(_contains_gpu_api(response))))


async def _contains_gpu_api(response: "Response") -> bool:
    return bool(_GPU_API_PATTERN.search(await response.body()))
