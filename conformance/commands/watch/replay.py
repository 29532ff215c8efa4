"""Replays a finding's case to obtain its source location and cause."""

from collections.abc import Sequence

from ....backends.errors import DeviceError
from ....reports.device import Device
from ....reports.formatting import format_device_label
from ....reports.records import Result
from ....reports.render.case_text import describe_result
from ...cases.case import Case
from ...diagnosis.causes import CAUSE_TEXTS
from ...runner.devices import open_devices
from ...runner.loop import Runner
from ...runner.options import BROWSERS
from ...suites.selection import Selection


def replay_and_describe(cases: Sequence[Case]) -> list[str]:
    try:
        results = _run_cases(cases)
    except DeviceError as error:
        return [f"The case was not replayed: {error}".partition("\n")[0]]
    for device, result in results:
        if result.outcome != "pass":
            return describe_result(result, device, CAUSE_TEXTS).split("\n")
    device_labels = ", ".join(dict.fromkeys(format_device_label(device) for device, _ in results)) or "no device"
    return [f"The case does not fail on {device_labels}, so no source location is available. Try it on other devices."]


def _run_cases(cases: Sequence[Case]) -> list[tuple[Device, Result]]:
    """Run `cases` in Chromium, which has the same shader compiler as the app, or else on the native drivers."""
    try:
        return _run_on_devices(Selection(browser=BROWSERS[0]), cases)
    except DeviceError:
        return _run_on_devices(Selection(), cases)


def _run_on_devices(selection: Selection, cases: Sequence[Case]) -> list[tuple[Device, Result]]:
    with open_devices(selection, {case.target.language for case in cases}) as devices:
        return Runner(devices).collect_results(cases)
