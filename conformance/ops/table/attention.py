"""Masked scaled dot-product attention. A first pass computes the scores, and the kernels here weight v by them."""

from math import inf, nan, sqrt

import numpy as np

from ....backends.ir import builtins as gpu
from ....backends.ir.arrays import Array
from ....backends.ir.tree import Expr, Operand, build_multi_reduction, build_reduction, constant
from ...inputs import attention as inputs
from .. import indexers
from ..op import MAX_PORTABLE_TOLERANCE_TERMS, Kernel, KernelBody, Tolerance
from .arithmetic import multiply
from .compensated import compensated_sum, compensated_sums, shift_for_sum, unscaled_mean
from .guards import INF, MAX_FINITE, SMALLEST_NORMAL, isfinite, ldexp, patch
from .powers import exp
from .reduction_helpers import compute_finite_magnitudes, native_sum, portable_max
from .registry import define_op
from .softmaxes import below, is_minus_inf, safe_log_softmax

_MAX_WEIGHT_ERROR = 0.25


def _scores(q: Array, k: Array, v: Array, mask: Array, scale: Array) -> Array:
    """Return the scaled scores. This uses einsum, because a BLAS may skip a zero and so lose 0 × NaN."""
    return np.asarray(np.einsum("...qd,...kd->...qk", q, k) * scale)


def _compute_log_weights(q: Array, k: Array, v: Array, mask: Array, scale: Array) -> Array:
    return safe_log_softmax(np.where(mask != 0, _scores(q, k, v, mask, scale), -inf))


def _attention(q: Array, k: Array, v: Array, mask: Array, scale: Array) -> Array:
    weights = np.exp(_compute_log_weights(q, k, v, mask, scale))
    result = np.einsum("...qk,...kd->...qd", weights, np.where(np.isfinite(v), v, 0))
    visible = np.broadcast_to(mask != 0, weights.shape)
    for special, is_special in [(inf, v == inf), (-inf, v == -inf), (nan, np.isnan(v))]:
        if is_special.any():
            result = result + np.where(visible @ is_special, special, 0)
    return np.asarray(result)


def _compute_weighted_magnitudes(q: Array, k: Array, v: Array, mask: Array, scale: Array) -> Array:
    return np.asarray(np.exp(_compute_log_weights(q, k, v, mask, scale)) @ compute_finite_magnitudes(v))


def _compute_score_magnitudes(q: Array, k: Array, v: Array, mask: Array, scale: Array) -> Array:
    """Return the sum of the magnitudes of each visible score's terms."""
    magnitudes = _scores(compute_finite_magnitudes(q), compute_finite_magnitudes(k), v, mask, abs(scale))
    return np.where(mask != 0, magnitudes, 0)


def _compute_weight_errors(*operands: Array) -> Array:
    """Return the error bound of each weight, given that each score may be off by matmul's tolerance."""
    depth, log_weights = operands[0].shape[-1], _compute_log_weights(*operands)
    errors = (1e-6 + min(depth, MAX_PORTABLE_TOLERANCE_TERMS) * 2**-23) * _compute_score_magnitudes(*operands)
    weights = np.exp(log_weights)
    mean_error = (weights * errors).sum(axis=-1, keepdims=True)
    gains = np.exp(np.minimum(log_weights + errors + mean_error, 0)) - weights
    return np.asarray(gains + weights * gains.sum(axis=-1, keepdims=True))


def _propagate_score_errors(q: Array, k: Array, v: Array, mask: Array, scale: Array) -> Array:
    """Return the output error from the weights' errors, and from flushing subnormal weights."""
    lost = np.where(mask != 0, SMALLEST_NORMAL, 0)
    return np.asarray((_compute_weight_errors(q, k, v, mask, scale) + lost) @ compute_finite_magnitudes(v))


def _is_weight_error_bounded(*operands: Array) -> Array:
    return np.asarray(_compute_weight_errors(*operands).sum(axis=-1, keepdims=True) <= _MAX_WEIGHT_ERROR)


def _can_scores_overflow(q: Array, k: Array, v: Array, mask: Array, scale: Array) -> Array:
    score_magnitudes = _compute_score_magnitudes(q, k, v, mask, np.maximum(compute_finite_magnitudes(scale), 1))
    return np.asarray((score_magnitudes > MAX_FINITE).any(axis=-1, keepdims=True))


def _create_native_kernel(body: KernelBody) -> Kernel:
    return Kernel(body, first_pass=_usual_score)


def _usual_score(x: Expr, w: Expr, scale: Expr) -> Expr:
    return native_sum(x * w) * scale


def _softmax_weighted_sum(masked: Expr, v: Expr) -> Expr:
    weight = gpu.exp(masked.set_label("masked") - build_reduction("peak", gpu.max, -INF, masked)).set_label("weight")
    return native_sum(weight * v, "weighted") / native_sum(weight)


def _online(score: Expr, v: Expr, visible: Expr) -> Expr:
    """FlashAttention's single loop, which rescales its sums whenever the running maximum increases."""

    def merge(peak: Expr, total: Expr, weighted: Expr, score: Expr, count: Expr, value: Expr) -> list[Expr]:
        highest = gpu.max(peak, score).set_label("highest")
        kept, weight = gpu.exp(peak - highest).set_label("kept"), gpu.exp(score - highest).set_label("weight")
        return [highest, total * kept + count * weight, weighted * kept + value * weight]

    starts: dict[str, Operand] = {"peak": -INF, "total": 0.0, "weighted": 0.0}
    _, weights, weighted = build_multi_reduction(merge, starts, [gpu.select(visible, score, -INF), constant(1.0), v])
    return weighted / weights


def _portable(score: Expr, v: Expr, visible: Expr) -> Expr:
    masked, value = patch(-INF, visible, score).set_label("masked"), patch(0.0, visible, v).set_label("value")
    highest, shift = portable_max(masked), shift_for_sum(value)
    is_empty = is_minus_inf(highest).set_label("is_empty")
    weight = exp(below(masked, patch(highest, is_empty, 0.0))).set_label("weight")
    share = patch(value, isfinite(value), weight * ldexp(value, shift))
    weights, weighted = compensated_sums({"weights": weight, "weighted": share})
    return unscaled_mean(weighted, patch(weights, is_empty, 1.0), shift)


define_op("attention", _attention, group="Products", operands=("q", "k", "v", "mask", "scale"), flags=("mask",),
          scalars={"scale": lambda q, *others: 1 / sqrt(q.shape[-1] if q.ndim else 1)},
          indexer=indexers.index_attention, first_pass_reference=_scores,
          scenarios=inputs.SCENARIOS + inputs.STRESS_SCENARIOS,
          description="`q` is [..., queries, depth], `k` [..., keys, depth] and `v` [..., keys, width]. "
                      "`mask` broadcasts to [..., queries, keys], and true is visible. "
                      "`scale` defaults to 1 / sqrt(depth).",
          policy="A hidden slot never matters, and a wholly hidden row gives zeros. A NaN or +Inf in a visible score "
                 "makes its row NaN. A NaN or Inf in a visible value comes through, whatever its weight.",
          snippet_note="It gives one component of one query's result. Work the scores out first, as matmul does.",
          tolerance=Tolerance(1e-4, per_term=2**-22, scale=_compute_weighted_magnitudes, extra=_propagate_score_errors,
                              bounded=_is_weight_error_bounded, is_order_dependent=_can_scores_overflow,
                              note="of the values' weighted magnitudes, plus what `matmul`'s tolerance on the scores "
                                   "can do, while that moves under a quarter of the weight"),
          native=_create_native_kernel(
              lambda score, v, visible: _softmax_weighted_sum(gpu.select(visible, score, -INF), v)),
          portable=Kernel(_portable, first_pass=lambda x, w, scale: multiply(compensated_sum(multiply(x, w)), scale)),
          online=_create_native_kernel(_online),
          additive=_create_native_kernel(
              lambda score, v, visible: _softmax_weighted_sum(score + gpu.select(visible, 0.0, -INF), v)),
          finite_mask=_create_native_kernel(
              lambda score, v, visible: _softmax_weighted_sum(gpu.select(visible, score, -1e9), v)))
