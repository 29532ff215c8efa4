"""Caches wgpu's C header as an out-of-line cffi module, because parsing it is most of a worker's start-up time.

wgpu has no setting for this, so `cffi.FFI` is replaced during its import. A version of wgpu that is not listed here
parses its header as usual.
"""

import io
import os
import sys
from contextlib import redirect_stdout, suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import _cffi_backend
import cffi
import wgpu

from .process import get_cache_root

_SUPPORTED_WGPU_VERSIONS = ((0, 33),)
_EXTRAS_MODULE = "wgpu.backends.wgpu_native.extras"


class _PrecompiledFfi(_cffi_backend.FFI):  # type: ignore[misc]
    """It already has the declarations, so it ignores the two calls with which wgpu gives them."""

    def cdef(self, *arguments: object) -> None:
        pass

    set_source = cdef


def import_wgpu_native() -> ModuleType:
    """Import wgpu's native backend, and return its `extras` module."""
    if wgpu.version_info[:2] not in _SUPPORTED_WGPU_VERSIONS:
        return import_module(_EXTRAS_MODULE)
    path = Path(get_cache_root(), "nanproof", f"wgpu-{wgpu.__version__}-cffi-{cffi.__version__}-{sys.platform}.py")
    namespace: dict[str, Any] = {"FFI": _PrecompiledFfi}
    with suppress(Exception):  # a missing or damaged file is written again below
        exec(path.read_text(encoding="utf-8").replace("_cffi_backend.FFI(", "FFI("), namespace)
    if "ffi" not in namespace:
        extras = import_module(_EXTRAS_MODULE)
        with suppress(OSError):
            _write_module(path)
        return extras
    ffi_class, cffi.FFI = cffi.FFI, lambda: namespace["ffi"]
    try:
        return import_module(_EXTRAS_MODULE)
    finally:
        cffi.FFI = ffi_class


def _write_module(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(f".{os.getpid()}.tmp")  # several workers start at once
    with redirect_stdout(io.StringIO()):
        import_module("wgpu.backends.wgpu_native").ffi.emit_python_code(str(temporary_path))
    temporary_path.replace(path)
