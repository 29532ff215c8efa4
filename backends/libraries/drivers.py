"""Creates the driver for a library, in the worker process."""

import msgspec

from .adapter import Adapter
from .browser_driver import BrowserDriver
from .names import ORT
from .onnx_runtime import OnnxRuntime
from .python_driver import PythonDriver
from .pytorch import PyTorch
from .request import LibraryRequest


def create_library_driver(request_json: str) -> BrowserDriver | PythonDriver:
    request = msgspec.json.decode(request_json, type=LibraryRequest)
    if request.library.is_in_browser:
        return BrowserDriver(request)
    if request.library.path:
        return PythonDriver(request, Adapter)
    return PythonDriver(request, OnnxRuntime if request.library.kernel == ORT else PyTorch)
