"""OpCall, the input to a library's op table, and the generation of code from a table entry."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from string import Formatter
from typing import Any

from ..ir.arrays import Array, Shape


class UnsupportedOpError(Exception):
    """The library does not support the call. The message follows the library's name, as in "has no erf"."""


@dataclass(frozen=True)
class OpCall:
    op: str
    operands: Mapping[str, Array]  # a condition or a mask is boolean
    attribute_operands: Mapping[str, str]  # operand name -> attr name, for operands that are also attrs (`alpha`)
    attrs: Mapping[str, Any]  # window, stride, block and size are pairs; padding and crop have a pair per axis

    @property
    def shape(self) -> Shape:
        """The shape of the first operand."""
        return next(iter(self.operands.values())).shape

    @property
    def axes(self) -> list[int]:
        """The sorted, non-negative axes that the `axis` attr selects, or all axes if it is None."""
        axis, rank = self.attrs["axis"], len(self.shape)
        if axis is None:
            return list(range(rank))
        return sorted(index % rank for index in (axis if isinstance(axis, tuple) else (axis,)))

    @property
    def axis(self) -> int:
        if len(self.axes) != 1:
            raise UnsupportedOpError(f"takes one axis for {self.op}, and this case has {len(self.axes)}")
        return self.axes[0]

    def require_last_axis(self) -> None:
        if self.axis != len(self.shape) - 1:
            raise UnsupportedOpError(f"supports {self.op} only along the last axis")

    def get_scalar(self, name: str) -> float:
        if self.operands[name].ndim:
            attr = self.attribute_operands.get(name, name)
            raise UnsupportedOpError(f"takes the {attr} of {self.op} as one number, and this case has a tensor")
        return float(self.operands[name])


# An entry is a template, or a function that returns a template. A bare operand name is a tensor. `{name}` becomes a
# literal: the value of a scalar operand, of an attr, or of `OpCall.axis` or `OpCall.axes`.
TableEntry = str | Callable[[OpCall], str]
OpTable = Mapping[str, TableEntry]


def generate_call_code(op_call: OpCall, table: OpTable, language: str) -> str:
    if op_call.op not in table:
        raise UnsupportedOpError(f"has no {op_call.op}")
    entry = table[op_call.op]
    text = entry if isinstance(entry, str) else entry(op_call)
    names = {name for _, name, _, _ in Formatter().parse(text) if name}
    return text.format_map({name: format_literal(_resolve_placeholder(op_call, name), language) for name in names})


def _resolve_placeholder(op_call: OpCall, name: str) -> Any:
    if name in op_call.operands:
        return op_call.get_scalar(name)
    if name in ("axis", "axes") and "axis" in op_call.attrs:
        return op_call.axis if name == "axis" else op_call.axes
    return op_call.attrs[name]


def find_tensor_operands(code: str, op_call: OpCall) -> dict[str, Array]:
    """Return the operands of `op_call`, except the attribute operands that `code` inlines as literals."""
    identifiers = set(re.findall(r"\b\w+\b(?!=)", code)) - {"nan"}  # skip keyword arguments and the literal `nan`
    return {
        name: array
        for name, array in op_call.operands.items()
        if name not in op_call.attribute_operands or name in identifiers
    }


def format_literal(value: Any, language: str) -> str:
    """Format a number or nested list as JavaScript if `language` is "js", else as Python using `inf` and `nan`."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(format_literal(item, language) for item in value)}]"
    if language == "js" and (isinstance(value, bool) or not math.isfinite(value)):
        return str(value).lower().replace("inf", "Infinity").replace("nan", "NaN")
    return str(value)


def build_entries(template: str, names: str) -> dict[str, str]:
    """Return an entry for each of `names` (`op` or `op=library_name`): `template` with OP replaced by that name."""
    pairs = (name.partition("=") for name in names.split())
    return {op_name: template.replace("OP", library_name or op_name) for op_name, _, library_name in pairs}


def build_flattening_entry(template: str, flattened: str) -> TableEntry:
    """Return an entry for a single-`{axis}` op. X in `template` becomes `x`, or `flattened` if `axis` is None."""

    def format_entry(op_call: OpCall) -> str:
        if op_call.attrs["axis"] is None:
            return re.sub(r"\bX\b", flattened, template).replace("{axis}", "0")
        return re.sub(r"\bX\b", "x", template)

    return format_entry


def build_last_axis_entry(text: str) -> TableEntry:
    def format_entry(op_call: OpCall) -> str:
        op_call.require_last_axis()
        return text

    return format_entry
