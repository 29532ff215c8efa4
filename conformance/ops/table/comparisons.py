"""Comparisons, predicates and selection ops."""

import operator
from collections.abc import Callable
from functools import partial
from math import inf

import numpy as np

from ....backends.ir import builtins as gpu
from ....backends.ir.tree import Expr, function
from ...inputs import elementwise as inputs
from ...inputs.tensors import DEEPLAB_LOGITS_SHAPE, build_large_scenarios
from ..op import Kernel
from .elementwise import create_op_group
from .guards import (
    MAX_FINITE,
    apply_patches,
    either_nan,
    isfinite,
    isinf,
    isnan,
    keep_nans,
    magnitude_bits,
    patch,
    signbit,
)
from .nan_idioms import NAN_DETECTION_KERNELS, build_nan_propagation_kernels, self_compare

choice = create_op_group("Tests and choices")
test = partial(choice, result="bool", policy="False if either is NaN.")


@function()
def equal(a: Expr, b: Expr) -> Expr:
    return ~either_nan(a, b) & (a == b)


def build_comparison_kernels(compare: Callable[[Expr, Expr], Expr]) -> dict[str, Callable[[Expr, Expr], Expr]]:
    return {"native": lambda a, b: compare(a, b), "portable": lambda a, b: ~either_nan(a, b) & compare(a, b)}


test("not_equal", np.not_equal, policy="True if either is NaN.",
     native=lambda a, b: a != b,
     portable=lambda a, b: either_nan(a, b) | (a != b),
     negated=lambda a, b: ~(a == b),
     extra_scenarios=inputs.M1_NOT_EQUAL + inputs.BROADCAST + inputs.SCALARS + inputs.MEDIUMP)
test("equal", np.equal, native=lambda a, b: a == b, portable=equal)
test("less", np.less, **build_comparison_kernels(operator.lt), extra_scenarios=inputs.ODD_SIZES)
test("less_equal", np.less_equal, **build_comparison_kernels(operator.le))
test("greater", np.greater, **build_comparison_kernels(operator.gt))
test("greater_equal", np.greater_equal, **build_comparison_kernels(operator.ge))

test("isnan", np.isnan, policy="True for every NaN, whatever its sign and payload.",
     native=Kernel(self_compare, glsl=lambda a: gpu.isnan(a), idiom="detect"),
     portable=isnan,
     **NAN_DETECTION_KERNELS,
     extra_scenarios=inputs.MEDIUMP + inputs.TRANSPORT[:1])
test("isinf", np.isinf, policy="False for NaN.",
     native=Kernel(lambda a: abs(a) > MAX_FINITE, glsl=lambda a: gpu.isinf(a)),
     portable=isinf)
test("isfinite", np.isfinite, policy="False for NaN.",
     native=Kernel(lambda a: abs(a) <= MAX_FINITE, glsl=lambda a: ~(gpu.isnan(a) | gpu.isinf(a))),
     portable=isfinite,
     within_largest=Kernel(lambda a: gpu.select(~(abs(a) <= MAX_FINITE), False, True), idiom="detect"))


@function()
def astype_bool(a: Expr) -> Expr:
    return magnitude_bits(a) != 0


test("astype_bool", lambda a: a.astype(bool), policy="True for NaN.",
     native=lambda a: gpu.to_bool(a),
     portable=astype_bool)


@function()
def minimum(a: Expr, b: Expr) -> Expr:
    return keep_nans(gpu.min(a, b), a, b)


@function()
def maximum(a: Expr, b: Expr) -> Expr:
    return keep_nans(gpu.max(a, b), a, b)


@function()
def fmin(a: Expr, b: Expr) -> Expr:
    return apply_patches(gpu.min(a, b), (isnan(a), b), (isnan(b), a))


@function()
def fmax(a: Expr, b: Expr) -> Expr:
    return apply_patches(gpu.max(a, b), (isnan(a), b), (isnan(b), a))


@function()
def clip(a: Expr, low: Expr, high: Expr) -> Expr:
    return minimum(maximum(a, low), high)


choice("minimum", np.minimum,
       native=lambda a, b: gpu.min(a, b),
       portable=minimum,
       **build_nan_propagation_kernels(gpu.min),
       extra_scenarios=inputs.RANKS + inputs.SCALARS + inputs.GUARD_ON_FINITE
            + build_large_scenarios("deeplab-size", DEEPLAB_LOGITS_SHAPE, 2))
choice("maximum", np.maximum,
       native=lambda a, b: gpu.max(a, b),
       portable=maximum,
       ternary=lambda a, b: gpu.select(a > b, a, b),
       **build_nan_propagation_kernels(gpu.max),
       extra_scenarios=inputs.BROADCAST + inputs.GUARD_ON_FINITE + inputs.MEDIUMP)
IGNORES_NAN = "A NaN is ignored, unless both are NaN."
choice("fmin", np.fmin, policy=IGNORES_NAN, native=lambda a, b: gpu.min(a, b), portable=fmin)
choice("fmax", np.fmax, policy=IGNORES_NAN, native=lambda a, b: gpu.max(a, b), portable=fmax)
choice("clip", np.clip, scalars={"min": -inf, "max": inf}, description="In a kernel, the bounds are `low` and `high`.",
       native=lambda a, low, high: gpu.clamp(a, low, high),
       portable=clip,
       extra_scenarios=inputs.ODD_SIZES)

choice("nan_to_num",
       lambda a, nan, posinf, neginf: np.select([np.isnan(a), a == inf, a == -inf], [nan, posinf, neginf], a),
       policy="NaN becomes 0, and an infinity the largest float of its sign.",
       scalars={"nan": 0.0, "posinf": MAX_FINITE, "neginf": -MAX_FINITE}, description="In f16 the defaults are ±65504.",
       native=lambda a, nan, posinf, neginf: gpu.select(a != a, nan, gpu.clamp(a, neginf, posinf)),
       portable=lambda a, nan, posinf, neginf: apply_patches(
           a, (isinf(a), posinf), (isinf(a) & signbit(a), neginf), (isnan(a), nan)),
       extra_scenarios=inputs.SETTINGS)

SELECTION_POLICY = "A NaN or Inf that is not chosen has no effect."
choice("where", lambda condition, a, b: np.where(condition != 0, a, b), flags=("condition",), policy=SELECTION_POLICY,
       native=lambda condition, a, b: gpu.select(condition, a, b),
       portable=lambda condition, a, b: patch(b, condition, a),
       branch=lambda condition, a, b: gpu.branch(condition, a, b),
       mix=lambda condition, a, b: gpu.mix(b, a, gpu.to_float(condition)),
       mask=lambda condition, a, b: a * gpu.to_float(condition) + b * gpu.to_float(~condition),
       extra_scenarios=inputs.BROADCAST[:1])
choice("masked_fill", lambda a, hidden, value: np.where(hidden != 0, value, a), flags=("hidden",),
       policy=SELECTION_POLICY,
       scalars={"value": -inf},
       native=lambda a, hidden, value: gpu.select(hidden, value, a),
       portable=lambda a, hidden, value: patch(a, hidden, value),
       additive=lambda a, hidden, value: a + gpu.select(hidden, value, 0.0))
