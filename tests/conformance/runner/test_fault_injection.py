"""Inject a timeout, crash or compile error into each job that a verdict depends on, using real drivers."""

import os
import signal
from contextlib import closing
from dataclasses import replace
from functools import partial

import msgspec
import pytest
from support.devices import get_shared_devices
from support.markers import needs_linux

from nanproof.backends.job import OUT_OF_MEMORY_SUFFIX
from nanproof.conformance.commands.check.checking import run_check
from nanproof.conformance.runner.devices import open_devices
from nanproof.conformance.shaders.cases import build_user_cases
from nanproof.conformance.shaders.fields import KernelFields
from nanproof.conformance.suites.selection import Selection
from nanproof.reports.compare.accept import accept_reports
from nanproof.reports.compare.verdict import compute_verdict
from nanproof.reports.records import KERNEL_CHECKS, LOOPS, OUT_OF_MEMORY, PORTABILITY

pytestmark = [pytest.mark.device, needs_linux]

# Both shaders are correct and need every kernel check: each has a loop, a square root, a NaN input and a second output.
COMPUTE_SHADER = """
@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(0) @binding(2) var<storage, read_write> saved: array<f32>;
@compute @workgroup_size(3) fn main(@builtin(global_invocation_id) id: vec3u) {
  var total = 0.0;
  for (var i = 0u; i <= id.x; i++) { total += max(sqrt(x[i]), 1.0); }
  y[id.x] = total;
  saved[id.x] = 2.0;
}"""
FRAGMENT_SHADER = """#version 300 es
precision highp float;
uniform sampler2D image;
uniform int count;
layout(location = 0) out vec4 color;
layout(location = 1) out vec4 extra;
void main() {
  color = texelFetch(image, ivec2(gl_FragCoord.xy), 0);
  extra = vec4(0.0);
  for (int i = 0; i < count; i++) { extra += max(sqrt(abs(color)), 1.0); }
}"""
KERNELS = {
    "wgsl": KernelFields(wgsl=COMPUTE_SHADER, set={"x": "4,9,nan"}, shapes=[3]),
    "glsl": KernelFields(
        glsl=FRAGMENT_SHADER, op="identity", result="color", set={"image": "4,9,nan", "count": 2}, shapes=[3]
    ),
}


class FaultyDevice:
    """Passes every job to a real driver, and injects a fault into the job at `fault_index`."""

    can_repeat = True

    def __init__(self, real_device, fault=None, fault_index=-1):
        self.device, self.job_count = real_device.device, 0
        self._real_device = real_device
        self._fault = fault
        self._fault_index = fault_index

    def submit(self, compiled):
        is_faulty = self.job_count == self._fault_index
        self.job_count += 1
        reply = self._fault(self._real_device, compiled) if is_faulty else self._real_device.submit(compiled)()
        return lambda: reply


def break_compilation(real_device, compiled):
    passes = [
        msgspec.structs.replace(shader_pass, shader=shader_pass.shader + "\n@") for shader_pass in compiled.job.passes
    ]
    reply = real_device.submit(replace(compiled, job=msgspec.structs.replace(compiled.job, passes=passes)))()
    assert reply.status == "rejected"
    return reply


def signal_driver(signal_number, expected_status, real_device, compiled):
    assert real_device.submit(compiled)().status == "ok"  # wait until a restarted driver is ready
    (pid,), timeout = real_device.pool.pids, real_device.pool.timeout
    os.kill(pid, signal.SIGSTOP)
    real_device.pool.timeout = 0.1 if expected_status == "timeout" else timeout
    wait = real_device.submit(compiled)
    os.kill(pid, signal_number)
    reply = wait()
    real_device.pool.timeout = timeout
    assert reply.status == expected_status
    return reply


def check_with_fault(real_device, language, fault=None, fault_index=-1):
    kernel = KERNELS[language].build_kernel("check")
    device = FaultyDevice(real_device, fault, fault_index)
    return run_check([device], kernel, build_user_cases(kernel), strict=True), device.job_count


def list_unchecked(checked):
    return [name for result in checked.reports[0].results for name in result.unchecked]


@pytest.mark.parametrize("language", ["wgsl", "glsl"])
def test_fault_in_any_job_gives_exit_status_1(language):
    with open_devices(Selection(), [language]) as (real_device,):
        clean, job_count = check_with_fault(real_device, language)
        assert clean.verdict.exit_status == 0, clean
        assert all(sorted(result.checks) == sorted(KERNEL_CHECKS) for result in clean.reports[0].results)

        first_job_of_check = {}
        for index in range(job_count):
            checked, _ = check_with_fault(real_device, language, break_compilation, index)
            assert checked.verdict.exit_status == 1, f"job {index} of {job_count}"
            (name,) = list_unchecked(checked) or ["values"]
            assert name == "values" or f"unchecked: {name.replace('-', ' ')}: the instrumented" in str(checked)
            assert compute_verdict(checked.reports).ok == (name == PORTABILITY)  # only --strict requires this check
            first_job_of_check.setdefault(name, index)
        # Only llvmpipe limits loop iterations.
        checks_without_job = set() if "llvmpipe" in real_device.device.name else {LOOPS}
        assert first_job_of_check.keys() == {"values", *KERNEL_CHECKS} - checks_without_job

        for signal_number, status in [(signal.SIGSTOP, "timeout"), (signal.SIGKILL, "crash")]:
            for name, index in first_job_of_check.items():
                checked, _ = check_with_fault(
                    real_device, language, partial(signal_driver, signal_number, status), index
                )
                assert checked.verdict.exit_status == 1, f"{status} in {name}"
                assert name == "values" or list_unchecked(checked) == [name]


def check_undefined_value(fault_index):
    kernel = KernelFields(wgsl="max(sqrt(a), 0.0)", set={"a": "-1,1"}).build_kernel("check")
    device = FaultyDevice(get_shared_devices()[0], break_compilation, fault_index)
    return run_check([device], kernel, build_user_cases(kernel)), device.job_count


def test_incorrect_kernel_fails_with_fault_in_any_job():
    checked, job_count = check_undefined_value(-1)
    assert checked.failures[0][1].sites
    for index in range(1, job_count):
        assert not check_undefined_value(index)[0], f"job {index} of {job_count}"


def test_baseline_does_not_accept_unchecked_result(tmp_path):
    checked, _ = check_undefined_value(1)
    assert [result.outcome for result in checked.reports[0].results] == ["pass"]
    accept_reports(checked.reports, tmp_path)
    assert compute_verdict(checked.reports, baseline_directory=tmp_path).exit_status == 1


def test_lost_device_leaves_checks_unchecked():
    def close_pool(real_device, compiled):
        with closing(real_device.pool):
            pass
        return real_device.submit(compiled)()

    kernel = KernelFields(wgsl="sqrt(a)", set={"a": "0,1"}).build_kernel("check")
    with open_devices(Selection(), ["wgsl"]) as (real_device,):
        checked = run_check([FaultyDevice(real_device, close_pool, 1)], kernel, build_user_cases(kernel))
    assert not checked and "undefined-values" in list_unchecked(checked)


@pytest.mark.parametrize(
    "detail", [f"needs 4,096 {OUT_OF_MEMORY_SUFFIX}", "needs max-buffer-size of 4,096, and the device offers 1,024"]
)
def test_case_exceeding_device_memory_or_limit_is_unchecked(detail):
    assert OUT_OF_MEMORY_SUFFIX == OUT_OF_MEMORY
    kernel = KernelFields(wgsl="a", set={"a": "0..1"}).build_kernel("check")
    edge_case, random_case = build_user_cases(kernel)
    (report,) = run_check(get_shared_devices(), kernel, [edge_case]).reports[:1]
    assert compute_verdict([report]).ok
    report.results.append(
        msgspec.structs.replace(report.results[0], id=random_case.id, outcome="unsupported", detail=detail)
    )
    assert f"unchecked: values: it {detail}" in compute_verdict([report]).reasons[0]
