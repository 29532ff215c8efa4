"""Rows that stress a reduction by their length, magnitude or dynamic range. Some come from bug reports."""

from math import inf, nan

import numpy as np

from ...backends.ir.arrays import Array, Dtype, Shape, cast_to_dtype
from . import values
from .scenario import InputGenerator, OpSignature, Scenario
from .tensors import generate_non_finite_rows

_LAST_AXIS = {"axis": -1}


def _generate_extreme_rows(op: OpSignature, dtype: Dtype) -> list[Array]:
    """Return finite rows of extreme magnitude. They have the length of the `specials` rows, to share their shaders."""
    patterns: list[list[float]] = [
        *([magnitude, -magnitude] for magnitude in (1e20, 3e38, 1e-25, 2e-38)),
        *([magnitude, magnitude / 2, magnitude / 4] for magnitude in (3e38, -3e38, 1e-25)),
        [3e38],
        [3e38, 3e38, -3e38, -3e38, 1],
        [3e38, 1e19, 1, 1e-19, 2e-38],
        [4e19, 0, 0, 0, 0, 0, 0],  # one square overflows, and the variance does not
        [1e30, 1e30, 1.0000001e30],
        [1e8, 1, -1e8],
    ]
    rows = cast_to_dtype([np.resize(pattern, 7) for pattern in patterns], dtype)
    return [np.concatenate([rows, rows[:, ::-1]])]


def _create_leading_outlier_generator(first_value: float, fill_value: float, length: int) -> InputGenerator:
    return lambda op, dtype: [cast_to_dtype([[first_value, *[fill_value] * (length - 1)]], dtype)]


def _generate_chunk_boundary_rows(op: OpSignature, dtype: Dtype) -> list[Array]:
    length = 331
    rows = generate_non_finite_rows(dtype, length, [0, 63, 64, 319, 320, length - 1])[::5]
    finite_rows = values.generate_finite_tensor((2, length), dtype, 1)
    return [np.concatenate([rows, np.full((1, length), -inf, rows.dtype), finite_rows])]


EXTREMES = (Scenario("extremes", _generate_extreme_rows, _LAST_AXIS, kernels=None),)
SEVERAL_PASSES = (Scenario("several-passes", _generate_chunk_boundary_rows, _LAST_AXIS),)
OUTLIER_FIRST = (
    Scenario("outlier-first", _create_leading_outlier_generator(3000, 0.7, 768), _LAST_AXIS),
    Scenario("outlier-first-4096", _create_leading_outlier_generator(8000, 1.1, 4096), _LAST_AXIS),
)
# Each small term is lost when it is added to 1.
DOMINANT_LOGIT = (Scenario("confident", _create_leading_outlier_generator(0, -16.7, 2048), _LAST_AXIS),)
# The sum exceeds 65504, the largest f16.
F16_POOL = (
    Scenario("long-pool", _create_leading_outlier_generator(4, 4, 20_000), _LAST_AXIS, dtypes=("f16",), kernels=None),
)


def _build_model_size_scenarios(name: str, shape: Shape, **attrs: object) -> tuple[Scenario, ...]:
    """Return a large scenario whose first row ends with an outlier, and whose second row ends with a NaN."""

    def generate_inputs(op: OpSignature, dtype: Dtype) -> list[Array]:
        rows = values.generate_finite_tensor(shape, dtype)
        rows[0].flat[-1], rows[1].flat[-1] = 20, nan
        return [rows]

    return (Scenario(name, generate_inputs, attrs, large=True),)


def build_vocabulary_scenarios(size: int, **attrs: object) -> tuple[Scenario, ...]:
    return _build_model_size_scenarios("vocabulary", (2, size), **attrs)


WHOLE_IMAGE = _build_model_size_scenarios("whole-image", (3, 224, 224), axis=(1, 2))
HIDDEN_STATES = _build_model_size_scenarios("hidden-states", (32, 4096), axis=-1)
MAX_TERM_COUNT = _build_model_size_scenarios("most-terms", (2, 2**20), axis=-1)
