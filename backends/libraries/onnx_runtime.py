"""Runs calls on one execution provider of ONNX Runtime."""

from typing import Any

import numpy as np

from ...reports.device import Device
from ..errors import DeviceError
from ..ir.arrays import Array
from .devices import UNNAMED_DEVICE, add_library_info, build_basic_device_info
from .job import Call
from .names import Library, normalize_provider_name
from .onnx_model import build_onnx_model
from .python_driver import CpuFallbackError, format_error, import_library

CPU_PROVIDER = "CPUExecutionProvider"
DISABLE_FALLBACK_KEY = "session.disable_cpu_ep_fallback"
FALLBACK_DISABLED_MESSAGE = "fallback to CPU EP has been explicitly disabled"

# Other providers, such as WebGPU and DirectML, may run on a software driver without reporting it.
_GPU_PROVIDERS = ("cuda", "tensorrt", "nvtensorrtrtx", "rocm", "migraphx")
_LOG_SEVERITY_FATAL = 4
_PROBE_INPUTS = {"a": np.ones(2, np.float32)}


class OnnxRuntime:
    def __init__(self, library: Library) -> None:
        self._ort = ort = import_library("onnxruntime", library.title)
        ort.set_default_logger_severity(_LOG_SEVERITY_FATAL)
        providers = {normalize_provider_name(provider): provider for provider in ort.get_available_providers()}
        if library.backend not in providers:
            raise DeviceError(
                f"ONNX Runtime {ort.__version__} has no provider {library.backend!r} here. It has: "
                f"{', '.join(providers)}. Others come with other builds of it, such as onnxruntime-gpu."
            )
        self._provider = providers[library.backend]
        try:
            self.check_health()
        except Exception as error:
            cause = "it cannot add two tensors" if isinstance(error, CpuFallbackError) else format_error(error)
            raise DeviceError(f"{self._provider} does not work here: {cause}. Are its libraries installed?") from None
        self.device = add_library_info(self._describe_device(library.backend), library, ort.__version__, {})

    def _describe_device(self, backend: str) -> Device:
        if self._provider == CPU_PROVIDER:
            return build_basic_device_info("CPU", self._provider)
        ep_devices = self._ort.get_ep_devices() if hasattr(self._ort, "get_ep_devices") else []  # from 1.22 on
        names = [
            ep_device.device.metadata.get("Description")
            for ep_device in ep_devices
            if ep_device.ep_name == self._provider
        ]
        name = names[0] if len(set(names)) == 1 and names[0] else UNNAMED_DEVICE
        return build_basic_device_info(name, self._provider, is_gpu=backend in _GPU_PROVIDERS)

    def compute(self, call: Call, arrays: list[Array], *, on_cpu: bool) -> Array:
        return self._run_model(
            call.model, dict(zip(call.inputs, arrays, strict=True)), CPU_PROVIDER if on_cpu else self._provider
        )

    def check_health(self) -> None:
        self._run_model(build_onnx_model("Add(a, a)", _PROBE_INPUTS, np.float32), _PROBE_INPUTS, self._provider)

    def _run_model(self, model: bytes, feeds: dict[str, Array], provider: str) -> Array:
        return np.asarray(self._create_session(model, provider).run(None, feeds)[0])

    def _create_session(self, model: bytes, provider: str) -> Any:
        options = self._ort.SessionOptions()
        if provider != CPU_PROVIDER:
            options.add_session_config_entry(DISABLE_FALLBACK_KEY, "1")
        try:
            session = self._ort.InferenceSession(model, options, providers=[provider], enable_fallback=False)
        except Exception as error:
            if FALLBACK_DISABLED_MESSAGE in str(error):
                raise CpuFallbackError from None
            raise
        session.disable_fallback()  # otherwise a failed run is retried on the CPU
        if provider not in session.get_providers():
            raise CpuFallbackError
        return session
