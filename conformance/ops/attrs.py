"""Parses the attrs of tensor ops, for both their indexers and their references."""

from typing import Any

from ...backends.errors import InputError
from ...backends.ir.arrays import Shape

_MAX_ATTR_VALUE = 2**20


def parse_integers(name: str, value: Any, *, minimum: int = -_MAX_ATTR_VALUE) -> Shape:
    if value is None:
        raise InputError(f"the op needs the attr {name}: add attrs = {{ {name} = … }}")
    items = value if isinstance(value, tuple) else (value,)
    if not all(type(item) in (int, float) and minimum <= item <= _MAX_ATTR_VALUE and item % 1 == 0 for item in items):
        range_text = f" from {minimum} to {_MAX_ATTR_VALUE}" if minimum >= 0 else ""
        raise InputError(f"{name} must be whole numbers{range_text}, not {value!r}")
    return tuple(int(item) for item in items)


def parse_integer_pair(name: str, value: Any, *, minimum: int = 1) -> Shape:
    """Parse `value` as two integers. A single integer is used for both."""
    items = parse_integers(name, value, minimum=minimum)
    if len(items) not in (1, 2):
        raise InputError(f"{name} must be one number or two, not {list(items)}")
    return items[0], items[-1]


def parse_margins(name: str, value: Any, axis_count: int) -> list[Shape]:
    """Parse `value` as (before, after) for each axis: one number for all axes, or a number or a pair per axis."""
    per_axis = value if isinstance(value, tuple) else (value,) * axis_count
    if len(per_axis) != axis_count:
        raise InputError(f"{name} must be one number, or for each of {axis_count} axes a number or [before, after]")
    return [parse_integer_pair(name, item, minimum=0) for item in per_axis]


def parse_axes(axis: Any, rank: int) -> Shape:
    axes = range(rank) if axis is None else parse_integers("axis", axis)
    if not all(-rank <= index < rank for index in axes) or len({index % rank for index in axes}) < len(axes):
        raise InputError(f"axis {axis} does not fit an input with {rank} axes")
    return tuple(sorted(index % rank for index in axes))


def parse_axis(axis: Any, rank: int) -> int:
    axes = parse_axes(axis, rank)
    if len(axes) != 1:
        raise InputError(f"axis must be one number, not {axis!r}")
    return axes[0]


def validate_image_shape(shape: Shape) -> Shape:
    if len(shape) != 4:
        raise InputError(f"an image must have the shape [batch, height, width, channels], not {list(shape)}")
    return shape
