"""Collects case runs into one report for each device."""

from collections import defaultdict
from collections.abc import Sequence
from importlib.metadata import version

from ...reports.device import Device
from ...reports.formatting import format_device_label
from ...reports.records import SCHEMA_VERSION, Report, Result, Scope
from ..diagnosis.causes import CAUSE_TEXTS
from .loop import CaseRun

_DeviceKey = tuple[str, int]  # (id, ordinal)


class ReportBuilder:
    """Accumulates the results from one machine, which is expected to run `total_count` cases."""

    def __init__(self, devices: Sequence[Device] = (), total_count: int = 0) -> None:
        self.completed_count, self.total_count = 0, total_count
        self.errors: list[str] = []
        self._devices: dict[_DeviceKey, Device] = {}
        self._results: dict[_DeviceKey, list[Result]] = defaultdict(list)
        self._shaders: dict[str, str] = {}
        self._lost_devices: set[_DeviceKey] = set()
        self.register_devices(devices)

    def register_devices(self, devices: Sequence[Device]) -> list[Device]:
        """Register `devices`, and return those that were not registered before."""
        new_devices = [device for device in devices if _get_device_key(device) not in self._devices]
        self._devices |= {_get_device_key(device): device for device in new_devices}
        return new_devices

    def add_run(self, run: CaseRun) -> None:
        for device, result in run.results:
            self._results[_get_device_key(device)].append(result)
        for device, reason in run.lost_devices:
            self.mark_device_lost(device, reason)
        self._shaders |= run.shaders
        self.completed_count += 1

    def mark_device_lost(self, device: Device, reason: str) -> None:
        if _get_device_key(device) not in self._lost_devices:
            self._lost_devices.add(_get_device_key(device))
            self.errors.append(f"{format_device_label(device)} was lost: {reason}")

    def build_reports(self, scope: Scope) -> list[Report]:
        return [self._build_report(device, scope) for device in self._devices.values()]

    def _build_report(self, device: Device, scope: Scope) -> Report:
        """Build the report of `device`, including the shaders and cause descriptions that its results refer to."""
        results = sorted(self._results[_get_device_key(device)], key=lambda result: result.id)
        causes = (name for result in results for name in result.cause_names)
        return Report(
            schema=SCHEMA_VERSION,
            complete=self.completed_count == self.total_count and _get_device_key(device) not in self._lost_devices,
            nanproof=version("nanproof"),
            device=device,
            scope=scope,
            results=results,
            causes={name: CAUSE_TEXTS[name] for name in causes if name in CAUSE_TEXTS},
            shaders={key: self._shaders[key] for result in results for key in result.shader_keys},
        )


def _get_device_key(device: Device) -> _DeviceKey:
    return device.id, device.ordinal
