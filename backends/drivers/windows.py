"""ctypes bindings for the Windows APIs that the standard library lacks."""

import ctypes
import struct
import sys
import uuid
from collections.abc import Iterator
from ctypes import wintypes

assert sys.platform == "win32"

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateJobObjectW.restype = _kernel32.OpenJobObjectW.restype = wintypes.HANDLE

_EXTENDED_LIMITS = 9
# The 64-bit JOBOBJECT_EXTENDED_LIMIT_INFORMATION, with only the flags set: KILL_ON_JOB_CLOSE and BREAKAWAY_OK.
_KILL_ON_JOB_CLOSE_LIMITS = struct.pack("<16xI124x", 0x2000 | 0x0800)
_JOB_OBJECT_ASSIGN_PROCESS = 0x0001
_CURRENT_PROCESS = wintypes.HANDLE(-1)
_NO_ERROR_DIALOGS = 0x0001 | 0x0002

_DIGCF_PRESENT_ALLCLASSES = 0x0002 | 0x0004
_HARDWARE_IDS = 1
_DEVICE_DATA = struct.pack("<I28x", 32)  # the 64-bit SP_DEVINFO_DATA, whose first field is its size


class JobObject:
    """A job object whose processes Windows terminates when it is closed, including when this process exits."""

    def __init__(self) -> None:
        self.name = f"nanproof-{uuid.uuid4()}"
        self._handle = wintypes.HANDLE(_check_result(_kernel32.CreateJobObjectW(None, self.name)))
        limits = _KILL_ON_JOB_CLOSE_LIMITS
        _check_result(_kernel32.SetInformationJobObject(self._handle, _EXTENDED_LIMITS, limits, len(limits)))

    def close(self) -> None:
        _kernel32.CloseHandle(self._handle)


def join_job_object(name: str) -> None:
    """Add this process to job object `name`. The parent cannot: in a virtual environment, its child is a launcher."""
    handle = wintypes.HANDLE(_check_result(_kernel32.OpenJobObjectW(_JOB_OBJECT_ASSIGN_PROCESS, False, name)))
    _check_result(_kernel32.AssignProcessToJobObject(handle, _CURRENT_PROCESS))
    _kernel32.CloseHandle(handle)


def disable_crash_dialogs() -> None:
    """Disable error dialogs, because a crashed process that waits for a click would be reported as a timeout."""
    _kernel32.SetErrorMode(_NO_ERROR_DIALOGS)


def iter_pci_hardware_ids() -> Iterator[str]:
    """Yield the space-separated hardware ids of each PCI device that is present."""
    setupapi = ctypes.WinDLL("setupapi")
    setupapi.SetupDiGetClassDevsW.restype = wintypes.HANDLE
    devices = wintypes.HANDLE(setupapi.SetupDiGetClassDevsW(None, "PCI", None, _DIGCF_PRESENT_ALLCLASSES))
    device, index = ctypes.create_string_buffer(_DEVICE_DATA), 0
    while setupapi.SetupDiEnumDeviceInfo(devices, index, device):
        ids = ctypes.create_string_buffer(8192)
        if setupapi.SetupDiGetDeviceRegistryPropertyW(devices, device, _HARDWARE_IDS, None, ids, len(ids), None):
            yield ids.raw.decode("utf-16-le").replace("\0", " ").strip()
        index += 1
    setupapi.SetupDiDestroyDeviceInfoList(devices)


def _check_result(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result
