"""Compatibility with results files from nanproof 0.2.0 and earlier (formats 1 and 2)."""

import numpy as np
from msgspec.structs import replace

from ....backends.job import UNWRITTEN_SENTINEL
from ...cases.case import Case
from ...shaders.launch_case import LaunchCase
from .results_schema import ResultsFile


def allow_undefined_macros(saved: ResultsFile) -> ResultsFile:
    """Return `saved` with the 0.2.0 behavior: an undefined macro in `#if` is 0 under every `#version`."""
    files = [replace(file, allows_undefined_macros=True) for file in saved.plan.files]
    return replace(saved, plan=replace(saved.plan, files=files))


def has_f16_texels(case: Case) -> bool:
    """Return whether 0.2.0 stored the results of `case` in a 16-bit texture. Current jobs store them as f32."""
    if not isinstance(case, LaunchCase):
        return False
    plan, result = case.plan, case.plan.results[0]
    if plan.interface.is_dispatched:
        format = plan.get_format(result)
        return result.role == "texture" and format is not None and "16" in format.name
    return plan.interface.is_drawn and plan.dtype == "f16"


def widen_texels(data: bytes) -> bytes:
    values = np.frombuffer(data, np.float16)
    return np.where(values == np.float16(UNWRITTEN_SENTINEL), np.float32(UNWRITTEN_SENTINEL), values).tobytes()
