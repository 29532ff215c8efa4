"""Causes in algebraic rewrites that are valid only for finite numbers."""

from ....backends.ir import builtins as gpu
from ....backends.ir.tree import Expr, constant
from .cause import (
    SPEC_NAN_OPTIONAL,
    SPEC_ROUNDING,
    WORKAROUND_TEST_BITS,
    create_builtin_model,
    create_rewrite_model,
    define_cause,
    is_float_op,
)


def _is_zero(node: Expr) -> bool:
    return node.op == "constant" and node.value == 0


def _fold_multiply_by_zero(node: Expr) -> Expr | None:
    return constant(0.0) if is_float_op(node, "*") and any(map(_is_zero, node.args)) else None


define_cause(
    "folded-times-zero",
    "a * 0 is folded to 0",
    "The compiler drops the multiplication, and a NaN or Inf with it.",
    specs=SPEC_NAN_OPTIONAL,
    workaround=WORKAROUND_TEST_BITS,
    models=[create_rewrite_model(_fold_multiply_by_zero, "*")],
)


def _fold_self_subtraction(node: Expr) -> Expr | None:
    return constant(0.0) if is_float_op(node, "-") and node.args[0] is node.args[1] else None


define_cause(
    "folded-self-subtraction",
    "a - a is folded to 0",
    "The compiler drops the subtraction, so it neither propagates nor generates a NaN.",
    specs=SPEC_NAN_OPTIONAL,
    workaround="Construct NaN from bits held in a variable, and test for it on the bits.",
    models=[create_rewrite_model(_fold_self_subtraction, "-")],
)


def _fold_self_division(node: Expr) -> Expr | None:
    return constant(1.0) if node.op == "/" and node.args[0] is node.args[1] else None


define_cause(
    "folded-self-division",
    "a / a is folded to 1",
    "The compiler drops the division, so 0 / 0 neither propagates nor generates a NaN.",
    specs=SPEC_NAN_OPTIONAL,
    workaround="Construct NaN from bits held in a variable, and test for it on the bits.",
    models=[create_rewrite_model(_fold_self_division, "/")],
)


def _rewrite_mask_as_select(node: Expr) -> Expr | None:
    mask = node.args[-1] if node.op in ("*", "mix") else None
    if mask is None or mask.op != "to_float" or mask.args[0].type != "bool":
        return None
    if node.op == "*":
        return gpu.select(mask.args[0], node.args[0], 0.0)
    return gpu.select(mask.args[0], node.args[1], node.args[0])


define_cause(
    "mask-becomes-select",
    "a multiply by a mask becomes a select",
    "The compiler turns `a * float(test)` into a select, so 0 × Inf gives 0.",
    specs=SPEC_NAN_OPTIONAL,
    workaround="Write an explicit select.",
    models=[create_rewrite_model(_rewrite_mask_as_select, "* mix")],
)


def _rewrite_as_fma(node: Expr) -> Expr | None:
    if not is_float_op(node, "+", "-"):
        return None
    left, right = node.args
    if right.op == "*":
        return Expr("fma", "float", (-right.args[0] if node.op == "-" else right.args[0], right.args[1], left))
    return Expr("fma", "float", (*left.args, -right if node.op == "-" else right)) if left.op == "*" else None


define_cause(
    "fused-multiply-add",
    "a * b + c is fused",
    "The product is neither rounded nor allowed to overflow, which is visible when the sum cancels.",
    specs=SPEC_ROUNDING,
    workaround="Do not rely on an exact cancellation. The portable kernel does not.",
    models=[create_rewrite_model(_rewrite_as_fma, "*")],
)
define_cause(
    "division-by-reciprocal",
    "a / b is a * (1 / b)",
    "The quotient is rounded twice, and above 2^126 the reciprocal is subnormal and may be flushed.",
    specs=("Allowed: 2.5 ULP, and only for |b| in [2^-126, 2^126].",) * 2,
    workaround="Scale both operands down where the divisor is huge, as the portable `divide` does.",
    models=[
        create_builtin_model({"/": lambda op, a, b: op("*", a, op("reciprocal", b))}, "fmod smoothstep atanh atan2")
    ],
)
