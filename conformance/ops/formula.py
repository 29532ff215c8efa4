"""A numpy formula as a reference function. The formula is parsed and interpreted, never executed as Python."""

import ast
import re
from collections.abc import Sequence
from functools import cached_property
from math import e, inf, nan, pi

import numpy as np

from ...backends.errors import InputError, create_unknown_name_error
from ...backends.ir.arrays import Array, cast_to_dtype
from ...reports.formatting import format_count
from .formula_span import compute_span
from .formula_thresholds import find_thresholds
from .formula_tree import FUNCTIONS, OPERANDS, Call, Node, evaluate_node, resolve_operand_names, walk_nodes
from .op import EXACT, Tolerance

MAX_LENGTH = 2000
MAX_DEPTH = 100

_CONSTANTS = {"nan": nan, "inf": inf, "pi": pi, "e": e}
_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "pow",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
    ast.Invert: "invert",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
}
_HINTS: dict[type, str] = {
    ast.BoolOp: "write (x) & (y) or (x) | (y)",
    ast.IfExp: "write where(condition, x, y)",
    ast.Compare: "write (x < y) & (y < z)",
    ast.Call: "give the arguments by position",
}
_REDUCTIONS = {"max": "maximum or fmax", "min": "minimum or fmin"}


class Formula:
    """A parsed formula.

    Its operands are `operands`, if given. Otherwise they are a, b and c up to the last one used or, if the formula uses
    other names, those names in order of appearance.
    """

    def __init__(self, text: str, operands: Sequence[str] = ()) -> None:
        if len(text) > MAX_LENGTH:
            raise InputError(f"the formula has {len(text):,} characters, and the limit is {MAX_LENGTH:,}")
        try:
            tree = ast.parse(" ".join(line.partition("#")[0] for line in text.splitlines()).strip(), mode="eval")
        except (SyntaxError, ValueError) as error:
            raise InputError(f"the formula is not one expression: {error.args[0]}") from None
        except (RecursionError, MemoryError):
            raise _create_depth_error() from None
        named_root = _parse_node(tree.body, 0)
        used_names = list(dict.fromkeys(node for node in walk_nodes(named_root) if isinstance(node, str)))
        self.has_positional_operands = set(used_names) <= set(OPERANDS)
        if operands:
            self.operands = tuple(operands)
        elif self.has_positional_operands:
            self.operands = OPERANDS[: OPERANDS.index(max(used_names, default="a")) + 1]
        else:
            self.operands = tuple(used_names)
        self._root = resolve_operand_names(named_root, self.operands)
        nodes = list(walk_nodes(self._root))
        try:
            self.is_bool = self(*[np.ones(1)] * len(self.operands)).dtype == bool
        except TypeError:
            raise InputError(
                "the formula mixes numbers and booleans. & | and ~ take comparisons, each in "
                "parentheses, as in (a > 0) & (b > 0); to use one as a number, write where(a > 0, 1, 0)"
            ) from None
        functions = [node.function for node in nodes if isinstance(node, Call)]
        self.ops = tuple(dict.fromkeys(function.op for function in functions if function.op))
        self._is_exact = all(function.tolerance is EXACT for function in functions)
        constants = [sign * node for node in nodes if isinstance(node, float) for sign in (1, -1)]
        self.edges = tuple(dict.fromkeys([*constants, *(edge for function in functions for edge in function.edges)]))

    def __call__(self, *operands: Array) -> Array:
        with np.errstate(all="ignore"):
            return evaluate_node(self._root, operands)

    @property
    def tolerance(self) -> Tolerance:
        """The tolerance of each function in the formula, propagated to the result."""
        if self._is_exact:
            return EXACT
        return Tolerance(span=lambda *operands: compute_span(self._root, operands))

    @cached_property
    def thresholds(self) -> list[Array]:
        """For each operand, its values in the inputs that lie on either side of a discontinuity of the formula."""
        return find_thresholds(self._root, len(self.operands))


def _create_depth_error() -> InputError:
    return InputError(f"the formula nests deeper than the limit of {MAX_DEPTH}")


def _parse_node(node: ast.expr, depth: int) -> Node:
    if depth > MAX_DEPTH:
        raise _create_depth_error()
    match node:
        case ast.Constant(int(number) | float(number)):
            return _round_constant(min(number, 1e300))
        case ast.Name(name) | ast.Attribute(ast.Name("np" | "numpy"), name) if name in _CONSTANTS:
            return _round_constant(_CONSTANTS[name])
        case ast.Name() | ast.Attribute() if re.fullmatch(r"[\w.]+", ast.unparse(node)):
            return ast.unparse(node)
        case ast.UnaryOp(operator, operand) if type(operator) in _OPERATORS:
            return _parse_call(_OPERATORS[type(operator)], [operand], depth)
        case ast.BinOp(left, binary, right) if type(binary) in _OPERATORS:
            return _parse_call(_OPERATORS[type(binary)], [left, right], depth)
        case ast.Compare(left, [comparison], [right]) if type(comparison) in _OPERATORS:
            return _parse_call(_OPERATORS[type(comparison)], [left, right], depth)
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("np" | "numpy"), name), args, []):
            return _parse_call(name, args, depth)
    is_method = isinstance(node, ast.Call) and not node.keywords
    hint = "" if is_method else _HINTS.get(type(node), "")
    raise InputError(
        f"the formula cannot hold this {type(node).__name__}, at column {node.col_offset + 1}: "
        + (hint or "use only names, numbers, operators and numpy's elementwise functions")
    )


def _round_constant(number: float) -> float:
    """Round `number` to f32, as the shader does, and as numpy does for a Python number combined with f32 arrays."""
    return float(cast_to_dtype(float(number), "f32"))


def _parse_call(name: str, args: Sequence[ast.expr], depth: int) -> Call:
    if name in _REDUCTIONS:
        raise InputError(f"numpy's {name} is a reduction: write {_REDUCTIONS[name]}, which ignores NaN")
    if name not in FUNCTIONS:
        raise create_unknown_name_error("function in the formula", name, FUNCTIONS)
    function = FUNCTIONS[name]
    if len(args) != function.arity:
        raise InputError(f"in the formula, {name} takes {format_count(function.arity, 'argument')}, not {len(args)}")
    return Call(function, tuple(_parse_node(arg, depth + 1) for arg in args))
