"""Runs cases on this machine's real drivers, which the tests share."""

import functools
from dataclasses import replace
from pathlib import Path

import msgspec

from nanproof.backends.codegen.layout import TARGETS
from nanproof.backends.ir.arrays import cast_to_dtype
from nanproof.backends.ir.tree import Function, function
from nanproof.conformance.cases.case import Case
from nanproof.conformance.cases.invocation import create_invocation
from nanproof.conformance.ops.op import Kernel
from nanproof.conformance.ops.table import OPS
from nanproof.conformance.runner.devices import open_devices
from nanproof.conformance.runner.loop import Runner
from nanproof.conformance.runner.results import build_result
from nanproof.conformance.suites.select import select_cases
from nanproof.conformance.suites.selection import Selection
from support.shared_drivers import share_drivers

REPOSITORY_ROOT = Path(__file__).parents[2]


@functools.cache
def get_shared_devices():
    with share_drivers(), open_devices(Selection(), ("wgsl", "glsl")) as devices:
        return devices


@functools.cache
def get_shared_runner():
    return Runner(get_shared_devices())


def get_driver_pool(language):
    return next(local_device.pool for local_device in get_shared_devices() if local_device.device.language == language)


def get_builtin_case(case_id):
    return select_cases(Selection([case_id]))[0]


def make_custom_case(op, inputs, target, kernel="portable", dtype="f32", scenario="test", **attrs):
    invocations = (create_invocation(OPS[op], [cast_to_dtype(values, dtype) for values in inputs], attrs, dtype),)
    return Case(op, kernel, TARGETS[target], dtype, scenario, lambda: invocations)


def with_kernel(case, body, step=0):
    if not isinstance(body, Function):
        body = replace(function()(body), name="planted")
    return replace(case, kernel_overrides={step: Kernel(body)})


def run_single_case(case):
    return get_shared_runner().run(case).results[0][1]


def run_cases_in_batch(cases):
    return [run.results[0][1] for run in get_shared_runner().run_all(cases)]


def compute_device_output(case):
    """What the device gives for a case's last step."""
    compiled = case.compile()
    reply = get_driver_pool(case.target.language).run(compiled.job)
    assert reply.status == "ok", reply.message
    return compiled.unpack(reply.outputs)[-1]


def run_with_shader_edit(case, edit):
    """Run a case with its last shader's text changed, as a faulty compiler would change it."""
    compiled = case.compile()
    *earlier_passes, last_pass = compiled.job.passes
    edited_shader = edit(last_pass.shader)
    assert edited_shader != last_pass.shader
    job = msgspec.structs.replace(
        compiled.job, passes=[*earlier_passes, msgspec.structs.replace(last_pass, shader=edited_shader)]
    )
    return build_result(compiled, get_driver_pool(case.target.language).run(job))
