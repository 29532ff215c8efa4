"""The Cause type, and the texts and model constructors that the families of causes share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ....backends.ir.model import BuiltinFunction, DeviceModel
from ....backends.ir.tree import Expr
from ....reports.records import CauseDescription

# What the (WGSL, GLSL ES 3.00) specifications say about each family of causes.
SPEC_NAN_OPTIONAL = (
    "Allowed: an implementation may assume that NaN and Inf never occur, and give any value if one does.",
    "Allowed: NaN support is optional, and an operation on a NaN need not give one.",
)
SPEC_OUT_OF_DOMAIN = (
    "Allowed: outside a built-in's domain, and for a NaN or Inf, the result may be any value.",
    "Allowed: the result is undefined outside a built-in's domain, and NaN support is optional.",
)
SPEC_INHERITED_ACCURACY = (
    "Allowed: the built-in inherits its accuracy from a formula, including intermediate overflow.",
    "Allowed: the built-in inherits its precision from a formula, or has no stated precision.",
)
SPEC_ROUNDING = (
    "Allowed: division and the transcendental functions have error bounds, and operations may be fused.",
    "Allowed: division and the transcendental functions have error bounds, and operations may be fused.",
)
SPEC_DEVICE_CONFORMS = ("The device followed the shader.",) * 2

WORKAROUND_TEST_BITS = "Test for NaN on the bits, with integer operations, as the portable kernels do."
WORKAROUND_RESTORE_NAN = "Compute as usual, then restore NaN with a select on a bit test."
WORKAROUND_USE_PORTABLE = "Use the portable kernel, which handles these inputs separately."


@dataclass(frozen=True, eq=False)
class Cause:
    """A named reason for a difference from numpy. It has several models where drivers differ in the details."""

    name: str
    text: CauseDescription
    models: tuple[DeviceModel, ...]


CAUSES: dict[str, Cause] = {}


def define_cause(
    name: str,
    title: str,
    explanation: str,
    *,
    specs: tuple[str, str],
    workaround: str,
    models: Sequence[DeviceModel] = (),
) -> None:
    """Register a cause in CAUSES. If two models fit equally well, the one defined first is reported."""
    text = CauseDescription(title=title, explanation=explanation, wgsl=specs[0], glsl=specs[1], workaround=workaround)
    CAUSES[name] = Cause(name, text, tuple(models))


def create_builtin_model(
    formulas: dict[str, BuiltinFunction], dependent_builtins: str = "", **model_options: Any
) -> DeviceModel:
    """Return a model that replaces built-ins with `formulas`.

    `dependent_builtins` is a space-separated list of other built-ins that drivers implement with those in `formulas`.
    """
    return DeviceModel(
        builtins=formulas, affected_ops=frozenset([*formulas, *dependent_builtins.split()]), **model_options
    )


def create_rewrite_model(rule: Callable[[Expr], Expr | None], affected_ops: str) -> DeviceModel:
    return DeviceModel(rewrite=rule, affected_ops=frozenset(affected_ops.split()))


def is_same_value(a: Expr, b: Expr) -> bool:
    return a is b or (a.op == b.op == "constant" and a.value == b.value)


def is_float_op(node: Expr, *ops: str) -> bool:
    return node.op in ops and node.args[0].type == "float"
