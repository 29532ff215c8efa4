"""Formats values for reports."""

import numpy as np

from ...backends.ir.arrays import Array, as_bits
from ...backends.job import UNASSIGNED_OUTPUT, UNASSIGNED_PARAMETER, UNWRITTEN_SENTINEL

MAX_LISTED_VALUES = 16
UNWRITTEN_TEXT = "unwritten"  # printed instead of a sentinel, which the shader did not compute


def format_window(values: Array) -> str:
    if values.size <= MAX_LISTED_VALUES:
        return f"[{', '.join(map(format_value, values))}]"
    if (as_bits(values) == as_bits(values[:1])).all():
        return f"[{values.size} values, all {format_value(values[0])}]"
    non_finite_indices = np.flatnonzero(~np.isfinite(values))
    entries = [f"{format_value(values[i])} at {i}" for i in non_finite_indices[:4]]
    if non_finite_indices.size > 4:
        entries.append("…")
    return f"[{values.size} values: {', '.join(entries) or ', '.join([*map(format_value, values[:4]), '…'])}]"


def format_value(value: np.generic, result_kind: str = "float") -> str:
    if value.dtype.kind == "b" or (result_kind == "bool" and value in (0, 1)):
        return "true" if value else "false"
    return str(value).removesuffix(".0") if result_kind == "index" else str(value)


def format_hex(values: Array) -> str:
    return " ".join(f"0x{bits:0{2 * values.itemsize}x}" for bits in as_bits(values).tolist())


def format_values(values: Array) -> str:
    """Format `values` as a scalar, a parenthesized vector, or a summary if there are over MAX_LISTED_VALUES."""
    flat = values.reshape(-1)
    if not values.ndim:
        return str(values[()]).lower()
    if flat.size <= MAX_LISTED_VALUES:
        return f"({', '.join(map(format_values, values))})"
    return format_window(flat)


def format_result(values: Array) -> str:
    """Format `values` like `format_values`, but print each sentinel as UNWRITTEN_TEXT."""
    text = format_values(values)
    for sentinel in (UNWRITTEN_SENTINEL, UNASSIGNED_OUTPUT, UNASSIGNED_PARAMETER):
        text = text.replace(format_values(np.array(sentinel, values.dtype)), UNWRITTEN_TEXT)
    return text


def format_bits(values: Array) -> str:
    flat = np.ascontiguousarray(values.reshape(-1)[:MAX_LISTED_VALUES])
    return format_hex(flat.astype(np.uint32) if flat.dtype == bool else flat)
