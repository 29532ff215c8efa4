"""Computes a formula's acceptance interval, by propagating each function's tolerance with interval arithmetic.

A kernel may rearrange the formula, so each result is widened by its function's tolerance. That could change the result
of a discontinuous function, such as a comparison or `floor`. Within its arguments, the bounds of correctly rounded ops
are therefore only rounded outward to f32.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from ...backends.ir.arrays import Array
from .formula_tree import Call, Node, NumpyFunction, evaluate_node, walk_nodes
from .op import EXACT, SPAN_DTYPE

_INFO = np.finfo(np.float32)
_SMALLEST_NORMAL, _MAX_FINITE = float(_INFO.tiny), float(_INFO.max)
_CORRECTLY_ROUNDED = ("add", "subtract", "multiply", "square")
_MAX_MONOTONIC_WIDTH = 0.05  # a wider interval may contain an extremum of a periodic function


class _Interval(NamedTuple):
    value: Array  # numpy's result
    low: Array
    high: Array

    @property
    def is_point(self) -> Array:
        return np.asarray(~(self.low < self.high))


@np.errstate(all="ignore")
def compute_span(root: Node, operands: Sequence[Array]) -> Array:
    interval = _evaluate_interval(root, operands, tight=False, include_uncertainty=True)
    span = np.zeros(np.broadcast_shapes(*(operand.shape for operand in operands)), SPAN_DTYPE)
    span["low"], span["high"] = interval.low, interval.high
    functions = [node.function for node in walk_nodes(root) if isinstance(node, Call)]
    if any(function.is_discontinuous or function.tolerance.bounded for function in functions):
        nominal_interval = _evaluate_interval(root, operands, tight=False, include_uncertainty=False)
        span["unjudged"] = _compute_width(interval) > 2 * _compute_width(nominal_interval)
    return span


def _compute_width(interval: _Interval) -> Array:
    return np.asarray(interval.high.astype(np.float64) - interval.low)


def _evaluate_interval(node: Node, operands: Sequence[Array], *, tight: bool, include_uncertainty: bool) -> _Interval:
    """Return the interval of `node`.

    Without `include_uncertainty`, every discontinuous function gives numpy's result, and every function's tolerance
    applies over its whole domain.
    """
    if not isinstance(node, Call):
        value = evaluate_node(node, operands)
        return _Interval(value, value, value)
    function = node.function
    args = [
        _evaluate_interval(
            arg, operands, tight=tight or function.is_discontinuous, include_uncertainty=include_uncertainty
        )
        for arg in node.args
    ]
    if function.is_discontinuous and not include_uncertainty:
        args = [_Interval(arg.value, arg.value, arg.value) for arg in args]
    result = _apply_to_intervals(function, args)
    if function.tolerance is EXACT:
        return result
    low, high = _widen_by_tolerance(function, args, result, tight=tight)
    if include_uncertainty and function.tolerance.bounded:
        is_narrow = _compute_width(args[0]) < _MAX_MONOTONIC_WIDTH
        is_bounded = is_narrow & function.tolerance.bounded(args[0].low) & function.tolerance.bounded(args[0].high)
        is_unbounded = np.isfinite(result.value) & ~is_bounded
        range_min, range_max = function.tolerance.range
        low, high = np.where(is_unbounded, range_min, low), np.where(is_unbounded, range_max, high)
    return _Interval(result.value, low, high)


def _apply_to_intervals(function: NumpyFunction, args: Sequence[_Interval]) -> _Interval:
    """Return the range of `function` over the intervals `args`. A non-finite result stays a single point."""
    value = np.asarray(function.apply(*(arg.value for arg in args)))
    low = high = value
    if not all(arg.is_point.all() for arg in args):
        for point in product(*(_get_extremum_candidates(arg, args, function) for arg in args)):
            point_value = function.apply(*point)
            low, high = np.fmin(low, point_value), np.fmax(high, point_value)
    if value.dtype == bool:
        return _Interval(value, low, high)
    is_finite = np.isfinite(value)
    return _Interval(value, np.where(is_finite, low, value), np.where(is_finite, high, value))


def _get_extremum_candidates(arg: _Interval, all_args: Sequence[_Interval], function: NumpyFunction) -> list[Array]:
    """Return the points of `arg` at which `function` may have its minimum or maximum."""
    if arg.is_point.all():
        return [arg.value]
    points = [arg.low, arg.high]
    if arg.value.dtype == bool:
        return points
    has_zero = (arg.low <= 0) & (arg.high >= 0) & ~arg.is_point
    if has_zero.any():  # a square has its minimum at zero, and a quotient its poles
        points += [np.where(has_zero, zero, arg.value) for zero in (0.0, -0.0)]
    if function.is_discontinuous:  # the points where the operands of a comparison are equal
        points += [np.clip(other.low, arg.low, arg.high) for other in all_args if other is not arg]
    elif function.arity == 1 and (_compute_width(arg) > _MAX_MONOTONIC_WIDTH).any():  # activations may not be monotonic
        points += [arg.low + _compute_width(arg) * step / 16 for step in range(1, 16)]
    return points


def _widen_by_tolerance(
    function: NumpyFunction, args: Sequence[_Interval], result: _Interval, *, tight: bool
) -> tuple[Array, Array]:
    tolerance = function.tolerance
    value, low, high = (array.astype(np.float64) for array in result)
    if tight and function.op in _CORRECTLY_ROUNDED:
        low, high = _round_down_to_f32(low), -_round_down_to_f32(-high)
    else:
        scale = tolerance.scale(*(arg.value for arg in args)) if tolerance.scale else None
        absolute = tolerance.absolute if tight else tolerance.absolute + _SMALLEST_NORMAL
        low = low - tolerance.relative * _compute_finite_magnitude(low if scale is None else scale) - absolute
        high = high + tolerance.relative * _compute_finite_magnitude(high if scale is None else scale) + absolute
    # A subnormal may be flushed.
    low = np.where((low > 0) & (low < _SMALLEST_NORMAL), 0, low)
    high = np.where((high < 0) & (high > -_SMALLEST_NORMAL), 0, high)
    if not tight:
        return low, high
    is_exact = result.is_point & (value.astype(np.float32) == value) & ((abs(value) >= _SMALLEST_NORMAL) | (value == 0))
    return np.where(is_exact, value, low), np.where(is_exact, value, high)


def _compute_finite_magnitude(values: Array) -> Array:
    return np.where(np.isfinite(values), abs(values), 0)


def _round_down_to_f32(values: Array) -> Array:
    """Round `values` down to f32. Values beyond the f32 range are unchanged, because a formula does not overflow."""
    nearest = values.astype(np.float32)
    below = np.where(nearest > values, np.nextafter(nearest, np.float32(-np.inf)), nearest)
    return np.where(abs(values) > _MAX_FINITE, values, below)
