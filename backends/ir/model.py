"""`DeviceModel`: one way in which a device deviates from IEEE 754, for the interpreter to emulate."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .arrays import Array
from .program import Program
from .tree import Expr

# Takes `Interpreter.call_builtin`, for calling other builtins, and then the builtin's arguments.
BuiltinFunction = Callable[..., Any]


@dataclass(frozen=True, eq=False, kw_only=True)
class DeviceModel:
    # Behaviour.
    builtins: Mapping[str, BuiltinFunction] = field(default_factory=dict)
    rewrite: Callable[[Expr], Expr | None] | None = None  # the compiler's replacement for a node, or None
    # Takes a builtin's name, result and arguments, and returns the device's result.
    apply_error: Callable[..., Array] | None = None
    rounding: Callable[[Array], Array] | None = None  # applied to each float operand and result of arithmetic
    store_conversion: Callable[[Array], Array] | None = None  # applied to the kernel's result
    uses_f16: bool = False
    envelope: tuple[DeviceModel, ...] = ()  # the device may return any value between these models' results

    # Applicability.
    affected_ops: frozenset[str] = frozenset()  # the ops that the model can change; empty means all ops
    language: str = ""  # empty means both languages
    applies_to: Callable[[Program], bool] = lambda program: True
    is_rare: bool = False  # tried last, because a more common model often gives the same values

    def is_applicable(self, op_names: frozenset[str], program: Program, language: str) -> bool:
        is_affected = not self.affected_ops or not self.affected_ops.isdisjoint(op_names)
        return is_affected and self.language in ("", language) and self.applies_to(program)

    def has_conflict_with(self, other: DeviceModel) -> bool:
        return not self.builtins.keys().isdisjoint(other.builtins)
