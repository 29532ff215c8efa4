"""Causes in built-ins implemented as formulas, which inherit the formula's handling of NaN, Inf and large values."""

from collections.abc import Callable
from math import inf, log, pi
from typing import Any

import numpy as np

from ....backends.ir.arrays import Array, is_subnormal
from ....backends.ir.model import BuiltinFunction
from .cause import (
    SPEC_INHERITED_ACCURACY,
    SPEC_NAN_OPTIONAL,
    SPEC_OUT_OF_DOMAIN,
    WORKAROUND_RESTORE_NAN,
    WORKAROUND_USE_PORTABLE,
    create_builtin_model,
    define_cause,
)

_LOG_DEPENDENTS, _EXP_DEPENDENTS = "pow asinh acosh atanh", "pow sinh cosh tanh"


def _compute_log2_from_bits(a: Array) -> Array:
    """Return the exponent of `a` plus the log2 of its mantissa, ignoring the sign."""
    bits = a.astype(np.float32).view(np.uint32)
    return np.where(a == inf, a, (bits >> 23 & 0xFF) - 127.0 + np.log2(1 + (bits & 0x7FFFFF) * 2.0**-23))


def _build_log_formulas(log2: Callable[[Array], Array]) -> dict[str, BuiltinFunction]:
    return {"log2": lambda op, a: log2(a), "log": lambda op, a: log2(a) * log(2)}


define_cause(
    "log-reads-bits",
    "log reads the exponent from the bits",
    "It does not check for a negative, zero, subnormal or NaN input, and gives a finite number.",
    specs=SPEC_OUT_OF_DOMAIN,
    workaround=WORKAROUND_USE_PORTABLE,
    models=[
        create_builtin_model(_build_log_formulas(_compute_log2_from_bits), _LOG_DEPENDENTS),
        create_builtin_model(
            _build_log_formulas(lambda a: np.where(is_subnormal(a) & (a > 0), _compute_log2_from_bits(a), np.log2(a)))
        ),
    ],
)


def _build_exp_formulas(nan_result: float) -> dict[str, BuiltinFunction]:
    return {
        name: lambda op, a, function=function: np.where(np.isnan(a), nan_result, function(a))
        for name, function in [("exp", np.exp), ("exp2", np.exp2)]
    }


define_cause(
    "exp-clamps",
    "exp(NaN) is Inf or 0",
    "`exp` clamps its input first, and the clamp drops the NaN.",
    specs=SPEC_NAN_OPTIONAL,
    workaround=WORKAROUND_RESTORE_NAN,
    models=[
        create_builtin_model(_build_exp_formulas(inf), _EXP_DEPENDENTS),
        create_builtin_model(_build_exp_formulas(0), _EXP_DEPENDENTS),
    ],
)


def _compute_pow_by_log2(op: BuiltinFunction, a: Array, b: Array) -> Any:
    return op("exp2", op("*", b, op("log2", a)))


define_cause(
    "pow-by-logarithm",
    "pow(a, b) is exp2(b * log2(a))",
    "The result differs from numpy's for a negative base, 0^0, 1^Inf and similar inputs.",
    specs=SPEC_OUT_OF_DOMAIN,
    workaround=WORKAROUND_USE_PORTABLE,
    models=[
        create_builtin_model({"pow": _compute_pow_by_log2}),
        create_builtin_model({"pow": lambda op, a, b: np.where(a == 0, 0, _compute_pow_by_log2(op, a, b))}),
        create_builtin_model({"pow": lambda op, a, b: np.where(abs(a) > 0, _compute_pow_by_log2(op, a, b), 0)}),
        create_builtin_model({"pow": lambda op, a, b: _compute_pow_by_log2(op, abs(a), b)}),
    ],
)
define_cause(
    "tanh-clamps",
    "tanh(NaN) is ±1",
    "`tanh` clamps its input against overflow, and the clamp drops the NaN.",
    specs=SPEC_NAN_OPTIONAL,
    workaround=WORKAROUND_RESTORE_NAN,
    models=[
        create_builtin_model({"tanh": lambda op, a: np.tanh(np.fmin(np.fmax(a, -10), 10))}),
        create_builtin_model({"tanh": lambda op, a: np.tanh(np.fmin(a, 10))}),
    ],
)


def _compute_tanh_by_two_exps(op: BuiltinFunction, a: Array) -> Any:
    exp_positive, exp_negative = op("exp", a), op("exp", -a)
    return op("/", exp_positive - exp_negative, exp_positive + exp_negative)


def _compute_tanh_by_single_exp(op: BuiltinFunction, a: Array) -> Any:
    return op("/", op("exp", 2 * a) - 1, op("exp", 2 * a) + 1)


define_cause(
    "overflow-in-tanh",
    "exp overflows inside tanh",
    "`tanh` is a quotient of exponentials, which for a large input is Inf / Inf.",
    specs=SPEC_INHERITED_ACCURACY,
    workaround="Clamp the input to ±10 first, and restore NaN afterwards.",
    models=[
        create_builtin_model({"tanh": _compute_tanh_by_two_exps}),
        create_builtin_model({"tanh": _compute_tanh_by_single_exp}),
    ],
)


def _compute_flushed_reciprocal(a: Array) -> Array:
    return np.where(abs(a) > 2.0**126, 0, 1 / a)


define_cause(
    "overflow-in-formula",
    "a hyperbolic function is its textbook formula",
    "An intermediate exp or square overflows or cancels, though the result would fit.",
    specs=SPEC_INHERITED_ACCURACY,
    workaround=WORKAROUND_USE_PORTABLE,
    models=[
        create_builtin_model(
            {
                "sinh": lambda op, a: (op("exp", a) - op("exp", -a)) / 2,
                "cosh": lambda op, a: (op("exp", a) + op("exp", -a)) / 2,
                "asinh": lambda op, a: op("sign", a) * op("log", abs(a) + op("sqrt", a * a + 1)),
                "acosh": lambda op, a: op("log", a + op("sqrt", a * a - 1)),
                "atanh": lambda op, a: op("log", op("/", 1 + a, 1 - a)) / 2,
            }
        ),
        create_builtin_model(
            {
                "asinh": lambda op, a: op("log", a + op("sqrt", a * a + 1)),
                "acosh": lambda op, a: op("log", a + op("sqrt", a + 1) * op("sqrt", a - 1)),
            }
        ),
        create_builtin_model(
            {"atanh": lambda op, a: op("log", (1 + a) * _compute_flushed_reciprocal(1 - a)) / 2}, is_rare=True
        ),
    ],
)


def _compute_tan_by_quotient(op: BuiltinFunction, a: Array) -> Any:
    cosine = op("cos", a)
    return op("/", op("sin", a), np.where(abs(cosine) < 2**-23, 0, cosine))


define_cause(
    "tan-by-quotient",
    "tan is sin / cos",
    "`cos` has an absolute error, so near an odd multiple of π/2 it is 0, and the quotient is Inf.",
    specs=SPEC_INHERITED_ACCURACY,
    workaround=WORKAROUND_USE_PORTABLE,
    models=[create_builtin_model({"tan": _compute_tan_by_quotient})],
)


def _compute_atan2_diagonal_at_origin(y: Array, x: Array) -> Array:
    return np.where((y == 0) & (x == 0), np.copysign(0.75 * pi, y), np.arctan2(y, x))


def _compute_atan2_by_octant(op: BuiltinFunction, y: Array, x: Array) -> Array:
    max_magnitude = np.fmax(abs(x), abs(y))
    angle = np.where(max_magnitude == 0, 0, np.arctan(op("/", np.fmin(abs(x), abs(y)), max_magnitude)))
    angle = np.where(abs(y) > abs(x), pi / 2 - angle, angle)
    signed_angle: Array = np.where(x < 0, pi - angle, angle) * np.where(y < 0, -1, 1)
    return signed_angle


define_cause(
    "atan-by-octant",
    "atan mishandles NaN or zeros",
    "It reduces to one octant with min, max and comparisons, which drop a NaN and miss the sign of zero.",
    specs=SPEC_OUT_OF_DOMAIN,
    workaround=WORKAROUND_USE_PORTABLE,
    models=[
        create_builtin_model(
            {"atan2": _compute_atan2_by_octant, "atan": lambda op, a: _compute_atan2_by_octant(op, a, np.ones_like(a))}
        ),
        create_builtin_model(
            {
                "atan": lambda op, a: np.nan_to_num(np.arctan(a)),
                "atan2": lambda op, y, x: np.where(
                    np.isnan(y) & (x <= 0), pi / 2, np.nan_to_num(_compute_atan2_diagonal_at_origin(y, x))
                ),
            }
        ),
        create_builtin_model({"atan2": lambda op, y, x: _compute_atan2_diagonal_at_origin(y, x)}),
    ],
)
define_cause(
    "remainder-by-formula",
    "a % b is a - b * trunc(a / b)",
    "That is inexact for a large quotient, and NaN for an infinite b.",
    specs=SPEC_INHERITED_ACCURACY,
    workaround="Use the portable kernel, which divides the mantissas as integers.",
    models=[
        create_builtin_model({"fmod": lambda op, a, b: a - b * np.trunc(op("/", a, b))}),
        create_builtin_model({"fmod": lambda op, a, b: op("fma", -b, np.trunc(op("/", a, b)), a)}),
    ],
)
define_cause(
    "mix-by-difference",
    "mix(a, b, t) is a + t * (b - a)",
    "The difference can overflow or be Inf - Inf, and a weight of 0 or 1 does not hide the other operand.",
    specs=SPEC_INHERITED_ACCURACY,
    workaround="Choose with `select`, or with `mix` on a boolean mask, never with a weight.",
    models=[create_builtin_model({"mix": lambda op, a, b, t: a + t * (b - a)})],
)
define_cause(
    "normalize-by-rsqrt",
    "normalize multiplies by rsqrt(dot(v, v))",
    "The squares overflow or underflow long before the vector does.",
    specs=SPEC_INHERITED_ACCURACY,
    workaround="Scale the vector by a power of two first, as the portable kernel does.",
    models=[
        create_builtin_model({"normalize3": lambda op, x, y, z: x * op("rsqrt", op("+", x * x + y * y, op("*", z, z)))})
    ],
)
