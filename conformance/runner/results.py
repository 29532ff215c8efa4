"""Builds a result from a driver's reply: unpacks the outputs, compares them with numpy, and explains mismatches."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Sequence
from functools import partial
from math import prod

import numpy as np
from msgspec.structs import replace

from ...backends.codegen.loop_limit import LOOP_LIMIT_SENTINEL, MAX_LOOP_ITERATIONS, needs_loop_limit_check
from ...backends.ir.arrays import Array
from ...backends.job import Job, Reply
from ...reports.formatting import format_count
from ...reports.records import (
    CHAIN,
    FORBIDDEN_CONSTANT,
    GENERATED_IN_CHAIN,
    KERNEL_CHECKS,
    LOOP_LIMIT_EXCEEDED,
    FailingStep,
    Result,
    get_worst_outcome,
    is_agreement_required,
)
from ...reports.suites import is_case_file
from ..cases.case import Case
from ..cases.compiled import CompiledCase, CompiledStep
from ..cases.complexity import compute_operand_complexity
from ..cases.invocation import OpInvocation
from ..diagnosis.explanation import explain_comparison
from ..oracle.acceptance import get_acceptance_interval
from ..oracle.chain import bind_actual_operands, compare_chain
from ..oracle.examples import deduplicate_examples, select_representative, select_simplest
from ..oracle.finite import find_non_finite_origin
from ..oracle.outcome import classify_failed_reply
from ..oracle.result import ComparisonResult, compare_output
from ..shaders.comparison import compare_launches
from ..shaders.launch_case import LaunchCase
from .expression_results import extract_expression_results

_MAX_CACHED_VALUES = 2**21
_LOOP_LIMIT_HINT = "look for a loop that never ends, or use shorter loops or another device"


def compute_shader_key(text: str) -> str:
    return f"{zlib.crc32(data := text.encode()):08x}{zlib.adler32(data):08x}"


def collect_job_shaders(job: Job) -> dict[str, str]:
    """Return the distinct shaders of `job` by key. Each is hashed once, because a sort has hundreds of passes."""
    return {compute_shader_key(text): text for text in dict.fromkeys(job_pass.shader for job_pass in job.passes)}


def create_empty_result(case: Case) -> Result:
    return Result(
        id=case.id,
        op=case.op,
        kernel=case.kernel,
        target=case.target.name,
        dtype=case.dtype,
        scenario=case.scenario,
        outcome="pass",
        suite=case.suite,
        table=case.table_number if is_case_file(case.suite) else 0,
    )


def build_result(compiled: CompiledCase, reply: Reply) -> Result:
    case, code = compiled.case, compiled.code
    kernel = compiled.steps[0].kernel if compiled.steps else None
    result = replace(
        create_empty_result(case),
        idiom=kernel.idiom if kernel and case.op != CHAIN else "",
        forbidden=kernel is not None and case.target.language in kernel.forbidden_in,
        subject=compiled.subject,
        unchecked=dict.fromkeys(KERNEL_CHECKS, "the check did not run") if code else {},
        fingerprint=compiled.fingerprint,
        shaders=list(collect_job_shaders(compiled.job)),
    )
    if isinstance(case, LaunchCase):
        result.additional_output, result.ignored_outputs = case.additional_output, case.plan.bindings.ignored_names
    if reply.status != "ok":
        result.outcome, result.detail = classify_failed_reply(reply, is_forbidden=result.forbidden)
    elif isinstance(case, LaunchCase):
        record_comparisons(result, [compare_launches(case, reply.outputs)])
    else:
        _compare_outputs(result, compiled, reply.outputs)
    if code and code.validation_errors:
        result.outcome = get_worst_outcome(result.outcome, "fail")
        result.causes = [FORBIDDEN_CONSTANT]
        result.detail = "\n".join(code.validation_errors)
    elif code and reply.status == "rejected":
        result.detail = code.format_compile_error(compiled.job.passes[-1].shader, reply.message)
    return result


def _compare_outputs(result: Result, compiled: CompiledCase, outputs: Sequence[bytes]) -> None:
    step_outputs, last_step = compiled.unpack(outputs), compiled.steps[-1]
    is_truncated = _find_truncated_outputs(last_step, step_outputs[-1])
    if is_truncated.any():  # the other outputs are still compared
        step_outputs[-1] = np.where(is_truncated, last_step.invocation.expected, step_outputs[-1].reshape(-1))
    comparisons = _compare_steps(compiled, step_outputs, outputs)
    record_comparisons(result, comparisons)
    result.plain_values = extract_expression_results(compiled.case, last_step.invocation, step_outputs[-1])
    if compiled.code:
        result.examples = deduplicate_examples(result.examples)
    if result.op == CHAIN:
        record_chain_steps(result, [step.invocation for step in compiled.steps], step_outputs, comparisons)
    if is_truncated.any():
        _record_truncated_outputs(
            result, int(np.count_nonzero(is_truncated)), prod(last_step.invocation.indexing.window)
        )


def _find_truncated_outputs(step: CompiledStep, actual: Array) -> Array:
    """Return a mask of the outputs whose loops the driver terminated early."""
    if not needs_loop_limit_check(step.program):
        return np.zeros(1, bool)
    interval, actual = get_acceptance_interval(step.invocation), actual.reshape(-1)
    return np.asarray((actual == LOOP_LIMIT_SENTINEL) & (interval.excluded | ~interval.contains(actual)))


def _record_truncated_outputs(result: Result, output_count: int, term_count: int) -> None:
    result.checked -= output_count
    outputs = format_count(output_count, "output")
    result.detail = format_loop_limit_message(
        f"for {term_count:,} terms than the driver allows a shader, which cut short {outputs}"
    )
    if result.outcome != "fail":
        mark_unsupported(result, result.detail)


def format_loop_limit_message(detail: str = "than the driver allows a shader, so it was cut short") -> str:
    return f"{LOOP_LIMIT_EXCEEDED} {detail}. llvmpipe 22.3 stops at {MAX_LOOP_ITERATIONS:,} in all: " + _LOOP_LIMIT_HINT


def mark_unsupported(result: Result, reason: str) -> None:
    """Mark `result` unsupported and discard its comparison, because the outputs are no evidence about the kernel."""
    record_comparisons(result, [ComparisonResult(0, Counter(), [], outcome="unsupported", detail=reason)])
    result.plain_values, result.flaky = [], False


def _compare_steps(
    compiled: CompiledCase, step_outputs: Sequence[Array], outputs: Sequence[bytes]
) -> list[ComparisonResult]:
    case, language = compiled.case, compiled.case.target.language

    def compare_step(step_index: int, invocation: OpInvocation) -> ComparisonResult:
        step, actual = compiled.steps[step_index].with_invocation(invocation), step_outputs[step_index]
        padded_operands = _build_padded_operands(case, step, outputs[step_index - 1] if step_index else None)
        explainer = partial(explain_comparison, step, language, padded_operands)
        select_examples = (
            partial(select_simplest, compute_complexity=partial(compute_operand_complexity, invocation))
            if compiled.code
            else select_representative
        )
        run_comparison = partial(
            compare_output,
            invocation,
            actual,
            requires_agreement=is_agreement_required(case.kernel),
            sentinel=compiled.sentinel,
            explain=explainer,
            select_examples=select_examples,
        )
        if actual.size > _MAX_CACHED_VALUES or padded_operands:
            return run_comparison()
        # The two targets of a language usually produce the same bits, and so the same comparison result. Caching it
        # saves 0.6 s of the suite's 11 s, with warm shader caches.
        digest = hashlib.sha1(actual.tobytes()).digest()
        return invocation.get_or_compute(
            (step.program.kernel, case.kernel, language, case.codegen_options, digest), run_comparison
        )

    return compare_chain([step.invocation for step in compiled.steps], step_outputs, compare_step)


def _build_padded_operands(case: Case, step: CompiledStep, previous_output: bytes | None) -> list[Array] | None:
    """Return the operands including their padding components, or None if the kernel does not read padding."""
    if not step.program.assumes_zero_padding:
        return None
    stored = [case.target.pack(operand, case.codegen_options.padding) for operand in step.operands]
    stored[0] = previous_output or stored[0]
    return [
        case.target.unpack(data, tensor.shape, tensor.dtype, padded=True).astype(operand.dtype)
        for data, tensor, operand in zip(stored, step.program.inputs, step.operands, strict=True)
    ]


def record_comparisons(result: Result, comparisons: list[ComparisonResult]) -> None:
    reported = next((comparison for comparison in comparisons if comparison.outcome != "pass"), comparisons[-1])
    result.outcome = get_worst_outcome(*(comparison.outcome for comparison in comparisons))
    result.checked = sum(comparison.checked_count for comparison in comparisons)
    excluded_counts = sum((comparison.excluded_counts for comparison in comparisons), Counter[str]())
    result.unjudged, result.unjudged_reasons = excluded_counts.total(), dict(excluded_counts)
    result.has_expect = reported.has_expect
    result.wrong = sum(mismatch.count for mismatch in reported.mismatches)
    result.causes, result.models, result.detail = list(reported.causes), reported.models, reported.detail
    result.examples, result.mistakes = reported.examples, list(reported.mismatches)


def _create_step_record(invocations: Sequence[OpInvocation], step_index: int) -> FailingStep:
    invocation = invocations[step_index]
    return FailingStep(
        number=step_index + 1,
        of=len(invocations),
        op=invocation.op.name,
        input_shapes=[list(operand.shape) for operand in invocation.operands[: invocation.input_count]],
        output_shape=list(invocation.indexing.shape),
    )


def record_chain_steps(
    result: Result,
    invocations: Sequence[OpInvocation],
    step_outputs: Sequence[Array],
    comparisons: list[ComparisonResult],
) -> None:
    if origin := find_non_finite_origin(bind_actual_operands(invocations, step_outputs), step_outputs):
        result.origin = _create_step_record(invocations, origin.step_index)
    failing_steps = [step_index for step_index, comparison in enumerate(comparisons) if comparison.outcome != "pass"]
    if not failing_steps:
        return
    first_index, *later_indices = failing_steps
    result.step = (
        result.origin if GENERATED_IN_CHAIN in result.causes else _create_step_record(invocations, first_index)
    )
    # Keep the mismatches of every failing step, so that a baseline detects a change in any of them.
    result.mistakes = [
        replace(mismatch, where=f"step{first_index + 1}:{mismatch.where}")
        for mismatch in comparisons[first_index].mismatches
    ]
    for step_index in later_indices:
        result.mistakes += [
            replace(mismatch, expected=f"step{step_index + 1}:{mismatch.expected}")
            for mismatch in comparisons[step_index].mismatches
        ]
    if comparisons[first_index].outcome != result.outcome:
        step_index = next(
            step_index for step_index in later_indices if comparisons[step_index].outcome == result.outcome
        )
        result.detail = f"step {step_index + 1} then fails: {comparisons[step_index].detail}"
