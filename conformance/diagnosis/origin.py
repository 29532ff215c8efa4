"""Finds the first non-finite intermediate of a kernel with a logic error, as in "exp(a) is inf at a = 88.8"."""

from collections.abc import Iterator, Mapping
from math import prod

import numpy as np
from msgspec.structs import replace

from ...backends.ir.arrays import cast_to_dtype
from ...backends.ir.gather import OperandReader
from ...backends.ir.interpreter import Interpreter, NodeValues
from ...backends.ir.tree import Expr
from ...backends.shader.harness.kernel import is_interpretable
from ...reports.formatting import truncate_text
from ...reports.records import KERNEL_LOGIC_ERROR, CauseDescription
from ..cases.case import Case
from ..oracle.acceptance import get_acceptance_interval

_MAX_OUTPUTS = 2**16
_MAX_FORMAT_DEPTH = 4
_CONDITIONAL_OPS = ("select", "branch", "return_if")


def annotate_causes_with_origin(causes: Mapping[str, CauseDescription], case: Case) -> Mapping[str, CauseDescription]:
    """Return `causes` with the first non-finite intermediate of `case` added to the title of KERNEL_LOGIC_ERROR."""
    if not (origin := describe_first_non_finite(case)):
        return causes
    cause = causes[KERNEL_LOGIC_ERROR]
    return {**causes, KERNEL_LOGIC_ERROR: replace(cause, title=f"{cause.title}: {origin}")}


def describe_first_non_finite(case: Case) -> str:
    """Describe the first non-finite intermediate of the kernel of `case`, or return an empty string.

    Use the smallest finite input that has such an intermediate and an incorrect result under IEEE 754.
    """
    if not case.uses_generated_shader:
        return ""
    step, *later_steps = case.compile().steps
    invocation, kernel = step.invocation, step.program.kernel
    if later_steps or not invocation.op.elementwise or not kernel.parameters or not is_interpretable(kernel):
        return ""
    indices = np.arange(min(prod(invocation.indexing.shape), _MAX_OUTPUTS))
    inputs = OperandReader(step.program.indexing, step.operands, indices).read_values()
    interpreter = Interpreter(use_f16=step.program.precision == "f16")
    node_values: NodeValues = {
        parameter: interpreter.convert_input(inputs[parameter.value]) for parameter in kernel.parameters
    }
    with np.errstate(all="ignore"):
        input_magnitude = np.max([abs(value.astype(np.float64)) for value in node_values.values()], axis=0)
        result = cast_to_dtype(interpreter.evaluate(kernel.body, node_values), invocation.result_dtype)
        node_values = {
            node: np.broadcast_to(value, indices.shape) for node, value in node_values.items() if node.op != "loop"
        }
        has_non_finite = np.any([~np.isfinite(value) for value in node_values.values()], axis=0)
    candidates = np.flatnonzero(
        np.isfinite(input_magnitude) & has_non_finite & ~get_acceptance_interval(invocation).contains(result, indices)
    )
    for index in candidates[np.argsort(input_magnitude[candidates], kind="stable")][:16]:
        for node in _iter_dependencies(kernel.body, node_values, index, set()):
            value = node_values[node][index]
            if node.args and not np.isfinite(value):
                inputs_text = ", ".join(
                    f"{parameter.value} = {inputs[parameter.value][index]!s}" for parameter in kernel.parameters
                )
                return f"{truncate_text(_format_expression(node), 80)} is {value!s} at {inputs_text}"
    return ""


def _iter_dependencies(node: Expr, node_values: NodeValues, index: int, visited: set[Expr]) -> Iterator[Expr]:
    """Yield the nodes that the output at `index` depends on, in post-order. Skip branches that are not taken."""
    if node in node_values and node not in visited:
        visited.add(node)
        args = node.args
        if node.op in _CONDITIONAL_OPS:
            args = (args[0], args[1 if node_values[args[0]][index] else 2])
        for arg in args:
            yield from _iter_dependencies(arg, node_values, index, visited)
        yield node


def _format_expression(node: Expr, depth: int = 0, *, parenthesize: bool = False) -> str:
    if not node.args:
        return str(node.value)
    if depth and (node.label or depth > _MAX_FORMAT_DEPTH):
        return node.label or "..."
    is_operator = not node.op.isidentifier()
    args = [_format_expression(arg, depth + 1, parenthesize=is_operator or node.op == "negate") for arg in node.args]
    if is_operator:
        text = f" {node.op} ".join(args)
        return f"({text})" if parenthesize else text
    if node.op == "negate":
        return f"-{args[0]}"
    name = node.value.name if node.op == "call" else node.op
    return f"{name}({', '.join(args[::-1] if name == 'select' else args)})"
