"""Variance, and the ops that normalise a row: layer_norm and rms_norm."""

import operator
from collections.abc import Callable

import numpy as np

from ....backends.ir import builtins as gpu
from ....backends.ir.arrays import Array
from ....backends.ir.tree import Expr, first, function
from ...inputs import stress_rows
from ...inputs import tensors as inputs
from ..op import Tolerance
from .arithmetic import add, divide, multiply
from .compensated import SQUARES_TARGET_EXPONENT, compensated_sum, compensated_sums, max_exponent
from .guards import MAX_FINITE, NAN, NOT_FINITE_EXPONENT, exponent, fence, ldexp, patch
from .powers import rsqrt
from .reduction_helpers import FLOAT_TERM_COUNT, native_sum
from .rows import define_reduction, define_rowwise_op, f16_accumulator_kernel, lift_to_axes, lift_to_axis


def _compute_deviations(rows: Array) -> Array:
    shifted = rows - rows[..., :1]  # so that a constant row has no deviation, even in float64
    return np.asarray(shifted - shifted.mean(axis=-1, keepdims=True))


def _variance(rows: Array) -> Array:
    return np.asarray((_compute_deviations(rows) ** 2).mean(axis=-1))


def _can_squares_overflow(rows: Array) -> Array:
    return np.asarray(_variance(rows) * rows.shape[-1] > MAX_FINITE)


def _native_moments(x: Expr) -> tuple[Expr, Expr]:
    mean = (native_sum(x) / FLOAT_TERM_COUNT).set_label("mean")
    return mean, native_sum((deviation := (x - mean).set_label("deviation")) * deviation, "squares") / FLOAT_TERM_COUNT


def _one_pass_moments(x: Expr) -> tuple[Expr, Expr]:
    mean = (native_sum(x) / FLOAT_TERM_COUNT).set_label("mean")
    return mean, native_sum(x * x, "squares") / FLOAT_TERM_COUNT - mean * mean


def _moments(x: Expr, shift: Expr) -> tuple[Callable[[Expr], Expr], Expr]:
    """Return a function for a value's deviation, and the variance, of the finite terms `x` scaled by 2^shift.

    The origin is the float nearest to the mean. No term is nearer, so the origin is within one standard deviation of
    the mean, however large the mean is. Computing it relative to the first term keeps it that accurate.
    """
    start = ldexp(first(x), shift).set_label("start")
    (from_start,) = compensated_sums({"total": ldexp(x, shift) - start}, operator.add)
    origin = fence(start + fence(from_start / FLOAT_TERM_COUNT)).set_label("origin")

    def offset(value: Expr) -> Expr:
        return fence(ldexp(value, shift) - origin).set_label("offset")

    each = offset(x)
    offsets, squares = compensated_sums({"offsets": each, "squares": each * each}, operator.add)
    mean_offset = fence(offsets / FLOAT_TERM_COUNT).set_label("mean_offset")
    variance = gpu.max(squares / FLOAT_TERM_COUNT - mean_offset * mean_offset, 0.0).set_label("variance")
    return lambda value: fence(offset(value) - mean_offset), variance


def _var(x: Expr) -> Expr:
    top = max_exponent(x)
    shift = (SQUARES_TARGET_EXPONENT - top).set_label("shift")
    return patch(ldexp(_moments(x, shift)[1], -2 * shift), top == NOT_FINITE_EXPONENT, NAN)


define_reduction("var", _variance, policy="NaN for any NaN or Inf. Never negative.",
                 extra_scenarios=inputs.LARGE_MEAN + stress_rows.EXTREMES,
                 description="The variance is biased.",
                 tolerance=Tolerance(1e-5, per_term=2**-22, portable_scales=True,
                                     is_order_dependent=lift_to_axes(_can_squares_overflow)),
                 native=lambda x: _native_moments(x)[1],
                 portable=_var,
                 one_pass=lambda x: _one_pass_moments(x)[1])


@function(top="int")
def shift_for_norm(top: Expr, epsilon: Expr) -> Expr:
    """Epsilon is added to squares, so it counts as a term with half its exponent."""
    return SQUARES_TARGET_EXPONENT - gpu.max(top, (exponent(epsilon) + 128) // 2 - 64)


@function(shift="int")
def inverse_spread(mean_square: Expr, epsilon: Expr, shift: Expr) -> Expr:
    """Epsilon is scaled as the squares were, but never down to zero, as it alone keeps a constant row from NaN."""
    return rsqrt(add(fence(mean_square), ldexp(epsilon, gpu.max(2 * shift, -100 - exponent(epsilon)))))


def _create_layer_norm_kernel(moments: Callable[[Expr], tuple[Expr, Expr]]) -> Callable[..., Expr]:
    def kernel(own: Expr, x: Expr, epsilon: Expr) -> Expr:
        mean, variance = moments(x)
        return (own - mean) * gpu.rsqrt(variance + epsilon)

    return kernel


def _layer_norm(own: Expr, x: Expr, epsilon: Expr) -> Expr:
    top = max_exponent(x)
    shift = shift_for_norm(top, epsilon).set_label("shift")
    deviation, variance = _moments(x, shift)
    normed = multiply(deviation(own), inverse_spread(variance, epsilon, shift)).set_label("normed")
    return patch(normed, top == NOT_FINITE_EXPONENT, NAN)


define_rowwise_op("layer_norm",
                  lambda rows, epsilon: _compute_deviations(rows) / np.sqrt(_variance(rows)[..., None] + epsilon),
                  scalars={"epsilon": 1e-5}, policy="A NaN or Inf makes its whole row NaN. A constant row gives 0.",
                  description="The variance is biased.",
                  tolerance=Tolerance(1e-5, 1e-4, 2**-22, portable_scales=True,
                                      is_order_dependent=lift_to_axis(
                                          lambda rows, _: _can_squares_overflow(rows)[..., None])),
                  native=_create_layer_norm_kernel(_native_moments),
                  portable=_layer_norm,
                  one_pass=_create_layer_norm_kernel(_one_pass_moments),
                  f16_sum=f16_accumulator_kernel(_create_layer_norm_kernel(_native_moments)),
                  extra_scenarios=inputs.CONSTANT_ROWS + inputs.LARGE_MEAN + inputs.F16_OVERFLOW
                       + inputs.build_attr_scenarios((9, 11), epsilon=3.0) + stress_rows.EXTREMES
                       + stress_rows.OUTLIER_FIRST + stress_rows.HIDDEN_STATES)


def _compute_sum_of_squares(rows: Array) -> Array:
    return np.asarray((rows * rows).sum(axis=-1, keepdims=True))


def _usual_rms_norm(own: Expr, x: Expr, epsilon: Expr) -> Expr:
    return own * gpu.rsqrt(native_sum(x * x, "squares") / FLOAT_TERM_COUNT + epsilon)


def _rms_norm_epsilon_outside(own: Expr, x: Expr, epsilon: Expr) -> Expr:
    return own / (gpu.sqrt(native_sum(x * x, "squares") / FLOAT_TERM_COUNT) + epsilon)


def _rms_norm(own: Expr, x: Expr, epsilon: Expr) -> Expr:
    shift = shift_for_norm(max_exponent(x), epsilon).set_label("shift")
    scaled = ldexp(x, shift).set_label("scaled")
    mean_square = divide(compensated_sum(multiply(scaled, scaled)), FLOAT_TERM_COUNT).set_label("mean_square")
    return multiply(ldexp(own, shift), inverse_spread(mean_square, epsilon, shift))


# A sum of squares overflows in every order or in none, so no output is excluded as order-dependent.
define_rowwise_op("rms_norm",
                  lambda rows, epsilon: rows / np.sqrt(_compute_sum_of_squares(rows) / rows.shape[-1] + epsilon),
                  scalars={"epsilon": 1e-6}, description="`x / sqrt(mean(x * x) + epsilon)`.",
                  policy="A NaN makes its whole row NaN. An Inf becomes NaN, and the rest of its row 0.",
                  tolerance=Tolerance(1e-5, per_term=2**-23),
                  native=_usual_rms_norm,
                  portable=_rms_norm,
                  f16_sum=f16_accumulator_kernel(_usual_rms_norm),
                  epsilon_outside=_rms_norm_epsilon_outside,
                  extra_scenarios=inputs.CONSTANT_ROWS + inputs.F16_OVERFLOW
                  + inputs.build_attr_scenarios((9, 11), epsilon=3.0)
                       + stress_rows.EXTREMES + stress_rows.HIDDEN_STATES)
