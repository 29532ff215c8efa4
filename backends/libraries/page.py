"""Builds the contents of a reporter's page that tests a library: the user's installed copy, and its jobs."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from ..browser.pages import PageContents
from ..errors import DeviceError, InputError
from .browser_setup import build_library_setup
from .job import LibraryJob
from .names import TFJS, Flags, Library, filter_flags
from .node_modules import find_installation

_SCRIPTS = ("observer.js", "tfjs.js", "onnxruntime.js", "adapter.js", "library.js")


def require_page_support(library: Library) -> None:
    if library.kernel != TFJS:
        raise InputError(f"a page can embed TensorFlow.js, but not {library.argument}. Test it with `nanproof run`.")


def build_page_contents(jobs: Sequence[tuple[Library, LibraryJob]], flags: Flags) -> PageContents:
    """Return the page contents for `jobs`. LibraryBundle in browser/assets/bundle.js decodes the data."""
    queues = []
    for library in dict.fromkeys(library for library, _ in jobs):
        try:
            installation = find_installation(library)
        except DeviceError as error:
            raise DeviceError(f"--library {library.argument}: {error}") from None
        queue = {
            "title": f"{library.title}, {library.backend}",
            "language": "glsl" if library.is_tfjs_webgl else "wgsl",
            "opening": build_library_setup(
                library, installation.version, installation.read_scripts(), {}, filter_flags(library, flags)
            ),
            "numbers": [index for index, (job_library, _) in enumerate(jobs) if job_library == library],
        }
        queues.append(queue)
    data = msgspec.json.encode({"lanes": queues, "jobs": [job for _, job in jobs]})
    return PageContents(data, [Path(__file__).with_name("assets") / name for name in _SCRIPTS])
