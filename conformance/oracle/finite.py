"""Finds the outputs whose inputs are all finite, and the first step of a chain that generates a NaN or Inf."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...backends.ir.arrays import Array
from ...backends.ir.gather import compute_row_indices, split_into_batches
from ..cases.invocation import OpInvocation


class NonFiniteOrigin(NamedTuple):
    step_index: int  # from 0
    output_index: int  # a flat index


def has_only_finite_inputs(invocation: OpInvocation, output_indices: Array) -> Array:
    return check_all_inputs(np.isfinite, invocation, output_indices)


def check_all_inputs(predicate: Callable[[Array], Array], invocation: OpInvocation, output_indices: Array) -> Array:
    """Return, for each of the flat `output_indices`, whether all of its inputs satisfy `predicate`.

    A row that several outputs share is tested once.
    """
    is_satisfied = np.ones(output_indices.shape, bool)
    if not output_indices.size or all(predicate(operand).all() for operand in invocation.operands):
        return is_satisfied
    for value in invocation.gather_operands(output_indices).read_values().values():
        is_satisfied &= predicate(value)
    if invocation.indexing.terms:
        _, first_indices, rows = np.unique(
            compute_row_indices(invocation.indexing, output_indices), return_index=True, return_inverse=True
        )
        chunks = split_into_batches(invocation.indexing, output_indices[first_indices])
        is_satisfied &= np.concatenate([_check_all_terms(predicate, invocation, chunk) for chunk in chunks])[rows]
    return is_satisfied


def _check_all_terms(predicate: Callable[[Array], Array], invocation: OpInvocation, output_indices: Array) -> Array:
    terms = invocation.gather_operands(output_indices).read_terms().values()
    return np.asarray(np.all([predicate(term).all(axis=0) for term in terms], axis=0))


def find_non_finite_origin(steps: Sequence[OpInvocation], results: Sequence[Array]) -> NonFiniteOrigin | None:
    """Return the first non-finite output whose inputs are all finite, whether or not numpy agrees with it.

    `steps` must hold the operands that the device computed.
    """
    for step_index, (invocation, result) in enumerate(zip(steps, results, strict=True)):
        non_finite_indices = np.flatnonzero(~np.isfinite(result))
        generated_indices = non_finite_indices[has_only_finite_inputs(invocation, non_finite_indices)]
        if generated_indices.size:
            return NonFiniteOrigin(step_index, int(generated_indices[0]))
    return None
