"""Runs library jobs on a library that is installed in the Python environment."""

import importlib
import shlex
import sys
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from ...reports.device import Device
from ..drivers.base import DeviceEnumeration, matches_device_filter
from ..errors import DeviceError
from ..ir.arrays import Array
from .job import Call, CallResult, CallResults, LibraryJob, LibraryReply, Tensor
from .names import Library
from .request import LibraryRequest


class CpuFallbackError(Exception):
    pass


class PythonLibrary(Protocol):
    """One backend of a Python library. The constructor raises DeviceError if either is unavailable."""

    device: Device

    def compute(self, call: Call, arrays: list[Array], *, on_cpu: bool) -> Array: ...

    def check_health(self) -> None:
        """Raise an exception if an earlier error has left the backend unusable."""


class PythonDriver:
    def __init__(self, request: LibraryRequest, create_library: Callable[[Library], PythonLibrary]) -> None:
        self._request, self._create_library = request, create_library
        self._enumerated_library: PythonLibrary | None = None

    def enumerate_devices(self) -> DeviceEnumeration:
        try:
            self._enumerated_library = self._create_library(self._request.library)
        except DeviceError as error:
            return DeviceEnumeration(errors=[str(error)])
        device, device_filters = self._enumerated_library.device, self._request.device_filters
        if device_filters and not any(matches_device_filter(device_filter, device) for device_filter in device_filters):
            return DeviceEnumeration(errors=[f"the library runs on {device.id}, which --device does not match."])
        return DeviceEnumeration({0: device})

    def open(self, index: int) -> Device:
        self._library = self._enumerated_library or self._create_library(self._request.library)
        return self._library.device

    def run(self, job: LibraryJob) -> LibraryReply:
        library, call_results = self._request.library, CallResults([], [])
        previous_result = None
        for call in job.calls:
            call_result = self._execute_call(call, previous_result, on_cpu=False)
            call_results.steps.append(call_result)
            if not library.path:
                call_results.on_cpu.append(
                    call_result if library.is_cpu_backend else self._execute_call(call, previous_result, on_cpu=True)
                )
            if call_result.result is None:
                self._library.check_health()
                break
            previous_result = call_result.result
        return LibraryReply("ok", results=call_results)

    def _execute_call(self, call: Call, previous_result: Tensor | None, *, on_cpu: bool) -> CallResult:
        arrays = [tensor.to_array() for tensor in call.inputs.values()]
        try:
            with np.errstate(all="ignore"):
                if previous_result:
                    arrays[0] = previous_result.to_array().astype(arrays[0].dtype)
                return CallResult(Tensor.from_array(self._library.compute(call, arrays, on_cpu=on_cpu)))
        except CpuFallbackError:
            return CallResult(used_cpu=True)
        except Exception as error:
            return CallResult(error=format_error(error))


def format_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip().removesuffix(":")


def import_library(module_name: str, title: str) -> Any:
    """Import `module_name` from the user's environment. The tested libraries are not dependencies of nanproof."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        if error.name != module_name:
            raise DeviceError(f"{title} is installed, but does not load: {error}") from None
        # On Windows, no quoting of a program's path suits both cmd and PowerShell.
        python = "python" if sys.platform == "win32" else shlex.quote(sys.executable)
        raise DeviceError(
            f"{title} is not installed in the Python environment {sys.prefix}. "
            f"Install it there: {python} -m pip install {module_name}"
        ) from None
