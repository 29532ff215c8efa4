"""Compares the launches of a user's function or entry point, and merges them into one comparison result."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from ...backends.ir.arrays import Array
from ...backends.job import UNASSIGNED_OUTPUT, UNASSIGNED_PARAMETER, UNWRITTEN_SENTINEL
from ...reports.formatting import format_count
from ...reports.records import NOT_ANALYZED, UNWRITTEN_OUTPUT
from ..cases.invocation import OpInvocation
from ..ops.user_ops import FINITE_OP
from ..oracle.acceptance import get_acceptance_interval
from ..oracle.examples import MAX_EXAMPLES, deduplicate_examples, select_simplest
from ..oracle.result import ComparisonResult, compare_output, merge_results
from .launch_case import LaunchCase
from .plan import ExecutionPlan, LaunchInputs

_REASON_DISCARDED = "the shader discarded them"
_REASON_NOT_WRITTEN = "the shader did not write them"
_REASON_UNASSIGNED = "an out parameter was left unassigned"


def compare_launches(case: LaunchCase, outputs: Sequence[bytes]) -> ComparisonResult:
    plan, comparisons, offset = case.plan, [], 0
    launches = list(zip(case.get_launch_inputs(), case.get_invocations(), case.unpack(outputs), strict=True))
    for values, invocation, actual in launches:
        comparison = _compare_launch(plan, values, invocation, actual, with_examples=False)
        comparison.mismatched_values = [
            group._replace(indices=group.indices + offset) for group in comparison.mismatched_values
        ]
        comparisons.append(comparison)
        offset += actual.size
    merged = merge_results(comparisons)
    # Formatting examples costs more than comparing, and the first launch or two usually give enough of them.
    examples = (
        example
        for launch, comparison in zip(launches, comparisons, strict=True)
        if comparison.outcome == merged.outcome
        for example in _compare_launch(plan, *launch, with_examples=True).examples
    )
    merged = replace(merged, examples=deduplicate_examples(examples, MAX_EXAMPLES if merged.mismatched_values else 2))
    if merged.outcome == "fail" and not merged.causes:
        merged.causes = [NOT_ANALYZED]  # until the diagnostic reruns find a cause
        merged.detail = merged.detail or _describe_overflow(plan, merged)
    if unwritten_count := sum(mismatch.count for mismatch in merged.mismatches if mismatch.actual == "unwritten"):
        merged.causes = [UNWRITTEN_OUTPUT]
        hint = plan.format_unwritten_hint()
        merged.detail = f"the shader left {format_count(unwritten_count, 'result')} unwritten. {hint}".strip()
    elif merged.excluded_counts[_REASON_DISCARDED] == merged.checked_count:
        merged.outcome, merged.causes = "fail", [UNWRITTEN_OUTPUT]
        merged.detail = "the shader discarded every fragment, so nothing was checked. Give it other values with --set."
    return merged


def _compare_launch(
    plan: ExecutionPlan, values: LaunchInputs, invocation: OpInvocation, actual: Array, *, with_examples: bool
) -> ComparisonResult:
    absent = _find_absent_results(plan, actual)
    actual = np.where(np.any([np.zeros(actual.shape, bool), *absent.values()], axis=0), 0, actual)
    if plan.interface.language == "glsl":
        is_unassigned = _is_sentinel(actual, UNASSIGNED_OUTPUT) | _is_sentinel(actual, UNASSIGNED_PARAMETER)
        if is_unassigned.any():
            actual = np.where(is_unassigned & _is_implausible(plan, invocation, actual), UNWRITTEN_SENTINEL, actual)
    select_examples = partial(select_simplest, compute_complexity=partial(plan.compute_complexity, values, invocation))
    comparison = compare_output(
        invocation,
        actual,
        requires_agreement=True,
        sentinel=UNWRITTEN_SENTINEL,
        select_examples=select_examples if with_examples else None,
    )
    for reason, mask in absent.items():
        if mask.any():
            comparison.excluded_counts[reason] = int(
                np.count_nonzero(mask & ~get_acceptance_interval(invocation).excluded)
            )
    comparison.examples = [
        plan.annotate_example(values, invocation, actual, example) for example in comparison.examples
    ]
    return comparison


def _is_sentinel(actual: Array, sentinel: float) -> Array:
    with np.errstate(invalid="ignore"):
        return np.asarray(actual == actual.dtype.type(sentinel))


def _is_implausible(plan: ExecutionPlan, invocation: OpInvocation, actual: Array) -> Array:
    """Return a mask of the outputs where a value equal to a sentinel cannot be a computed result."""
    if plan.op is FINITE_OP:
        return _is_sentinel(actual, UNASSIGNED_OUTPUT)
    interval = get_acceptance_interval(invocation)
    return np.asarray(~interval.contains(actual) | interval.excluded)


def _find_absent_results(plan: ExecutionPlan, actual: Array) -> dict[str, Array]:
    """Return masks of the outputs that this launch did not produce, by reason. With an op, all are required."""
    if plan.op is not FINITE_OP:
        return {}
    is_unwritten, absent = _is_sentinel(actual, UNWRITTEN_SENTINEL), {}
    if plan.allows_unwritten:
        absent[_REASON_NOT_WRITTEN] = is_unwritten
    elif plan.interface.has_discard:
        absent[_REASON_DISCARDED] = is_unwritten
    if plan.interface.language == "glsl":
        is_parameter = np.concatenate(
            [[variable.role == "parameter"] * prod(variable.shape) for variable in plan.results]
        )
        absent[_REASON_UNASSIGNED] = (
            _is_sentinel(actual, UNASSIGNED_PARAMETER) & is_parameter[np.arange(actual.size) % is_parameter.size]
        )
    return absent


def _describe_overflow(plan: ExecutionPlan, comparison: ComparisonResult) -> str:
    """Explain an Inf that conversion to an f16 output format may have produced, which has no source location."""
    formats = {variable.name: format for variable in plan.results if (format := plan.get_format(variable))}
    if plan.op is not FINITE_OP or not any("inf" in mismatch.actual for mismatch in comparison.mismatches):
        return ""
    return "\n".join(
        f"{name} is stored as {format.name}, so a magnitude above {format.max_magnitude:g} counts as Inf"
        for name, format in formats.items()
        if format.dtype == "f16"
    )
