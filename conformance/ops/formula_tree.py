"""A formula's expression tree: operands, constants, and calls to numpy functions and elementwise ops."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...backends.ir.arrays import Array
from .op import COMPUTED_NEAR_ZERO, EXACT, ROUNDED, Op, Tolerance
from .table import OPS

OPERANDS = ("a", "b", "c")
_DISCONTINUOUS_FUNCTIONS = """sign floor ceil round trunc step fmod remainder floor_divide signbit heaviside
logical_and logical_or logical_xor logical_not""".split()


@dataclass(frozen=True)
class NumpyFunction:
    apply: Callable[..., Array]
    arity: int
    tolerance: Tolerance
    edges: tuple[float, ...] = ()
    op: str = ""  # name of the corresponding op, if any
    is_discontinuous: bool = False  # a small change in an argument can make a large one in the result


def _is_discontinuous(op: Op) -> bool:
    return op.result != "float" or op.name in _DISCONTINUOUS_FUNCTIONS


def _build_function_table() -> dict[str, NumpyFunction]:
    """Return by name every elementwise op with its tolerance, numpy's aliases for those, and more numpy functions."""
    functions = {
        op.name: NumpyFunction(op.reference, len(op.operands), op.tolerance, op.edges, op.name, _is_discontinuous(op))
        for op in OPS.values()
        if op.elementwise
    }
    aliases = {"power": "pow", "mod": "remainder", "absolute": "abs", "fabs": "abs", "rint": "round"}
    aliases |= {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")}
    functions |= {alias: functions[name] for alias, name in aliases.items()}
    for tolerance, names in [
        (EXACT, "positive copysign signbit heaviside logical_and logical_or logical_xor logical_not"),
        (EXACT, "bitwise_and bitwise_or bitwise_xor invert"),
        (ROUNDED, "degrees radians"),
        (COMPUTED_NEAR_ZERO, "cbrt log10 logaddexp2"),
    ]:
        for name in names.split():
            functions[name] = NumpyFunction(
                getattr(np, name), getattr(np, name).nin, tolerance, is_discontinuous=name in _DISCONTINUOUS_FUNCTIONS
            )
    return functions


FUNCTIONS = _build_function_table()


@dataclass(frozen=True)
class Call:
    function: NumpyFunction
    args: tuple["Node", ...]


# A call, an operand name (as parsed), an operand index (after `resolve_operand_names`), or a constant.
Node = Call | str | int | float


def walk_nodes(node: Node) -> Iterator[Node]:
    yield node
    if isinstance(node, Call):
        for arg in node.args:
            yield from walk_nodes(arg)


def resolve_operand_names(node: Node, operands: Sequence[str]) -> Node:
    if isinstance(node, Call):
        return Call(node.function, tuple(resolve_operand_names(arg, operands) for arg in node.args))
    return operands.index(node) if isinstance(node, str) else node


def evaluate_node(node: Node, operands: Sequence[Array]) -> Array:
    if isinstance(node, Call):
        return np.asarray(node.function.apply(*(evaluate_node(arg, operands) for arg in node.args)))
    return operands[node] if isinstance(node, int) else np.array(node)
