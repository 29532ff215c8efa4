"""Detects constants that WGSL forbids. wgpu accepts them, but Chrome rejects the whole shader."""

from collections.abc import Iterator

import numpy as np

from ..frontend.constants import parse_literal
from ..frontend.syntax import Node
from ..types import Numeric
from .reachability import Reachability

_MAX_FINITE = {"f16": float(np.finfo(np.float16).max), "f32": float(np.finfo(np.float32).max)}
_MAX_FINITE_LITERALS = {"f16": "65504.0h", "f32": "0x1.fffffep+127"}


def validate_constants(reachability: Reachability) -> list[str]:
    """Return a diagnostic with a fix for each forbidden constant. WGSL spec, "Floating Point Evaluation"."""
    return list(dict.fromkeys(_iter_constant_errors(reachability)))


def _iter_constant_errors(reachability: Reachability) -> Iterator[str]:
    for node in reachability.iter_nodes():
        if not isinstance(node.type, Numeric) or not node.type.is_float or node.value is None:
            continue
        scalar = "f16" if node.type.scalar == "f16" else "f32"
        unrounded = parse_literal(node.first, "wgsl")[1] if node.kind == "literal" else node.value
        if _is_too_large(unrounded, scalar) and (node.type.scalar == scalar or _is_materialized(node)):
            token = _find_defining_expression(node).first
            hint = f"Write {_MAX_FINITE_LITERALS[scalar]} for the largest {scalar}."
            yield token.format_diagnostic(f"this constant is past the largest {scalar}, which WGSL forbids. {hint}")
        elif _is_non_finite_origin(node):
            value_class, bits = ("NaN", "0x7fc00000u") if np.isnan(node.value).any() else ("Inf", "0x7f800000u")
            fix = f"Put the bits in a `let` first: let bits = {bits}; and then bitcast<f32>(bits)."
            yield node.first.format_diagnostic(f"this constant expression is {value_class}, which WGSL forbids. {fix}")


def _is_too_large(value: np.ndarray, scalar: str) -> bool:
    return bool((np.isfinite(value) & (abs(np.float64(value)) > _MAX_FINITE[scalar])).any())


def _is_materialized(node: Node) -> bool:
    """Return whether the abstract float `node` is converted to a concrete type. Until then it has f64 range."""
    parent = node.parent
    assert parent
    if parent.kind == "initializer":
        assert parent.parent
        parent_type = parent.parent.symbol.type
    elif parent.is_constant:
        parent_type = parent.type
    else:
        return True
    return isinstance(parent_type, Numeric) and parent_type.scalar in _MAX_FINITE


def _find_defining_expression(node: Node) -> Node:
    """Follow the names of constants from `node` to the expression that defines the value."""
    initializer = node.symbol.node.find_child("initializer") if node.kind == "name" else None
    return _find_defining_expression(initializer.children[0]) if initializer else node


def _is_non_finite_origin(node: Node) -> bool:
    operand_values = [child.value for child in node.children if child.value is not None]
    has_finite_operands = node.kind not in ("name", "literal") and all(
        np.isfinite(value).all() for value in operand_values
    )
    return has_finite_operands and not np.isfinite(node.value).all()
