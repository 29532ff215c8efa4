"""Finds the operations in a user's code that can generate or suppress a NaN or an Inf."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..frontend.syntax import Node
from ..semantics.result_types import COMPARISONS
from ..types import Numeric, materialize_type
from .instrumenter import ShaderInstrumenter

_ARITHMETIC_OPERATORS = ("+", "-", "*", "/", "%")
_COMPONENTWISE_BUILTINS = """sign min max clamp saturate sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh
atanh pow exp exp2 log log2 sqrt inversesqrt inverseSqrt floor trunc round roundEven ceil fract mod mix step smoothstep
fma ldexp degrees quantizeToF16""".split()
_VECTOR_BUILTINS = "dot length distance normalize cross reflect refract determinant inverse outerProduct".split()
_VECTOR_SELECTION_BUILTINS = ("faceforward", "faceForward")  # also not componentwise
_VECTOR_COMPARISONS = "lessThan lessThanEqual greaterThan greaterThanEqual equal notEqual".split()
# Matches whole words only, because isInFrustum and hasInfluence are not Inf tests.
_NAN_TEST_NAME_PATTERN = re.compile(
    r"(?i:is|has|any|not)_?((?i:nan|(in)?finite|infinity)|[Ii]nf|INF)[sfh]?(?!(?!vec)[a-z])"
)
# WGSL forbids non-finite constants, so shaders pass them in uniforms with these names.
NON_FINITE_NAME_PATTERN = re.compile("nan|inf|infinity", re.IGNORECASE)
_INF_TEST_THRESHOLD = 65504  # a comparison with a constant this large is a test for Inf

# How an operation treats a NaN operand:
#   kept:        the NaN propagates to the result
#   dropped:     a builtin may return a non-NaN result
#   decides:     the NaN determines the result of a comparison or a cast
#   tested:      the operation is a deliberate test for NaN or Inf
#   passed-over: a select may choose the other operand
NanPropagation = Literal["kept", "dropped", "decides", "tested", "passed-over"]


@dataclass(frozen=True)
class Signature:
    kind: Literal["operator", "call", "store", "constant"]  # a store narrows a value to mediump
    name: str  # the operator, the built-in, the type or the constant
    operands: tuple[Numeric, ...]
    result: Numeric
    nan_propagation: NanPropagation
    is_componentwise: bool
    is_relaxed_precision: bool  # mediump

    def format_expression(self, operands: list[str]) -> str:
        if self.kind == "operator":
            return f" {self.name} ".join(operands)
        return f"{self.name}({', '.join(operands)})" if self.kind == "call" else operands[0]


@dataclass(frozen=True)
class Operation:
    node: Node
    operands: list[Node]
    signature: Signature


def iter_operations(instrumenter: ShaderInstrumenter) -> Iterator[Operation]:
    """Yield the operations of the user's functions in post-order."""
    for body in instrumenter.bodies:
        for node in body.walk():
            if isinstance(node.type, Numeric) and node.type.is_float and _is_non_finite_constant(instrumenter, node):
                yield Operation(
                    node, [node], Signature("constant", node.text, (node.type,), node.type, "kept", True, False)
                )
            elif not node.is_constant and (operation := _match_operation(instrumenter, node)):
                yield operation


def has_side_effects(node: Node) -> bool:
    """Return whether evaluating `node` twice, or speculatively, could change the shader's behaviour."""
    return any(
        descendant.kind in ("assign", "step") or (descendant.symbol and descendant.symbol.kind == "function")
        for descendant in node.walk()
    )


def _match_operation(instrumenter: ShaderInstrumenter, node: Node) -> Operation | None:
    operands = node.children[1:] if node.kind == "call" else node.children
    types = [operand.type for operand in operands if isinstance(operand.type, Numeric)]
    result = materialize_type(node.type)
    if not isinstance(result, Numeric) or len(types) < len(operands) or not any(type.is_float for type in types):
        return None
    if _is_narrowing_store(instrumenter, node):
        return Operation(node, operands[-1:], Signature("store", "", (result,), result, "kept", True, True))
    name, nan_propagation = _classify_operation(instrumenter, node, types, result)
    if not name:
        return None
    scalar = next((type.scalar for type in (*types, result) if type.scalar in ("f16", "f32")), "f32")
    operand_types = [type if type.scalar == "bool" else type.with_scalar(scalar) for type in types]
    if name == "ldexp":
        operand_types[-1] = types[-1].with_scalar("i32")
    is_componentwise = name not in (*_VECTOR_BUILTINS, *_VECTOR_SELECTION_BUILTINS) and all(
        len(type.shape) < 2 for type in types
    )
    is_componentwise &= all(type.shape in ((), result.shape) for type in types)
    is_relaxed = instrumenter.has_relaxed_operands(node)
    signature = Signature(
        "call" if node.kind == "call" else "operator",
        name,
        tuple(operand_types),
        result,
        nan_propagation,
        is_componentwise,
        is_relaxed,
    )
    return Operation(node, operands, signature)


def _is_non_finite_constant(instrumenter: ShaderInstrumenter, node: Node) -> bool:
    """Return whether `node` is a NaN or Inf constant, in a position where a function call is also valid.

    Such a constant is a uniform that matches `NON_FINITE_NAME_PATTERN`, or in GLSL a division such as `0. / 0.`.
    """
    if node.kind == "binary" and node.is_constant:
        divisor, statement = node.children[1].value, node
        while statement.parent and statement.parent.kind != "block":
            statement = statement.parent
        is_division_by_zero = node.operator == "/" and divisor is not None and not np.any(divisor)
        return is_division_by_zero and instrumenter.language == "glsl" and statement.first.text != "const"
    root = node.children[0] if node.kind == "field" else node
    if root.kind != "name" or not root.symbol or not NON_FINITE_NAME_PATTERN.fullmatch(node.last.text):
        return False
    return "uniform" in root.symbol.qualifiers and not (node.parent and node.parent.first.text == "&")


def _is_narrowing_store(instrumenter: ShaderInstrumenter, node: Node) -> bool:
    if node.kind == "initializer" and node.parent:
        is_relaxed = instrumenter.language == "glsl" and instrumenter.is_declared_relaxed(node.parent.symbol)
    else:
        is_relaxed = (
            node.kind == "assign" and node.operator == "=" and bool(instrumenter.is_relaxed_precision(node.children[0]))
        )
    return (
        is_relaxed
        and instrumenter.is_relaxed_precision(node.children[-1]) is False
        and len(getattr(node.type, "shape", ())) < 2
    )


def _classify_operation(
    instrumenter: ShaderInstrumenter, node: Node, types: list[Numeric], result: Numeric
) -> tuple[str, NanPropagation]:
    """Return the operation name and NaN propagation of `node`. The name is empty if `node` is not an operation."""
    if node.kind == "assign" and node.operator[:-1] in _ARITHMETIC_OPERATORS and not has_side_effects(node.children[0]):
        return node.operator[:-1], "kept"
    if node.kind == "binary" and node.operator in _ARITHMETIC_OPERATORS:
        return node.operator, "kept"
    if node.kind == "binary" and node.operator in COMPARISONS:
        return node.operator, "tested" if _is_nan_test(node) else "decides"
    if node.kind != "call" or (node.children[0].symbol and node.children[0].symbol.kind == "function"):
        return "", "kept"
    name = node.children[0].first.text
    if isinstance(node.children[0].type, Numeric):  # a cast
        is_cast = len(types) == 1 and types[0].shape == result.shape and result.scalar not in ("f32", types[0].scalar)
        return instrumenter.format_type(result) if is_cast else "", "kept" if result.is_float else "decides"
    if name == "select" or (name == "mix" and types[-1].scalar == "bool"):
        return name, "passed-over"
    if name == "isnan":
        return name, "tested"
    if name in _VECTOR_COMPARISONS:
        return name, "tested" if _is_nan_test(node) else "decides"
    if name.startswith("pack") and "orm" in name:
        return name, "decides"
    if name in _COMPONENTWISE_BUILTINS or name in _VECTOR_SELECTION_BUILTINS:
        return name, "dropped"
    return name if name in _VECTOR_BUILTINS else "", "kept"


def _is_nan_test(comparison: Node) -> bool:
    """Return whether `comparison` is a deliberate test for NaN or Inf.

    Examples are `a != a`, `a < 0.0 || a > 0.0 || a == 0.0`, and any comparison in a function named like `is_nan`.
    """
    operands = comparison.children[-2:]
    if operands[0].text == operands[1].text:
        return True
    if any(operand.value is not None and (abs(operand.value) >= _INF_TEST_THRESHOLD).all() for operand in operands):
        return True
    condition = function = comparison
    while condition.parent and condition.parent.kind in ("binary", "group", "unary"):
        condition = condition.parent
    while function.parent:
        function = function.parent
    other_comparisons = (
        node
        for node in condition.walk()
        if node.kind == "binary" and node.operator in COMPARISONS and node is not comparison
    )
    texts = {operand.text for operand in operands}
    return bool(_NAN_TEST_NAME_PATTERN.search(function.name.text)) or any(
        {child.text for child in other.children} == texts for other in other_comparisons
    )
