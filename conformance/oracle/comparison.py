"""Finds the elements of an output array that differ from an op invocation's reference output."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from ...backends.ir.arrays import Array, is_subnormal
from ..cases.invocation import OpInvocation
from .acceptance import get_acceptance_interval

_MAX_PRODUCT_OPERANDS = 4


@dataclass(frozen=True)
class ElementwiseComparison:
    """The result of a comparison, as flat arrays with one element per output."""

    invocation: OpInvocation
    actual: Array
    mismatched: Array
    unwritten: Array  # the mismatched outputs that still hold the sentinel
    flushed: Array  # accepted only if subnormals are flushed to zero; not counted as mismatched

    def mark_flushed(self, flushed: Array) -> "ElementwiseComparison":
        return replace(self, mismatched=self.mismatched & ~flushed, flushed=self.flushed | flushed)

    @property
    def changed_class(self) -> Array:
        """A mask of the outputs where flushing generated or suppressed a NaN or Inf."""
        return np.asarray(self.flushed & ~(np.isfinite(self.invocation.expected) & np.isfinite(self.actual)))


def compare_elementwise(
    invocation: OpInvocation, actual: Array, sentinel: float | None = None
) -> ElementwiseComparison:
    """Compare `actual` with the acceptance interval. `sentinel` is the outputs' initial value, if any."""
    interval, actual = get_acceptance_interval(invocation), actual.reshape(-1)
    if invocation.result_dtype == "i32":
        actual = actual.astype(np.float64)  # the dtype of the expected output
        sentinel = None if sentinel is None else int(sentinel)
    mismatched = ~interval.contains(actual)
    unwritten = flushed = np.zeros(actual.shape, bool)
    if sentinel is not None:
        is_accepted = ~mismatched & ~interval.excluded & (invocation.op.result != "finite")
        unwritten = _find_sentinels(invocation, actual, sentinel) & ~is_accepted
    if mismatched.any():
        flushed = mismatched & ~unwritten & _matches_flushed_operands(invocation, actual)
    return ElementwiseComparison(invocation, actual, (mismatched & ~flushed) | unwritten, unwritten, flushed)


def matches_numpy(invocation: OpInvocation, actual: Array) -> Array:
    """Return a mask of the outputs in `actual` that agree with numpy, ignoring `invocation.expect`."""
    return get_acceptance_interval(with_numpy_expect(invocation)).contains(actual)


def with_numpy_expect(invocation: OpInvocation) -> OpInvocation:
    """Return `invocation` with numpy's output as its `expect`, so that no output is excluded from the check."""
    return replace(invocation, expect=replace(invocation, expect=None).expected_f64.reshape(invocation.indexing.shape))


def _find_sentinels(invocation: OpInvocation, actual: Array, sentinel: float) -> Array:
    """Return a mask of the outputs that still hold `sentinel`, or an all-false mask if that may be coincidence."""
    with np.errstate(invalid="ignore"):
        is_sentinel = np.asarray(actual == sentinel)
        if not is_sentinel.any():
            return is_sentinel
        is_rare_f16 = actual.dtype == np.float16 and np.count_nonzero(is_sentinel) * 64 < actual.size
        occurs_in_inputs = any((operand == sentinel).any() for operand in invocation.operands)
    return np.zeros_like(is_sentinel) if is_rare_f16 or occurs_in_inputs else is_sentinel


def _matches_flushed_operands(invocation: OpInvocation, actual: Array) -> Array:
    is_accepted = np.zeros(actual.shape, bool)
    variants = invocation.get_or_compute("flushed forms", lambda: _list_flushed_variants(invocation))
    if not variants:
        return is_accepted
    # A device may flush a value in a comparison, and then copy the unflushed value to the output.
    flushed = np.where(is_subnormal(actual), 0, actual)
    for variant in variants:
        interval = get_acceptance_interval(variant)
        is_accepted |= interval.contains(actual) | interval.contains(flushed)
    if invocation.expect is not None:  # accept only the outputs that flushing changes
        is_accepted &= ~get_acceptance_interval(replace(invocation, expect=None)).contains(actual)
    return is_accepted


def _list_flushed_variants(invocation: OpInvocation) -> list[OpInvocation]:
    """List the ways to flush the operands: a device may flush any subset, with or without keeping the sign."""
    alternatives = []
    for operand in invocation.operands:
        subnormal = is_subnormal(operand)
        zeros = [np.copysign(0, operand), np.zeros_like(operand)] if subnormal.any() else []
        alternatives.append([operand, *(np.where(subnormal, zero, operand).astype(operand.dtype) for zero in zeros)])
    if all(len(candidates) == 1 for candidates in alternatives):
        return []
    uses_product = len(alternatives) <= _MAX_PRODUCT_OPERANDS
    combinations = (
        list(product(*alternatives))[1:] if uses_product else [tuple(candidates[-1] for candidates in alternatives)]
    )
    return [replace(invocation, operands=operands, expect=None) for operands in combinations]
