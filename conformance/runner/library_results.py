"""Builds a result from a library's reply.

It checks that the requested backend computed the outputs, compares them with numpy, and attributes each mismatch by
comparing with the library's CPU backend.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ...backends.ir.arrays import Array, cast_to_dtype, widen_to_f64
from ...backends.job import Reply
from ...backends.libraries.job import CallResult, CallResults, LibraryReply, Tensor
from ...reports.formatting import format_count, truncate_text
from ...reports.records import (
    CHAIN,
    CPU_FALLBACK,
    LIBRARY_BACK_END,
    LIBRARY_POLICY,
    NO_CPU_RESULT,
    REJECTED_BY_ADAPTER,
    Outcome,
    Result,
)
from ...reports.suites import is_case_file
from ..cases.invocation import OpInvocation
from ..cases.library import LIBRARY_RELATIVE_TOLERANCE, PreparedLibraryCase
from ..oracle.acceptance import get_acceptance_interval
from ..oracle.chain import compare_chain
from ..oracle.comparison import ElementwiseComparison
from ..oracle.outcome import classify_failed_reply
from ..oracle.result import ComparisonResult, Explanation, compare_output
from .expression_results import extract_expression_results
from .results import compute_shader_key, create_empty_result, record_chain_steps, record_comparisons

# How each library says that it has no kernel for an op, a dtype or a rank.
_NOT_IMPLEMENTED_PATTERN = re.compile(
    r"NotImplementedError|NOT_IMPLEMENTED|not implemented for|Could not find an implementation"
    r"|not registered for backend|not yet (supported|implemented)"
)
_VIEW_OPS = ("reshape",)  # ops that may legitimately run no shader
_MAX_ERROR_LENGTH = 1500


class _MissingValuesError(Exception):
    def __init__(self, outcome: Outcome, detail: str) -> None:
        self.outcome, self.detail = outcome, detail


def build_library_result(compiled: PreparedLibraryCase, reply: Reply) -> Result:
    result = create_empty_result(compiled.case)
    result.fingerprint = compiled.fingerprint
    result.shaders = list(collect_library_shaders(reply))
    if not isinstance(reply, LibraryReply):
        result.outcome, result.detail = classify_failed_reply(reply, is_forbidden=False)
        return result
    try:
        step_outputs = extract_step_outputs(compiled, reply.results)
    except _MissingValuesError as error:
        result.outcome, result.detail = error.outcome, error.detail
        return result
    comparisons = _compare_steps(compiled, step_outputs, reply.results.on_cpu)
    record_comparisons(result, comparisons)
    result.plain_values = extract_expression_results(compiled.case, compiled.invocations[-1], step_outputs[-1])
    if result.op == CHAIN:
        record_chain_steps(result, compiled.invocations, step_outputs, comparisons)
    return result


def collect_library_shaders(reply: Reply) -> dict[str, str]:
    responses = reply.results.steps if isinstance(reply, LibraryReply) else []
    return {compute_shader_key(text): text for response in responses for text in response.shaders if text}


def extract_step_outputs(compiled: PreparedLibraryCase, responses: CallResults) -> list[Array]:
    """Return each step's output. Raise _MissingValuesError unless the requested backend computed every one."""
    library, step_outputs = compiled.case.library, []
    is_all_idle = all(response.is_idle for response in responses.steps)
    for step_index, invocation in enumerate(compiled.invocations):
        response, op = _get_step_response(responses.steps, step_index), invocation.op.name
        step_label = f"step {step_index + 1}, {op}," if len(compiled.invocations) > 1 else op
        if response.used_cpu or (response.is_idle and op not in _VIEW_OPS):
            raise _MissingValuesError(
                "unsupported", f"{CPU_FALLBACK}: {library.title} did not compute {step_label} on this back end"
            )
        if response.is_idle and is_all_idle:
            raise _MissingValuesError(
                "unsupported", f"{library.title} needs no shader for {op}, so nothing ran on the device"
            )
        if response.result is None:
            error = truncate_text(response.error, _MAX_ERROR_LENGTH)
            if _NOT_IMPLEMENTED_PATTERN.search(response.error) and library.path:
                raise _MissingValuesError("unsupported", f"{REJECTED_BY_ADAPTER}: {step_label} raised {error}")
            if _NOT_IMPLEMENTED_PATTERN.search(response.error):
                raise _MissingValuesError(
                    "unsupported", f"{library.title} lacks {step_label} for these inputs: {error}"
                )
            if _get_step_response(responses.on_cpu, step_index).error and response.error:
                raise _MissingValuesError(
                    "unsupported", f"{library.title} refuses {step_label} for these inputs, on its CPU too: {error}"
                )
            raise _MissingValuesError("fail", f"{step_label} raised an error: {error}")
        values = _decode_output(response, invocation)
        if values is None:
            detail = f"{step_label} gave {_describe_shape_mismatch(response.result, invocation)}"
            raise _MissingValuesError("fail", truncate_text(detail, _MAX_ERROR_LENGTH))
        step_outputs.append(values)
    return step_outputs


def _describe_shape_mismatch(tensor: Tensor, invocation: OpInvocation) -> str:
    shape = list(invocation.indexing.shape)
    if list(tensor.shape) == shape:
        return f"{format_count(len(tensor.data), 'byte')} of {tensor.dtype}, which does not fit its shape, {shape}"
    return f"the shape {list(tensor.shape)}, where numpy gives {shape}"


def _get_step_response(responses: Sequence[CallResult], step_index: int) -> CallResult:
    return responses[step_index] if step_index < len(responses) else CallResult()


def _decode_output(response: CallResult, invocation: OpInvocation) -> Array | None:
    """Return the output in the dtype of `invocation.expected`, or None if it is missing or has the wrong shape."""
    if response.result is None or response.result.shape != invocation.indexing.shape:
        return None
    try:
        array = response.result.to_array()
    except ValueError:
        return None
    return widen_to_f64(array) if invocation.result_dtype == "i32" else cast_to_dtype(array, invocation.result_dtype)


def _compare_steps(
    compiled: PreparedLibraryCase, step_outputs: Sequence[Array], cpu_responses: Sequence[CallResult]
) -> list[ComparisonResult]:
    def compare_step(step_index: int, invocation: OpInvocation) -> ComparisonResult:
        explainer = partial(
            _explain_with_cpu_output, _decode_output(_get_step_response(cpu_responses, step_index), invocation)
        )
        # A library's policy does not excuse a mismatch with the user's explicit `expect`.
        has_explicit_expect = is_case_file(compiled.case.suite) and compiled.invocations[-1].expect is not None
        return compare_output(
            invocation, step_outputs[step_index], requires_agreement=has_explicit_expect, explain=explainer
        )

    comparisons = compare_chain(compiled.invocations, step_outputs, compare_step)
    # Report the failing step, not an earlier one that only diverges by policy.
    if any(comparison.outcome == "fail" for comparison in comparisons):
        return [
            replace(step_comparison, outcome="pass") if step_comparison.outcome == "diverges" else step_comparison
            for step_comparison in comparisons
        ]
    return comparisons


@np.errstate(all="ignore")
def _explain_with_cpu_output(cpu_output: Array | None, comparison: ElementwiseComparison) -> Explanation:
    invocation, mismatched = comparison.invocation, comparison.mismatched
    empty_mask = np.zeros_like(mismatched)
    if cpu_output is None:
        return Explanation(empty_mask, mismatched, [NO_CPU_RESULT])
    cpu_values = widen_to_f64(
        cpu_output.reshape(-1)[invocation.output_offset : invocation.output_offset + mismatched.size]
    )
    interval = get_acceptance_interval(invocation)
    relative_tolerance = LIBRARY_RELATIVE_TOLERANCE if invocation.op.result == "float" else 0
    matches_cpu = np.isclose(
        widen_to_f64(comparison.actual),
        cpu_values,
        relative_tolerance,
        np.nan_to_num(interval.tolerance),
        equal_nan=True,
    )
    is_policy = mismatched & matches_cpu & ~interval.contains(cpu_values)
    is_backend_error = mismatched & ~is_policy
    causes = [
        cause for cause, mask in [(LIBRARY_BACK_END, is_backend_error), (LIBRARY_POLICY, is_policy)] if mask.any()
    ]
    detail = ""
    if cpu_correct_count := np.count_nonzero(is_backend_error & interval.contains(cpu_values)):
        detail = f"its CPU back end matches numpy for {cpu_correct_count:,} of these values"
    elif is_backend_error.any():
        detail = "its CPU back end also differs from numpy, with different values"
    return Explanation(empty_mask, is_backend_error, causes, detail)
