"""Wall-clock timing of whole processes, with the drivers' shader caches disabled."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

NANPROOF = [sys.executable, "-P", "-m", "nanproof.cli"]
NO_SHADER_CACHE_ENV = {"MESA_SHADER_CACHE_DISABLE": "true", "__GL_SHADER_DISK_CACHE": "0"}


@dataclass(frozen=True)
class Timing:
    median_seconds: float
    min_seconds: float
    max_seconds: float
    peak_mb: float  # of the largest single process

    def __str__(self) -> str:
        return (
            f"{self.median_seconds:6.2f} s ({self.min_seconds:.2f} to {self.max_seconds:.2f})  {self.peak_mb:5.0f} MB"
        )


def _time_command(command: Sequence[str], cwd: Path, expected_status: int) -> tuple[float, float]:
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=cwd, env={**os.environ, **NO_SHADER_CACHE_ENV}, stdout=output, stderr=output
        )
        _, wait_status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(wait_status)
        if process.returncode != expected_status:
            output.seek(0)
            sys.exit(f"{' '.join(command)} exited with {process.returncode}:\n{output.read().decode()[-2000:]}")
    return seconds, usage.ru_maxrss / 1024


def time_commands(
    commands: Mapping[str, Sequence[str]], cwd: Path, repeats: int, expected_status: int = 0
) -> dict[str, Timing]:
    """Time each command `repeats` times. Runs are interleaved, so that load changes affect all commands equally."""
    rounds = [[_time_command(command, cwd, expected_status) for command in commands.values()] for _ in range(repeats)]
    timings = {}
    for name, runs in zip(commands, zip(*rounds, strict=True), strict=True):
        seconds, peaks = zip(*runs, strict=True)
        timings[name] = Timing(statistics.median(seconds), min(seconds), max(seconds), max(peaks))
        print(f"{name:44}{timings[name]}", flush=True)
    return timings
