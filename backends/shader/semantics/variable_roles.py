"""Classifies a shader's top-level variables by their role in its external interface."""

from typing import Literal

from ...job import Language
from ..types import ArrayType, Opaque
from .module import Symbol
from .reachability import Reachability
from .resolver import GLSL_VARIABLES
from .result_types import DERIVATIVES

Role = Literal["uniform", "buffer", "texture", "sampler", "override", "varying", "output", ""]


def classify_role(symbol: Symbol, language: Language) -> Role:
    """Return the interface role of `symbol`, or an empty string if it is internal to the shader."""
    type, qualifiers = symbol.type, set(symbol.qualifiers)
    if symbol.kind == "override":
        return "override"
    if symbol.kind != "variable":
        return ""
    if isinstance(type, ArrayType) and isinstance(type.element, Opaque):
        type = type.element
    if isinstance(type, Opaque):
        return "sampler" if language == "wgsl" and type.name.startswith("sampler") else "texture"
    if "storage" in qualifiers:
        return "buffer"
    if qualifiers & {"uniform", "immediate", "push_constant"}:
        return "uniform"
    if qualifiers & {"in", "varying", "attribute"}:
        return "varying"
    return "output" if "out" in qualifiers else ""


def is_self_contained(reachability: Reachability, language: Language) -> bool:
    """Return whether the reachable code depends only on its arguments."""
    roles = (classify_role(symbol, language) for symbol in reachability.symbols if not _has_default(symbol))
    return not any(roles) and reachability.external_names.keys().isdisjoint({*DERIVATIVES, *GLSL_VARIABLES})


def _has_default(symbol: Symbol) -> bool:
    return symbol.kind == "override" and symbol.node.find_child("initializer") is not None
