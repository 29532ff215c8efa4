"""Builds a reproducer's checks: the storage location and acceptance interval of each mismatched output."""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np
from msgspec.structs import replace

from ....backends.browser.bundle import get_output_sizes
from ....backends.browser.pages import OutputCheck
from ....backends.job import Job
from ....backends.output_formats import F32_FORMAT
from ....backends.shader.harness.samples import is_integer
from ....reports.formatting import escape_unprintable, format_example_inputs
from ...oracle.acceptance import get_acceptance_interval
from ...shaders.launch_case import LaunchCase
from .investigation import MinimizedCase


def build_checks(minimized: MinimizedCase, job: Job) -> list[OutputCheck]:
    case = minimized.case
    invocation = minimized.invocation.apply_kernel_tolerance(case.kernel)
    storage_dtype = np.dtype(case.storage_type)
    dtype_name = "unorm8" if case.codegen_options.unorm8 else f"{storage_dtype.kind}{8 * storage_dtype.itemsize}"
    shape, interval = invocation.indexing.shape, get_acceptance_interval(invocation)
    checks: list[OutputCheck] = []
    for example in minimized.examples if len(case.get_invocations()) == 1 or case.uses_generated_shader else []:
        index = invocation.flatten_index(example.at)
        check = OutputCheck(
            output=job.read[-1],
            offset=0,
            dtype=dtype_name,  # type: ignore[arg-type]
            label=escape_unprintable(format_example_inputs(example)),
            expected="finite" if invocation.op.result == "finite" else escape_unprintable(example.expected),
            low=float(interval.low[index]),
            high=float(interval.high[index]),
            nan=bool(interval.accepts_nan[index]),
        )
        if isinstance(case, LaunchCase):
            if invocation.op.result == "finite":  # a recorded mismatch is never exempt, so require a finite value
                formats = [case.plan.get_format(variable) or F32_FORMAT for variable in case.plan.results]
                largest = min(format.max_magnitude for format in formats)
                check = replace(check, low=-largest, high=largest, nan=False)
                if largest < F32_FORMAT.max_magnitude:
                    check = replace(check, expected=f"at most {largest:g} in magnitude")
            checks += _locate_launch_checks(check, case, job, index)
        else:
            element_count = len(case.target.pack(np.zeros(shape, np.uint8)))
            element_offsets = case.target.unpack(
                np.arange(element_count, dtype=np.uint32).tobytes(), shape, "f32"
            ).view(np.uint32)
            checks.append(replace(check, offset=int(element_offsets.flat[index]) * storage_dtype.itemsize))
    return checks


def _locate_launch_checks(check: OutputCheck, case: LaunchCase, job: Job, index: int) -> Iterator[OutputCheck]:
    """Yield `check` with the resource and byte offset at which `job` stores the output at flat `index`.

    The offset is recovered one bit at a time, by unpacking synthetic outputs in which each element holds one bit of its
    own offset.
    """
    plan, sizes = case.plan, get_output_sizes(job)
    if plan.interface.is_dispatched and plan.results[0].role == "store":  # the values are in the second half of the log
        yield replace(check, offset=sizes[0] // 2 + 4 * index)
        return
    storage_dtype, starts = np.dtype(plan.harness.storage_type), [0, *accumulate(sizes)]
    element_offsets = np.arange(starts[-1] // storage_dtype.itemsize)
    half_offsets = np.zeros(2, int)  # a function's integer result is stored as two 16-bit halves
    for bit in range(element_offsets.size.bit_length()):
        data = (element_offsets >> bit & 1).astype(storage_dtype).tobytes()
        value = case.unpack([data[start : start + size] for start, size in zip(starts, sizes, strict=False)])[0][index]
        if value not in (0, 1, 2**16, 2**16 + 1):  # the output lies outside the buffer
            return
        half_offsets += np.array(divmod(int(value), 2**16)) << bit

    def locate_check(element_offset: int, check: OutputCheck) -> OutputCheck:
        output_index = int(np.searchsorted(starts, element_offset * storage_dtype.itemsize, side="right")) - 1
        return replace(
            check, output=job.read[output_index], offset=element_offset * storage_dtype.itemsize - starts[output_index]
        )

    if plan.interface.is_dispatched or not is_integer(plan.results[0]) or not np.isfinite(check.low):
        yield locate_check(int(half_offsets[1]), check)
        return
    expected_halves = divmod(int(check.low) % 2**32, 2**16)
    for name, element_offset, half in zip(("upper", "lower"), half_offsets, expected_halves, strict=True):
        yield locate_check(
            int(element_offset), replace(check, expected=f"{half} in its {name} 16 bits", low=half, high=half)
        )
