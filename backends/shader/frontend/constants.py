"""Evaluates constant expressions: #if conditions, array sizes, and float constants that WGSL may forbid."""

import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ...job import Language
from ..types import Numeric, Type
from .syntax import Node
from .tokens import ShaderError, Token

NUMPY_SCALARS: dict[str, Any] = {
    "bool": np.bool_,
    "abstract-int": np.int64,
    "i32": np.int32,
    "u32": np.uint32,
    "abstract-float": np.float64,
    "f16": np.float16,
    "f32": np.float32,
}
_INTEGER_PATTERN = re.compile(r"(0[xX][\da-fA-F]{1,16}|\d{1,19})([iuU]?)")
_FLOAT_PATTERN = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|0[xX][\da-fA-F.]+?(?:[pP][-+]?\d{1,3})?)([fFh]?)")
_SUFFIXES = {"i": "i32", "u": "u32", "f": "f32", "h": "f16"}


def _divide_constants(a: Any, b: Any) -> Any:
    return a / b if np.result_type(a, b).kind == "f" else (a - np.fmod(a, b)) // b


_BINARY_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide_constants,
    "%": np.fmod,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "&&": np.logical_and,
    "||": np.logical_or,
}
_UNARY_OPERATORS: dict[str, Callable[[Any], Any]] = {
    "+": operator.pos,
    "-": operator.neg,
    "!": np.logical_not,
    "~": np.invert,
}
_BUILTINS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in "abs ceil floor trunc sqrt exp exp2 log log2 pow sinh cosh ldexp".split()},
    "min": np.minimum,
    "max": np.maximum,
    "clamp": np.clip,
    "select": lambda if_false, if_true, condition: np.where(condition, if_true, if_false),
    "unpack2x16float": lambda bits: np.array([bits], np.uint32).view(np.float16),
}


def parse_literal(token: Token, language: Language) -> tuple[Numeric, Any]:
    """Return the type of the literal `token`, and its value before rounding to that type."""
    if token.kind != "number":
        return Numeric("bool"), np.bool_(token.text == "true")
    is_wgsl = language == "wgsl"
    if match := _INTEGER_PATTERN.fullmatch(token.text):
        is_octal = re.fullmatch("0[0-7]+", match[1])
        integer = int(match[1], 16) if "x" in match[1].lower() else int(match[1], 8 if is_octal else 10)
        scalar = _SUFFIXES.get(match[2].lower(), "abstract-int" if is_wgsl else "i32")
        return Numeric(scalar), np.uint64(integer).astype(np.int64)
    if match := _FLOAT_PATTERN.fullmatch(token.text):
        scalar = _SUFFIXES.get(match[2].lower(), "abstract-float" if is_wgsl else "f32")
        try:
            return Numeric(scalar), np.float64(float.fromhex(match[1]) if "x" in match[1].lower() else match[1])
        except ValueError:
            pass
    raise ShaderError(token.format_diagnostic(f"error: `{token.text[:40]}` is not a number"))


@np.errstate(all="ignore")
def evaluate_constant(node: Node) -> Any:
    """Return the value of the constant scalar or vector `node`, or None if the expression is unsupported.

    The children of `node` must already have their values.
    """
    type = node.type
    operands = node.children[1:] if node.kind == "call" else node.children
    values = [operand.value for operand in operands]
    if not isinstance(type, Numeric) or len(type.shape) > 1 or any(value is None for value in values):
        return None
    try:
        value = _evaluate_call(node, type, operands) if node.kind == "call" else _evaluate_operation(node, values)
    except (TypeError, ValueError, IndexError, OverflowError):  # invalid operands, which the compiler reports
        return None
    return convert_constant(value, type)


@np.errstate(all="ignore")
def convert_constant(value: Any, type: Type | None) -> Any:
    if value is None or not isinstance(type, Numeric) or np.shape(value) not in ((), type.shape):
        return None
    return np.broadcast_to(np.asarray(value).astype(NUMPY_SCALARS[type.scalar]), type.shape)[()]


def _evaluate_operation(node: Node, values: list[Any]) -> Any:
    match node.kind:
        case "group":
            return values[0]
        case "unary" if node.operator in _UNARY_OPERATORS:
            return _UNARY_OPERATORS[node.operator](values[0])
        case "binary" if node.operator in _BINARY_OPERATORS:
            return _BINARY_OPERATORS[node.operator](*values)
        case "ternary":
            return values[1] if values[0] else values[2]
        case "index":
            return values[0][values[1]]
        case "field":
            return values[0][["xyzwrgbastpq".index(letter) % 4 for letter in node.name.text]].squeeze()
    return None


def _evaluate_call(node: Node, type: Numeric, operands: list[Node]) -> Any:
    callee, values = node.children[0], [operand.value for operand in operands]
    if callee.first.text == "bitcast":
        operand_type = operands[0].type
        scalar = operand_type.scalar if isinstance(operand_type, Numeric) else "u32"
        source_dtype = {"abstract-int": np.uint32, "abstract-float": np.float32}.get(scalar, NUMPY_SCALARS[scalar])
        return np.atleast_1d(values[0]).astype(source_dtype).view(NUMPY_SCALARS[type.scalar]).squeeze()
    if callee.type:  # a constructor
        return np.hstack(values).squeeze() if values else 0
    return _BUILTINS[callee.first.text](*values) if callee.first.text in _BUILTINS else None


@np.errstate(all="ignore")
def evaluate_condition(root: Node) -> bool:
    for node in root.walk():
        if node.kind == "literal":
            value = parse_literal(node.first, "glsl")[1]
        else:
            value = _evaluate_operation(node, [child.value for child in node.children])
        node.value = np.asarray(value).astype(np.int64)[()]
    return bool(root.value)
