"""Runs nanproof's commands, in this process where that is possible, since start-up is most of a command's time."""

import contextlib
import gc
import io
import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

from nanproof.cli.main import main
from support.shared_drivers import share_drivers

NANPROOF_COMMAND = [sys.executable, "-P", "-m", "nanproof.cli"]
LIBRARIES_DIRECTORY = Path(__file__).parents[2] / "build" / "libraries"
# The libraries are installed without bytecode, so let Python cache it.
LIBRARY_ENVIRONMENT = {"PYTHONPATH": str(LIBRARIES_DIRECTORY / "python"), "PYTHONDONTWRITEBYTECODE": ""}


def spawn_nanproof(*arguments, cwd, **environment):
    """Run a command in a new process, with its own drivers."""
    process = subprocess.run(
        [*NANPROOF_COMMAND, *map(str, arguments)], cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert "Traceback" not in process.stdout + process.stderr, process.stdout + process.stderr
    return process


def run_nanproof(*arguments, cwd, **environment):
    """Call `main` on the shared drivers, and return its exit status and output as `spawn_nanproof` does."""
    # xdist needs the real streams, watch its own event loop, and a changed environment its own drivers.
    if "-n" in arguments or "watch" in arguments[:1] or environment not in ({}, LIBRARY_ENVIRONMENT):
        return spawn_nanproof(*arguments, cwd=cwd, **environment)
    argv = ["nanproof", *map(str, arguments)]
    stdout, stderr = (io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True) for _ in range(2))
    with contextlib.ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        stack.callback(gc.unfreeze)
        stack.enter_context(contextlib.chdir(cwd))
        stack.enter_context(patch.dict(os.environ, environment))
        stack.enter_context(patch.multiple(sys, argv=argv, stdout=stdout, stderr=stderr))
        stack.enter_context(share_drivers())
        try:
            main()
        except SystemExit as exit:
            exit_status = exit.code
    process = subprocess.CompletedProcess(argv, exit_status, *(s.buffer.getvalue().decode() for s in (stdout, stderr)))
    assert "Traceback" not in process.stdout + process.stderr, process.stdout + process.stderr
    return process


def run_shell(command, cwd):
    environment = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(command, shell=True, cwd=cwd, env=environment, capture_output=True, text=True)


def run_pasted_command(command, cwd):
    """Run a shell command line. The shell expands the arguments of a nanproof command, which then runs in process."""
    if not command.startswith("nanproof "):
        return run_shell(command, cwd)
    expansion = run_shell(f"nanproof() {{ printf '%s\\0' \"$@\"; }}; {command}", cwd)
    *arguments, other_output = expansion.stdout.split("\0")
    assert (expansion.returncode, other_output, expansion.stderr) == (0, "", ""), command
    return run_nanproof(*arguments, cwd=cwd)
