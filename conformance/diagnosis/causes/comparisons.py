"""Causes of wrong comparison results for NaN operands."""

from ....backends.ir.model import BuiltinFunction
from ....backends.ir.tree import Expr, constant
from .cause import (
    SPEC_NAN_OPTIONAL,
    WORKAROUND_TEST_BITS,
    create_builtin_model,
    create_rewrite_model,
    define_cause,
    is_float_op,
    is_same_value,
)

_ORDERED_NOT_EQUAL: dict[str, BuiltinFunction] = {"!=": lambda op, a, b: (a < b) | (a > b)}
define_cause(
    "ordered-not-equal",
    "!= is an ordered comparison here",
    "`a != b` is false when either operand is NaN, so `a != a` never detects NaN.",
    specs=SPEC_NAN_OPTIONAL,
    workaround="Write `!(a == b)`, or better, test for NaN on the bits as the portable kernels do.",
    models=[
        create_builtin_model(_ORDERED_NOT_EQUAL | {"to_bool": lambda op, a: op("!=", a, 0)}, language="wgsl"),
        create_builtin_model(_ORDERED_NOT_EQUAL, is_rare=True),
    ],
)

_INVERSE_COMPARISONS = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}


def _negate_condition(node: Expr) -> Expr:
    if is_float_op(node, *_INVERSE_COMPARISONS):
        return Expr(_INVERSE_COMPARISONS[node.op], "bool", node.args)
    if node.op in ("&", "|"):
        return Expr("&" if node.op == "|" else "|", "bool", [_negate_condition(arg) for arg in node.args])
    return Expr("not", "bool", (node,), value="kept")


def _fold_negated_comparison(node: Expr) -> Expr | None:
    if node.op in ("select", "return_if") and node.type == "bool" and node.args[1].value is False:
        return _negate_condition(node.args[0]) & node.args[2]
    return _negate_condition(node.args[0]) if node.op == "not" and not node.value else None


define_cause(
    "negated-comparison",
    "!(a < b) becomes a >= b",
    "The compiler moves a negation into the comparison, which changes the result for NaN.",
    specs=SPEC_NAN_OPTIONAL,
    workaround=WORKAROUND_TEST_BITS,
    models=[create_rewrite_model(_fold_negated_comparison, "< <= > >=")],
)


def _merge_into_not_equal(node: Expr) -> Expr | None:
    if node.op != "|" or {arg.op for arg in node.args} != {"<", ">"}:
        return None
    left, right = node.args
    return ~(left.args[0] == left.args[1]) if all(map(is_same_value, left.args, right.args)) else None


define_cause(
    "merged-comparisons",
    "a < b || a > b becomes a != b",
    "The compiler merges the two comparisons into one that is true for NaN.",
    specs=SPEC_NAN_OPTIONAL,
    workaround=WORKAROUND_TEST_BITS,
    models=[create_rewrite_model(_merge_into_not_equal, "< >")],
)


def _fold_self_comparison(node: Expr) -> Expr | None:
    if node.op == "isnan" or (is_float_op(node, "==", "!=") and node.args[0] is node.args[1]):
        return constant(node.op == "==")
    return None


define_cause(
    "folded-self-comparison",
    "a NaN test is folded to false",
    "The compiler assumes that every value equals itself, as under fast-math, so `a != a` and `isnan` are false.",
    specs=SPEC_NAN_OPTIONAL,
    workaround=WORKAROUND_TEST_BITS,
    models=[create_rewrite_model(_fold_self_comparison, "== != isnan")],
)
