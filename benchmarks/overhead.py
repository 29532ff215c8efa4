"""Times the default suite against a bare replay of the same jobs on the same number of driver processes."""

import argparse
import pickle
import shlex
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from nanproof.backends.job import Job
from nanproof.conformance.runner.devices import open_devices
from nanproof.conformance.suites.built_in import list_built_in_cases
from nanproof.conformance.suites.selection import Selection

from .timing import NANPROOF, time_commands


def iter_job_lists() -> Iterator[tuple[str, int, list[Job]]]:
    """Yield the driver, device index and jobs of each worker process. Jobs with the same shader share a process."""
    jobs = [case.compile().job for case in list_built_in_cases()]
    with open_devices(Selection(), ("wgsl", "glsl")) as devices:
        for local_device in devices:
            device, pool = local_device.device, local_device.pool
            by_shader: dict[str, list[Job]] = {}
            for job in jobs:
                if job.language != device.language:
                    continue
                if not pool.info.describe_missing_capabilities(job.features, job.limits):
                    by_shader.setdefault(job.passes[0].shader, []).append(job)
            groups = list(by_shader.values())
            print(f"{device.name} ({device.driver}): {len(groups):,} shaders on {pool.size} processes")
            for process_index in range(pool.size):
                yield pool.driver, pool.index, [job for group in groups[process_index :: pool.size] for job in group]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as directory:
        for index, job_list in enumerate(iter_job_lists()):
            Path(directory, f"{index}.jobs").write_bytes(pickle.dumps(job_list))
        replay = shlex.join([sys.executable, "-P", str(Path(__file__).with_name("replay.py"))])
        replay_command = ["sh", "-c", f"ls *.jobs | xargs -P0 -n1 {replay}"]
        timings = time_commands(
            {"nanproof run": [*NANPROOF, "run"], "bare replay": replay_command}, Path(directory), repeats
        )
    ratio = timings["nanproof run"].median_seconds / timings["bare replay"].median_seconds
    print(f"{ratio:.2f} times the drivers' own time")


if __name__ == "__main__":
    main()
