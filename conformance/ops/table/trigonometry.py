"""Trigonometric and hyperbolic functions, and erf."""

import math
from math import pi

import numpy as np

from ....backends.ir import builtins as gpu
from ....backends.ir.tree import Expr, function
from ...inputs import elementwise as inputs
from ..op import COMPUTED, COMPUTED_NEAR_ZERO, Tolerance
from .arithmetic import divide
from .elementwise import create_op_group
from .guards import (
    INF,
    MAGNITUDE,
    NAN,
    ONE_BITS,
    SMALLEST_NORMAL,
    apply_patches,
    copysign,
    isfinite,
    isinf,
    isnan,
    keep_nan,
    keep_nans,
    patch,
    polynomial,
    signbit,
)
from .powers import LN2, NEAR_ONE, exp, expm1, log1p, sqrt

op = create_op_group("Trigonometry")


@function()
def shifted_sine(a: Expr, shift: Expr) -> Expr:
    """sin(a + shift × π). The built-in may give anything outside [-π, π]."""
    turns = gpu.round(a * (1 / pi) + shift).set_label("turns")
    taken = (turns - shift).set_label("taken")
    # π in two parts, the first short enough to multiply exactly.
    r = gpu.clamp(a - taken * 3.140625 - taken * (pi - 3.140625), -1.6, 1.6).set_label("r")
    series = r * polynomial((r * r).set_label("r2"), [(-1) ** n / math.factorial(2 * n + 1) for n in range(6)])
    size = gpu.clamp(series, -1.0, 1.0).set_label("size")
    return patch(NAN, isfinite(a), gpu.select(gpu.floor(turns * 0.5) < turns * 0.5, -size, size))


def _tan(a: Expr) -> Expr:
    cosine = shifted_sine(a, 0.5).set_label("cosine")
    return patch(NAN, isfinite(a), shifted_sine(a, 0.0) / copysign(gpu.max(abs(cosine), 1e-9), cosine))


PERIODIC = {"edges": (pi / 2, pi, -pi, 2 * pi), "policy": "NaN in, NaN out. NaN for Inf."}
SINUSOID_TOLERANCE = Tolerance(absolute=2**-11, bounded=lambda a: abs(a) <= 1000, range=(-1, 1), note="for |a| ≤ 1000")
op("sin", np.sin, tolerance=SINUSOID_TOLERANCE, **PERIODIC, native=lambda a: gpu.sin(a),
   portable=lambda a: shifted_sine(a, 0.0))
op("cos", np.cos, tolerance=SINUSOID_TOLERANCE, **PERIODIC, native=lambda a: gpu.cos(a),
   portable=lambda a: shifted_sine(a, 0.5))
op("tan", np.tan, **PERIODIC, native=lambda a: gpu.tan(a), portable=_tan,
   tolerance=Tolerance(2**-10, scale=lambda a: 1 + np.tan(a) ** 2,
                       bounded=lambda a: (abs(a) <= 1000) & (abs(np.tan(a)) < 100),
                       note="of 1 + tan²a, for |a| ≤ 1000 and |tan a| < 100"))


def _first_quadrant(y: Expr, x: Expr, slope: Expr) -> Expr:
    """Return the angle of (x, y), where `slope` is min(x, y) / max(x, y)."""
    octant = gpu.atan(slope).set_label("octant")
    return gpu.select(y > x, pi / 2 - octant, octant).set_label("angle")


@function()
def atan2(a: Expr, b: Expr) -> Expr:
    y, x = abs(a).set_label("y"), abs(b).set_label("x")
    # A device may divide by multiplying by a reciprocal, and the reciprocal of a subnormal overflows.
    lift = gpu.select(gpu.max(x, y) < SMALLEST_NORMAL, 2.0**24, 1.0).set_label("lift")
    smaller = (gpu.min(x, y) * lift).set_label("smaller")
    slope = apply_patches(divide(smaller, gpu.max(x, y) * lift), (isinf(a) & isinf(b), 1.0), (smaller == 0.0, 0.0))
    angle = _first_quadrant(y, x, slope.set_label("slope"))
    return keep_nans(copysign(gpu.select(signbit(b), pi - angle, angle), a), a, b)


@function()
def unit_angle(y: Expr, x: Expr) -> Expr:
    return _first_quadrant(y, x, gpu.min(x, y) / gpu.max(x, y))


def _complementary_leg(a: Expr) -> Expr:
    """Return the other leg of the right triangle with leg `a` and hypotenuse 1."""
    return sqrt((1.0 - a) * (1.0 + a)).set_label("side")


def _nan_outside_unit_interval(result: Expr, a: Expr) -> Expr:
    return apply_patches(result, ((gpu.bits(a) & MAGNITUDE) > ONE_BITS, NAN))


@function()
def acos(a: Expr) -> Expr:
    angle = unit_angle(_complementary_leg(a), abs(a)).set_label("angle")
    return _nan_outside_unit_interval(gpu.select(a < 0.0, pi - angle, angle), a)


ANGLE = Tolerance(relative=5e-4, absolute=7e-5)  # WGSL allows atan 4096 ULP
UNIT_EDGES = (*NEAR_ONE, *(-x for x in NEAR_ONE))
UNIT = {"edges": UNIT_EDGES, "policy": "NaN in, NaN out. NaN outside [-1, 1]."}
op("asin", np.arcsin, tolerance=ANGLE, **UNIT,
   native=lambda a: gpu.asin(a),
   portable=lambda a: _nan_outside_unit_interval(copysign(unit_angle(abs(a), _complementary_leg(a)), a), a))
op("acos", np.arccos, tolerance=ANGLE, **UNIT, native=lambda a: gpu.acos(a), portable=acos)
op("atan", np.arctan, tolerance=ANGLE,
   native=lambda a: gpu.atan(a), portable=lambda a: keep_nan(gpu.atan(gpu.clamp(a, -1e18, 1e18)), a))
op("atan2", np.arctan2, tolerance=ANGLE, policy="NaN in, NaN out. Zeros and infinities give their angles.",
   native=lambda a, b: gpu.atan2(a, b), portable=atan2)


def _half_exp(a: Expr) -> Expr:
    """Return exp(|a|) / 2, which stays finite for slightly larger inputs than exp does."""
    return exp(abs(a) - LN2).set_label("rising")


def _sinh(a: Expr) -> Expr:
    rising = _half_exp(a)
    series = (a * polynomial((a * a).set_label("a2"), [1, 1 / 6, 1 / 120, 1 / 5040])).set_label("series")
    return keep_nan(apply_patches(copysign(rising - 0.25 / gpu.min(rising, 1e30), a), (abs(a) < 0.5, series)), a)


def _cosh(a: Expr) -> Expr:
    rising = _half_exp(a)
    return keep_nan(rising + 0.25 / gpu.min(rising, 1e30), a)


@function()
def tanh(a: Expr) -> Expr:
    grown = expm1(2.0 * gpu.min(abs(a), 10.0)).set_label("grown")
    return keep_nan(copysign(gpu.min(grown / (grown + 2.0), 1.0), a), a)


HYPERBOLIC = (44, 44.5, -44.5, 88.7, 88.8, -88.8, 89, 89.4, 89.5, -89.5, 5.6, 11.1, 11.7, 11.8)
op("sinh", np.sinh, tolerance=COMPUTED_NEAR_ZERO, edges=HYPERBOLIC, native=lambda a: gpu.sinh(a), portable=_sinh)
op("cosh", np.cosh, tolerance=COMPUTED, edges=HYPERBOLIC, native=lambda a: gpu.cosh(a), portable=_cosh)
op("tanh", np.tanh, tolerance=COMPUTED_NEAR_ZERO, edges=HYPERBOLIC,
   native=lambda a: gpu.tanh(a),
   portable=tanh,
   by_exp=lambda a: ((grown := gpu.exp(2.0 * a).set_label("grown")) - 1.0) / (grown + 1.0),
   extra_scenarios=inputs.MEDIUMP)


def _log_of_twice(size: Expr, below_huge: Expr) -> Expr:
    """Return log1p(below_huge), or log(2 × size) for a huge `size`, whose square would overflow."""
    huge = (size > 1e9).set_label("huge")
    return log1p(gpu.select(huge, size, below_huge)) + gpu.select(huge, LN2, 0.0)


def _asinh(a: Expr) -> Expr:
    size = abs(a).set_label("size")
    return keep_nan(copysign(_log_of_twice(size, size + a * a / (1.0 + gpu.sqrt(1.0 + a * a))), a), a)


def _acosh(a: Expr) -> Expr:
    above = (a - 1.0).set_label("above")
    return patch(_log_of_twice(a, above + sqrt(above * (a + 1.0))).set_label("result"), (a < 1.0) | isnan(a), NAN)


def _atanh(a: Expr) -> Expr:
    size = abs(a).set_label("size")
    result = apply_patches(0.5 * log1p(2.0 * size / (1.0 - size)), (size == 1.0, INF), (size > 1.0, NAN))
    return keep_nan(copysign(result, a), a)


op("asinh", np.arcsinh, tolerance=COMPUTED_NEAR_ZERO, edges=(1.8e19, 1.9e19, -1.9e19),
   native=lambda a: gpu.asinh(a), portable=_asinh)
op("acosh", np.arccosh, tolerance=COMPUTED_NEAR_ZERO, edges=(*NEAR_ONE, 1.8e19, 1.9e19),
   policy="NaN in, NaN out. NaN below 1.", native=lambda a: gpu.acosh(a), portable=_acosh)
op("atanh", np.arctanh, tolerance=COMPUTED_NEAR_ZERO, **UNIT, native=lambda a: gpu.atanh(a), portable=_atanh)


def erfc_factor(size: Expr) -> Expr:
    """erfc(size) / exp(-size²), by Abramowitz and Stegun's formula 7.1.26."""
    t = (1.0 / (1.0 + 0.3275911 * size)).set_label("u")
    return (t * polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])).set_label("factor")


def usual_erf(a: Expr) -> Expr:
    return gpu.sign(a) * (1.0 - erfc_factor(abs(a)) * gpu.exp(-a * a))


@function()
def erfc_of_size(a: Expr) -> Expr:
    size = gpu.min(abs(a), 20.0).set_label("size")
    return erfc_factor(size) * exp(-size * size)


def _erf(a: Expr) -> Expr:
    series = a * polynomial((a * a).set_label("a2"), [2 / math.sqrt(pi) * c for c in (1, -1 / 3, 1 / 10, -1 / 42)])
    return keep_nan(apply_patches(copysign(1.0 - erfc_of_size(a), a), (abs(a) < 0.25, series.set_label("series"))), a)


erfc_reference = np.vectorize(math.erfc, otypes=[float])
op("erf", np.vectorize(math.erf, otypes=[float]), tolerance=COMPUTED_NEAR_ZERO, native=usual_erf, portable=_erf)
