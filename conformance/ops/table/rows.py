"""Defines ops over rows: reductions, and rowwise ops that keep the row's length."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ....backends.ir.arrays import Array
from ...inputs import tensors as inputs
from ...inputs.scenario import Scenario
from .. import indexers
from ..attrs import parse_axes, parse_axis
from ..op import Kernel
from .registry import define_op

RowFunction = Callable[[Array], Array]

f16_accumulator_kernel = partial(Kernel, accumulates_in_dtype=True, languages=("wgsl",))


def lift_to_axes(row_function: RowFunction) -> Callable[..., Array]:
    """Generalize `row_function`, which reduces the last axis, to reduce any axes."""

    def reduce_axes(x: Array, axis: Any) -> Array:
        axes = parse_axes(axis, x.ndim)
        moved = np.moveaxis(x, axes, range(x.ndim - len(axes), x.ndim))
        return row_function(moved.reshape(*moved.shape[: x.ndim - len(axes)], -1))

    return reduce_axes


def lift_to_axis(row_function: Callable[..., Array]) -> Callable[..., Array]:
    """Generalize `row_function`, which maps along the last axis, to work along any axis."""

    def apply_along_axis(x: Array, *scalars: Array, axis: Any) -> Array:
        axis_index = parse_axis(axis, x.ndim)
        return np.moveaxis(row_function(np.moveaxis(x, axis_index, -1), *scalars), -1, axis_index)

    return apply_along_axis


def bind_last_axis(function: Callable[..., Array]) -> RowFunction:
    return partial(function, axis=-1)


def define_reduction(
    name: str, row_function: RowFunction, extra_scenarios: tuple[Scenario, ...] = (), **fields: Any
) -> None:
    define_op(name, lift_to_axes(row_function), group="Reductions", operands=("x",), indexer=indexers.index_reduction,
              scenarios=inputs.ROWS + extra_scenarios, **fields)


def define_rowwise_op(
    name: str, row_function: Callable[..., Array], extra_scenarios: tuple[Scenario, ...] = (), **fields: Any
) -> None:
    define_op(name, lift_to_axis(row_function), group="Reductions", operands=("x", *fields.get("scalars", ())),
              indexer=indexers.index_rowwise, scenarios=inputs.ROWS + extra_scenarios,
              snippet_note="`own` is this output's own value.",
              **fields)
