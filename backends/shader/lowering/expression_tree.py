"""Lowers a user's loop-free functions to expression trees, so that the interpreter can evaluate them.

The device always runs the user's source text. Without swizzles, vector components are independent, so one scalar tree
represents every component.
"""

import operator
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from ...ir import builtins as gpu
from ...ir.tree import Expr, coerce_operands, constant
from ..frontend.syntax import Node
from ..semantics.module import Symbol
from ..semantics.reachability import compute_reachability
from ..semantics.resolver import Resolver
from ..types import Numeric

_MAX_NODES = 3000  # after inlining
_MAX_DEPTH = 120  # the interpreter is recursive
OPERATORS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "||": operator.or_,
    "&&": operator.and_,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%": gpu.fmod,
}
_BUILTIN_NAMES_BY_ARITY = {
    1: "sign floor ceil round trunc sqrt exp exp2 log log2 sin cos tan asin acos atan sinh cosh tanh "
    "asinh acosh atanh isnan isinf",
    2: "min max step pow atan2",
    3: "clamp mix smoothstep",
}
# Keyed by name and argument count. All arguments are floats.
BUILTINS: dict[tuple[str, int], Callable[..., Expr]] = {
    **{(name, count): getattr(gpu, name) for count, names in _BUILTIN_NAMES_BY_ARITY.items() for name in names.split()},
    ("abs", 1): operator.abs,
    ("atan", 2): gpu.atan2,
    ("inverseSqrt", 1): gpu.rsqrt,
    ("inversesqrt", 1): gpu.rsqrt,
    ("saturate", 1): lambda x: gpu.clamp(x, 0.0, 1.0),
}

Environment = dict[Symbol, Expr]


class _UnsupportedConstructError(Exception):
    pass


def lower_function(overloads: Sequence[Symbol], operands: Sequence[Expr], resolver: Resolver) -> Expr | None:
    """Return the float tree of `overloads`, or None if their trees differ or one uses an unsupported construct."""

    @cache
    def compute_depth(node: Expr) -> int:
        return 1 + max(map(compute_depth, node.args), default=0)

    if any(
        token.text in ("mediump", "lowp")
        for declaration in compute_reachability(resolver, overloads).declarations
        for token in declaration.tokens
    ):
        return None
    try:
        trees = [_as_float(_FunctionLowerer().inline_call(overload, operands)) for overload in overloads]
        return trees[0] if _are_structurally_equal(trees) and compute_depth(trees[0]) <= _MAX_DEPTH else None
    except (_UnsupportedConstructError, TypeError, RecursionError):  # `Expr` raises TypeError on mixed types
        return None


def _as_float(tree: Expr) -> Expr:
    return tree if tree.type == "float" else gpu.to_float(tree)


def _require_type(type: str, *trees: Expr) -> tuple[Expr, ...]:
    if any(tree.type != type for tree in trees):
        raise _UnsupportedConstructError
    return trees


def _are_structurally_equal(trees: Sequence[Expr]) -> bool:
    value_numbers: dict[object, int] = {}

    @cache
    def assign_value_number(node: Expr) -> int:
        return value_numbers.setdefault(
            (node.op, repr(node.value), *map(assign_value_number, node.args)), len(value_numbers)
        )

    return len(set(map(assign_value_number, trees))) == 1


def _is_supported_type(type: object) -> bool:
    return isinstance(type, Numeric) and len(type.shape) < 2 and type.scalar in ("f32", "bool")


def _is_vector(type: object) -> bool:
    return isinstance(type, Numeric) and bool(type.shape)


class _FunctionLowerer:
    """Lowers a function to a tree, inlining every call."""

    def __init__(self) -> None:
        self._node_budget = _MAX_NODES

    def inline_call(self, function: Symbol, arguments: Sequence[Expr]) -> Expr:
        body = function.node.find_child("block")
        if not body or len(arguments) != len(function.parameters):
            raise _UnsupportedConstructError
        environment: Environment = {}
        for parameter, argument in zip(function.parameters, arguments, strict=True):
            if not _is_supported_type(parameter.type) or {"out", "inout"} & set(parameter.qualifiers):
                raise _UnsupportedConstructError
            environment[parameter] = _as_float(argument) if parameter.type != Numeric("bool") else argument
        return self._lower_statements([body], environment)

    def _lower_statements(self, statements: Sequence[Node], environment: Environment) -> Expr:
        """Return the tree of the value that `statements` return. Every path must end in a return statement."""
        for i, node in enumerate(statements):
            children, rest = node.children, statements[i + 1 :]
            match node.kind:
                case "return" if children:
                    return self._lower_expression(children[0], environment)
                case "block":
                    return self._lower_statements([*children, *rest], environment)
                case "if" if children[1:]:
                    (condition,) = _require_type("bool", self._lower_expression(children[0], environment))
                    if_true = self._lower_statements(children[1:2], dict(environment))
                    return gpu.branch(condition, if_true, self._lower_statements([*children[2:], *rest], environment))
                case "declaration":
                    for declarator in node.find_children("declarator"):
                        initial_value = self._lower_expression(declarator.find_child("initializer"), environment)
                        self._bind(declarator.symbol, initial_value, environment)
                case "assign" if children[0].symbol in environment and node.operator[:-1] in ("", *OPERATORS):
                    tree = self._lower_expression(children[1], environment)
                    if node.operator != "=":
                        tree = OPERATORS[node.operator[:-1]](environment[children[0].symbol], tree)
                    self._bind(children[0].symbol, tree, environment)
                case _:
                    raise _UnsupportedConstructError
        raise _UnsupportedConstructError

    def _bind(self, symbol: Symbol, tree: Expr, environment: Environment) -> None:
        environment[symbol] = tree.set_label(symbol.name) if tree.args and not tree.label else tree

    def _lower_expression(self, node: Node | None, environment: Environment) -> Expr:
        self._node_budget -= 1
        if node is None or self._node_budget < 0:
            raise _UnsupportedConstructError
        if node.value is not None:
            return _lower_constant(node)
        if not _is_supported_type(node.type):
            if node.kind == "initializer" and node.children[0].value is not None:
                return _lower_constant(node.children[0])
            raise _UnsupportedConstructError
        if node.kind == "name" and node.symbol in environment:
            return environment[node.symbol]
        if node.kind == "call":
            return self._lower_call(node, [self._lower_expression(child, environment) for child in node.children[1:]])
        return _lower_operation(node, [self._lower_expression(child, environment) for child in node.children])

    def _lower_call(self, node: Node, arguments: list[Expr]) -> Expr:
        callee = node.children[0]
        name = callee.first.text
        if callee.symbol and callee.symbol.kind == "function":
            return self.inline_call(callee.symbol, arguments)
        if isinstance(callee.type, Numeric) and len(arguments) == 1 and callee.type.scalar != "bool":
            return _as_float(arguments[0])
        if name == "select" and len(arguments) == 3:
            return gpu.select(*_require_type("bool", arguments[2]), *coerce_operands(arguments[1], arguments[0]))
        if (name, len(arguments)) not in BUILTINS:
            raise _UnsupportedConstructError
        return BUILTINS[name, len(arguments)](*_require_type("float", *arguments))


def _lower_constant(node: Node) -> Expr:
    distinct = np.unique(node.value)
    if distinct.size > 1:
        raise _UnsupportedConstructError
    return constant(bool(distinct[0])) if distinct.dtype == bool else constant(float(distinct[0]))


def _lower_operation(node: Node, operands: list[Expr]) -> Expr:
    match node.kind:
        case "group" | "condition" | "initializer":
            return operands[0]
        case "ternary":
            return gpu.select(*_require_type("bool", operands[0]), *coerce_operands(*operands[1:]))
        case "unary" if node.operator == "-":
            return -_require_type("float", *operands)[0]
        case "unary" if node.operator == "!":
            return ~_require_type("bool", *operands)[0]
        case "binary" if node.operator in OPERATORS:
            is_vector_equality = node.type == Numeric("bool") and any(_is_vector(child.type) for child in node.children)
            if not is_vector_equality:  # GLSL's == on vectors returns one bool, so it is not componentwise
                operand_type = "bool" if node.operator in ("&&", "||") else "float"
                return OPERATORS[node.operator](*_require_type(operand_type, *operands))
    raise _UnsupportedConstructError
