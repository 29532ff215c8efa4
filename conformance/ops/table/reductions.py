"""Reductions over any axes, and prefix sums."""

import operator
from functools import partial
from typing import Any

import numpy as np

from ....backends.ir import builtins as gpu
from ....backends.ir.arrays import Array
from ....backends.ir.program import CodegenOptions
from ....backends.ir.tree import Expr, build_reduction, first
from ...inputs import stress_rows
from ...inputs import tensors as inputs
from .. import indexers
from ..attrs import parse_axis
from ..op import Kernel, Tolerance
from .comparisons import astype_bool, equal, fmin, minimum
from .compensated import compensated_product, compensated_sum, mean, scaled_sum
from .guards import INF, MAX_FINITE, NAN, SMALLEST_NORMAL, isnan, patch
from .reduction_helpers import (
    FLOAT_TERM_COUNT,
    build_sum_tolerance,
    compute_finite_magnitudes,
    first_index,
    nanargmax_reference,
    native_arg_extremum,
    native_max,
    native_nanargmax,
    native_sum,
    portable_arg_extremum,
    portable_max,
    portable_nanmax,
)
from .registry import define_op
from .rows import bind_last_axis, define_reduction, f16_accumulator_kernel, lift_to_axes

ANY_AXES = inputs.COLUMNS + inputs.ALL_AXES
SUM = build_sum_tolerance(lift_to_axes(bind_last_axis(np.sum)), portable_scales=True)
MEAN = build_sum_tolerance(lift_to_axes(bind_last_axis(np.mean)), lift_to_axes(bind_last_axis(np.sum)),
                           portable_scales=True)
MANY_WORKGROUPS = inputs.build_large_scenarios("many-workgroups", (300_000, 5), axis=-1,
                                               codegen_options=CodegenOptions(workgroup_reduction=True))

define_reduction("sum", bind_last_axis(np.sum), tolerance=SUM, policy="NaN in, NaN out. Inf - Inf is NaN.",
                 native=Kernel(lambda x: native_sum(x), trusts_padding=True), portable=lambda x: scaled_sum(x),
                 extra_scenarios=ANY_AXES + MANY_WORKGROUPS + stress_rows.EXTREMES + stress_rows.SEVERAL_PASSES
                      + stress_rows.MAX_TERM_COUNT)
define_reduction("mean", bind_last_axis(np.mean), tolerance=MEAN,
                 extra_scenarios=inputs.F16_OVERFLOW + stress_rows.EXTREMES + stress_rows.F16_POOL
                 + stress_rows.WHOLE_IMAGE,
                 native=lambda x: native_sum(x) / FLOAT_TERM_COUNT,
                 portable=lambda x: mean(x, FLOAT_TERM_COUNT),
                 f16_sum=f16_accumulator_kernel(lambda x: native_sum(x) / FLOAT_TERM_COUNT))
define_reduction("nansum", bind_last_axis(np.nansum), tolerance=SUM, policy="NaN counts as 0. Inf - Inf is NaN.",
                 native=lambda x: native_sum(gpu.select(x != x, 0.0, x)),
                 portable=lambda x: scaled_sum(patch(x, isnan(x), 0.0)))


def _nanmean(rows: Array) -> Array:
    return np.asarray(np.nansum(rows, axis=-1) / (~np.isnan(rows)).sum(axis=-1))


def _native_nanmean(x: Expr) -> Expr:
    return native_sum(gpu.select(x != x, 0.0, x)) / native_sum(gpu.select(x != x, 0.0, 1.0), "count")


define_reduction("nanmean", _nanmean, tolerance=MEAN, policy="NaN is left out. NaN if nothing is left.",
                 native=_native_nanmean,
                 portable=lambda x: mean(patch(x, isnan(x), 0.0), native_sum(gpu.to_float(~isnan(x)), "count")))


def _can_product_leave_range(rows: Array) -> Array:
    factors = np.where(compute_finite_magnitudes(rows) == 0, 1, abs(rows))
    max_partial_product = np.maximum(factors, 1).prod(axis=-1)
    min_partial_product = np.minimum(factors, 1).prod(axis=-1)
    has_large_factor = (max_partial_product > 1) | np.isinf(rows).any(axis=-1)
    return np.asarray((max_partial_product > MAX_FINITE) | ((min_partial_product < SMALLEST_NORMAL) & has_large_factor))


define_reduction("prod", bind_last_axis(np.prod), policy="NaN in, NaN out. 0 × Inf is NaN.",
                 tolerance=Tolerance(1e-6, per_term=2**-23, is_order_dependent=lift_to_axes(_can_product_leave_range)),
                 native=lambda x: build_reduction("product", operator.mul, 1.0, x),
                 portable=lambda x: compensated_product(x))


def _cumulative_sum(x: Array, axis: Any) -> Array:
    return np.cumsum(x, axis=None if axis is None else parse_axis(axis, x.ndim))


define_op("cumulative_sum", _cumulative_sum, group="Reductions", operands=("x",), indexer=indexers.index_cumulative,
          scenarios=inputs.ROWS + inputs.COLUMNS + inputs.ALL_AXES[:1] + stress_rows.SEVERAL_PASSES,
          tolerance=build_sum_tolerance(_cumulative_sum), description="With no `axis`, the input is flattened.",
          policy="A NaN reaches every later sum, and no earlier one.",
          native=lambda x, inside: native_sum(gpu.select(inside, x, 0.0)),
          portable=lambda x, inside: compensated_sum(patch(0.0, inside, x)),
          mask=lambda x, inside: native_sum(x * gpu.to_float(inside)))


def _ternary_max(x: Expr) -> Expr:
    return build_reduction("peak", lambda best, value: gpu.select(value > best, value, best), first(x), x)


define_reduction("max", bind_last_axis(np.max), extra_scenarios=ANY_AXES,
                 native=lambda x: native_max(x),
                 portable=lambda x: portable_max(x),
                 ternary=_ternary_max,
                 finite_start=lambda x: build_reduction("peak", gpu.max, -1e20, x))
define_reduction("min", bind_last_axis(np.min),
                 native=lambda x: build_reduction("least", gpu.min, first(x), x),
                 portable=lambda x: build_reduction("least", minimum, INF, x),
                 finite_start=lambda x: build_reduction("least", gpu.min, 1e20, x))
IGNORES_NAN = "NaN is ignored. NaN if all are."
define_reduction("nanmax", bind_last_axis(np.fmax.reduce), policy=IGNORES_NAN,
                 native=lambda x: native_max(x), portable=lambda x: portable_nanmax(x))
define_reduction("nanmin", bind_last_axis(np.fmin.reduce), policy=IGNORES_NAN,
                 native=lambda x: build_reduction("least", gpu.min, first(x), x),
                 portable=lambda x: build_reduction("least", fmin, NAN, x))

arg_reduction = partial(define_reduction, result="index",
                        policy="The first NaN wins, and otherwise the first of equals.")
arg_reduction("argmax", bind_last_axis(np.argmax),
              extra_scenarios=ANY_AXES
              + inputs.build_large_scenarios("deeplab-size", inputs.DEEPLAB_LOGITS_SHAPE, axis=-1)
                   + stress_rows.SEVERAL_PASSES + stress_rows.build_vocabulary_scenarios(50_257, axis=-1),
              native=lambda x, index: native_arg_extremum(operator.gt, x, index),
              portable=lambda x, index: portable_arg_extremum(portable_max(x), x, index))
arg_reduction("argmin", bind_last_axis(np.argmin),
              native=lambda x, index: native_arg_extremum(operator.lt, x, index),
              portable=lambda x, index: portable_arg_extremum(build_reduction("least", minimum, INF, x), x, index))
NEVER_NAN = "Never a NaN's index. -1 if all are NaN."
arg_reduction("nanargmax", nanargmax_reference, policy=NEVER_NAN, extra_scenarios=ANY_AXES,
              native=lambda x, index: native_nanargmax(x, index),
              portable=lambda x, index: first_index(equal(x, portable_nanmax(x)), index))
arg_reduction("nanargmin", lambda rows: nanargmax_reference(-rows), policy=NEVER_NAN,
              native=lambda x, index: native_nanargmax(-x, index),
              portable=lambda x, index: first_index(equal(x, build_reduction("least", fmin, NAN, x)), index))

boolean_reduction = partial(define_reduction, result="bool", policy="NaN counts as true.")
boolean_reduction("any", bind_last_axis(np.any),
                  native=lambda x: build_reduction("found", operator.or_, False, x != 0.0),
                  portable=lambda x: build_reduction("found", operator.or_, False, astype_bool(x)))
boolean_reduction("all", bind_last_axis(np.all),
                  native=lambda x: build_reduction("every", operator.and_, True, x != 0.0),
                  portable=lambda x: build_reduction("every", operator.and_, True, astype_bool(x)))
