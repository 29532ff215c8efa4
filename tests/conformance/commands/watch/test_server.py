"""The HTTP server for a local app serves only the browser that nanproof launched."""

import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from nanproof.backends.browser.server import FileServer
from nanproof.conformance.commands.watch.app import authorize_sync_browser, open_app


def get_status(url, path, headers=None):
    connection = HTTPConnection(urlsplit(url).netloc)
    connection.request("GET", path, headers=headers or {})
    with connection.getresponse() as response:
        return response.status


def test_files_need_the_token_and_must_be_inside_the_directory(tmp_path):
    (tmp_path / "app").mkdir()
    for name in ["app/index.html", "app/.env", "outside.txt"]:
        (tmp_path / name).write_text(name)
    (tmp_path / "app" / "link.txt").symlink_to(tmp_path / "outside.txt")
    with open_app(str(tmp_path / "app" / "index.html")) as app:
        assert urlsplit(app.url).hostname == "127.0.0.1"
        for headers in [{}, {"Nanproof-Token": "0" * 32}, {"Nanproof-Token": "é"}]:
            assert [get_status(app.url, path, headers) for path in ["/index.html", "/missing"]] == [403, 403]
        expected = {
            "/index.html": 200,
            "/../outside.txt": 404,
            "/%2e%2e/outside.txt": 404,
            "/.env": 403,
            "/link.txt": 403,
        }
        assert {path: get_status(app.url, path, {"Nanproof-Token": app.token}) for path in expected} == expected


def test_library_server_requires_its_secret_path_prefix(tmp_path):
    (tmp_path / "adapter.js").write_text("")
    with FileServer() as server:
        url = server.mount_directory(tmp_path, tmp_path / "adapter.js")
        paths = [urlsplit(url).path, "/0/adapter.js", f"/{'0' * 32}/0/adapter.js", "/message"]
        assert [get_status(url, path) for path in paths] == [200, 403, 403, 403]


@pytest.fixture
def other_server():
    """Start a server on another port that records the path and headers of each request."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(f"{self.path} {self.headers}")
            self.send_error(404)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.browser
def test_app_requests_are_served_and_the_token_is_not_leaked(apps, tmp_path, other_server):
    fetch_text = "fetch('/data.txt', { credentials: 'omit' }).then((response) => response.text())"
    files = {
        "index.html": "",
        "data.txt": "data",
        "module.js": f"export const text = await {fetch_text};",
        "worker.js": "import { text } from '/module.js'; postMessage(text);",
        "shared.js": f"onconnect = async ({{ ports }}) => ports[0].postMessage(await {fetch_text});",
        "service.js": f"onmessage = async ({{ source }}) => source.postMessage(await {fetch_text});",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    script = """async (otherUrl) => {
        const receive = (port) => new Promise((resolve) => (port.onmessage = ({ data }) => resolve(data)));
        await fetch(otherUrl, { mode: "no-cors", credentials: "include", referrerPolicy: "unsafe-url" });
        await navigator.serviceWorker.register("/service.js");
        (await navigator.serviceWorker.ready).active.postMessage(0);
        return Promise.all([
          receive(navigator.serviceWorker),
          import("/module.js").then(({ text }) => text),
          receive(new Worker("/worker.js", { type: "module" })),
          receive(new SharedWorker("/shared.js").port),
        ]);
    }"""
    with open_app(str(tmp_path / "index.html")) as app, apps.browser.new_page() as page:
        authorize_sync_browser(apps.browser, app)
        page.goto(app.url)
        assert page.evaluate(script, f"http://127.0.0.1:{other_server.server_port}/") == ["data"] * 4
        (request,) = other_server.requests
        processes = apps.browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
        browser_id = next(process["id"] for process in processes if process["type"] == "browser")
        command_line = Path(f"/proc/{browser_id}/cmdline").read_text()
        assert app.token not in request + command_line
        assert "--remote-debugging-pipe" in command_line and "--remote-debugging-port" not in command_line
