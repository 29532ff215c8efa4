"""Determines whether a device's result violates the accuracy requirements of the shading language.

A violation is possible only if, under IEEE 754, every intermediate of the kernel is finite and within the domain of its
built-in. Each value carries the accumulated error that the language allows: Inf if the language states no bound, and
NaN once it allows any result.
"""

from collections.abc import Callable, Sequence
from itertools import product
from math import inf, nan, pi
from typing import Any

import numpy as np

from ...backends.ir.arrays import Array
from ...backends.ir.interpreter import Interpreter
from ...backends.ir.program import Precision
from ...backends.ir.program_evaluator import ProgramEvaluator
from ...backends.ir.tree import Expr
from ...backends.job import Language

_BOUNDED_DTYPE = np.dtype([("value", np.float64), ("error", np.float64)])
_EXACT_OPS = {
    *"< <= > >= == != negate not abs sign floor ceil round trunc min max clamp step isnan isinf to_int".split()
}
_EPS = 2.0**-23
# GLSL ES gives "the trigonometric functions" undefined precision, and lists the hyperbolic ones among them.
_TRIGONOMETRIC_OPS = "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh".split()
_MEDIUMP_RANGE = 2.0**14  # the minimum range that GLSL ES guarantees
_CONDITIONAL_OPS = {"select", "branch", "return_if"}

ErrorBound = Callable[..., Any]  # takes the ULP of the result, then the op's arguments


def _compute_log_bound(ulp: Array, x: Array) -> Array:
    return np.where((x >= 0.5) & (x <= 2), 2**-21, 3 * ulp)


def _compute_pow_bound(ulp: Array, a: Array, b: Array) -> Any:
    """Return the error bound that pow inherits from exp2(b * log2(a))."""
    exponent = abs(b * np.log2(a))
    exponent_error = abs(b) * _compute_log_bound(abs(np.log2(a)) * _EPS, a) + exponent * _EPS
    return ulp * (3 + 2 * exponent + (np.exp2(np.minimum(exponent_error, 1000)) - 1) / _EPS)


def _compute_asin_acos_bound(ulp: Array, x: Array) -> Any:
    """Return the larger of a fixed absolute error and the bound inherited from atan2 with sqrt(1 - x * x)."""
    return np.maximum(6.81e-5, 4096 * ulp + np.minimum(8 * _EPS / np.sqrt(1 - x * x), 1e-3))


# WGSL, "Accuracy of Concrete Floating Point Expressions", and GLSL ES 3.00, "Range and Precision", for f32.
# An unlisted built-in inherits the accuracy of a formula. Within its domain, any finite result is allowed.
_COMMON_BOUNDS: dict[str, ErrorBound] = {
    **dict.fromkeys(["+", "-", "*", "to_float"], lambda ulp, *args: ulp),
    "/": lambda ulp, a, b: 2.5 * ulp,
    "pow": _compute_pow_bound,
    "rsqrt": lambda ulp, x: 2 * ulp,
    "sqrt": lambda ulp, x: 7 * ulp,  # inherited from 1 / rsqrt
    **dict.fromkeys(["exp", "exp2"], lambda ulp, x: (3 + 2 * abs(x)) * ulp),
    **dict.fromkeys(["log", "log2"], _compute_log_bound),
}
_BOUNDS_BY_LANGUAGE: dict[Language, dict[str, ErrorBound]] = {
    "glsl": _COMMON_BOUNDS,
    "wgsl": _COMMON_BOUNDS
    | dict.fromkeys(["sin", "cos"], lambda ulp, x: np.where(abs(x) <= pi, 2**-11, inf))
    | dict.fromkeys(["atan", "atan2"], lambda ulp, *args: 4096 * ulp)
    | dict.fromkeys(["asin", "acos"], _compute_asin_acos_bound)
    | dict.fromkeys(["sinh", "cosh"], lambda ulp, x: (4 + 2 * abs(x)) * _EPS * np.cosh(x))
    | {"tanh": lambda ulp, x: np.maximum(1e-5, (11 + 4 * abs(x)) * _EPS)},
}


def _build_domain_predicates(float_info: "np.finfo[Any]") -> dict[str, Callable[..., Any]]:
    """Return, by op, a predicate for the arguments on which the op is defined and its specified formula is finite."""
    max_finite, min_normal = float(float_info.max), float(float_info.tiny)

    def is_valid_divisor(x: Array) -> Array:
        return np.asarray((abs(x) >= min_normal) & (abs(x) <= 1 / min_normal))

    def are_squares_in_range(*components: Array) -> Array:
        """Test that the sum of squares is finite and at least one square is normal, since each may be flushed."""
        squares = np.array(np.broadcast_arrays(*components)) ** 2
        return np.asarray((squares.max(axis=0) >= min_normal) & (squares.sum(axis=0) <= max_finite))

    return {
        "/": lambda a, b: is_valid_divisor(b),
        "fmod": lambda a, b: is_valid_divisor(b) & (np.maximum(abs(a / b), abs(a)) <= max_finite / 2),
        "pow": lambda a, b: (a >= min_normal) & (abs(b * np.log2(a)) < np.log2(max_finite) - 1),
        "atan2": lambda y, x: is_valid_divisor(x) & (abs(y) >= min_normal),
        "clamp": lambda x, low, high: low <= high,
        "smoothstep": lambda low, high, x: (
            (low < high)
            & is_valid_divisor(high - low)
            & (abs((x - low) / (high - low)) <= max_finite)
            & (abs(x - low) <= max_finite)
        ),
        "mix": lambda a, b, t: (abs(a) + abs(b)) * (1 + abs(t)) <= max_finite,
        "to_int": lambda x: abs(x) < 2**31,
        "through_half": lambda x: abs(x) <= 65504,
        "sqrt": lambda x: x >= min_normal,  # 1 / inverseSqrt(x) has an infinite intermediate at 0
        # Defined as atan2 of x and sqrt(1 - x * x), neither of which may be 0.
        **dict.fromkeys(["asin", "acos"], lambda x: (abs(x) >= min_normal) & (abs(x) < 1)),
        "tan": lambda x: (abs(x) <= pi) & (abs(np.cos(x)) > 2**-7),
        **dict.fromkeys(["sin", "cos"], lambda x: abs(x) <= pi),
        **dict.fromkeys(
            ["sinh", "cosh", "tanh"], lambda x: abs(x) < np.log(max_finite / 2) / (2 if float_info.bits == 16 else 1)
        ),
        # x + sqrt(x * x + 1) may cancel to zero, or overflow.
        "asinh": lambda x: (x * x <= max_finite) & (x * x * np.sign(-x) * float_info.eps < 2**-4),
        "acosh": lambda x: (x > 1) & (x * x <= max_finite),  # the formula contains sqrt(x * x - 1)
        **dict.fromkeys(["length3", "normalize3"], are_squares_in_range),
    }


class _ErrorBoundInterpreter(Interpreter):
    def __init__(self, language: Language, precision: Precision) -> None:
        is_half = precision != "f32"
        super().__init__(use_f16=is_half)
        self._ieee_interpreter = Interpreter(use_f16=is_half)
        self._float_info = np.finfo(np.float16 if is_half else np.float32)
        self._bounds = {} if is_half else _BOUNDS_BY_LANGUAGE[language]
        self._undefined_precision_ops = _TRIGONOMETRIC_OPS if language == "glsl" else []
        self._max_magnitude = _MEDIUMP_RANGE if precision == "mediump" else inf
        self._domain_predicates = _build_domain_predicates(self._float_info)

    def convert_input(self, array: Array) -> Array:
        if array.dtype == _BOUNDED_DTYPE:  # from an earlier pass
            return array
        value = super().convert_input(array).astype(np.float64)
        return self._attach_error(value, 0.0)

    def _attach_error(self, value: Array, error: Any) -> Array:
        result = np.empty(np.broadcast(value, error).shape, _BOUNDED_DTYPE)
        is_subnormal = (abs(value) < self._float_info.tiny) & (value != 0)
        result["value"] = value
        flush_error = np.where(is_subnormal, float(self._float_info.tiny), 0)
        result["error"] = np.where(abs(value) < self._max_magnitude, error + flush_error, nan)
        return result

    def is_any_true(self, condition: Array) -> bool:
        return bool(condition["value"].any())

    def apply(self, node: Expr, args: Sequence[Array]) -> Array:
        values, errors = [arg["value"] for arg in args], [arg["error"] for arg in args]
        typed_values = [value.astype(self._types[arg.type]) for value, arg in zip(values, node.args, strict=True)]
        result = self._ieee_interpreter.apply(node, typed_values).astype(np.float64)
        is_unconstrained = np.isnan(sum(errors))
        if node.op in _CONDITIONAL_OPS:
            error = np.where(errors[0] > 0, inf, np.where(values[0], errors[1], errors[2]))
        elif node.op in ("to_word", "from_word"):
            error = errors[0]
        elif node.args[0].type != "float" or node.op == "bits":
            error = np.where(sum(errors) > 0, inf, 0.0)
        else:
            error = self._propagate_errors(node.op, values, errors) + self._compute_op_error(node.op, result, values)
            if node.op in self._domain_predicates:
                is_unconstrained |= ~self._domain_predicates[node.op](*values)
        return self._attach_error(result, np.where(is_unconstrained, nan, error))

    def _compute_op_error(self, op: str, result: Array, values: Sequence[Array]) -> Any:
        if op in _EXACT_OPS:
            return 0.0
        if op in self._undefined_precision_ops:
            return nan
        ulp = np.maximum(abs(result) * float(self._float_info.eps), float(self._float_info.tiny))
        error = self._bounds[op](ulp, *values) if op in self._bounds else inf
        # The allowed error may overflow the result. So may a reassociated product, as in (a * log2(b)) * ln 2.
        return np.where(abs(result) * (2 if op == "*" else 1 + 2**-9) > self._float_info.max, nan, error)

    def _propagate_errors(self, op: str, values: Sequence[Array], errors: Sequence[Array]) -> Any:
        """Return the maximum deviation of the result that the argument `errors` can cause.

        Return NaN where an argument may leave the domain of `op` or cross a pole.
        """
        center = np.asarray(self._ieee_interpreter.call_builtin(op, *values), np.float64)
        bounded_errors = [np.where(np.isinf(error), 0, error) for error in errors]
        max_deviation: Any = 0.0
        for signs in product((-1, 1), repeat=len(values)):
            corner = self._ieee_interpreter.call_builtin(
                op, *(value + sign * error for value, sign, error in zip(values, signs, bounded_errors, strict=True))
            )
            max_deviation = np.maximum(max_deviation, np.where(np.isfinite(corner), abs(corner - center), nan))
        if op == "/":
            max_deviation = np.where(errors[1] >= abs(values[1]), nan, max_deviation)
        may_leave_domain = op in ("log", "log2", "sqrt", "rsqrt", "pow", "asin", "acos", "acosh", "atanh")
        return np.where(np.isinf(sum(errors)), nan if may_leave_domain else inf, max_deviation)


def find_spec_violations(replay: ProgramEvaluator, precision: Precision, actual: Array, language: Language) -> Array:
    """Return a mask of the `actual` values that the specification of `language` forbids.

    `replay` must compute the same outputs, all of which are correct on the host and mismatched on the device.
    """
    result = replay.run(_ErrorBoundInterpreter(language, precision))
    with np.errstate(all="ignore"):
        float_info = np.finfo(actual.dtype)
        # A compiler may reassociate and fuse, so the bound of the kernel as written is doubled.
        tolerance = 2 * result["error"] + abs(result["value"]) * float(float_info.eps) + float(float_info.tiny)
        exceeds_tolerance = ~np.isfinite(actual) | (abs(actual.astype(np.float64) - result["value"]) > tolerance)
        return np.asarray(exceeds_tolerance & ~np.isnan(tolerance))
