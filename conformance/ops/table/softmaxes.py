"""Softmax and related ops, which exponentiate each term after subtracting the row's maximum."""

from math import inf

import numpy as np

from ....backends.ir import builtins as gpu
from ....backends.ir.arrays import Array
from ....backends.ir.tree import Expr, build_reduction, function
from ...inputs import stress_rows
from ...inputs import tensors as inputs
from ..op import Tolerance
from .arithmetic import divide, subtract
from .compensated import compensated_sum, log_of_sum
from .guards import INF, fence, isfinite, isinf, patch, signbit
from .powers import exp
from .reduction_helpers import native_max, native_sum, portable_max
from .rows import bind_last_axis, define_reduction, define_rowwise_op


def _log_softmax(rows: Array) -> Array:
    below_peak = rows - rows.max(axis=-1, keepdims=True)
    return np.asarray(below_peak - np.log(np.exp(below_peak).sum(axis=-1, keepdims=True)))


def safe_log_softmax(rows: Array) -> Array:
    return np.where((rows == -inf).all(axis=-1, keepdims=True), -inf, _log_softmax(rows))


def _native_softmax(own: Expr, x: Expr, highest: Expr) -> Expr:
    return gpu.exp(own - highest) / native_sum(gpu.exp(x - highest))


def _from_lowest_float(own: Expr, x: Expr) -> Expr:
    return _native_softmax(own, x, build_reduction("peak", gpu.max, -3.402823e38, x))


@function()
def below(a: Expr, highest: Expr) -> Expr:
    return fence(subtract(a, highest))


@function()
def is_minus_inf(a: Expr) -> Expr:
    return isinf(a) & signbit(a)


def _logsumexp(x: Expr) -> Expr:
    highest = portable_max(x)
    # Fast math may assume that an operand of + is finite, so `fence` separates it from the `highest` that is tested.
    return patch(highest, isfinite(highest), fence(highest) + log_of_sum(exp(below(x, highest))))


def _softmax(own: Expr, x: Expr, highest: Expr) -> Expr:
    return divide(exp(below(own, highest)), compensated_sum(exp(below(x, highest))))


def _portable_log_softmax(own: Expr, x: Expr) -> Expr:
    highest = portable_max(x)
    return subtract(below(own, highest), log_of_sum(exp(below(x, highest))))


LOG_TOLERANCE, WEIGHT_TOLERANCE = Tolerance(1e-5, 1e-4, 2**-23), Tolerance(1e-4, per_term=2**-23)
MASKED = "A NaN or +Inf makes its whole row NaN, as does a row of -Inf."
define_reduction("logsumexp", bind_last_axis(np.logaddexp.reduce), tolerance=LOG_TOLERANCE,
                 extra_scenarios=stress_rows.EXTREMES + stress_rows.DOMINANT_LOGIT,
                 policy="NaN in, NaN out. A row of -Inf gives -Inf.",
                 native=lambda x: (highest := native_max(x)) + gpu.log(native_sum(gpu.exp(x - highest))),
                 portable=_logsumexp,
                 unshifted=lambda x: gpu.log(native_sum(gpu.exp(x))))
define_rowwise_op("softmax", lambda rows: np.exp(_log_softmax(rows)), tolerance=WEIGHT_TOLERANCE, policy=MASKED,
                  native=lambda own, x: _native_softmax(own, x, native_max(x)),
                  portable=lambda own, x: _softmax(own, x, portable_max(x)),
                  finite_start=_from_lowest_float,
                  unshifted=lambda own, x: gpu.exp(own) / native_sum(gpu.exp(x)),
                  extra_scenarios=inputs.COLUMNS + stress_rows.EXTREMES + stress_rows.SEVERAL_PASSES
                       + stress_rows.build_vocabulary_scenarios(151_936, axis=-1))
define_rowwise_op("log_softmax", _log_softmax, tolerance=LOG_TOLERANCE, policy=MASKED,
                  extra_scenarios=stress_rows.EXTREMES,
                  native=lambda own, x: own - (highest := native_max(x)) - gpu.log(native_sum(gpu.exp(x - highest))),
                  portable=_portable_log_softmax)


def _usual_safe_softmax(own: Expr, x: Expr) -> Expr:
    highest = native_max(x)
    return gpu.select(highest == -INF, 0.0, _native_softmax(own, x, highest))


def _safe_softmax(own: Expr, x: Expr) -> Expr:
    highest = portable_max(x)
    return patch(_softmax(own, x, highest), is_minus_inf(highest), 0.0)


def _nan_to_zero(own: Expr, x: Expr) -> Expr:
    weight = _native_softmax(own, x, native_max(x)).set_label("weight")
    return gpu.select(weight == weight, weight, 0.0)


def _with_epsilon(own: Expr, x: Expr) -> Expr:
    highest = native_max(x)
    return gpu.exp(own - highest) / (native_sum(gpu.exp(x - highest)) + 1e-9)


define_rowwise_op("safe_softmax", lambda rows: np.exp(safe_log_softmax(rows)), tolerance=WEIGHT_TOLERANCE,
                  extra_scenarios=stress_rows.EXTREMES,
                  policy="A row of -Inf gives zeros. A NaN or +Inf makes its whole row NaN.",
                  native=_usual_safe_softmax,
                  portable=_safe_softmax,
                  finite_start=_from_lowest_float,
                  nan_to_zero=_nan_to_zero,
                  epsilon=_with_epsilon)
