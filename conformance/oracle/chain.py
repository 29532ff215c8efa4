"""Checks each step of a chain on the operands that the device computed, and then the chain end to end."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ...backends.ir.arrays import Array, is_subnormal, widen_to_f64
from ...reports.records import AMPLIFIED_IN_CHAIN, EXPECT_MISMATCH, FLUSHED_SUBNORMAL, GENERATED_IN_CHAIN
from ..cases.invocation import OpInvocation, resolve_last_step
from .acceptance import get_acceptance_interval
from .comparison import with_numpy_expect
from .examples import build_examples
from .finite import NonFiniteOrigin, find_non_finite_origin
from .outcome import classify_outcome
from .result import ComparisonResult

_NON_FINITE_CLASSES = {"nan", "+inf", "-inf"}
_MAX_ACCUMULATED_ERROR = 0.01  # relative to the largest magnitude in `expect`

# Compares the output of the step at a zero-based index with the reference output of an invocation.
StepComparator = Callable[[int, OpInvocation], ComparisonResult]


def bind_actual_operands(invocations: Sequence[OpInvocation], outputs: Sequence[Array]) -> list[OpInvocation]:
    """Return `invocations`, with each later step's first operand replaced by the device's previous output."""
    first, *later_steps = invocations
    return [
        first,
        *(invocation.with_first_operand(output) for invocation, output in zip(later_steps, outputs, strict=False)),
    ]


def compare_chain(
    invocations: Sequence[OpInvocation], outputs: Sequence[Array], compare_step: StepComparator
) -> list[ComparisonResult]:
    """Return a comparison result for each step, or only for the last step if its output matches `expect`."""
    step_results = _compare_steps(invocations, outputs, compare_step)
    *earlier, last = step_results
    if earlier and last.causes == [EXPECT_MISMATCH] and all(step_result.outcome == "pass" for step_result in earlier):
        return _explain_expect_mismatch(step_results, invocations, outputs, compare_step)
    return step_results


def _explain_expect_mismatch(
    step_results: list[ComparisonResult],
    invocations: Sequence[OpInvocation],
    outputs: Sequence[Array],
    compare_step: StepComparator,
) -> list[ComparisonResult]:
    """Find why the output differs from `expect` although every step passes on its actual operands."""
    actual_steps = bind_actual_operands(invocations, outputs)
    *earlier, last = step_results
    origin = find_non_finite_origin(actual_steps, outputs)
    has_non_finite_output = any(mismatch.actual in _NON_FINITE_CLASSES for mismatch in last.mismatches)
    if origin and (has_non_finite_output or _matches_numpy(actual_steps[-1], _evaluate_chain_f64(invocations))):
        detail = _describe_origin(origin, actual_steps[origin.step_index], outputs[origin.step_index])
        return [*earlier, replace(last, causes=[GENERATED_IN_CHAIN], detail=detail)]
    if not _matches_numpy(actual_steps[-1], _evaluate_chain(invocations)):
        return step_results
    for step_index, step_result in enumerate(earlier):
        if not step_result.excluded_counts:
            continue
        strict_result = compare_step(step_index, with_numpy_expect(actual_steps[step_index]))
        if strict_result.outcome != "pass":
            return [
                *step_results[:step_index],
                replace(strict_result, has_expect=False),
                *step_results[step_index + 1 :],
            ]
    return [*earlier, replace(last, causes=[AMPLIFIED_IN_CHAIN])]


def _describe_origin(origin: NonFiniteOrigin, invocation: OpInvocation, output: Array) -> str:
    (example,) = build_examples(invocation, output.reshape(-1), [origin.output_index])
    inputs_text = ", ".join(f"{name} = {value}" for name, value in example.inputs.items())
    return f"step {origin.step_index + 1}, {invocation.op.name}, gives {example.actual} for {inputs_text}"


def _compare_steps(
    invocations: Sequence[OpInvocation], outputs: Sequence[Array], compare_step: StepComparator
) -> list[ComparisonResult]:
    *earlier, last = actual_steps = bind_actual_operands(invocations, outputs)
    final = chain_result = compare_step(len(earlier), last)
    has_expect = last.expect is not None
    if not earlier or (has_expect and final.outcome == "pass"):  # then the intermediates are unconstrained
        return [final]
    if has_expect and _matches_numpy(last, _evaluate_chain(invocations)):
        final = compare_step(len(earlier), replace(last, expect=None))
    step_results = [*(compare_step(step_index, invocation) for step_index, invocation in enumerate(earlier)), final]
    if any(step_result.outcome != "pass" for step_result in step_results):
        return step_results

    # Steps that pass individually can still compose to a wrong result.
    may_flush = any(map(_has_subnormals, actual_steps))
    # Otherwise a difference in an excluded output would be attributed to flushing.
    is_fully_checked = not any(step_result.excluded_counts for step_result in step_results)
    if may_flush and not has_expect and is_fully_checked:
        chain_invocation = replace(last, expect=_evaluate_chain(invocations).reshape(last.indexing.shape))
        chain_result = replace(compare_step(len(earlier), chain_invocation), has_expect=False)
    changes_class = any(
        {mismatch.expected, mismatch.actual} & _NON_FINITE_CLASSES for mismatch in chain_result.mismatches
    )
    if changes_class and may_flush:
        outcome = classify_outcome(has_mismatch=False, is_flushed=True, requires_agreement=True)
        step_results[-1] = replace(chain_result, outcome=outcome, causes=[FLUSHED_SUBNORMAL], detail="")
    elif changes_class or (has_expect and not _is_within_accumulated_tolerance(actual_steps, outputs[-1])):
        step_results[-1] = chain_result
    return step_results


def _is_within_accumulated_tolerance(steps: Sequence[OpInvocation], output: Array) -> bool:
    """Return whether the combined tolerances of `steps` cover the distance from `output` to `expect`."""
    *earlier, last = steps
    if last.op.result != "float":
        return False
    relative = min(sum(map(_compute_relative_tolerance, earlier)), _MAX_ACCUMULATED_ERROR)
    is_finite = np.isfinite(last.expected)
    tolerance = get_acceptance_interval(last).tolerance + relative * _find_max_finite_magnitude(last.expected)
    error = abs(widen_to_f64(output.reshape(-1)[is_finite]) - last.expected[is_finite])
    return bool((error <= tolerance[is_finite]).all())


def _compute_relative_tolerance(invocation: OpInvocation) -> float:
    magnitude = _find_max_finite_magnitude(invocation.expected)
    return _find_max_finite_magnitude(get_acceptance_interval(invocation).tolerance) / magnitude if magnitude else 0.0


def _find_max_finite_magnitude(values: Array) -> float:
    return float(abs(values[np.isfinite(values)]).max(initial=0))


def _has_subnormals(invocation: OpInvocation) -> bool:
    """Return whether an operand or expected output is subnormal, in which case a later step could amplify a flush."""
    chunks = (chunk for _, chunk in invocation.iter_chunks()) if invocation.needs_chunking else [invocation]
    return any(is_subnormal(array).any() for chunk in chunks for array in (*chunk.operands, chunk.expected))


def _evaluate_chain(invocations: Sequence[OpInvocation]) -> Array:
    """Return the chain's flat output, with every step evaluated by numpy."""
    return replace(resolve_last_step(invocations), expect=None).expected


def _evaluate_chain_f64(invocations: Sequence[OpInvocation]) -> Array:
    """Return the chain's flat output, with the intermediates kept in float64."""
    output = invocations[0].operands[0]
    for invocation in invocations:
        flat_output = invocation.evaluate(invocation.op.reference, [output, *invocation.operands[1:]])
        output = flat_output.reshape(invocation.indexing.shape)
    with np.errstate(over="ignore"):
        return output.reshape(-1).astype(invocations[-1].expected.dtype)


def _matches_numpy(invocation: OpInvocation, numpy_output: Array) -> bool:
    """Return whether `invocation.expect` equals `numpy_output`, allowing for the rounding of a decimal literal."""
    relative_tolerance = 8 * float(np.finfo(numpy_output.dtype).eps)
    is_close = np.isclose(invocation.expected, numpy_output, rtol=relative_tolerance, atol=0)
    return bool((get_acceptance_interval(invocation).contains(numpy_output) | is_close).all())
