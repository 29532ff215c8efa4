"""Opens the app to watch, and authorizes the browser to load a local one.

nanproof adds the server's token through the DevTools pipe, to requests for that port alone. A cookie would also go to
other ports, a secret host name would go to other origins in `Origin` and `Referer`, and a secret path prefix would
break the app's absolute paths.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

from ....backends.browser.server import LOOPBACK, TOKEN_HEADER, FileServer
from ....backends.errors import InputError
from ....reports.files import resolve_path
from ....reports.formatting import escape_unprintable

if TYPE_CHECKING:
    from playwright import async_api, sync_api


@dataclass(frozen=True)
class App:
    url: str
    token: str = field(default="", repr=False)  # empty unless nanproof serves the app


async def authorize_browser(browser: "async_api.Browser", app: App) -> None:
    """Add `app.token` to the requests for its server. Unlike a route, a browser session also sees shared workers."""
    from playwright.async_api import Error

    async def continue_request(event: dict[str, Any]) -> None:
        with suppress(Error):  # the request was cancelled
            await devtools.send("Fetch.continueRequest", _add_token(event, app))

    if app.token:
        devtools = await browser.new_browser_cdp_session()
        devtools.on("Fetch.requestPaused", continue_request)
        await devtools.send("Fetch.enable", _get_request_filter(app))


def authorize_sync_browser(browser: "sync_api.Browser", app: App) -> None:
    """Add `app.token` to requests as `authorize_browser` does, using playwright's synchronous API."""
    from playwright.sync_api import Error

    def continue_request(event: dict[str, Any]) -> None:
        with suppress(Error):
            devtools.send("Fetch.continueRequest", _add_token(event, app))

    if app.token:
        devtools = browser.new_browser_cdp_session()
        devtools.on("Fetch.requestPaused", continue_request)
        devtools.send("Fetch.enable", _get_request_filter(app))


def _get_request_filter(app: App) -> dict[str, Any]:
    port = urlsplit(app.url).port
    return {"patterns": [{"urlPattern": f"http://{host}:{port}/*"} for host in (LOOPBACK, "localhost")]}


def _add_token(event: dict[str, Any], app: App) -> dict[str, Any]:
    """Return the parameters of Fetch.continueRequest for a Fetch.requestPaused `event`."""
    headers = {**event["request"]["headers"], TOKEN_HEADER: app.token}
    return {
        "requestId": event["requestId"],
        # localhost also resolves to ::1, where another user can listen on the same port.
        "url": event["request"]["url"].replace(urlsplit(event["request"]["url"]).netloc, urlsplit(app.url).netloc, 1),
        "headers": [{"name": name, "value": value} for name, value in headers.items()],
    }


@contextmanager
def open_app(app: str) -> Iterator[App]:
    """Yield the App for `app`: a URL, or a file path, which is served until the context exits."""
    if re.match(r"https?://", app, re.IGNORECASE):
        yield App(app)
        return
    if app.lower().startswith("file://"):
        app = url2pathname(app[len("file://") :])
    # A file may be followed by a query, as in index.html?model=small.
    name, separator, query = (app, "", "") if os.path.lexists(app) else app.partition("?")
    if not os.path.isfile(name):
        hint = (
            "Pass the path of an HTML file in that directory."
            if os.path.isdir(name)
            else "A URL starts with http:// or https://."
        )
        raise InputError(escape_unprintable(f"{name} is not a file. {hint}"))
    page = resolve_path(Path(name))
    with FileServer(page.parent) as server:
        yield App(f"{server.origin}/{quote(page.name)}{separator}{query}", server.token)
