"""Indexers, which map an output to the operand values that it reads.

Each indexer takes the operands' shapes, and the op's attrs as keywords.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from ...backends.errors import InputError
from ...backends.ir import builtins as gpu
from ...backends.ir.arrays import Shape
from ...backends.ir.program import (
    MAX_RANK,
    OUT,
    WINDOW,
    Indexing,
    dimension,
    flatten_coordinates,
    load,
    unflatten_index,
)
from ...backends.ir.tree import Expr, Operand
from .attrs import parse_axes, parse_axis, parse_integer_pair, parse_integers, parse_margins, validate_image_shape
from .networks import build_scan_passes, build_sorting_network

_MAX_SCORE_COUNT = 2**24


def _broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise InputError(
            f"the shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast: "
            "counting from the last axis, sizes must be equal or 1"
        ) from None


def _broadcast_coordinates(shape: Shape, target_shape: Shape, coordinates: Sequence[Expr] = OUT) -> list[Operand]:
    rank_difference = len(target_shape) - len(shape)
    return [
        coordinates[rank_difference + axis] if n == target_shape[rank_difference + axis] else 0
        for axis, n in enumerate(shape)
    ]


def index_elementwise(shapes: Sequence[Shape], names: Sequence[str], flags: Sequence[str]) -> Indexing:
    output_shape = _broadcast_shape(shapes)
    values = {name: load(i, _broadcast_coordinates(shapes[i], output_shape)) for i, name in enumerate(names)}
    return Indexing(output_shape, values | {name: _is_true(values[name]) for name in flags})


def _is_true(flag: Expr) -> Expr:
    """Test `flag` on its bits, so that NaN is true. The `min` stops LLVM from restoring a float comparison."""
    return (gpu.min(gpu.bits(flag), 0xFFFFFFFE) & 0x7FFFFFFF) != 0


def _get_vector_coordinates(shapes: Sequence[Shape]) -> tuple[Expr, ...]:
    if shapes[0][-1:] != (3,):
        raise InputError(f"the op takes 3-vectors, so the last size must be 3, but the shape is {list(shapes[0])}")
    return OUT[: len(shapes[0]) - 1]


def index_vector_components(shapes: Sequence[Shape]) -> Indexing:
    """Give each output its own component as `x`, and the next two, cyclically, as `y` and `z`."""
    leading = _get_vector_coordinates(shapes)
    values = {name: load(0, [*leading, (OUT[len(leading)] + i) % 3]) for i, name in enumerate("xyz")}
    return Indexing(shapes[0], values | _load_epsilon(shapes))


def index_whole_vectors(shapes: Sequence[Shape]) -> Indexing:
    return Indexing(
        shapes[0][:-1], {name: load(0, [*_get_vector_coordinates(shapes), i]) for i, name in enumerate("xyz")}
    )


def _load_epsilon(shapes: Sequence[Shape]) -> dict[str, Expr]:
    return {"epsilon": load(1)} if len(shapes) > 1 else {}


def _flatten_window_index(window: Shape) -> Expr:
    return flatten_coordinates(WINDOW[: len(window)], lambda i: dimension(f"window{i}", window[i]))


def index_reduction(shapes: Sequence[Shape], axis: Any = None) -> Indexing:
    shape = shapes[0]
    axes = parse_axes(axis, len(shape))
    output_coordinates, window_coordinates = iter(OUT), iter(WINDOW)
    x = load(0, [next(window_coordinates if i in axes else output_coordinates) for i in range(len(shape))])
    window = tuple(shape[i] for i in axes)
    output_shape = tuple(n for i, n in enumerate(shape) if i not in axes)
    return Indexing(output_shape, terms={"x": x, "index": _flatten_window_index(window)}, window=window)


def index_rowwise(shapes: Sequence[Shape], axis: Any = -1) -> Indexing:
    """Give each output the input at its own coordinates as `own`, and its row along `axis` as the terms `x`."""
    shape = shapes[0]
    axis_index = parse_axis(axis, len(shape))
    x = load(0, [WINDOW[0] if i == axis_index else OUT[i] for i in range(len(shape))])
    return Indexing(shape, {"own": load(0, OUT[: len(shape)])} | _load_epsilon(shapes), {"x": x}, (shape[axis_index],))


def index_cumulative(shapes: Sequence[Shape], axis: Any = None) -> Indexing:
    shape = shapes[0]
    if axis is not None:
        rows, axis_index = index_rowwise(shapes, axis), parse_axis(axis, len(shape))
        return replace(
            rows,
            terms={**rows.terms, "inside": WINDOW[0] <= OUT[axis_index]},
            scan=build_scan_passes(shape, axis_index),
        )
    flattened = index_reduction(shapes)
    terms = {"x": flattened.terms["x"], "inside": flattened.terms["index"] <= OUT[0]}
    return Indexing((prod(shape),), terms=terms, window=flattened.window, scan=build_scan_passes(shape, None))


def _clamp_coordinates(shape: Shape, axes: Sequence[int], coordinates: Sequence[Expr]) -> tuple[list[Expr], Expr]:
    """Return `coordinates` clamped to `shape` along `axes`, and whether they were already in bounds."""
    last_indices = [dimension(f"last{axis}", shape[axis] - 1) for axis in axes]
    bounds_checks = [(c >= 0) & (c <= last_index) for c, last_index in zip(coordinates, last_indices, strict=True)]
    inside = bounds_checks[0]
    for bounds_check in bounds_checks[1:]:
        inside &= bounds_check
    return [gpu.clamp(c, 0, last_index) for c, last_index in zip(coordinates, last_indices, strict=True)], inside


def _compute_sliding_window(shape: Shape, window: Shape, stride: Any, padding: Any) -> tuple[Shape, list[Expr], Expr]:
    """Return the output's (batch, height, width), a term's clamped [row, column], and whether it is in bounds."""
    batch, *extents, _ = validate_image_shape(shape)
    strides = parse_integer_pair("stride", stride)
    pads = parse_margins("padding", padding, 2)
    output_shape, coordinates = [batch], []
    for i, (before, after) in enumerate(pads):
        if window[i] > before + extents[i] + after:
            raise InputError(f"a window of {list(window)} does not fit in an image of {extents}, padding included")
        output_shape.append((before + extents[i] + after - window[i]) // strides[i] + 1)
        coordinates.append(
            OUT[i + 1] * dimension(f"stride{i}", strides[i]) + WINDOW[i] - dimension(f"before{i}", before)
        )
    return tuple(output_shape), *_clamp_coordinates(shape, (1, 2), coordinates)


def index_pool(shapes: Sequence[Shape], window: Any = None, stride: Any = None, padding: Any = 0) -> Indexing:
    shape, extents = shapes[0], parse_integer_pair("window", window)
    if any(max(pads) >= n for pads, n in zip(parse_margins("padding", padding, 2), extents, strict=True)):
        raise InputError("padding must be smaller than the window, or some windows would be empty")
    output_shape, (row, column), inside = _compute_sliding_window(
        shape, extents, window if stride is None else stride, padding
    )
    index = flatten_coordinates([row, column, OUT[3]], lambda i: dimension(f"in0_size{i + 1}", shape[i + 1]))
    terms = {"x": load(0, [OUT[0], row, column, OUT[3]]), "inside": inside, "index": index}
    return Indexing((*output_shape, shape[3]), terms=terms, window=extents)


def _validate_filter_shape(shapes: Sequence[Shape], last_axis_name: str) -> Shape:
    channels = validate_image_shape(shapes[0])[3]
    if len(shapes[1]) != 4 or shapes[1][2] != channels:
        raise InputError(f"the filter must be [height, width, {channels}, {last_axis_name}], but is {list(shapes[1])}")
    return shapes[1]


def index_convolution(shapes: Sequence[Shape], stride: Any = 1, padding: Any = 0) -> Indexing:
    filter_shape = _validate_filter_shape(shapes, "output channels")
    output_shape, coordinates, inside = _compute_sliding_window(shapes[0], filter_shape[:2], stride, padding)
    terms = {"x": load(0, [OUT[0], *coordinates, WINDOW[2]]), "w": load(1, [*WINDOW[:3], OUT[3]]), "inside": inside}
    return Indexing((*output_shape, filter_shape[3]), terms=terms, window=filter_shape[:3])


def index_depthwise_convolution(shapes: Sequence[Shape], stride: Any = 1, padding: Any = 0) -> Indexing:
    filter_shape = _validate_filter_shape(shapes, "multiplier")
    output_shape, coordinates, inside = _compute_sliding_window(shapes[0], filter_shape[:2], stride, padding)
    channel, multiplier_index = unflatten_index(OUT[3], 2, lambda _: dimension("multiplier", filter_shape[3]))
    terms = {
        "x": load(0, [OUT[0], *coordinates, channel]),
        "w": load(1, [*WINDOW[:2], channel, multiplier_index]),
        "inside": inside,
    }
    return Indexing((*output_shape, filter_shape[2] * filter_shape[3]), terms=terms, window=filter_shape[:2])


def index_matmul(shapes: Sequence[Shape]) -> Indexing:
    left, right = shapes
    if not left or not right or left[-1] != right[-2:][0]:
        raise InputError(f"the shapes {list(left)} and {list(right)} do not multiply: their inner sizes must be equal")
    batch = _broadcast_shape([left[:-2], right[:-2]])
    rows, columns = left[-2:-1], right[1:][-1:]  # empty for a vector operand
    output_shape = (*batch, *rows, *columns)
    row = [OUT[len(batch)]] if rows else []
    column = [OUT[len(output_shape) - 1]] if columns else []
    x = load(0, [*_broadcast_coordinates(left[:-2], batch), *row, WINDOW[0]])
    w = load(1, [*_broadcast_coordinates(right[:-2], batch), WINDOW[0], *column])
    return Indexing(output_shape, terms={"x": x, "w": w}, window=left[-1:])


def index_attention(shapes: Sequence[Shape]) -> Indexing:
    """Index two passes. The first computes the scores, which replace q as operand 0 of the second."""
    q, k, v, mask, _scale = shapes
    if min(len(q), len(k), len(v)) < 2 or q[-1] != k[-1] or k[-2] != v[-2]:
        raise InputError(
            "q must be [..., queries, depth], k [..., keys, depth] and v [..., keys, width], "
            f"but they are {list(q)}, {list(k)} and {list(v)}"
        )
    queries, keys = q[-2], k[-2]
    if _broadcast_shape([mask[-2:], (queries, keys)]) != (queries, keys):
        raise InputError(f"the mask must broadcast to [..., {queries}, {keys}], but is {list(mask)}")
    qk_batch, batch = _broadcast_shape([q[:-2], k[:-2]]), _broadcast_shape([q[:-2], k[:-2], v[:-2], mask[:-2]])
    if (score_count := prod(batch) * queries * keys) > _MAX_SCORE_COUNT:
        raise InputError(f"attention would have {score_count:,} scores, and the limit is {_MAX_SCORE_COUNT:,}")

    x = load(0, [*_broadcast_coordinates(q[:-2], qk_batch), OUT[len(qk_batch)], WINDOW[0]])
    w = load(1, [*_broadcast_coordinates(k[:-2], qk_batch), OUT[len(qk_batch) + 1], WINDOW[0]])
    scores = Indexing((*qk_batch, queries, keys), {"scale": load(4)}, {"x": x, "w": w}, q[-1:])
    broadcast_score_shape, coordinates = (*batch, queries, keys), [*OUT[: len(batch) + 1], WINDOW[0]]
    terms = {
        "score": load(0, _broadcast_coordinates(scores.shape, broadcast_score_shape, coordinates)),
        "v": load(2, [*_broadcast_coordinates(v[:-2], batch), WINDOW[0], OUT[len(batch) + 1]]),
        "visible": _is_true(load(3, _broadcast_coordinates(mask, broadcast_score_shape, coordinates))),
    }
    weighted_sum = Indexing((*batch, queries, v[-1]), terms=terms, window=(keys,))
    return replace(weighted_sum, passes=(scores, weighted_sum))


def index_sort(shapes: Sequence[Shape]) -> Indexing:
    return _index_sorted_rows(shapes[0], None)


def index_top_k(shapes: Sequence[Shape], k: Any = None) -> Indexing:
    counts = parse_integers("k", k, minimum=1)
    if len(counts) != 1:
        raise InputError(f"k must be one number, not {list(counts)}")
    return _index_sorted_rows(shapes[0], counts[0])


def _index_sorted_rows(shape: Shape, top_k: int | None) -> Indexing:
    if not shape:
        raise InputError("a scalar has no axis to sort along")
    if top_k and top_k > shape[-1]:
        raise InputError(f"k is {top_k:,}, but a row has only {shape[-1]:,} values")
    passes = build_sorting_network(shape, top_k)
    x = load(0, [*OUT[: len(shape) - 1], WINDOW[0]])
    return Indexing(passes[-1].shape, terms={"x": x}, window=shape[-1:], passes=passes)


def index_permutation(shapes: Sequence[Shape], axes: Any = None) -> Indexing:
    shape = shapes[0]
    order = (
        range(len(shape))[::-1] if axes is None else [parse_axis(a, len(shape)) for a in parse_integers("axes", axes)]
    )
    if sorted(order) != list(range(len(shape))):
        raise InputError(f"axes must name each of the {len(shape)} axes once")
    return Indexing(
        tuple(shape[axis] for axis in order), {"a": load(0, [OUT[order.index(i)] for i in range(len(shape))])}
    )


def index_reshape(shapes: Sequence[Shape], shape: Any = None) -> Indexing:
    input_shape, output_shape = shapes[0], parse_integers("shape", shape, minimum=1)
    if prod(output_shape) != prod(input_shape) or len(output_shape) > MAX_RANK:
        raise InputError(
            f"shape must have {prod(input_shape)} values as {list(input_shape)} does, in at most {MAX_RANK} axes"
        )
    index = flatten_coordinates(OUT[: len(output_shape)], lambda i: dimension(f"out_size{i}", output_shape[i]))
    # Padding lanes index past the end, so the remainder wraps them back into bounds.
    coordinates = unflatten_index(
        index % dimension("count", prod(input_shape)),
        len(input_shape),
        lambda i: dimension(f"in0_size{i}", input_shape[i]),
    )
    return Indexing(output_shape, {"a": load(0, coordinates)})


def index_pad(shapes: Sequence[Shape], padding: Any = None) -> Indexing:
    shape = shapes[0]
    if not shape:
        raise InputError("a scalar has no axis to pad")
    pads = parse_margins("padding", padding, len(shape))
    shifted = [OUT[i] - dimension(f"before{i}", before) for i, (before, _) in enumerate(pads)]
    coordinates, inside = _clamp_coordinates(shape, range(len(shape)), shifted)
    output_shape = tuple(before + n + after for n, (before, after) in zip(shape, pads, strict=True))
    return Indexing(output_shape, {"a": load(0, coordinates), "inside": inside, "value": load(1)})


def index_concatenation(shapes: Sequence[Shape], axis: Any = 0) -> Indexing:
    """Read `a` from the first operand, and `b` from whichever later operand contains the output."""
    axis_index = parse_axis(axis, len(shapes[0]))
    if len(shapes) < 2 or len({(len(s), s[:axis_index], s[axis_index + 1 :]) for s in shapes}) > 1:
        raise InputError(
            f"concat takes two or more shapes that differ only along axis {axis_index}, not {[list(s) for s in shapes]}"
        )
    starts = [sum(shape[axis_index] for shape in shapes[:i]) for i in range(len(shapes) + 1)]

    def load_operand(i: int) -> Expr:
        coordinate = gpu.clamp(
            OUT[axis_index] - dimension(f"start{i}", starts[i]), 0, dimension(f"last{i}", shapes[i][axis_index] - 1)
        )
        return load(i, [coordinate if j == axis_index else OUT[j] for j in range(len(shapes[0]))])

    rest = load_operand(1)
    for i in range(2, len(shapes)):
        rest = gpu.select(OUT[axis_index] < dimension(f"start{i}", starts[i]), rest, load_operand(i))
    output_shape = (*shapes[0][:axis_index], starts[-1], *shapes[0][axis_index + 1 :])
    return Indexing(
        output_shape, {"a": load_operand(0), "b": rest, "in_first": OUT[axis_index] < dimension("start1", starts[1])}
    )


def index_space_to_batch(shapes: Sequence[Shape], block: Any = None, padding: Any = 0) -> Indexing:
    batch, *extents, channels = validate_image_shape(shapes[0])
    blocks, pads = parse_integer_pair("block", block), parse_margins("padding", padding, 2)
    padded_extents = [n + sum(pad) for n, pad in zip(extents, pads, strict=True)]
    if padded_extents[0] % blocks[0] or padded_extents[1] % blocks[1]:
        raise InputError(f"the padded image, {padded_extents}, must be a whole number of blocks of {list(blocks)}")
    *offsets, source = unflatten_index(OUT[0], 3, lambda i: dimension(f"split{i}", (*blocks, batch)[i]))
    shifted = [
        OUT[i + 1] * dimension(f"split{i}", blocks[i]) + offsets[i] - dimension(f"before{i}", pads[i][0])
        for i in (0, 1)
    ]
    coordinates, inside = _clamp_coordinates(shapes[0], (1, 2), shifted)
    output_shape = (batch * prod(blocks), padded_extents[0] // blocks[0], padded_extents[1] // blocks[1], channels)
    return Indexing(output_shape, {"a": load(0, [source, *coordinates, OUT[3]]), "inside": inside})


def index_batch_to_space(shapes: Sequence[Shape], block: Any = None, crop: Any = 0) -> Indexing:
    batch, *extents, channels = validate_image_shape(shapes[0])
    blocks, crops = parse_integer_pair("block", block), parse_margins("crop", crop, 2)
    output_shape = (batch // prod(blocks), *(extents[i] * blocks[i] - sum(crops[i]) for i in (0, 1)), channels)
    if batch % prod(blocks) or min(output_shape) < 1:
        raise InputError(
            f"the batch size, {batch}, must be a multiple of {prod(blocks)}, and crop must leave at least one pixel"
        )
    shifted = [OUT[i + 1] + dimension(f"before{i}", crops[i][0]) for i in (0, 1)]
    splits = [dimension(f"split{i}", n) for i, n in enumerate((*blocks, output_shape[0]))]
    source = flatten_coordinates([shifted[0] % splits[0], shifted[1] % splits[1], OUT[0]], splits.__getitem__)
    return Indexing(output_shape, {"a": load(0, [source, shifted[0] // splits[0], shifted[1] // splits[1], OUT[3]])})


def index_bilinear_resize(shapes: Sequence[Shape], size: Any = None) -> Indexing:
    """Compute half-pixel centres in integers, so that a weight is zero exactly where numpy's weight is."""
    shape, output_size = validate_image_shape(shapes[0]), parse_integer_pair("size", size)
    neighbors, weights = [], []
    for i in (0, 1):
        input_size = dimension(f"in0_size{i + 1}", shape[i + 1])
        doubled_output_size = dimension(f"twice{i}", 2 * output_size[i])
        position = gpu.max((OUT[i + 1] * 2 + 1) * input_size - doubled_output_size // 2, 0)
        neighbors.append([gpu.min(position // doubled_output_size + step, input_size - 1) for step in (0, 1)])
        weights.append(gpu.to_float(position % doubled_output_size) / gpu.to_float(doubled_output_size))
    corners = [load(0, [OUT[0], row, column, OUT[3]]) for row in neighbors[0] for column in neighbors[1]]
    values = dict(zip(["a", "b", "c", "d", "down", "across"], [*corners, *weights], strict=True))
    return Indexing((shape[0], *output_size, shape[3]), values)
