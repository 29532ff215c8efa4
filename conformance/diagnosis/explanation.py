"""Explains mismatches by simulating the kernel: flushed subnormals, causes and specification violations."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from ...backends.ir.arrays import Array, is_subnormal
from ...backends.ir.tree import Function
from ...backends.job import Language
from ...backends.shader.harness.kernel import is_interpretable
from ...reports.records import NOT_ANALYZED, UNEXPLAINED
from ..cases.compiled import CompiledStep
from ..cases.invocation import OpInvocation
from ..oracle.acceptance import get_acceptance_interval
from ..oracle.comparison import ElementwiseComparison
from ..oracle.finite import has_only_finite_inputs
from ..oracle.result import Explanation
from . import error_bounds
from .cause_search import SearchBudgetExceededError, find_causes
from .causes import NAME_BY_MODEL
from .causes.precision import FLUSH_TO_ZERO_MODEL
from .simulation import Observation, Simulation, get_covering_simulation

_BUDGET_EXCEEDED_MESSAGE = (
    "the search for a cause stopped early, because each simulation is too slow. The outcome is unaffected"
)
# Ops whose float result is one of their inputs, possibly negated.
_VALUE_PRESERVING_OPS = frozenset(
    "parameter constant term first call fold output select branch min max clamp abs negate".split()
)


def explain_comparison(
    step: CompiledStep, language: Language, padded_operands: Sequence[Array] | None, comparison: ElementwiseComparison
) -> Explanation:
    """Explain the mismatches of `comparison`, which may cover only a slice of the outputs of `step`.

    `padded_operands` are the operands as stored on the device, for a kernel that reads their padding.
    """
    empty_mask = np.zeros(comparison.mismatched.shape, bool)
    if not is_interpretable(step.program.kernel):
        return Explanation(empty_mask, empty_mask, [NOT_ANALYZED])
    invocation = comparison.invocation
    may_be_flushed, may_be_forbidden = _find_candidates(step, comparison)
    ieee_values = _simulate_ieee(step, invocation, may_be_flushed | may_be_forbidden)
    flushed = _find_flushed_intermediates(
        step, comparison, may_be_flushed & get_acceptance_interval(invocation).contains(ieee_values)
    )
    comparison = comparison.mark_flushed(flushed)
    if not comparison.mismatched.any() or comparison.unwritten.any():
        return Explanation(flushed, empty_mask)

    if padded_operands:
        ieee_values = _simulate_ieee(step, invocation, may_be_forbidden, padded_operands)
    forbidden = (
        may_be_forbidden
        & ~flushed
        & np.isfinite(ieee_values)
        & get_acceptance_interval(invocation).contains(ieee_values)
    )
    if forbidden.any():
        replay = Simulation(step, invocation, np.flatnonzero(forbidden), padded_operands).replay
        forbidden[forbidden] = error_bounds.find_spec_violations(
            replay, step.program.precision, comparison.actual[forbidden], language
        )
    details = []
    if forbidden.any():
        details.append(
            f"{language.upper()} forbids {np.count_nonzero(forbidden):,} of these results: "
            "every input and intermediate is finite and in range"
        )
    try:
        causes, models = find_causes(step, language, comparison, padded_operands)
    except SearchBudgetExceededError:
        causes, models = [UNEXPLAINED], frozenset()
        details.append(_BUDGET_EXCEEDED_MESSAGE)
    return Explanation(flushed, forbidden, causes, "\n".join(details), sorted(NAME_BY_MODEL[model] for model in models))


def _find_candidates(step: CompiledStep, comparison: ElementwiseComparison) -> tuple[Array, Array]:
    """Return masks of the mismatches that flushing may explain, and of those that may violate the specification.

    The host simulates only these outputs for the two checks.
    """
    invocation = comparison.invocation
    mismatched = comparison.mismatched & ~comparison.unwritten
    has_subnormals = any(is_subnormal(operand).any() for operand in invocation.operands)
    may_be_flushed = (
        mismatched & ~np.isnan(invocation.expected) & (has_subnormals or _can_produce_new_floats(step.program.kernel))
    )
    may_be_forbidden = mismatched & np.isfinite(invocation.expected)
    may_be_forbidden[may_be_forbidden] = has_only_finite_inputs(invocation, np.flatnonzero(may_be_forbidden))
    return may_be_flushed, may_be_forbidden


@cache
def _can_produce_new_floats(kernel: Function) -> bool:
    return any(node.type == "float" and node.op not in _VALUE_PRESERVING_OPS for node in kernel.iter_nodes())


def _simulate_ieee(
    step: CompiledStep, invocation: OpInvocation, mask: Array, padded_operands: Sequence[Array] | None = None
) -> Array:
    """Return the kernel's outputs under IEEE 754. Only the elements where `mask` is true are valid."""
    values = np.zeros(mask.shape)
    if mask.any():
        simulation = get_covering_simulation(step, invocation, mask, padded_operands)
        values[simulation.indices] = simulation.predict()[0]
    return values


def _find_flushed_intermediates(step: CompiledStep, comparison: ElementwiseComparison, candidates: Array) -> Array:
    """Return a mask of the `candidates` for which flushing subnormal intermediates reproduces the device's value.

    The `candidates` must be outputs that the kernel computes correctly under IEEE 754.
    """
    explained = np.zeros(candidates.shape, bool)
    if candidates.any():
        simulation = get_covering_simulation(step, comparison.invocation, candidates)
        indices, flushed_values = simulation.indices, simulation.predict(frozenset([FLUSH_TO_ZERO_MODEL]))
        is_changed = ~get_acceptance_interval(comparison.invocation).contains(flushed_values[0], indices)
        explained[indices] = (
            candidates[indices] & is_changed & Observation(comparison, indices).match_prediction(flushed_values)
        )
    return explained
