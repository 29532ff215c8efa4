"""Progress output during a run."""

import sys
import time
from collections.abc import Sequence

from ..device import Device
from ..formatting import format_device_label
from .console import BOLD, apply_style, print_lines, write_stderr

_BAR_WIDTH = 30
_LOG_INTERVAL_SECONDS = 10.0
_REDRAW_INTERVAL_SECONDS = 0.1


def print_devices(devices: Sequence[Device], *, is_first_batch: bool = True) -> None:
    if is_first_batch and devices and all(device.software for device in devices):
        warning = "No GPU is in this run: software drivers stand in, and say nothing about hardware."
        if not all(device.language for device in devices):
            warning = "No device in this run is known to be a GPU."
        print_lines([apply_style(warning, BOLD)])
    for device in devices:
        language_prefix = "" if device.library else f"{device.language.upper()} on "
        print_lines([f"{language_prefix}{format_device_label(device)}, {device.driver}"])


class ProgressBar:
    """Writes progress to stderr: a bar on a terminal, and otherwise a line every _LOG_INTERVAL_SECONDS."""

    def __init__(self, unit: str) -> None:
        self._unit, self._is_terminal = unit, sys.stderr.isatty()
        self._last_update_time = time.monotonic()

    def update(self, completed_count: int, total_count: int) -> None:
        interval_seconds = _REDRAW_INTERVAL_SECONDS if self._is_terminal else _LOG_INTERVAL_SECONDS
        if time.monotonic() - self._last_update_time < interval_seconds:
            return
        self._last_update_time = time.monotonic()
        text = f"{completed_count:,} of {total_count:,} {self._unit}"
        bar = ("━" * (_BAR_WIDTH * completed_count // total_count)).ljust(_BAR_WIDTH, "·")
        write_stderr(f"\r\x1b[K{bar} {text}" if self._is_terminal else f"{text}\n")

    def close(self) -> None:
        if self._is_terminal:
            write_stderr("\r\x1b[K")
