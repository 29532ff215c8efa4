"""Traces a model's numpy code into an expression tree. Each numpy function becomes that op's portable kernel."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from math import inf, isnan
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ....backends.ir import builtins as gpu
from ....backends.ir.interpreter import IEEE_BUILTINS, collect_builtin_overrides
from ....backends.ir.model import DeviceModel
from ....backends.ir.tree import Expr, Function, Type, constant
from ....backends.shader.transform.instrumenter import format_control
from ...ops.snippets import trace_portable_kernel
from ...ops.table import OPS, guards
from ...ops.table.compensated import product_error
from ..probes import events

_RUNTIME_ZERO = Expr("variable", "int", value=(format_control(0), False))
_OP_BY_UFUNC = {"absolute": "abs", "rint": "round", "power": "pow"}
_OPERATOR_BY_UFUNC = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "right_shift": ">>",
}
_INTEGER_COMPARISON_BY_UFUNC = {"less": "<", "greater": ">", "equal": "=="}
_DTYPES = {"float": np.float32, "int": np.int32, "uint": np.uint32, "bool": np.bool_}


def insert_optimization_barrier(tree: Expr, zero: Expr = _RUNTIME_ZERO) -> Expr:
    """Make a float `tree` opaque to the current device's compiler, to prevent rewrites."""
    return events.hidden(tree, zero) if tree.type == "float" else tree


def insert_operand_barriers(operands: Iterable[Expr]) -> list[Expr]:
    return [
        insert_optimization_barrier(operand, _RUNTIME_ZERO * ordinal) for ordinal, operand in enumerate(operands, 1)
    ]


def build_float_constant(value: float) -> Expr:
    if isnan(value) or abs(value) == inf:
        return guards.NAN if isnan(value) else guards.copysign(guards.INF, np.sign(value))
    return constant(float(value))


def trace_builtin(name: str, operands: Sequence[Expr], result_type: Type, models: Sequence[DeviceModel]) -> Expr:
    """Return the tree of built-in `name` as `models` define it, or as numpy does if `models` is empty."""
    formulas, roundings = collect_builtin_overrides(models), [model.rounding for model in models if model.rounding]

    def apply_rounding(value: TracedArray) -> TracedArray:
        for rounding in roundings if value.tree.type == "float" else ():
            value = rounding(value)  # type: ignore[arg-type, assignment]
        return value

    def apply_op(name: str, *arguments: Any) -> TracedArray:
        values = [TracedArray(_convert_to_expr(argument, "float")) for argument in arguments]
        if name in formulas:
            return apply_rounding(formulas[name](apply_op, *values))
        return apply_rounding(
            TracedArray(_emulate_fma(*(traced.tree for traced in values)))
            if name == "fma"
            else IEEE_BUILTINS[name](*values)
        )

    return _convert_to_expr(
        apply_op(name, *(apply_rounding(TracedArray(operand)) for operand in operands)), result_type
    )


def _emulate_fma(a: Expr, b: Expr, c: Expr) -> Expr:
    """Emulate a fused `a * b + c`, which neither language guarantees, by adding back the product's rounding error.

    If the product overflows, compute at half scale and double the result.
    """
    barrier = insert_optimization_barrier
    product = barrier(barrier(a) * barrier(b))
    compensated = barrier(barrier(product + c) + barrier(product * product_error(a, b)))
    rescaled = barrier(barrier(barrier(a * 0.5) * barrier(b)) + barrier(c * 0.5)) * 2.0
    overflow_result = guards.patch(rescaled, guards.isinf(c) & guards.isfinite(a) & guards.isfinite(b), c)
    return guards.patch(compensated, ~guards.isfinite(product), overflow_result)


class TracedArray(NDArrayOperatorsMixin):
    """An array proxy that records operations as a tree, through numpy's dispatch protocols."""

    def __init__(self, tree: Expr) -> None:
        self.tree = tree
        self.dtype: np.dtype[Any] = np.dtype(_DTYPES[tree.type])
        self.itemsize = self.dtype.itemsize

    def astype(self, dtype: Any) -> "TracedArray":
        return TracedArray(_get_portable_function("astype_int")(self.tree)) if np.dtype(dtype).kind == "i" else self

    def view(self, dtype: Any) -> "TracedArray":
        return TracedArray(gpu.bits(self.tree))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any) -> "TracedArray":
        name, type = ufunc.__name__, _infer_common_type(inputs)
        trees = [_convert_to_expr(operand, type) for operand in inputs]
        if name in ("invert", "logical_not"):
            return TracedArray(~trees[0])
        if name in _OPERATOR_BY_UFUNC:
            return TracedArray(Expr(_OPERATOR_BY_UFUNC[name], type, insert_operand_barriers(trees)))
        if type != "float":
            return TracedArray(Expr(_INTEGER_COMPARISON_BY_UFUNC[name], "bool", trees))
        function = (
            guards.copysign
            if name == "copysign"
            else _get_portable_function(_OP_BY_UFUNC.get(name, name.replace("arc", "a")))
        )
        return TracedArray(function(*insert_operand_barriers(trees)))

    def __array_function__(
        self, function: Callable[..., Any], types: object, args: Sequence[Any], kwargs: object
    ) -> Any:
        first = args[0]
        match function.__name__:
            case "where":
                return TracedArray(
                    guards.patch(_convert_to_expr(args[2], "float"), first.tree, _convert_to_expr(args[1], "float"))
                )
            case "clip":
                return np.minimum(np.maximum(first, args[1]), args[2])
            case "nan_to_num":
                return np.where(np.isnan(first), 0, first)
            case "ones_like":
                return TracedArray(constant(1.0))
        return NotImplemented


def _infer_common_type(operands: Sequence[Any]) -> Type:
    types = [operand.tree.type for operand in operands if isinstance(operand, TracedArray)]
    return "float" if "float" in types or any(isinstance(operand, float) for operand in operands) else types[0]


def _convert_to_expr(value: Any, type: Type) -> Expr:
    if not isinstance(value, TracedArray):
        return build_float_constant(value) if type == "float" else constant(value, type)
    if value.tree.type == type:
        return value.tree
    return _get_portable_function("astype_bool")(value.tree) if type == "bool" else gpu.to_float(value.tree)


@cache
def _get_portable_function(op: str) -> Function:
    """Return the portable kernel of `op`. Its tree is the same in WGSL and GLSL."""
    return trace_portable_kernel(OPS[op], "wgsl")
