"""Acceptance intervals: for each output, the range of values that agree with numpy, and whether NaN is accepted."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import inf, prod

import numpy as np

from ...backends.ir.arrays import Array
from ...backends.output_formats import OutputFormat
from ..cases.invocation import OpInvocation
from ..ops.op import EXACT, MAX_PORTABLE_TOLERANCE_TERMS

# An inexact f16 result gets 2 more f16 ULP, and WGSL's absolute error bounds are wider for f16.
F16_RELATIVE_TOLERANCE, F16_ABSOLUTE_FACTOR = 2**-9, 16

# Reasons for excluding an output from the accuracy check, as they appear in reports.
_REASON_NO_BOUND = "the op has no accuracy bound there, so only class and range were checked"
_REASON_ORDER_DEPENDENT = "the terms can overflow in some order, so any result agrees"
_REASON_NAN_INPUT = "they depend on an input that is NaN, so any result agrees"
_REASON_INF_INPUT = "they depend on an infinite input, which excuses an Inf result"
_REASON_UNBOUNDED_FORMULA = "the formula has a step or a function with no bound there, so only a range was checked"


@dataclass(frozen=True)
class AcceptanceInterval:
    """The accepted values, as flat arrays with one element per output."""

    low: Array
    high: Array
    accepts_nan: Array
    tolerance: Array  # absolute error bound
    excluded_reasons: Mapping[str, Array]  # by reason, a mask of the outputs that have no accuracy bound
    is_inf_excluded: bool = False  # an accepted Inf counts as excluded, because there is no reference value

    @cached_property
    def excluded(self) -> Array:
        return np.asarray(np.any([np.zeros(self.low.shape, bool), *self.excluded_reasons.values()], axis=0))

    def count_excluded(self, actual: Array) -> Counter[str]:
        """Count the outputs in `actual` that are excluded from the accuracy check, by reason."""
        reasons = dict(self.excluded_reasons)
        if self.is_inf_excluded:
            reasons[_REASON_INF_INPUT] = np.isinf(actual) & self.contains(actual) & ~self.excluded
        return Counter({reason: int(np.count_nonzero(mask)) for reason, mask in reasons.items() if mask.any()})

    def contains(self, actual: Array, indices: Array | slice = slice(None)) -> Array:
        with np.errstate(invalid="ignore"):  # widening a signalling NaN
            is_within = (actual >= self.low[indices]) & (actual <= self.high[indices])
            return np.asarray(is_within | (np.isnan(actual) & self.accepts_nan[indices]))


def get_acceptance_interval(invocation: OpInvocation) -> AcceptanceInterval:
    return invocation.get_or_compute(AcceptanceInterval, lambda: _compute_acceptance_interval(invocation))


@np.errstate(all="ignore")
def _compute_acceptance_interval(invocation: OpInvocation) -> AcceptanceInterval:
    tolerance = invocation.op.tolerance
    max_finite = float(np.finfo(invocation.expected.dtype).max)
    if invocation.op.result == "finite":
        worst_inputs = invocation.operands[0].reshape(-1)
        high = np.where(np.isfinite(worst_inputs), np.float32(max_finite), np.float32(inf))
        has_nan_input = np.isnan(worst_inputs)
        return AcceptanceInterval(
            -high, high, has_nan_input, np.zeros_like(high), {_REASON_NAN_INPUT: has_nan_input}, is_inf_excluded=True
        )
    span = invocation.evaluate(tolerance.span) if tolerance.span else None
    low, high, error_bound = _compute_bounds(invocation, span)
    if invocation.extra_relative_tolerance and invocation.op.result == "float":
        low, high, error_bound = _apply_extra_tolerance(invocation, low, high, error_bound)
    if invocation.result_format and invocation.op.result == "float":
        low, high = _widen_for_conversion(invocation.result_format, invocation.expected, low, high)
    accepts_nan = np.isnan(invocation.expected)
    reasons: dict[str, Array] = {}
    if invocation.expect is not None:  # an explicit `expect` is checked for every output
        return AcceptanceInterval(low, high, accepts_nan, error_bound, reasons)
    if span is not None:
        reasons[_REASON_UNBOUNDED_FORMULA] = span["unjudged"] & np.isfinite(invocation.expected)
    if tolerance.bounded:
        unbounded = np.isfinite(invocation.expected) & ~invocation.evaluate(tolerance.bounded)
        reasons[_REASON_NO_BOUND] = unbounded
        low[unbounded], high[unbounded] = max(tolerance.range[0], -max_finite), min(tolerance.range[1], max_finite)
    if tolerance.is_order_dependent and not (tolerance.portable_scales and invocation.uses_portable_tolerance):
        unbounded = invocation.evaluate(tolerance.is_order_dependent)
        if unbounded.any():
            unbounded = reasons[_REASON_ORDER_DEPENDENT] = unbounded & ~_find_nan_dependent_outputs(invocation)
            low[unbounded], high[unbounded] = -inf, inf
            accepts_nan = accepts_nan | unbounded
    return AcceptanceInterval(low, high, accepts_nan, error_bound, reasons)


def _widen_for_conversion(format: OutputFormat, expected: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Widen low..high to the finite values that `format` clamps or quantizes to the same stored values."""
    (minimum, maximum), max_finite = format.clamp_range, float(np.finfo(expected.dtype).max)
    if np.isinf(minimum):
        return low, high
    stored_low, stored_high = np.clip(low, minimum, maximum), np.clip(high, minimum, maximum)
    stored_low = stored_low - format.absolute_step - format.relative_step * abs(stored_low)
    stored_high = stored_high + format.absolute_step + format.relative_step * abs(stored_high)
    is_finite = np.isfinite(low) & np.isfinite(high)
    return (
        np.where(is_finite, np.where(stored_low <= minimum, -max_finite, stored_low), low),
        np.where(is_finite, np.where(stored_high >= min(maximum, max_finite), max_finite, stored_high), high),
    )


def _apply_extra_tolerance(
    invocation: OpInvocation, low: Array, high: Array, error_bound: Array
) -> tuple[Array, Array, Array]:
    """Widen by `extra_relative_tolerance`, up to the largest finite float, so the accepted classes do not change."""
    max_finite = float(np.finfo(invocation.expected.dtype).max)
    magnitude = np.where(np.isfinite(invocation.expected), abs(invocation.expected.astype(np.float64)), 0)
    extra_error = invocation.extra_relative_tolerance * magnitude
    low = np.where(np.isfinite(low), np.maximum(low - extra_error, -max_finite), low)
    high = np.where(np.isfinite(high), np.minimum(high + extra_error, max_finite), high)
    return low, high, error_bound + extra_error


def _find_nan_dependent_outputs(invocation: OpInvocation) -> Array:
    """Return a mask of the outputs to which a NaN operand propagates, regardless of the other values."""
    op, nan_probes = invocation.op, []
    for name, operand in zip(op.operands, invocation.operands, strict=True):
        nan_probes.append(operand if name in op.flags else np.where(np.isnan(operand), np.nan, 1.0))
    return np.asarray(np.isnan(invocation.evaluate(op.reference, nan_probes)))


def _compute_bounds(invocation: OpInvocation, span: Array | None) -> tuple[Array, Array, Array]:
    """Return the lowest accepted value, the highest accepted value and the error bound of each output."""
    expected, info = invocation.expected, np.finfo(invocation.expected.dtype)
    max_finite = float(info.max)
    center = expected.astype(np.float64)
    if invocation.op.tolerance is EXACT:
        low, high, error_bound = center, center, np.zeros_like(center)
    else:
        center = np.where(np.isinf(center), invocation.expected_f64, center)  # a marginal overflow gets a range
        error_bound = _compute_error_bound(invocation, center)
        below, above = (
            (error_bound, error_bound) if span is None else _compute_span_offsets(invocation, center, span, error_bound)
        )
        low, high, error_bound = center - below, center + above, np.maximum(below, above)
        # Within tolerance of overflow, the same-signed Inf agrees too.
        is_bounded = np.isfinite(error_bound)
        may_be_minus_inf = ((low < -max_finite) & (center < 0) & is_bounded) | (expected == -inf)
        may_be_plus_inf = ((high > max_finite) & (center > 0) & is_bounded) | (expected == inf)
        low = np.where(may_be_minus_inf, -inf, np.where(low > max_finite, inf, np.maximum(low, -max_finite)))
        high = np.where(may_be_plus_inf, inf, np.where(high < -max_finite, -inf, np.minimum(high, max_finite)))
    is_flushable = abs(center) < float(info.tiny)
    return (
        np.where(is_flushable, np.minimum(low, 0), low),
        np.where(is_flushable, np.maximum(high, 0), high),
        error_bound,
    )


def _compute_span_offsets(
    invocation: OpInvocation, center: Array, span: Array, error_bound: Array
) -> tuple[Array, Array]:
    """Return how far a formula's `span` extends below and above the reference output."""
    numpy_output = center if invocation.expect is None else invocation.evaluate(invocation.op.reference)
    is_inexact = np.isfinite(numpy_output) & (span["low"] < span["high"])
    if invocation.expect is not None:
        is_inexact &= ~span["unjudged"]
    below, above = numpy_output - span["low"] + error_bound, span["high"] - numpy_output + error_bound
    return np.where(is_inexact, below, 0), np.where(is_inexact, above, 0)


def _compute_error_bound(invocation: OpInvocation, center: Array) -> Array:
    tolerance, tiny = invocation.op.tolerance, float(np.finfo(invocation.expected.dtype).tiny)
    magnitude = np.where(np.isfinite(center), abs(center), 0)
    scale = np.nan_to_num(invocation.evaluate(tolerance.scale), posinf=0) if tolerance.scale else magnitude
    term_count = prod(invocation.indexing.window)
    error_bound = (tolerance.relative + tolerance.per_term * term_count) * scale
    if invocation.uses_portable_tolerance and term_count > MAX_PORTABLE_TOLERANCE_TERMS:
        # `magnitude` exceeds `scale` only for a nanmean that omits most of its terms.
        error_bound = np.minimum(
            error_bound,
            (tolerance.relative + tolerance.per_term * MAX_PORTABLE_TOLERANCE_TERMS) * np.maximum(scale, magnitude),
        )
    if tolerance.extra:
        error_bound = error_bound + np.nan_to_num(invocation.evaluate(tolerance.extra), posinf=0)
    if invocation.result_dtype == "f16":
        return np.asarray(
            error_bound + F16_RELATIVE_TOLERANCE * magnitude + F16_ABSOLUTE_FACTOR * tolerance.absolute + tiny
        )
    return np.asarray(error_bound + tolerance.absolute + tiny)
