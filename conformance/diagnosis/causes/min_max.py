"""Causes in min, max, and the built-ins that are implemented with them or with comparisons."""

from collections.abc import Callable
from math import nan
from typing import Any

import numpy as np

from ....backends.ir.arrays import Array, as_bits
from ....backends.ir.model import BuiltinFunction, DeviceModel
from ....backends.ir.tree import Expr
from .cause import (
    SPEC_NAN_OPTIONAL,
    WORKAROUND_RESTORE_NAN,
    create_builtin_model,
    create_rewrite_model,
    define_cause,
    is_float_op,
    is_same_value,
)


def _create_min_max_model(select_on_nan: Callable[[Array, Array], Array], **model_options: Any) -> DeviceModel:
    """Return a model whose min and max return `select_on_nan(a, b)` if either operand is NaN."""
    formulas: dict[str, BuiltinFunction] = {
        "min": lambda op, a, b: np.where(np.isnan(a) | np.isnan(b), select_on_nan(a, b), np.minimum(a, b)),
        "max": lambda op, a, b: np.where(np.isnan(a) | np.isnan(b), select_on_nan(a, b), np.maximum(a, b)),
    }
    return create_builtin_model(formulas, "clamp smoothstep", **model_options)


def _select_non_nan(a: Array, b: Array) -> Array:
    return np.where(np.isnan(a), b, a)


def _is_signaling_nan(a: Array) -> Array:
    is_signaling: Array = np.isnan(a) & (as_bits(a) >> np.finfo(a.dtype).nmant - 1 & 1 == 0)
    return is_signaling


def _clamp_nan_to_low(op: BuiltinFunction, x: Array, low: Array, high: Array) -> Array:
    return np.where(np.isnan(x), low, op("min", op("max", x, low), high))


define_cause(
    "min-max-drop-nan",
    "min, max and clamp return the operand that is not NaN",
    "They behave as numpy's fmin and fmax, so relu, clipping, max-pooling and reductions suppress a NaN.",
    specs=SPEC_NAN_OPTIONAL,
    workaround=WORKAROUND_RESTORE_NAN,
    models=[
        _create_min_max_model(_select_non_nan),
        _create_min_max_model(
            lambda a, b: np.where(_is_signaling_nan(a) | _is_signaling_nan(b), nan, _select_non_nan(a, b)), is_rare=True
        ),
        create_builtin_model({"clamp": _clamp_nan_to_low}, is_rare=True),
        create_builtin_model({"clamp": lambda op, x, low, high: op("max", op("min", x, high), low)}, is_rare=True),
    ],
)
define_cause(
    "min-max-return-second",
    "min and max return their second operand if either is NaN",
    "A NaN propagates only as the second operand, as in x86's instructions, so the result depends on operand order.",
    specs=SPEC_NAN_OPTIONAL,
    workaround=WORKAROUND_RESTORE_NAN,
    models=[_create_min_max_model(lambda a, b: b)],
)
define_cause(
    "min-max-return-first",
    "min and max return their first operand if either is NaN",
    "A NaN propagates only as the first operand, so the result depends on operand order.",
    specs=SPEC_NAN_OPTIONAL,
    workaround=WORKAROUND_RESTORE_NAN,
    models=[_create_min_max_model(lambda a, b: a)],
)


def _rewrite_select_as_min_max(node: Expr) -> Expr | None:
    if node.op != "select" or not is_float_op(node.args[0], "<", "<=", ">", ">="):
        return None
    condition, *branches = node.args
    for ordered_branches, is_max in ((branches, condition.op[0] == ">"), (branches[::-1], condition.op[0] == "<")):
        if all(map(is_same_value, condition.args, ordered_branches)):
            return Expr("fmax" if is_max else "fmin", "float", condition.args)
    return None


define_cause(
    "ternary-becomes-min-max",
    "a > b ? a : b becomes max(a, b)",
    "The compiler turns a compare-and-select into min or max, which drop a NaN on either side.",
    specs=SPEC_NAN_OPTIONAL,
    workaround=WORKAROUND_RESTORE_NAN,
    models=[create_rewrite_model(_rewrite_select_as_min_max, "select")],
)


def _create_sign_model(compute_nan_result: Callable[[Array], Any]) -> DeviceModel:
    return create_builtin_model(
        {"sign": lambda op, a: np.where(np.isnan(a), compute_nan_result(a), np.sign(a))}, "asinh"
    )


define_cause(
    "sign-of-nan",
    "sign(NaN) is a number",
    "`sign` is built from comparisons or from the sign bit.",
    specs=SPEC_NAN_OPTIONAL,
    workaround=WORKAROUND_RESTORE_NAN,
    models=[
        _create_sign_model(lambda a: 0),
        _create_sign_model(lambda a: np.copysign(1, a)),
        _create_sign_model(lambda a: 1),
        _create_sign_model(lambda a: -1),
    ],
)
define_cause(
    "step-compares",
    "step of a NaN is 0 or 1",
    "`step` is one comparison.",
    specs=SPEC_NAN_OPTIONAL,
    workaround=WORKAROUND_RESTORE_NAN,
    models=[
        create_builtin_model({"step": lambda op, edge, x: x >= edge}),
        create_builtin_model({"step": lambda op, edge, x: ~(x < edge)}),
    ],
)
