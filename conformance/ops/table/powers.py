"""Powers and logarithms."""

from collections.abc import Callable
from math import e
from math import log as ln

import numpy as np

from ....backends.ir import builtins as gpu
from ....backends.ir.arrays import Array
from ....backends.ir.tree import Expr, function
from ...inputs import elementwise as inputs
from ..op import COMPUTED, COMPUTED_NEAR_ZERO, ROUNDED, Tolerance
from .arithmetic import multiply
from .comparisons import maximum
from .elementwise import create_op_group
from .guards import (
    INF,
    NAN,
    ONE_BITS,
    SIGN,
    SMALLEST_NORMAL,
    apply_patches,
    copysign,
    fence,
    isfinite,
    isinf,
    iszero,
    keep_nan,
    keep_nans,
    magnitude_bits,
    patch,
    polynomial,
    safe_scale,
)

op = create_op_group("Powers and logarithms")

LN2, LOG2E = ln(2), 1 / ln(2)
# Either side of where exp overflows and underflows, in f32 and in f16.
EXP_EDGES = (88, 88.7, 88.8, 89, -87, -88.8, -104, 11, 11.1, -11.1, -17)
NEAR_ONE = (0.999, 0.99999994, 1.0000001, 1.001)
NEGATIVE_IS_NAN = "NaN in, NaN out. NaN below 0."


def _root(builtin: Callable[[Expr], Expr], a: Expr, rescale: float) -> Expr:
    """Apply `builtin` with a subnormal `a` scaled to normal, as it may flush a value that a comparison does not."""
    subnormal = (a < SMALLEST_NORMAL).set_label("subnormal")
    return builtin(fence(gpu.select(subnormal, a * 2.0**24, a))) * gpu.select(subnormal, rescale, 1.0)


@function()
def sqrt(a: Expr) -> Expr:
    """Both languages let the built-in be 1 / inverseSqrt(a), which may give anything for 0."""
    return keep_nan(apply_patches(_root(gpu.sqrt, a, 2.0**-12), (isinf(a) | iszero(a), a), (a < 0.0, NAN)), a)


@function()
def rsqrt(a: Expr) -> Expr:
    usual = _root(gpu.rsqrt, a, 2.0**12)
    return keep_nan(apply_patches(usual, (isinf(a), 0.0), (iszero(a), copysign(INF, a)), (a < 0.0, NAN)), a)


op("sqrt", np.sqrt, tolerance=ROUNDED, policy=NEGATIVE_IS_NAN, native=lambda a: gpu.sqrt(a), portable=sqrt)
op("rsqrt", lambda a: 1 / np.sqrt(a), tolerance=ROUNDED, policy=NEGATIVE_IS_NAN,
   native=lambda a: gpu.rsqrt(a), portable=rsqrt, extra_scenarios=inputs.F16_SUBNORMALS)
op("square", np.square, tolerance=ROUNDED, edges=(1.8e19, 1.9e19),
   native=lambda a: a * a, portable=lambda a: keep_nan(a * a, a), extra_scenarios=inputs.MEDIUMP)
op("reciprocal", np.reciprocal, tolerance=ROUNDED, edges=(8e37, 9e37),
   native=lambda a: 1.0 / a,
   portable=lambda a: keep_nan(apply_patches(1.0 / a, (isinf(a), 0.0), (iszero(a), copysign(INF, a))), a),
   extra_scenarios=inputs.F16_SUBNORMALS)


@function()
def exp2(a: Expr) -> Expr:
    return keep_nan(apply_patches(gpu.exp2(a), (a >= 128.0, INF), (a < -150.0, 0.0)), a)


@function()
def exp(a: Expr) -> Expr:
    return keep_nan(exp2(a * LOG2E), a)


@function()
def expm1(a: Expr) -> Expr:
    series = a * polynomial(a, [1, 1 / 2, 1 / 6, 1 / 24, 1 / 120, 1 / 720])
    return keep_nan(gpu.select(abs(a) < 0.3, series.set_label("series"), exp2(a * LOG2E) - 1.0), a)


op("exp", np.exp, tolerance=COMPUTED, edges=EXP_EDGES, native=lambda a: gpu.exp(a), portable=exp,
   extra_scenarios=inputs.MEDIUMP)
op("exp2", np.exp2, tolerance=COMPUTED, edges=(127, 127.99, 128, -126, -127, -150, 15.99, 16),
   native=lambda a: gpu.exp2(a), portable=exp2)
op("expm1", np.expm1, tolerance=COMPUTED, edges=EXP_EDGES, native=lambda a: gpu.exp(a) - 1.0, portable=expm1)


@function()
def guarded_log2(a: Expr) -> Expr:
    """The built-in, with the right answer outside its domain. Near 1 its error is absolute, not relative."""
    subnormal = (a < SMALLEST_NORMAL).set_label("subnormal")
    usual = gpu.log2(gpu.select(subnormal, a * 2.0**24, a)) - gpu.select(subnormal, 24.0, 0.0)
    return keep_nan(apply_patches(usual, (isinf(a), a), (iszero(a), -INF), (a < 0.0, NAN)), a)


@function()
def log1p_series(a: Expr) -> Expr:
    """For |a| below 0.3."""
    ratio = (1.0 / (2.0 + a)).set_label("ratio")
    s = (a * ratio).set_label("s")
    return a * (ratio * polynomial((s * s).set_label("s2"), [2, 2 / 3, 2 / 5, 2 / 7, 2 / 9]))


@function()
def log2(a: Expr) -> Expr:
    return patch(guarded_log2(a), isfinite(a) & (abs(a - 1.0) < 0.3), log1p_series(a - 1.0) * LOG2E)


@function()
def log(a: Expr) -> Expr:
    return keep_nan(log2(a) * LN2, a)


@function()
def log1p(a: Expr) -> Expr:
    return keep_nan(patch(guarded_log2(1.0 + a) * LN2, abs(a) < 0.3, log1p_series(a)), a)


LOGARITHM = Tolerance(relative=1e-5, absolute=1e-6)
op("log", np.log, tolerance=LOGARITHM, edges=(*NEAR_ONE, e), policy=NEGATIVE_IS_NAN,
   native=lambda a: gpu.log(a), portable=log, extra_scenarios=inputs.F16_SUBNORMALS)
op("log2", np.log2, tolerance=LOGARITHM, edges=NEAR_ONE, policy=NEGATIVE_IS_NAN,
   native=lambda a: gpu.log2(a), portable=log2)
op("log1p", np.log1p, tolerance=COMPUTED, edges=tuple(-x for x in NEAR_ONE), policy="NaN in, NaN out. NaN below -1.",
   native=lambda a: gpu.log(1.0 + a), portable=log1p)


@function()
def pow(a: Expr, b: Expr) -> Expr:
    # A product may flush a subnormal that a comparison does not, and 0 × Inf would be NaN.
    power = patch(b, abs(b) < SMALLEST_NORMAL, copysign(SMALLEST_NORMAL, b)).set_label("power")
    size = exp2(power * log2(abs(a))).set_label("size")
    odd = ((gpu.floor(b) == b) & (gpu.floor(b * 0.5) < b * 0.5) & (abs(b) < 2.0**24)).set_label("odd")
    fractional = (gpu.floor(b) < b) & (abs(b) < 2.0**23)
    result = keep_nans(apply_patches(
        size,
        (magnitude_bits(a) == ONE_BITS, 1.0),
        (gpu.bits(b) == ONE_BITS, abs(a)),  # the logarithm of the largest float rounds up to 128
    ), a, b).set_label("result")
    return apply_patches(
        result,
        (odd, copysign(result, a)),
        ((a < 0.0) & isfinite(a) & fractional.set_label("fractional"), NAN),
        ((gpu.bits(a) == ONE_BITS) | (iszero(b) & isfinite(b)), 1.0),
    )


POWER = Tolerance(relative=2e-4)
op("pow", np.power, tolerance=POWER, edges=(-1.5, 1.0000001, 127, 16777215),
   policy="NaN in, NaN out, but `pow(1, nan)` and `pow(nan, 0)` are 1. "
          "NaN for a negative base and a fractional exponent.",
   native=lambda a, b: gpu.pow(a, b), portable=pow, extra_scenarios=inputs.BROADCAST[:1] + inputs.SCALARS)


def _hypot(a: Expr, b: Expr) -> Expr:
    scale = safe_scale(gpu.max(abs(a), abs(b))).set_label("scale")
    x, y = (a * scale).set_label("x"), (b * scale).set_label("y")
    return patch(keep_nans(sqrt(x * x + y * y) / scale, a, b).set_label("result"), isinf(a) | isinf(b), INF)


op("hypot", np.hypot, tolerance=ROUNDED, edges=(2e19, 1e-25), policy="NaN in, NaN out, unless the other is infinite.",
   native=lambda a, b: gpu.sqrt(a * a + b * b), portable=_hypot)


def _logaddexp(a: Expr, b: Expr) -> Expr:
    larger = maximum(a, b).set_label("larger")
    return patch(larger, isfinite(larger), larger + log1p(exp(-abs(a - b))))


op("logaddexp", np.logaddexp, tolerance=COMPUTED_NEAR_ZERO, edges=(89, -104),
   native=lambda a, b: gpu.log(gpu.exp(a) + gpu.exp(b)), portable=_logaddexp)


def _xlogy(a: Array, b: Array) -> Array:
    return np.where((a == 0) & ~np.isnan(b), 0, a * np.log(b))


def _portable_xlogy(a: Expr, b: Expr) -> Expr:
    logarithm = log(b).set_label("logarithm")
    signed_inf = gpu.from_bits(gpu.bits(logarithm) ^ (gpu.bits(a) & SIGN))  # even if a product would flush `a`
    return keep_nans(apply_patches(multiply(a, logarithm), (isinf(logarithm), signed_inf), (iszero(a), 0.0)), a, b)


op("xlogy", _xlogy, policy="NaN in, NaN out. 0 where a is 0, for any b but NaN.",
   tolerance=Tolerance(1e-5, scale=lambda a, b: abs(a) * (abs(np.log(b)) + 0.1), note="of |a| (|log b| + 0.1)"),
   native=lambda a, b: a * gpu.log(b),
   portable=_portable_xlogy)
