"""Scenarios of elementwise ops. Each new shape costs a shader compilation, so only a few ops vary the shapes."""

from collections.abc import Sequence
from math import nan

import numpy as np

from ...backends.ir.arrays import Array, Dtype, Shape, cast_to_dtype, is_subnormal
from ...backends.ir.program import CodegenOptions
from ...reports.records import NATIVE
from . import values
from .scenario import InputGenerator, OpSignature, Scenario
from .seeded_random import SeededRandom

# Higher arities get fewer values, because the inputs are the Cartesian product over the operands.
_FINITE_VALUES_BY_ARITY = {
    1: [s * x for x in (1e-20, 1e-4, 0.1, 0.5, 0.75, 1, 1.5, 2, 2.5, 3, 7, 10, 20, 50, 100) for s in (1, -1)]
    + [s * x for x in (0.01, 0.3, 0.9, 4, 5.5, 255, 256, 1000, 3e4, 1e10, 1e20, 1e30) for s in (1, -1)],
    2: [1, -1, 0.5, -0.75, 2, -2, 3, -3, 7, 100, -100, 300, 1e30],
    3: [1, 0.25, -3],
}


def _count_varied_operands(op: OpSignature) -> int:
    """Return how many operands of `op` vary. Scalar attrs count too, unless `op` has more than 3 operands."""
    return len(op.operands) if len(op.operands) <= 3 else op.required_operand_count


def _build_operand_combinations(op: OpSignature, column: Array) -> list[Array]:
    flag_values = np.array([0, 1], column.dtype)
    columns = [flag_values if name in op.flags else column for name in op.operands[: _count_varied_operands(op)]]
    return [values.replicate_across_lanes(operand) for operand in values.build_cartesian_product(columns)]


def get_special_values(op: OpSignature, dtype: Dtype, extra_values: Sequence[float] = ()) -> Array:
    """Return the special values for a single operand of `op`."""
    return values.build_special_values(
        dtype, [*_FINITE_VALUES_BY_ARITY[min(_count_varied_operands(op), 3)], *op.edges, *extra_values]
    )


def generate_special_operands(op: OpSignature, dtype: Dtype) -> list[Array]:
    return _build_operand_combinations(op, get_special_values(op, dtype))


def _generate_subnormal_operands(op: OpSignature, dtype: Dtype) -> list[Array]:
    other_values = cast_to_dtype([nan, np.inf, 0, 1, -2][: 5 if _count_varied_operands(op) < 3 else 4], dtype)
    return _build_operand_combinations(op, np.concatenate([values.get_subnormals(dtype), other_values]))


def _generate_finite_operands(op: OpSignature, dtype: Dtype) -> list[Array]:
    """Return small, medium and huge operands of both signs for which numpy's result is also finite."""
    count, operands = 1021, []
    for seed, name in enumerate(op.operands[: _count_varied_operands(op)]):
        exponent_range = np.resize([1, 4, 8, 24, 8, 4, 120 if dtype == "f32" else 13], count)
        exponent = np.floor((values.generate_fractions(count, seed + 5) * 2 - 1) * exponent_range).astype(int)
        operand = np.ldexp(values.generate_fractions(count, seed) * 2 - 1 + 2**-12, np.maximum(exponent, -100))
        operands.append(cast_to_dtype(operand > 0 if name in op.flags else operand, dtype))
    defaults = list(op.scalars.values())[: len(op.operands) - len(operands)]
    with np.errstate(all="ignore"):
        result = op.reference(*(operand.astype(np.float64) for operand in operands), *defaults)
    is_finite_result = np.isfinite(cast_to_dtype(result, dtype))
    return [operand[is_finite_result] for operand in operands]


def create_neighborhood_generator(numbers: Sequence[float]) -> InputGenerator:
    """Return a generator of ±`numbers`, the midpoints between consecutive numbers, and the adjacent floats."""

    def generate_inputs(op: OpSignature, dtype: Dtype) -> list[Array]:
        magnitudes = np.array(sorted(numbers))
        with np.errstate(over="ignore"):
            centers = cast_to_dtype(np.concatenate([magnitudes, (magnitudes[1:] + magnitudes[:-1]) / 2]), dtype)
            neighborhood = np.concatenate(
                [centers, np.nextafter(centers, np.zeros_like(centers)), np.nextafter(centers, centers * 2)]
            )
        column = np.concatenate([neighborhood, -neighborhood, cast_to_dtype(_FINITE_VALUES_BY_ARITY[3], dtype)])
        column = column[np.isfinite(column) & ~is_subnormal(column)]
        if _count_varied_operands(op) == 1:
            return [values.replicate_across_lanes(column)]
        flag_values = np.array([0, 1], column.dtype)
        names = op.operands[: _count_varied_operands(op)]
        return [SeededRandom(name).sample_rows(flag_values if name in op.flags else column, 2**13) for name in names]

    return generate_inputs


def create_shaped_generator(*shapes: Shape) -> InputGenerator:
    """Return a generator of operands of `shapes` that contain NaN and Inf. The last shape repeats as needed."""

    def generate_inputs(op: OpSignature, dtype: Dtype) -> list[Array]:
        operand_count = op.required_operand_count
        return [
            values.generate_non_finite_tensor(shapes[min(i, len(shapes) - 1)], dtype, i) for i in range(operand_count)
        ]

    return generate_inputs


def create_scalar_operand_generator(scalar: float) -> InputGenerator:
    return lambda op, dtype: [
        values.replicate_across_lanes(values.build_special_values(dtype, _FINITE_VALUES_BY_ARITY[2])),
        cast_to_dtype(scalar, dtype),
    ]


def _create_nan_pair_generator(shape: Shape) -> InputGenerator:
    """Return a generator of two operands with NaN in the left, the right, both and neither."""

    def generate_inputs(op: OpSignature, dtype: Dtype) -> list[Array]:
        a, b = values.generate_finite_tensor(shape, dtype), values.generate_finite_tensor(shape, dtype)
        a.flat[0::3] = b.flat[0::2] = nan
        return [a, b]

    return generate_inputs


COMMON_SCENARIOS = (
    Scenario("specials", generate_special_operands, dtypes=("f32", "f16"), kernels=None),
    Scenario("finite", _generate_finite_operands),
    Scenario("subnormals", _generate_subnormal_operands),
)
F16_SUBNORMALS = (Scenario("subnormals", _generate_subnormal_operands, dtypes=("f16",)),)
MEDIUMP = (
    Scenario(
        "mediump",
        generate_special_operands,
        codegen_options=CodegenOptions(mediump=True),
        dtypes=("f16",),
        targets="glsl",
    ),
)

ODD_SIZES = (
    Scenario("odd-sizes", create_shaped_generator((3, 5, 7))),
    Scenario("poisoned-padding", create_shaped_generator((3, 5, 7)), codegen_options=CodegenOptions(padding=nan)),
)
RANKS = tuple(
    Scenario(
        f"rank-{rank}",
        create_shaped_generator((2, 1, 3, 2, 3, 5)[6 - rank :]),
        codegen_options=CodegenOptions(shapes="uniform"),
    )
    for rank in range(7)
)
BROADCAST = (
    Scenario("broadcast", create_shaped_generator((3, 1, 7), (5, 1), (7,))),
    Scenario(
        "broadcast-baked",
        create_shaped_generator((3, 1, 7), (5, 1), (7,)),
        codegen_options=CodegenOptions(shapes="baked"),
    ),
)
SCALARS = (
    Scenario("scalar-stored", create_scalar_operand_generator(2)),
    Scenario("scalar-uniform", create_scalar_operand_generator(2), storage_classes=("memory", "uniform")),
    Scenario("nan-stored", create_scalar_operand_generator(nan)),
    Scenario("nan-uniform", create_scalar_operand_generator(nan), storage_classes=("memory", "uniform")),
)
TRANSPORT = (
    Scenario("uniform", generate_special_operands, storage_classes=("uniform",)),
    Scenario("varying", generate_special_operands, storage_classes=("varying",), targets="glsl"),
    Scenario("rgba8", generate_special_operands, storage_classes=("rgba8",), targets="glsl-unpacked"),
)


def _generate_unorm8_operands(op: OpSignature, dtype: Dtype) -> list[Array]:
    """Return NaNs, infinities, and finite values that unorm8 represents exactly."""
    return [np.concatenate([values.get_nans(dtype), cast_to_dtype([np.inf, -np.inf, 0, 0.2, 0.6, 1], dtype)])]


# A unorm8 texture cannot store NaN, so only the native kernel runs, which is allowed to diverge.
UNORM8 = (
    Scenario(
        "unorm8",
        _generate_unorm8_operands,
        codegen_options=CodegenOptions(unorm8=True),
        targets="glsl-unpacked",
        kernels=(NATIVE,),
    ),
)

# On Apple M1, not_equal with a NaN was false at each of these ranks.
M1_NOT_EQUAL = tuple(
    Scenario(f"m1-rank-{len(shape)}", _create_nan_pair_generator(shape), codegen_options=CodegenOptions(shapes="baked"))
    for shape in [(7,), (2, 4), (2, 3, 2), (2, 2, 3, 1)]
)
# A packed NaN guard generated NaN from these finite values when the shapes were passed as uniforms.
GUARD_ON_FINITE = (
    Scenario(
        "finite-scalar-uniform-shapes",
        lambda op, dtype: [abs(values.generate_finite_tensor((1, 9, 9, 5), dtype)) * 2, cast_to_dtype(6, dtype)],
        codegen_options=CodegenOptions(shapes="uniform"),
        kernels=None,
    ),
)


def _generate_scalar_attr_operands(op: OpSignature, dtype: Dtype) -> list[Array]:
    data = values.build_special_values(dtype, _FINITE_VALUES_BY_ARITY[3])
    attr_values = cast_to_dtype([7, -50, 0, nan, np.inf], dtype)
    return [
        values.replicate_across_lanes(x)
        for x in values.build_cartesian_product([data, *(attr_values for _ in op.operands[1:])])
    ]


# For an op with too many operands for the `specials` scenario to vary its scalar attrs.
SETTINGS = (Scenario("settings", _generate_scalar_attr_operands),)
