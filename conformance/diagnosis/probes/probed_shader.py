"""Builds jobs for a shader with probes, and decodes the probe log.

WGSL logs to an extra storage buffer. GLSL has no storage buffers, so each page of four floats needs an extra draw.
"""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from math import prod
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ....backends.ir.arrays import INT_MAX, Array
from ....backends.job import Job, Resource
from ....backends.shader.frontend.constants import NUMPY_SCALARS
from ....backends.shader.semantics.resolver import get_constant_integer
from ....backends.shader.transform.instrumenter import INSTRUMENTATION_PREFIX, ShaderInstrumenter
from ....backends.shader.transform.operations import Operation
from ....backends.shader.types import F32, I32
from ..entry_point import INVOCATION_ID, find_glsl_output, wrap_entry_point
from .events import NO_EVENTS, ProbeEvent
from .probes import (
    CONTROL_ZERO,
    EVENT_COUNT,
    EVENT_CUTOFF,
    GRID_WIDTH,
    HEIGHT_OR_PAGE,
    LOGGED_COMPONENT,
    LOGGED_EVENTS,
    LOGGED_SITE,
    LOGGED_VALUES,
    TARGET_INVOCATION,
    TARGET_OCCURRENCE,
    ProbeGenerator,
)

_LOG_BUFFER, _LINEAR_ID = f"{INSTRUMENTATION_PREFIX}log", f"{INSTRUMENTATION_PREFIX}id"
# A page is four floats. The pages hold the event count and the target event, its three operands, and its result.
_LOG_PAGE_COUNT = 5
# The GLSL page that records whether the loop limit was exceeded. WGSL uses the first float of the log.
_LOOP_LIMIT_PAGE = _LOG_PAGE_COUNT + 1


@dataclass(frozen=True)
class ProbeControls:
    """Run-time controls, in control index order. With the defaults, the shader runs as written."""

    poisoned: ProbeEvent = NO_EVENTS  # events that yield NaN or invert a comparison
    watched: ProbeEvent = NO_EVENTS
    invocation: int = INT_MAX  # linear id of the invocation that has the target event
    occurrence: int = 0  # 1-based index of the target event in that invocation
    emulates_mediump: bool = False  # round mediump values to f16


class ProbeRecord(NamedTuple):
    operation: Operation
    events: ProbeEvent  # the watched events that occurred
    operands: list[Array]  # a single component each, if the operation is componentwise
    result: float


class ProbedShader:
    def __init__(self, instrumenter: ShaderInstrumenter, operations: Iterable[Operation]) -> None:
        probes = ProbeGenerator(instrumenter, operations)
        self.instrumenter, self.operations = instrumenter, probes.operations
        edits = probes.build_edits()
        self._stores_integers = (
            instrumenter.language == "glsl" and instrumenter.format_type(find_glsl_output(instrumenter).type) == "ivec4"
        )
        if instrumenter.language == "wgsl":
            log_declaration = f"@group(0) @binding(BINDING1) var<storage, read_write> {_LOG_BUFFER}: array<f32>;\n"
            entry_point = log_declaration + wrap_entry_point(
                instrumenter, edits, self._generate_prologue(), self._generate_wgsl_epilogue()
            )
        else:
            entry_point = wrap_entry_point(
                instrumenter, edits, self._generate_prologue(), self._generate_glsl_epilogue()
            )
        self._shader = instrumenter.apply_edits(edits, probes.generate_definitions(), entry_point)

    def _generate_prologue(self) -> list[str]:
        linear_id = f"{INVOCATION_ID}.x + {GRID_WIDTH} * ({INVOCATION_ID}.y + {HEIGHT_OR_PAGE} * {INVOCATION_ID}.z)"
        return [
            f"  {self.instrumenter.format_variable(_LINEAR_ID, I32, linear_id)}",
            f"  if ({_LINEAR_ID} < {TARGET_INVOCATION}) {{ {EVENT_CUTOFF} = {INT_MAX}; }}",
            f"  if ({_LINEAR_ID} == {TARGET_INVOCATION}) {{ {EVENT_CUTOFF} = {TARGET_OCCURRENCE}; }}",
        ]

    def _generate_loop_limit_check(self, statement: str) -> str:
        if not self.instrumenter.has_loops:
            return ""
        zero = f"{self.instrumenter.format_type(F32)}({CONTROL_ZERO})"
        return f"  if ({INSTRUMENTATION_PREFIX}unless_cut_short({zero}) != 0.0) {{ {statement} }}"

    def _generate_wgsl_epilogue(self) -> list[str]:
        pages = [f"vec4f(0.0, f32({LOGGED_SITE}), f32({LOGGED_EVENTS}), f32({LOGGED_COMPONENT}))", *LOGGED_VALUES]
        return [
            f"  if ({EVENT_COUNT} > 0 && {4 * _LOG_PAGE_COUNT} + {_LINEAR_ID} < i32(arrayLength(&{_LOG_BUFFER}))) {{",
            f"    {_LOG_BUFFER}[{4 * _LOG_PAGE_COUNT} + {_LINEAR_ID}] = f32({EVENT_COUNT});",
            f"    if ({_LINEAR_ID} == {TARGET_INVOCATION}) {{",
            *(
                f"      {_LOG_BUFFER}[{4 * page_index + component}] = {page}[{component}];"
                for page_index, page in enumerate(pages)
                for component in range(4)
            ),
            "    }",
            "  }",
            self._generate_loop_limit_check(f"{_LOG_BUFFER}[0] = 1.0;"),
        ]

    def _generate_glsl_epilogue(self) -> list[str]:
        output = find_glsl_output(self.instrumenter).name
        template = "floatBitsToInt({})" if self._stores_integers else "{}"
        pages = [
            f"vec4({EVENT_COUNT}, {LOGGED_SITE}, {LOGGED_EVENTS}, {LOGGED_COMPONENT})",
            *LOGGED_VALUES,
            f"vec4({INSTRUMENTATION_PREFIX}is_cut_short)",
        ]
        return [
            f"  bool {INSTRUMENTATION_PREFIX}is_cut_short = false;",
            self._generate_loop_limit_check(f"{INSTRUMENTATION_PREFIX}is_cut_short = true;"),
            *(
                f"  if ({HEIGHT_OR_PAGE} == {page_number}) {{ {output} = {template.format(page)}; }}"
                for page_number, page in enumerate(pages, 1)
            ),
        ]

    def _compute_extent(self, job: Job) -> tuple[int, ...]:
        """Return the invocation count along each axis for the last pass of `job`."""
        last_pass = job.passes[-1]
        if self.instrumenter.language == "glsl":
            return next(
                (resource.width, resource.height) for resource in job.resources if resource.name == last_pass.output
            )
        attribute = self.instrumenter.main.find_attribute("workgroup_size")
        sizes = [get_constant_integer(size) or 1 for size in attribute.children] if attribute else []
        return tuple(count * size for count, size in zip((*last_pass.grid, 1), (*sizes, 1, 1, 1), strict=False))

    def build_job(self, job: Job, controls: ProbeControls, *, page_count: int = 0) -> Job:
        """Return `job` with probes, and with the log appended to its outputs if `page_count` is nonzero.

        One page suffices for the event counts. The target event needs all _LOG_PAGE_COUNT pages.
        """
        extent = self._compute_extent(job)
        control_values = [*astuple(controls), extent[0]]
        if self.instrumenter.language == "wgsl":
            log = Resource(
                _LOG_BUFFER, "buffer", 4 * (4 * _LOG_PAGE_COUNT + (prod(extent) if page_count else 0)), 1, bytes(4)
            )
            probed_job = self.instrumenter.instrument_job(
                job, self._shader, [*control_values, extent[1]], [_LOG_BUFFER]
            )
            return replace(
                probed_job, resources=[*job.resources, log], read=[*job.read, _LOG_BUFFER] if page_count else job.read
            )
        probed_job = self.instrumenter.instrument_job(job, self._shader, control_values)
        logs = [self._create_log_page(page_index, *extent) for page_index in range(min(page_count, _LOG_PAGE_COUNT))]
        log_passes = [
            replace(
                self.instrumenter.instrument_job(job, self._shader, [*control_values, page_number]).passes[-1],
                output=log.name,
            )
            for page_number, log in enumerate(logs, 1)
        ]
        read = [*job.read, *(log.name for log in logs)]
        return replace(
            probed_job, resources=[*job.resources, *logs], passes=[*probed_job.passes, *log_passes], read=read
        )

    def _create_log_page(self, page_index: int, width: int, height: int) -> Resource:
        return Resource(
            f"{_LOG_BUFFER}{page_index}", "rgba32i" if self._stores_integers else "rgba32f", width, height, bytes(4)
        )

    def build_loop_limit_job(self, job: Job) -> Job:
        """Return `job` with extra outputs, which are all zero bytes unless the loop limit was exceeded."""
        if self.instrumenter.language == "wgsl":
            return replace(self.build_job(job, ProbeControls()), read=[*job.read, _LOG_BUFFER])
        instrumented_job = self.instrumenter.instrument_job(
            job, self._shader, [*astuple(ProbeControls()), 0, _LOOP_LIMIT_PAGE]
        )
        sizes = {resource.name: (resource.width, resource.height) for resource in job.resources}
        logs, passes = [], []
        for pass_index, render_pass in enumerate(instrumented_job.passes):
            is_user_pass = render_pass.shader == self._shader
            if is_user_pass:
                logs.append(self._create_log_page(pass_index, *sizes[render_pass.output]))
            passes.append(replace(render_pass, output=logs[-1].name) if is_user_pass else render_pass)
        read = [*job.read, *(log.name for log in logs)]
        return replace(instrumented_job, resources=[*job.resources, *logs], passes=passes, read=read)

    def build_count_job(self, job: Job, controls: ProbeControls) -> Job:
        return self.build_job(job, controls, page_count=1)

    def build_record_job(self, job: Job, controls: ProbeControls) -> Job:
        return self.build_job(job, controls, page_count=_LOG_PAGE_COUNT)

    def decode_counts(self, log: Sequence[bytes]) -> Array:
        """Return the number of watched events in each invocation."""
        log_values = np.frombuffer(log[0], np.float32)
        counts = log_values[4 * _LOG_PAGE_COUNT :] if self.instrumenter.language == "wgsl" else log_values[::4]
        return counts.astype(np.int64)

    def decode_record(self, log: Sequence[bytes], controls: ProbeControls) -> ProbeRecord | None:
        if self.instrumenter.language == "wgsl":
            pages = np.frombuffer(log[0], np.float32, 4 * _LOG_PAGE_COUNT).reshape(_LOG_PAGE_COUNT, 4)
        else:
            pages = np.stack([np.frombuffer(page, np.float32, 4, 16 * controls.invocation) for page in log])
        site, events, component = map(int, pages[0, 1:])
        if not events:
            return None
        operation = self.operations[site]
        signature, operands = operation.signature, []
        types = () if signature.kind == "constant" else signature.operands
        for values, type in zip(pages[1:4], types, strict=False):
            operand = values[: type.width].astype(NUMPY_SCALARS[type.scalar])
            operands.append(
                operand[component if type.shape else 0, ...]
                if signature.is_componentwise or not type.shape
                else operand
            )
        return ProbeRecord(
            operation, ProbeEvent(events) & controls.watched, operands, float(pages[4, min(component, 3)])
        )
