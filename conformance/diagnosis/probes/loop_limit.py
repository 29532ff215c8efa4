"""Detects whether a driver terminated a loop of a user's shader early, which invalidates the results."""

from functools import lru_cache

import numpy as np

from ....backends.codegen.loop_limit import needs_loop_limit_check
from ....backends.shader.transform.instrumenter import ShaderInstrumenter
from ....reports.device import Device
from ...cases.compiled import CompiledCase
from ..rerunner import CaseRerunner
from .probed_shader import ProbedShader


def may_hit_loop_limit(compiled: CompiledCase, device: Device) -> bool:
    """Return whether `compiled` needs a loop limit check. A reduction's shader already has its own check."""
    if not _has_loop_limit(device):
        return False
    user_source = compiled.code and compiled.code.find_rewritten_source(compiled.job.passes[-1].shader)
    return bool(user_source and user_source.has_loops) and not any(
        needs_loop_limit_check(step.program) for step in compiled.steps
    )


def _has_loop_limit(device: Device) -> bool:
    return "llvmpipe" in device.name  # Lavapipe reports this name too


@lru_cache(maxsize=16)
def _get_shader_without_probes(instrumenter: ShaderInstrumenter) -> ProbedShader:
    return ProbedShader(instrumenter, [])


def has_exceeded_loop_limit(rerunner: CaseRerunner, probed: ProbedShader | None = None) -> bool:
    """Return whether the shader exceeds the loop limit.

    Pass `probed` to test the shader with probes instead, whose loops the compiler unrolls less.
    """
    if not rerunner.instrumenter.has_loops or not _has_loop_limit(rerunner.device):
        return False
    job = (probed or _get_shader_without_probes(rerunner.instrumenter)).build_loop_limit_job(rerunner.job)
    return any(np.frombuffer(log, np.uint8).any() for log in rerunner.run_raw(job)[len(rerunner.job.read) :])
