"""An op's edge-case inputs, resized to the shapes that a user's kernel requires."""

from collections.abc import Iterator, Mapping
from math import ceil, prod

import numpy as np

from ...backends.ir.arrays import Array, Dtype, Shape, cast_to_dtype
from . import values
from .elementwise import get_special_values
from .scenario import OpSignature
from .tensors import generate_non_finite_rows, generate_pattern_rows

Operands = dict[str, Array]

_MAX_COMBINED_OPERANDS = 3


def iter_elementwise_operands(
    op: OpSignature, shapes: Mapping[str, Shape], dtype: Dtype, max_set_count: int
) -> Iterator[Operands]:
    """Yield sets of operands that combine the special values of an elementwise op.

    If `max_set_count` sets cannot hold every combination, they hold evenly spaced runs of the combinations.
    """
    column, flag_values = get_special_values(op, dtype), cast_to_dtype([0, 1], dtype)
    names = list(shapes)
    combinations = values.build_cartesian_product(
        [flag_values if name in op.flags else column for name in names[:_MAX_COMBINED_OPERANDS]]
    )
    max_operand_size, combination_count = max(map(prod, shapes.values())), combinations[0].size
    set_count = min(max_set_count, ceil(combination_count / max_operand_size))
    for start in np.linspace(0, combination_count, set_count, endpoint=False).astype(int):
        operands = {}
        for i, (name, shape) in enumerate(shapes.items()):
            rotated = np.roll(combinations[i % _MAX_COMBINED_OPERANDS], -start - i // _MAX_COMBINED_OPERANDS)
            # An odd period shifts each repetition to another vector lane.
            operands[name] = np.resize(np.resize(rotated, combination_count | 1), shape)
        yield operands


def iter_row_operands(
    op: OpSignature, shapes: Mapping[str, Shape], axes: Shape, dtype: Dtype, max_set_count: int
) -> Iterator[Operands]:
    """Yield sets of operands for a row op: each operand in turn has the edge-case rows, and the others are finite.

    The first operand's rows lie along `axes`, and the other operands' rows along their last axis.
    """
    finite_operands = {
        name: values.generate_finite_tensor(shape, dtype, seed) for seed, (name, shape) in enumerate(shapes.items())
    }
    finite_operands |= {name: cast_to_dtype(finite_operands[name] > 0, dtype) for name in shapes if name in op.flags}
    float_names = [name for name in shapes if name not in op.flags]
    for name in float_names:
        row_axes = axes if name == op.operands[0] else (len(shapes[name]) - 1,)
        for array in _iter_edge_case_tensors(shapes[name], row_axes, dtype, ceil(max_set_count / len(float_names))):
            yield finite_operands | {name: array}
    for name in shapes.keys() - float_names:
        yield finite_operands | {name: np.zeros_like(finite_operands[name])}
    yield {
        name: values.generate_non_finite_tensor(shapes[name], dtype, seed, stride=29)
        for seed, name in enumerate(float_names)
    } | {name: finite_operands[name] for name in shapes.keys() - float_names}


def _iter_edge_case_tensors(shape: Shape, axes: Shape, dtype: Dtype, max_tensor_count: int) -> Iterator[Array]:
    axis_order = [*(axis for axis in range(len(shape)) if axis not in axes), *axes]
    row_length = prod(shape[axis] for axis in axes)
    # Both ends of the row, and both sides of the likely subgroup and workgroup boundaries.
    indices = [0, row_length - 1, row_length // 2, 1, 2, 3, 31, 32, 63, 64, 255, 256]
    indices = list(dict.fromkeys(index for index in indices if index < row_length))[: 12 if row_length < 2**16 else 3]
    rows = np.concatenate(
        [
            generate_pattern_rows(dtype, row_length),
            generate_non_finite_rows(dtype, row_length, indices),
            _generate_outlier_rows(dtype, row_length),
        ]
    )
    row_count = prod(shape) // row_length
    tensor_count = min(max_tensor_count, ceil(len(rows) / row_count))
    for start in np.linspace(0, len(rows), tensor_count, endpoint=False).astype(int):
        selected_rows = rows.take(np.arange(start, start + row_count), axis=0, mode="wrap")
        permuted = selected_rows.reshape([shape[axis] for axis in axis_order])
        yield permuted.transpose(np.argsort(axis_order).tolist()).copy()


def _generate_outlier_rows(dtype: Dtype, length: int) -> Array:
    """Return two rows of ones with a leading outlier: one whose square overflows, and one that dominates the row."""
    rows = cast_to_dtype(np.ones((2, length)), dtype)
    rows[:, 0] = (2e19, 3000) if dtype == "f32" else (300, 3000)
    return rows
