"""Process groups for workers: a worker and its descendants exit with the parent, and do not receive its Ctrl-C."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import IO, Any

_JOB_VARIABLE = "NANPROOF_JOB_OBJECT"
_PR_SET_PDEATHSIG = 1

# Popen options for a process that is unaffected by Ctrl-C and by the termination of its parent's process group.
if sys.platform == "win32":
    from . import windows

    DETACHED_POPEN_OPTIONS: dict[str, Any] = {
        "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_BREAKAWAY_FROM_JOB
    }
else:
    DETACHED_POPEN_OPTIONS: dict[str, Any] = {"start_new_session": True}


class ProcessGroup:
    """A worker process and its descendants. The worker must call `join_process_group` first."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], stderr: IO[bytes]) -> None:
        popen_options: dict[str, Any]
        if sys.platform == "win32":
            self._job = windows.JobObject()
            environment = {**environment, _JOB_VARIABLE: self._job.name}
            popen_options = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
        else:
            popen_options = DETACHED_POPEN_OPTIONS
        self.leader: subprocess.Popen[bytes] = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, env=environment, **popen_options
        )

    def kill(self) -> None:
        """Kill every process in the group. Must be called at most once."""
        with contextlib.suppress(OSError):
            if sys.platform == "win32":
                self._job.close()
                self.leader.kill()  # the leader may not have joined the job object yet
            else:
                os.killpg(self.leader.pid, signal.SIGKILL)


def join_process_group() -> None:
    """Make this worker exit with its parent. A worker that hangs in its driver would never see EOF on stdin."""
    if sys.platform == "win32":
        windows.join_job_object(os.environ.pop(_JOB_VARIABLE))
        windows.disable_crash_dialogs()
    elif sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def describe_exit_status(status: int) -> str:
    """Return a verb phrase for the process return code `status`, such as "exited with status 1"."""
    if status < 0:
        return f"was ended by {signal.strsignal(-status)} (signal {-status})"
    if status >= 0x80000000:  # a Windows exception code, conventionally written in hexadecimal
        return f"was ended by the exception 0x{status:08X}"
    return f"exited with status {status}"
