"""Renders all inputs of a sweep as a logarithmic number line that marks the mismatches."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ....backends.ir.arrays import Dtype, as_bits, cast_to_dtype
from .results import ClassMismatch
from .text import FloatBitPatterns

# Plain ASCII, so that the line is readable in any log encoding.
_CORRECT, _FLUSHED, _PARTIAL_MISMATCH, _FULL_MISMATCH = "-", "~", "+", "#"
LEGEND = (
    f"On a number line: {_FULL_MISMATCH} all wrong   {_PARTIAL_MISMATCH} some, here or near   "
    f"{_FLUSHED} flushed   {_CORRECT} right"
)

_CELLS_PER_SIGN = 30  # cells for normal numbers; for f16, one per exponent
_TICKS = {"f32": ("1e-20", "1", "1e20"), "f16": ("0.01", "1", "100")}

_Cell = list[tuple[int, int]]  # (first, last) bit pattern, for each sign that the cell covers


def render_number_line(mismatches: Sequence[ClassMismatch], dtype: Dtype) -> list[str]:
    """Return the line and its tick labels. Zero, NaN, each infinity and each sign's subnormals get one cell each."""
    sign, inf, smallest_normal = FloatBitPatterns.from_dtype(dtype)
    edges = [1, *np.linspace(smallest_normal, inf, _CELLS_PER_SIGN + 1).astype(np.int64).tolist()]
    spans = [(low, high - 1) for low, high in pairwise(edges)]
    cells: list[_Cell] = [
        [],
        [(sign + inf, sign + inf)],
        [],
        *([(sign + low, sign + high)] for low, high in reversed(spans)),
        [(0, 0), (sign, sign)],
        *([span] for span in spans),
        [],
        [(inf, inf)],
        *[[]] * 3,
        [(inf + 1, sign - 1), (sign + inf + 1, 2 * sign - 1)],
    ]
    ticks = ["-Inf", *(f"-{tick}" for tick in reversed(_TICKS[dtype])), "0", *_TICKS[dtype], "Inf", "NaN"]
    labels = ""
    for tick in ticks:
        pattern = int(as_bits(cast_to_dtype(float(tick), dtype)))
        column = next(i for i, cell in enumerate(cells) if any(low <= pattern <= high for low, high in cell))
        labels = labels.ljust(column - (len(tick) - 1) // 2) + tick
    return ["".join(_select_cell_symbol(cell, mismatches) for cell in cells), labels]


def _select_cell_symbol(cell: _Cell, mismatches: Sequence[ClassMismatch]) -> str:
    if not cell:
        return " "
    symbol, confirmed_count = _CORRECT, 0
    for mismatch in mismatches:
        for input_range in mismatch.ranges:
            first, last = int(input_range.first_bits, 16), int(input_range.last_bits, 16)
            overlap = sum(max(0, min(last, high) - max(first, low) + 1) for low, high in cell)
            if overlap and not mismatch.flushed:
                symbol = _PARTIAL_MISMATCH
                confirmed_count += overlap if input_range.solid else 0
            elif overlap and symbol == _CORRECT:
                symbol = _FLUSHED
    return _FULL_MISMATCH if confirmed_count == sum(high - low + 1 for low, high in cell) else symbol
