"""Measure probe overhead: one dispatch of a WGSL softmax with and without probes, excluding compilation.

python -m benchmarks.probes
"""

import statistics
import time
from pathlib import Path

from msgspec.structs import replace

from nanproof.backends.job import Job
from nanproof.conformance.diagnosis.probes.event_search import get_probed_shader
from nanproof.conformance.diagnosis.probes.events import ProbeEvent
from nanproof.conformance.diagnosis.probes.probed_shader import ProbeControls
from nanproof.conformance.diagnosis.rerunner import CaseRerunner
from nanproof.conformance.runner.devices import LocalDevice, open_devices
from nanproof.conformance.shaders.cases import build_user_cases
from nanproof.conformance.shaders.fields import KernelFields
from nanproof.conformance.shaders.files import bundle_kernel_files
from nanproof.conformance.suites.selection import Selection

SHADER = Path(__file__).parent.parent / "examples" / "shaders" / "softmax.wgsl"
ROWS, COLUMNS = 256, 4096
DISPATCH_COUNT = 21  # per job; the time of a one-dispatch job is subtracted, to exclude data transfer


def measure_dispatch_seconds(device: LocalDevice, job: Job) -> float:
    def measure_job_seconds(dispatch_count: int) -> float:
        repeated_job, durations = replace(job, passes=job.passes * dispatch_count), []
        for _ in range(8):
            start_time = time.perf_counter()
            assert device.pool.run(repeated_job).status == "ok"
            durations.append(time.perf_counter() - start_time)
        return statistics.median(durations[1:])

    return (measure_job_seconds(DISPATCH_COUNT) - measure_job_seconds(1)) / (DISPATCH_COUNT - 1)


def main() -> None:
    settings = {"params.columns": COLUMNS, "logits": "-9..9"}
    fields = KernelFields(
        wgsl=str(SHADER), op="softmax", defines=["THREADS=64"], shapes=[[ROWS, COLUMNS]], workgroups=ROWS, set=settings
    )
    compiled_case = build_user_cases(bundle_kernel_files(fields.build_kernel("softmax")))[-1].compile()
    with open_devices(Selection(), ["wgsl"]) as devices:
        for device in devices:
            instrumenter = CaseRerunner(compiled_case, device.device, device.pool.run).instrumenter
            probed_job = get_probed_shader(instrumenter).build_count_job(
                compiled_case.job, ProbeControls(watched=ProbeEvent.NAN_GENERATED)
            )
            plain_seconds = measure_dispatch_seconds(device, compiled_case.job)
            probed_seconds = measure_dispatch_seconds(device, probed_job)
            summary = f"{plain_seconds * 1000:.3f} ms plain, {probed_seconds * 1000:.3f} ms probed"
            print(f"{device.device.id}: {summary}, {probed_seconds / plain_seconds:.2f}x")


if __name__ == "__main__":
    main()
