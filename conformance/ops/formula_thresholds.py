"""Finds the inputs at a formula's discontinuities, since only those inputs distinguish `>` from `>=`."""

from collections.abc import Sequence
from itertools import islice, product

import numpy as np

from ...backends.ir.arrays import Array, as_bits, is_subnormal
from .formula_tree import Call, Node, evaluate_node, walk_nodes

_MAX_CROSSINGS_PER_DISCONTINUITY = 48
_MAGNITUDES = [2.0**exponent for exponent in (-126, -100, -60, -30, *range(-12, 13), 30, 60, 100, 127)]
_GRID = np.array([*(-magnitude for magnitude in reversed(_MAGNITUDES)), 0, *_MAGNITUDES], np.float32)
_FIXED_OPERAND_VALUES = (1.0, -2.0, 0.5)  # values of the other operands while one operand is varied
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")


@np.errstate(all="ignore")
def find_thresholds(root: Node, operand_count: int) -> list[Array]:
    """Return the inputs around each discontinuity of `root`, as one column per operand."""
    thresholds = [np.zeros((operand_count, 0), np.float32)]
    discontinuities = dict.fromkeys(
        node for node in walk_nodes(root) if isinstance(node, Call) and node.function.is_discontinuous
    )
    for discontinuity, varied_index in product(discontinuities, range(operand_count)):
        combinations = product(_FIXED_OPERAND_VALUES, repeat=operand_count - 1)
        for fixed_values in islice(combinations, len(_FIXED_OPERAND_VALUES) ** 2):
            thresholds.append(_find_crossings(discontinuity, varied_index, fixed_values))
    return list(np.unique(np.concatenate(thresholds, axis=1), axis=1))


def _find_crossings(discontinuity: Call, varied_index: int, fixed_values: Sequence[float]) -> Array:
    """Locate `discontinuity` by bisecting float ordinals between adjacent `_GRID` points on different sides of it."""

    def build_operands(values: Array) -> Array:
        columns = [np.full(values.shape, fixed_value, np.float32) for fixed_value in fixed_values]
        columns.insert(varied_index, values)
        return np.array(columns)

    def classify_side(ordinals: Array) -> Array:
        f64_operands = list(build_operands(_convert_from_ordinals(ordinals)).astype(np.float64))
        if discontinuity.function.op in _COMPARISONS:
            left, right = (evaluate_node(arg, f64_operands).astype(np.float64) for arg in discontinuity.args)
            result = np.sign(left - right)
        else:
            result = evaluate_node(discontinuity, f64_operands).astype(np.float64)
        return np.broadcast_to(np.nan_to_num(result, nan=0.5), ordinals.shape)

    ordinals = _convert_to_ordinals(_GRID)
    sides = classify_side(ordinals)
    crossing_indices = np.flatnonzero(sides[:-1] != sides[1:])
    smallest_first = np.argsort(abs(_GRID[crossing_indices]), kind="stable")
    crossing_indices = crossing_indices[smallest_first][:_MAX_CROSSINGS_PER_DISCONTINUITY]
    low, high, first_side = ordinals[crossing_indices], ordinals[crossing_indices + 1], sides[crossing_indices]
    while (high - low > 1).any():
        middle = (low + high) // 2
        is_before = classify_side(middle) == first_side
        low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
    values = _convert_from_ordinals(np.concatenate([low, high, high + 1]))
    return build_operands(values[~is_subnormal(values)])


def _convert_to_ordinals(values: Array) -> Array:
    """Map f32 `values` to integers in the same order, so that adjacent floats differ by 1."""
    magnitude = (as_bits(values) & 0x7FFFFFFF).astype(np.int64)
    return np.where(values < 0, -magnitude, magnitude)


def _convert_from_ordinals(ordinals: Array) -> Array:
    magnitude = abs(ordinals).astype(np.uint32).view(np.float32)
    return np.where(ordinals < 0, -magnitude, magnitude)
