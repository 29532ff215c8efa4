"""Reduction loops shared by reductions, pools and products, in native and portable forms."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ....backends.ir import builtins as gpu
from ....backends.ir.arrays import Array
from ....backends.ir.tree import TERM_COUNT, Expr, Operand, build_multi_reduction, build_reduction, first
from ..op import Tolerance
from .comparisons import equal, fmax, maximum
from .guards import INF, MAX_FINITE, NAN, isnan

FLOAT_TERM_COUNT = gpu.to_float(TERM_COUNT)
NO_INDEX = 2**31 - 1


def native_sum(x: Expr, name: str = "total") -> Expr:
    return build_reduction(name, operator.add, 0.0, x)


def native_max(x: Expr) -> Expr:
    return build_reduction("peak", gpu.max, first(x), x)


def portable_max(x: Expr) -> Expr:
    return build_reduction("peak", maximum, -INF, x)


def portable_nanmax(x: Expr) -> Expr:
    return build_reduction("peak", fmax, NAN, x)


def first_index(found: Expr, index: Expr) -> Expr:
    """Return the lowest `index` where `found` holds, or -1, regardless of the order of the terms."""
    lowest = build_reduction("lowest", gpu.min, NO_INDEX, gpu.select(found, index, NO_INDEX))
    return gpu.select(lowest == NO_INDEX, -1, lowest)


def portable_arg_extremum(best: Expr, x: Expr, index: Expr) -> Expr:
    """Return the index of the first NaN or, if there is none, of the first value equal to `best`."""
    return first_index(isnan(x) | equal(x, best), index)


def native_arg_extremum(better: Callable[[Expr, Expr], Expr], x: Expr, index: Expr) -> Expr:
    def merge(best: Expr, at: Expr, value: Expr, position: Expr) -> list[Expr]:
        take = better(value, best).set_label("take")
        return [gpu.select(take, value, best), gpu.select(take, position, at)]

    return build_multi_reduction(merge, {"best": first(x), "at": 0}, [x, index])[1]


def native_nanargmax(x: Expr, index: Operand) -> Expr:
    """Return the index of the largest non-NaN term, skipping terms whose `index` is -1."""

    def merge(best: Expr, at: Expr, value: Expr, position: Expr) -> list[Expr]:
        take = ((position >= 0) & ((at < 0) | (value > best))).set_label("take")
        return [gpu.select(take, value, best), gpu.select(take, position, at)]

    return build_multi_reduction(merge, {"best": 0.0, "at": -1}, [x, gpu.select(x != x, -1, index)])[1]


def nanargmax_reference(rows: Array) -> Array:
    """Reduce the last axis. `np.nanargmax` can pick a NaN over -Inf, and raises for an all-NaN row."""
    found: Array = rows == np.fmax.reduce(rows, axis=-1, keepdims=True)
    return np.where(found.any(axis=-1), found.argmax(axis=-1), -1)


def compute_finite_magnitudes(operand: Array) -> Array:
    return np.where(np.isfinite(operand), abs(operand), 0)


def build_sum_tolerance(
    linear: Callable[..., Array], before_division: Callable[..., Array] | None = None, *, portable_scales: bool = False
) -> Tolerance:
    """Return the tolerance of `linear`, an op that sums its operands or their products.

    If `linear` divides by the term count, `before_division` computes the undivided sum.
    """

    def compute_scale(*operands: Array, **attrs: Any) -> Array:
        return linear(*map(compute_finite_magnitudes, operands), **attrs)

    def is_order_dependent(*operands: Array, **attrs: Any) -> Array:
        """Return where the positive terms alone, or the negative terms alone, sum past the largest float."""
        compute_sum = before_division or linear
        signed = compute_sum(*(np.where(np.isfinite(operand), operand, 0) for operand in operands), **attrs)
        unsigned = compute_sum(*map(compute_finite_magnitudes, operands), **attrs)
        return np.asarray((unsigned + abs(signed)) / 2 > MAX_FINITE)

    return Tolerance(1e-6, per_term=2**-23, scale=compute_scale, is_order_dependent=is_order_dependent,
                     portable_scales=portable_scales, note="of the sum of the terms' magnitudes")
