"""Scenarios of ops that read many values per output, with a NaN at each index where order or layout could drop it."""

from collections.abc import Callable
from dataclasses import replace
from math import inf, nan, prod

import numpy as np

from ...backends.codegen.wgsl_template import MAX_WORKGROUPS
from ...backends.ir.arrays import NUMPY_TYPES, Array, Dtype, Shape, cast_to_dtype
from ...backends.ir.program import WORKGROUP_SIZE, CodegenOptions
from . import values
from .scenario import InputGenerator, OpSignature, Scenario

ALL_DTYPES: tuple[Dtype, ...] = ("f32", "f16")
POISONED_PADDING = CodegenOptions(padding=nan)


def generate_non_finite_rows(dtype: Dtype, length: int, indices: list[int]) -> Array:
    """Return one row for each combination of a NaN pattern or infinity with a position from `indices`."""
    non_finite_values = np.concatenate([values.get_nans(dtype), cast_to_dtype([inf, -inf], dtype)])
    rows = values.generate_finite_tensor((len(non_finite_values), len(indices), length), dtype)
    rows[:, range(len(indices)), indices] = non_finite_values[:, None]
    return rows.reshape(-1, length)


def generate_pattern_rows(dtype: Dtype, length: int) -> Array:
    """Return rows of `length` values, each of which repeats a short edge-case pattern."""
    max_finite, huge = float(np.finfo(NUMPY_TYPES[dtype]).max), 1e30 if dtype == "f32" else 3e4
    patterns: list[list[float]] = [
        *([x] for x in (nan, inf, -inf, 0, 1, -2.5, max_finite, -max_finite, huge, -huge, 1000)),
        *([nan, x] for x in (inf, -inf, 0, -3)),
        *([x, nan] for x in (inf, -inf, 0)),
        [inf, -inf],
        [0, inf],
        [-inf, -inf, 1],  # partly masked
        [-max_finite, -max_finite, 2],
        [-huge, -huge / 2],
        [1, 3, 3, -1, -1],  # ties
        [0, -0.0],
        [0, 0, 0, 0, 0, 0, nan],
        [nan, nan, nan, nan, nan, nan, -inf],
        [100, 101, 99],  # exp overflows
        [-200, -201, -199],
        [1000, 1001, 1002],
        [1, -2, 0.5, 4, -0.25, 3, 2],
    ]
    return np.stack([np.resize(cast_to_dtype(pattern, dtype), length) for pattern in patterns])


def generate_special_rows(dtype: Dtype) -> Array:
    """Return the non-finite rows and the pattern rows. Their length is 7, so each row's last texel has padding."""
    return np.concatenate([generate_non_finite_rows(dtype, 7, list(range(7))), generate_pattern_rows(dtype, 7)])


def _generate_row_operands(op: OpSignature, dtype: Dtype) -> list[Array]:
    return [generate_special_rows(dtype)]


def _generate_long_rows(op: OpSignature, dtype: Dtype) -> list[Array]:
    length, boundary = WORKGROUP_SIZE + 3, WORKGROUP_SIZE
    indices = [0, boundary // 2 - 1, boundary // 2, boundary - 1, boundary, length - 1]
    rows = generate_non_finite_rows(dtype, length, indices)[::2]
    finite_rows = values.generate_finite_tensor((2, length), dtype, 1)
    return [np.concatenate([rows, np.full((1, length), nan, rows.dtype), finite_rows])]


def create_finite_generator(*shapes: Shape) -> InputGenerator:
    return lambda op, dtype: [values.generate_finite_tensor(shape, dtype, i) for i, shape in enumerate(shapes)]


def create_sparse_non_finite_generator(*shapes: Shape, stride: int) -> InputGenerator:
    """Return a generator with a NaN or Inf at every `stride`-th index, so that many outputs read only finite values."""
    return lambda op, dtype: [
        values.generate_non_finite_tensor(shape, dtype, i, stride=stride) for i, shape in enumerate(shapes)
    ]


ROWS = (
    Scenario("specials", _generate_row_operands, {"axis": -1}, dtypes=ALL_DTYPES, kernels=None),
    Scenario("finite", create_finite_generator((9, 11)), {"axis": -1}),
    Scenario("long-rows", _generate_long_rows, {"axis": -1}),
    Scenario(
        "workgroup-tree",
        _generate_long_rows,
        {"axis": -1},
        codegen_options=CodegenOptions(workgroup_reduction=True),
        targets="wgsl",
    ),
    Scenario(
        "poisoned-padding",
        create_finite_generator((9, 11)),
        {"axis": -1},
        codegen_options=POISONED_PADDING,
        targets="glsl-packed",
    ),
)


def build_last_axis_scenarios(**attrs: object) -> tuple[Scenario, ...]:
    """Adapt `ROWS` to an op that has no `axis` attr and no reduction."""
    return tuple(
        replace(scenario, attrs=attrs) for scenario in ROWS if not scenario.codegen_options.workgroup_reduction
    )


COLUMNS = (Scenario("columns", lambda op, dtype: [generate_special_rows(dtype).T.copy()], {"axis": 0}),)
ALL_AXES = (
    Scenario("all-axes", create_sparse_non_finite_generator((3, 3, 5), stride=44)),
    Scenario("rank-6", create_sparse_non_finite_generator((2, 3, 1, 2, 3, 3), stride=17), {"axis": (1, 4)}),
)
# The intermediate sum exceeds 65504, the largest f16, but the result does not.
F16_OVERFLOW = (
    Scenario(
        "sum-overflows",
        lambda op, dtype: [values.generate_finite_tensor((3, 67), dtype) * 4 + 1024],
        {"axis": -1},
        dtypes=("f16",),
        kernels=None,
    ),
)
LARGE_MEAN = (
    Scenario(
        "large-mean",
        lambda op, dtype: [values.generate_finite_tensor((9, 8), dtype) + 2**18],
        {"axis": -1},
        kernels=None,
    ),
)


def _generate_constant_rows(op: OpSignature, dtype: Dtype) -> list[Array]:
    return [np.repeat(values.filter_normal_values([0, 0.1, -3, 1000.1, 12345.678, 1e10], dtype)[:, None], 7, axis=1)]


CONSTANT_ROWS = (
    Scenario("constant-rows", _generate_constant_rows, {"axis": -1, "epsilon": 1e-8}, dtypes=ALL_DTYPES, kernels=None),
)


def build_attr_scenarios(shape: Shape, **attrs: object) -> tuple[Scenario, ...]:
    """Return the `settings` scenario. `attrs` must be far enough from the defaults that ignoring one fails."""
    return (Scenario("settings", create_finite_generator(shape), attrs),)


def _generate_special_images(op: OpSignature, dtype: Dtype) -> list[Array]:
    """Return 3×3 images of three channels. Each channel is a special row, with its last two values repeated."""
    rows = np.resize(generate_special_rows(dtype), (75, 7))
    pixels = np.concatenate([rows, rows[:, 5:]], axis=1)
    return [pixels.reshape(25, 3, 3, 3).transpose(0, 2, 3, 1).copy()]


def _generate_single_nan_images(op: OpSignature, dtype: Dtype) -> list[Array]:
    """Return nine 3×3 images, each with a NaN at a different pixel."""
    images = np.tile(cast_to_dtype(range(1, 10), dtype), (9, 1))
    np.fill_diagonal(images, nan)
    return [images.reshape(9, 3, 3, 1)]


POOLS = (
    Scenario("specials", _generate_special_images, {"window": 2, "stride": 1}, dtypes=ALL_DTYPES, kernels=None),
    Scenario("finite", create_finite_generator((1, 7, 5, 3)), {"window": 3, "stride": 2, "padding": 1}),
    Scenario(
        "strided-padded",
        create_sparse_non_finite_generator((2, 7, 6, 3), stride=23),
        {"window": (3, 2), "stride": 2, "padding": 1},
    ),
    Scenario(
        "poisoned-padding",
        create_finite_generator((1, 5, 5, 3)),
        {"window": 2},
        codegen_options=POISONED_PADDING,
        targets="glsl-packed",
    ),
)
# On Apple M1, a max-pool with argmax that was meant to ignore NaN was wrong for a window that held one.
M1_POOL = (
    Scenario(
        "m1-pool",
        _generate_single_nan_images,
        {"window": 2, "stride": 1},
        codegen_options=CodegenOptions(shapes="baked"),
    ),
)


def _generate_special_weights(dtype: Dtype, shape: Shape) -> Array:
    """Return weights whose columns are: finite, all zero, with a NaN, with an Inf, and then finite again."""
    weights = values.generate_finite_tensor((prod(shape[:-1]), shape[-1]), dtype, 3)
    weights[:, 1], weights[-1, 2], weights[0, 3] = 0, nan, inf
    return weights.reshape(shape)


def _build_product_scenarios(
    generate_first_operand: Callable[[OpSignature, Dtype], list[Array]], finite_shape: Shape, weights_shape: Shape
) -> tuple[Scenario, ...]:
    generate_finite_inputs = create_finite_generator(finite_shape, weights_shape)
    return (
        Scenario(
            "specials",
            lambda op, dtype: [*generate_first_operand(op, dtype), _generate_special_weights(dtype, weights_shape)],
            dtypes=ALL_DTYPES,
        ),
        Scenario("finite", generate_finite_inputs),
        Scenario("poisoned-padding", generate_finite_inputs, codegen_options=POISONED_PADDING, targets="glsl-packed"),
    )


MATRICES = _build_product_scenarios(_generate_row_operands, (5, 7), (7, 5))
BATCHED = (Scenario("batched", create_sparse_non_finite_generator((2, 1, 3, 5), (3, 5, 4), stride=29)),)
CONVOLUTIONS = (
    *_build_product_scenarios(_generate_special_images, (1, 4, 5, 3), (2, 2, 3, 5)),
    Scenario(
        "strided-padded",
        create_sparse_non_finite_generator((1, 7, 6, 3), (3, 3, 3, 5), stride=131),
        {"stride": 2, "padding": 1},
    ),
)


def build_movement_scenarios(*shapes: Shape, **attrs: object) -> tuple[Scenario, ...]:
    return (
        Scenario(
            "specials", create_sparse_non_finite_generator(*shapes, stride=5), attrs, dtypes=ALL_DTYPES, kernels=None
        ),
        Scenario(
            "poisoned-padding",
            create_finite_generator(*shapes),
            attrs,
            codegen_options=POISONED_PADDING,
            targets="glsl-packed",
        ),
    )


def _generate_special_vectors(op: OpSignature, dtype: Dtype) -> list[Array]:
    column = values.build_special_values(dtype, [1, -3, 300, 1e-25, 1e25])[[0, 1, *range(4, 15)]]
    return [np.stack(values.build_cartesian_product([column] * 3), axis=-1)]


VECTORS = (
    Scenario("specials", _generate_special_vectors, dtypes=ALL_DTYPES),
    Scenario("finite", create_finite_generator((5, 7, 3))),
)

DEEPLAB_LOGITS_SHAPE = (513, 513, 151)
_BOUNDARIES = [
    8192,  # one texture row, and one of packed texels
    4 * 4096,
    MAX_WORKGROUPS * WORKGROUP_SIZE,  # one row of workgroups, scalar and vec4
    MAX_WORKGROUPS * WORKGROUP_SIZE * 4,
    2**24,  # above this, f32 cannot represent every integer
    2**25,  # 128 MiB, WebGPU's default limit for a storage binding
]


def build_large_scenarios(
    name: str, shape: Shape, *scalars: float, codegen_options: CodegenOptions | None = None, **attrs: object
) -> tuple[Scenario, ...]:
    def generate_inputs(op: OpSignature, dtype: Dtype) -> list[Array]:
        tensor = values.generate_finite_tensor(shape, dtype)
        boundaries = [*_BOUNDARIES, MAX_WORKGROUPS * shape[-1], MAX_WORKGROUPS * 4 * shape[-1]]
        indices = [boundary - offset for boundary in boundaries for offset in (0, 1) if boundary < tensor.size]
        tensor.flat[[0, -1, *indices]] = nan
        return [tensor, *(cast_to_dtype(scalar, dtype) for scalar in scalars)]

    return (
        Scenario(
            name,
            generate_inputs,
            attrs,
            codegen_options=codegen_options or CodegenOptions(),
            targets="wgsl" if codegen_options else "",
            large=True,
        ),
    )
