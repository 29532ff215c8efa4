"""Serves files to the browser that nanproof started, as WebAssembly, modules and workers do not load from `file:` URLs.

Any user of the machine can connect to the port, so each request must carry the server's token: as the first path
segment for a mounted directory, or in a header for the root directory, whose page may use absolute paths.
"""

import os
import secrets
import threading
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, override
from urllib.parse import quote

LOOPBACK = "127.0.0.1"
TOKEN_HEADER = "Nanproof-Token"
_MESSAGE_PATH = "message"
# Browsers require these types, and the system's table may have others.
_MIME_TYPES = {".js": "text/javascript", ".mjs": "text/javascript", ".wasm": "application/wasm"}


class FileServer(ThreadingHTTPServer):
    """A loopback HTTP server that runs in a daemon thread until it is closed."""

    allow_reuse_address = False  # on Windows, SO_REUSEADDR lets another user bind the same port

    def __init__(self, root_directory: Path | None = None) -> None:
        """`root_directory` must be a resolved path. Its hidden files and outward links are not served."""
        super().__init__((LOOPBACK, 0), _Handler)
        self.root_directory, self.token = root_directory, secrets.token_hex(16)
        self.origin = f"http://{LOOPBACK}:{self.server_port}"
        self.mounts: dict[str, Path] = {}
        self.message = b""  # a page reads it with GET /TOKEN/message, and replaces it with PUT
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def mount_directory(self, directory: Path, file: Path) -> str:
        """Serve all of `directory`, and return the URL of `file` in it."""
        key = str(len(self.mounts))
        self.mounts[key] = directory
        return f"{self.origin}/{self.token}/{key}/{quote(file.relative_to(directory).as_posix())}"

    def is_token(self, text: str) -> bool:
        return secrets.compare_digest(text.encode(), self.token.encode())

    @override
    def __exit__(self, *exception: Any) -> None:
        self.shutdown()
        self.server_close()

    @override
    def handle_error(self, request: Any, client_address: Any) -> None:
        """Ignore the error: a closing browser drops its connections, and the browser reports any failed request."""


class _Handler(SimpleHTTPRequestHandler):
    server: FileServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    @override
    def do_GET(self) -> None:
        if self._split_mounted_path()[0] == _MESSAGE_PATH:
            self._send_json(self.server.message)
        else:
            super().do_GET()

    def do_PUT(self) -> None:
        if self._split_mounted_path()[0] != _MESSAGE_PATH:
            return self.send_error(HTTPStatus.FORBIDDEN)
        self.server.message = self.rfile.read(int(self.headers["Content-Length"]))
        return self._send_json(b"")

    @override
    def send_head(self) -> Any:
        key, path = self._split_mounted_path()
        if key in self.server.mounts:
            self.directory, self.path = str(self.server.mounts[key]), path
        elif reason := self._select_root_directory():
            return self.send_error(HTTPStatus.FORBIDDEN, reason)
        return super().send_head()

    def _split_mounted_path(self) -> tuple[str, str]:
        """Return the segment after the token and the rest of the path, or empty strings without the token."""
        token, _, rest = self.path.removeprefix("/").partition("/")
        key, _, path = rest.partition("/")
        return (key, f"/{path}") if self.server.is_token(token) else ("", "")

    def _select_root_directory(self) -> str:
        """Return the reason to deny the request, or an empty string."""
        root_directory = self.server.root_directory
        if not root_directory or not self.server.is_token(self.headers.get(TOKEN_HEADER, "")):
            return "only the browser that nanproof started is served"
        self.directory = str(root_directory)
        path = Path(self.translate_path(self.path))
        if any(part.startswith(".") for part in path.relative_to(root_directory).parts):
            return "hidden files are not served"
        if not Path(os.path.realpath(path / "index.html" if path.is_dir() else path)).is_relative_to(root_directory):
            return "links that lead out of the page's directory are not followed"
        return ""

    def _send_json(self, body: bytes) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)

    @override
    def list_directory(self, path: Any) -> None:
        self.send_error(HTTPStatus.FORBIDDEN, "directories are not listed")

    @override
    def guess_type(self, path: Any) -> str:
        return _MIME_TYPES.get(Path(path).suffix.lower()) or super().guess_type(path)

    @override
    def log_message(self, format: str, *args: Any) -> None:
        pass
