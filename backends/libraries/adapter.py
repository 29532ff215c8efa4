"""Loads a Python adapter: a user-defined table of ops."""

import importlib.util
import sys
import traceback
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

import numpy as np

from ..errors import DeviceError
from ..ir.arrays import Array
from .devices import UNNAMED_DEVICE, add_adapter_features, add_library_info, build_basic_device_info
from .job import DTYPES, Call
from .names import Library
from .python_driver import format_error

MODULE_NAME = "nanproof_adapter"


class Adapter:
    def __init__(self, library: Library) -> None:
        module = _load_module(resolve_adapter_path(library))
        ops = getattr(module, "ops", None)
        if not isinstance(ops, Mapping) or not ops or not all(map(callable, ops.values())):
            raise DeviceError(
                'the adapter must define `ops`, a dict of functions, as in ops = {"relu": lambda a: ours.relu(a)}'
            )
        self._ops = ops
        name, is_gpu = str(getattr(module, "device", UNNAMED_DEVICE)), getattr(module, "is_gpu", False) is True
        device = build_basic_device_info(name, "Python", is_gpu=is_gpu)
        device = add_library_info(device, library, str(getattr(module, "version", "")), {})
        dtypes = np.ravel(getattr(module, "dtypes", ["f32", "f16"]))
        self.device = add_adapter_features(device, map(str, ops), map(str, dtypes))

    def compute(self, call: Call, arrays: list[Array], *, on_cpu: bool) -> Array:
        returned = self._ops[call.op](*arrays, **call.attrs)
        result = np.asarray(returned)
        if not np.can_cast(result.dtype, np.float64, "same_kind"):
            raise TypeError(f"the adapter returned a {type(returned).__name__}, not an array of real numbers")
        return result if result.dtype.name in DTYPES else result.astype(np.float64)

    def check_health(self) -> None:
        pass


def resolve_adapter_path(library: Library) -> Path:
    path = Path(library.path)
    if not path.is_file():
        raise DeviceError("there is no such file. Check the path.")
    return path.resolve()


def _load_module(path: Path) -> ModuleType:
    """Import the adapter at `path`. As with `python FILE`, it can import modules from its own directory."""
    sys.path.insert(0, str(path.parent))
    sys.dont_write_bytecode = True  # no __pycache__ in the user's directory, and no stale bytecode after an edit
    loader = SourceFileLoader(MODULE_NAME, str(path))  # accepts a suffix in any letter case
    spec = importlib.util.spec_from_file_location(MODULE_NAME, path, loader=loader)
    assert spec
    module = sys.modules[MODULE_NAME] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except (Exception, SystemExit) as error:
        line_numbers = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        location = f" at line {line_numbers[-1]}" if line_numbers else ""
        raise DeviceError(f"the adapter failed to load{location}: {format_error(error)}") from None
    return module
