"""A compiled case: each step's kernel as a program, and the job that runs the programs."""

from __future__ import annotations

import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod
from typing import TYPE_CHECKING

from ...backends.codegen.assemble import assemble_job
from ...backends.codegen.layout import decode_unorm8
from ...backends.ir.arrays import NUMPY_TYPES, Array, Dtype, cast_to_dtype
from ...backends.ir.program import Indexing, Precision, Program, StorageClass, Tensor, load
from ...backends.ir.tree import Function
from ...backends.job import UNWRITTEN_SENTINEL, AnyJob, Job
from ...backends.shader.harness.kernel import UserFunction
from ...backends.shader.harness.user_code import UserCode
from ...reports.device import Device
from ...reports.records import PORTABLE, is_agreement_required
from ..ops.op import RUNTIME_VALUES, Kernel, trace_first_pass, trace_kernel
from ..ops.table.guards import to_half
from .invocation import OpInvocation

if TYPE_CHECKING:
    from .case import Case

_MAX_SMALL_CASE_SIZE = 2**16
_DTYPES: dict[type, Dtype] = {numpy_type: dtype for dtype, numpy_type in NUMPY_TYPES.items()}


@dataclass(frozen=True)
class CompiledStep:
    invocation: OpInvocation
    kernel: Kernel
    program: Program
    operands: tuple[Array, ...]  # the invocation's operands, then the kernel's run-time values

    def with_invocation(self, invocation: OpInvocation) -> CompiledStep:
        """Return this step with other operand values of the same shapes, such as the previous step's actual output."""
        if invocation is self.invocation:
            return self
        return replace(
            self, invocation=invocation, operands=(*invocation.operands, *self.operands[len(invocation.operands) :])
        )


class PreparedCase(ABC):
    """A case with the job that a device runs for it."""

    case: Case
    job: AnyJob

    @property
    @abstractmethod
    def input_byte_count(self) -> int: ...

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A checksum of the job, which changes whenever the work sent to the device changes."""

    @property
    @abstractmethod
    def first_invocation(self) -> OpInvocation | None:
        """The invocation whose cached reference values this case shares with adjacent cases."""

    @property
    def subject(self) -> str:
        """The title of the user's code, if the case runs any."""
        return ""

    def describe_unsupported(self, device: Device) -> str:
        """Return why the job must not be sent to `device`, or an empty string."""
        return ""


@dataclass(frozen=True)
class CompiledCase(PreparedCase):
    case: Case
    steps: list[CompiledStep]  # empty for a LaunchCase
    sentinel: float  # the initial value of every output, which detects unwritten elements
    job: Job
    code: UserCode | None = None

    @property
    def input_byte_count(self) -> int:
        return sum(resource.size for resource in self.job.resources)

    @property
    def fingerprint(self) -> str:
        return compute_job_fingerprint(self.job)

    @property
    def first_invocation(self) -> OpInvocation | None:
        return self.steps[0].invocation if self.steps else None

    @property
    def subject(self) -> str:
        return self.code.title if self.code else ""

    def unpack(self, outputs: Sequence[bytes]) -> list[Array]:
        """Decode the raw `outputs` of a reply into one array for each step or launch."""
        results = []
        for data, step in zip(outputs, self.steps, strict=True):
            tensor = step.program.output
            floats = decode_unorm8(data, self.sentinel) if tensor.storage_class == "unorm8" else data
            values = self.case.target.unpack(floats, tensor.shape, tensor.dtype)
            if step.invocation.result_format is not None:
                values = cast_to_dtype(values, step.invocation.result_dtype)
            results.append(values)
        return results


def compute_job_fingerprint(job: Job) -> str:
    digest = 0
    for job_pass in job.passes:
        for data in (job_pass.shader.encode(), *(uniform.data for uniform in job_pass.uniforms)):
            digest = zlib.crc32(data, digest)
        if job_pass.bindings:  # a user's entry point, whose workgroup count the user can set
            digest = zlib.crc32(repr(job_pass.grid).encode(), digest)
    for resource in job.resources:
        digest = zlib.crc32(resource.data, digest)
    return f"{digest:08x}"


def compile_steps(case: Case) -> CompiledCase:
    steps: list[CompiledStep] = []
    for step_index, invocation in enumerate(case.get_invocations()):
        kernel_invocation = invocation.apply_kernel_tolerance(case.tolerance_kernel or case.kernel)
        steps.append(_compile_step(case, step_index, kernel_invocation, steps[-1].program.output if steps else None))
    first, *later_steps = steps
    operands = [first.operands, *(step.operands[1:] for step in later_steps)]
    sentinel = _select_sentinel(first.invocation)
    job = assemble_job(case.target, [step.program for step in steps], operands, sentinel)
    kernel = first.program.kernel
    if isinstance(kernel, UserFunction):
        return CompiledCase(case, steps, sentinel, kernel.code.apply_shader_features(job), kernel.code)
    return CompiledCase(case, steps, sentinel, job)


def _compile_step(
    case: Case, step_index: int, invocation: OpInvocation, previous_output: Tensor | None
) -> CompiledStep:
    """Compile one step of `case`. In a chain, `previous_output` is the output tensor of the previous step."""
    op = invocation.op
    kernel_name = case.kernel if step_index in case.kernel_overrides or case.kernel in op.kernels else PORTABLE
    kernel = case.kernel_overrides.get(step_index) or op.kernels[kernel_name]
    function = trace_kernel(op, kernel_name, kernel, case.target.language, invocation.indexing)
    runtime_names = tuple(parameter.value for parameter in function.parameters if parameter.value in RUNTIME_VALUES)
    operands = (
        *invocation.operands,
        *(cast_to_dtype(RUNTIME_VALUES[runtime_name][0], case.dtype) for runtime_name in runtime_names),
    )
    storage_classes = list(case.storage_classes)
    storage_classes += ("memory" for _ in range(len(storage_classes), invocation.input_count))
    storage_classes += ("uniform" for _ in invocation.operands[invocation.input_count :])
    storage_classes += (RUNTIME_VALUES[runtime_name][1] for runtime_name in runtime_names)
    indexing = _bind_runtime_values(invocation.indexing, len(invocation.operands), runtime_names)
    first, *others = (
        Tensor(operand.shape, _DTYPES[operand.dtype.type], storage_class)
        for operand, storage_class in zip(operands, storage_classes, strict=True)
    )
    program = Program(
        function,
        indexing,
        (previous_output or first, *others),
        Tensor(indexing.shape, invocation.stored_dtype, _select_output_storage(case)),
        case.codegen_options,
        _select_precision(case, kernel_name, kernel, function),
        kernel.trusts_padding and case.target.is_packed,
        before_store=to_half if is_agreement_required(kernel_name) and invocation.stored_dtype == "f16" else None,
        first_kernel=trace_first_pass(op, kernel, invocation.indexing),
    )
    return CompiledStep(invocation, kernel, program, operands)


def _select_output_storage(case: Case) -> StorageClass:
    if case.codegen_options.unorm8:
        return "unorm8"
    return "rgba8" if case.storage_classes[:1] == ("rgba8",) else "memory"


def _select_precision(case: Case, kernel_name: str, kernel: Kernel, function: Function) -> Precision:
    """Return the precision that `kernel` computes in.

    On f16 data, portable kernels, user kernels and reductions compute in f32, unless the reduction sets
    `accumulates_in_dtype`. Any other kernel computes in the data's precision, if the language supports it.
    """
    is_f32_reduction = function.terms and not kernel.accumulates_in_dtype
    if case.dtype == "f32" or is_agreement_required(kernel_name) or is_f32_reduction:
        return "f32"
    if case.target.language == "wgsl":
        return "f16"
    return "mediump" if case.codegen_options.mediump else "f32"


def _select_sentinel(invocation: OpInvocation) -> float:
    """Return the sentinel for unwritten outputs.

    Every expected value of a small case could equal the sentinel, so there its sign is opposite to the first one's.
    """
    is_small = max(invocation.operands[0].size, prod(invocation.indexing.shape)) <= _MAX_SMALL_CASE_SIZE
    return -UNWRITTEN_SENTINEL if is_small and invocation.expected[0] < 0 else UNWRITTEN_SENTINEL


@lru_cache(maxsize=256)
def _bind_runtime_values(indexing: Indexing, first_index: int, runtime_names: tuple[str, ...]) -> Indexing:
    if not runtime_names:
        return indexing
    return replace(
        indexing, values={**indexing.values, **{name: load(i) for i, name in enumerate(runtime_names, first_index)}}
    )
