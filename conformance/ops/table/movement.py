"""Data-movement ops, where each NaN must arrive at exactly the right indices."""

from functools import partial
from typing import Any

import numpy as np

from ....backends.ir import builtins as gpu
from ....backends.ir.arrays import Array
from ....backends.ir.tree import Expr, function
from ...inputs.tensors import build_attr_scenarios, build_movement_scenarios
from .. import indexers
from ..attrs import parse_axis, parse_integer_pair, parse_integers, parse_margins
from ..op import Tolerance
from .arithmetic import add, multiply
from .guards import patch
from .reduction_helpers import compute_finite_magnitudes
from .registry import define_op

op = partial(define_op, group="Movement", operands=("x",),
             policy="Each NaN arrives where its value belongs, and nowhere else.")
IMAGE_INPUT_NOTE = "`x` is an image."
COPY = {"native": lambda a: a, "portable": lambda a: gpu.from_bits(gpu.bits(a))}

op("permute_dims", lambda x, axes: x.transpose(None if axes is None else parse_integers("axes", axes)), **COPY,
   indexer=indexers.index_permutation, scenarios=build_movement_scenarios((2, 3, 2, 1, 3, 5), axes=(2, 4, 0, 5, 1, 3)),
   description="With no `axes`, the axis order is reversed.")
op("reshape", lambda x, shape: x.reshape(parse_integers("shape", shape)), **COPY,
   indexer=indexers.index_reshape, scenarios=build_movement_scenarios((3, 5, 7), shape=(5, 1, 7, 3)))
op("pad", lambda x, value, padding: np.pad(x, parse_margins("padding", padding, x.ndim), constant_values=value),
   operands=("x", "value"), scalars={"value": 0.0}, indexer=indexers.index_pad,
   scenarios=build_movement_scenarios((2, 3, 5), padding=((0, 1), (1, 2), (3, 1)))
             + build_attr_scenarios((3, 5), padding=1, value=7.0),
   native=lambda a, inside, value: gpu.select(inside, a, value),
   portable=lambda a, inside, value: patch(value, inside, a),
   mask=lambda a, inside, value: a * gpu.to_float(inside) + value * gpu.to_float(~inside))
op("concat", lambda *parts, axis: np.concatenate(parts, axis=parse_axis(axis, parts[0].ndim)), variadic=True,
   indexer=indexers.index_concatenation, scenarios=build_movement_scenarios((3, 3, 5), (3, 3, 2), (3, 3, 1), axis=-1),
   native=lambda a, b, in_first: gpu.select(in_first, a, b),
   portable=lambda a, b, in_first: patch(b, in_first, a))


def _space_to_batch(x: Array, block: Any, padding: Any) -> Array:
    down, across = parse_integer_pair("block", block)
    padded = np.pad(x, [(0, 0), *parse_margins("padding", padding, 2), (0, 0)])
    return np.concatenate([padded[:, row::down, column::across] for row, column in np.ndindex(down, across)])


def _batch_to_space(x: Array, block: Any, crop: Any) -> Array:
    down, across = parse_integer_pair("block", block)
    (top, bottom), (left, right) = parse_margins("crop", crop, 2)
    _, height, width, channels = x.shape
    tiles = x.reshape(down, across, -1, height, width, channels).transpose(2, 3, 0, 4, 1, 5)
    images = tiles.reshape(-1, height * down, width * across, channels)
    return images[:, top : height * down - bottom, left : width * across - right]


op("space_to_batch", _space_to_batch, indexer=indexers.index_space_to_batch, description=IMAGE_INPUT_NOTE,
   scenarios=build_movement_scenarios((2, 5, 7, 3), block=(2, 3), padding=((1, 0), (1, 1))),
   native=lambda a, inside: gpu.select(inside, a, 0.0), portable=lambda a, inside: patch(0.0, inside, a))
op("batch_to_space", _batch_to_space, indexer=indexers.index_batch_to_space, description=IMAGE_INPUT_NOTE, **COPY,
   scenarios=build_movement_scenarios((12, 3, 3, 3), block=(2, 3), crop=((1, 0), (1, 1))))


def _resize_bilinear(x: Array, size: Any) -> Array:
    for axis, new in zip((2, 1), parse_integer_pair("size", size)[::-1], strict=True):
        old = x.shape[axis]
        position = np.maximum(((2 * np.arange(new) + 1) * old - new) / (2 * new), 0)
        near = position.astype(int)
        weight = (position - near).reshape(-1, *[1] * (3 - axis))
        x = x.take(near, axis) * (1 - weight) + x.take(np.minimum(near + 1, old - 1), axis) * weight
    return x


def _compute_resize_scale(x: Array, size: Any) -> Array:
    return _resize_bilinear(compute_finite_magnitudes(x), size) * max(parse_integer_pair("size", size))


@function()
def blend(a: Expr, b: Expr, weight: Expr) -> Expr:
    return add(multiply(a, 1.0 - weight), multiply(b, weight))


op("resize_bilinear", _resize_bilinear, indexer=indexers.index_bilinear_resize,
   scenarios=build_movement_scenarios((1, 5, 7, 3), size=(9, 21)),
   description=IMAGE_INPUT_NOTE,
   policy="Half-pixel centres. A NaN reaches each output that has it for a corner, even at weight 0.",
   tolerance=Tolerance(2e-6, scale=_compute_resize_scale,
                       note="of the corners' weighted magnitudes, times the longer new side"),
   native=lambda a, b, c, d, down, across: gpu.mix(gpu.mix(a, b, across), gpu.mix(c, d, across), down),
   portable=lambda a, b, c, d, down, across: blend(blend(a, b, across), blend(c, d, across), down))
