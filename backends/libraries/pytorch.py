"""Runs calls on one PyTorch device, in eager mode or with torch.compile."""

import os
from math import inf, nan
from typing import Any

import numpy as np

from ...reports.device import Device
from ..errors import DeviceError
from ..ir.arrays import Array
from .devices import add_library_info, build_basic_device_info
from .job import Call
from .names import TORCH_COMPILE, Library
from .python_driver import CpuFallbackError, format_error, import_library

_GPU_TYPES = ("cuda", "xpu", "mps")
COMPILE_OPTIONS = {"fullgraph": True, "dynamic": False}  # a graph break would fall back to eager mode


class PyTorch:
    def __init__(self, library: Library) -> None:
        os.environ["PYTORCH_ENABLE_MPS_FALLBACK"] = "0"  # otherwise ops that Metal lacks run on the CPU
        self._torch = torch = import_library("torch", library.title)
        self._is_compiled = library.kernel == TORCH_COMPILE
        try:
            self._torch_device = torch.device(library.backend)
            self.check_health()
        except Exception as error:
            cause = format_error(error).partition("\n")[0]
            raise DeviceError(
                f"PyTorch {torch.__version__} cannot use {library.backend!r} here. It has: "
                f"{', '.join(self._list_backends())}.\n{cause}"
            ) from None
        if self._is_compiled:
            self._require_compiler()
        self.device = add_library_info(self._describe_device(), library, str(torch.__version__), {})

    def _list_backends(self) -> list[str]:
        names = ["cpu"]
        for device_type in _GPU_TYPES:
            module = getattr(self._torch, device_type, None)
            device_count = module.device_count() if hasattr(module, "device_count") and module else 0
            names += [device_type] if device_count == 1 else [f"{device_type}:{index}" for index in range(device_count)]
        return names

    def _require_compiler(self) -> None:
        """Raise DeviceError unless torch.compile works. This also keeps the slow first compile out of case timeouts."""
        torch = self._torch
        try:
            function = torch.compile(lambda x: x + float(torch.compiler.is_compiling()), **COMPILE_OPTIONS)
            was_compiled = function(torch.zeros(2, device=self._torch_device))[0].item()
        except Exception as error:
            raise DeviceError(f"torch.compile does not work here: {format_error(error)[:1000]}") from None
        if not was_compiled:
            raise DeviceError("torch.compile is turned off here. Unset TORCHDYNAMO_DISABLE and TORCH_COMPILE_DISABLE.")

    def _describe_device(self) -> Device:
        torch, device_type = self._torch, self._torch_device.type
        module = getattr(torch, device_type, None)
        name = (
            module.get_device_name(self._torch_device)
            if hasattr(module, "get_device_name") and module
            else device_type.upper()
        )
        toolkit = ""
        if device_type == "cuda":
            toolkit = f"ROCm {torch.version.hip}" if torch.version.hip else f"CUDA {torch.version.cuda}"
        return build_basic_device_info(name, device_type, toolkit, is_gpu=device_type in _GPU_TYPES)

    def compute(self, call: Call, arrays: list[Array], *, on_cpu: bool) -> Array:
        torch = self._torch
        torch_device = torch.device("cpu") if on_cpu else self._torch_device
        namespace: dict[str, Any] = {"torch": torch, "F": torch.nn.functional, "inf": inf, "nan": nan}
        # `call.code` is a template from torch_table.py, with only numeric literals substituted.
        function = eval(f"lambda {', '.join(call.inputs)}: {call.code}", namespace)
        if self._is_compiled and not on_cpu:
            torch.compiler.reset()  # every lambda counts as one function, whose recompile limit is 8
            function = torch.compile(function, **COMPILE_OPTIONS)
        result = function(*(torch.from_numpy(array).to(torch_device) for array in arrays))
        if result.device.type != torch_device.type:
            raise CpuFallbackError
        return np.asarray(result.cpu().numpy())

    def check_health(self) -> None:
        (self._torch.zeros(1, device=self._torch_device) + 1).item()
