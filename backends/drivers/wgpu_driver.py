"""Runs WGSL jobs through wgpu."""

import logging
from typing import Any

import wgpu

from ...reports.device import Device
from ..job import WGPU_FEATURES, Job, Reply, create_out_of_memory_reply
from .base import DeviceEnumeration
from .wgpu_adapters import convert_adapter_info
from .wgpu_executor import Executor
from .wgpu_header import import_wgpu_native

_LIMITS = [
    "max-storage-buffer-binding-size",
    "max-buffer-size",
    "max-storage-buffers-per-shader-stage",
    "max-compute-workgroups-per-dimension",
]


class _DeviceLossHandler(logging.Handler):
    """Captures device loss, which wgpu logs but does not raise."""

    message = ""

    def emit(self, record: logging.LogRecord) -> None:
        if "device was lost" in record.getMessage():
            self.message = record.getMessage()


class WgpuDriver:
    def __init__(self, backends: str) -> None:
        import_wgpu_native().set_instance_extras(backends=[backends])
        self._adapters = wgpu.gpu.enumerate_adapters_sync()
        self._loss_handler = _DeviceLossHandler()
        logging.getLogger("wgpu").addHandler(self._loss_handler)

    def enumerate_devices(self) -> DeviceEnumeration:
        return DeviceEnumeration({index: _describe_adapter(adapter) for index, adapter in enumerate(self._adapters)})

    def open(self, index: int) -> Device:
        adapter = self._adapters[index]
        info = _describe_adapter(adapter)
        # By default, wgpu requests the adapter's maximum limits, not WebGPU's default limits.
        features = [WGPU_FEATURES[feature] for feature in info.features]
        self._executor = Executor(adapter.request_device_sync(required_features=features))
        return info

    def run(self, job: Job) -> Reply:
        try:
            outputs = self._executor.execute(job)
        except wgpu.GPUOutOfMemoryError:
            return create_out_of_memory_reply(job)
        except (wgpu.GPUValidationError, wgpu.GPUInternalError, wgpu.GPUPipelineError) as error:
            if not self._loss_handler.message and "is lost" not in str(error):
                return Reply("rejected", message=str(error).strip())
            raise
        if self._loss_handler.message:
            raise RuntimeError(self._loss_handler.message)
        return Reply("ok", outputs)


def _describe_adapter(adapter: Any) -> Device:
    features = [feature for feature, wgpu_name in WGPU_FEATURES.items() if wgpu_name in adapter.features]
    limits = {limit: adapter.limits[limit] for limit in _LIMITS}
    return convert_adapter_info(adapter.info, features, limits, f"wgpu {wgpu.__version__}")
