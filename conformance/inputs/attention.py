"""Attention scenarios: a NaN or Inf in each operand, at a key that is masked for only some queries."""

from math import inf, nan

import numpy as np

from ...backends.ir.arrays import Array, Dtype, cast_to_dtype
from . import values
from .scenario import InputGenerator, OpSignature, Scenario
from .tensors import ALL_DTYPES, POISONED_PADDING


def _generate_finite_operands(batch_size: int, key_count: int, dtype: Dtype) -> list[Array]:
    """Return finite q, k and v, and a mask, for five queries.

    Query 0 sees every key, query 1 none, and queries 2 to 4 all but the first key, the last key and the last half.
    """
    mask = np.ones((batch_size, 5, key_count))
    mask[:, 1], mask[:, 2, 0], mask[:, 3, -1], mask[:, 4, key_count // 2 :] = 0, 0, 0, 0
    shapes = [(batch_size, 5, 3), (batch_size, key_count, 3), (batch_size, key_count, 3)]
    q, k, v = (values.generate_finite_tensor(shape, dtype, seed) for seed, shape in enumerate(shapes))
    return [q / 4, k, v, cast_to_dtype(mask, dtype)]


def _generate_special_operands(op: OpSignature, dtype: Dtype) -> list[Array]:
    non_finite_values = np.concatenate([values.get_nans(dtype), cast_to_dtype([inf, -inf], dtype)])
    positions = [(operand_index, row) for operand_index in range(3) for row in (0, -1)]
    operands = _generate_finite_operands(len(positions) * len(non_finite_values) + 2, 7, dtype)
    for position_index, (operand_index, row) in enumerate(positions):
        start = position_index * len(non_finite_values)
        operands[operand_index][start : start + len(non_finite_values), row, 1] = non_finite_values
    operands[0][-1] *= 200  # exp overflows, and most weights underflow
    return operands


def _generate_unmasked_operands(op: OpSignature, dtype: Dtype) -> list[Array]:
    *operands, mask = _generate_finite_operands(2, 11, dtype)
    return [*operands, np.ones_like(mask)]


def _create_stale_cache_generator(key_count: int) -> InputGenerator:
    """Return a generator whose second batch has NaN in the last half of k and v, the half that query 4 masks."""

    def generate_inputs(op: OpSignature, dtype: Dtype) -> list[Array]:
        q, k, v, mask = _generate_finite_operands(2, key_count, dtype)
        k[1, key_count // 2 :] = v[1, key_count // 2 :] = nan
        return [q, k, v, mask]

    return generate_inputs


def _generate_extreme_operands(op: OpSignature, dtype: Dtype) -> list[Array]:
    q, k, v, mask = _generate_finite_operands(2, 7, dtype)
    v[0], v[1] = 3e38, v[1] * 1e-36
    return [q / 8, k, v, mask]


SCENARIOS = (
    Scenario("specials", _generate_special_operands, dtypes=ALL_DTYPES, kernels=None),
    Scenario("finite", _generate_unmasked_operands, kernels=None),
    Scenario("long-rows", _create_stale_cache_generator(67)),
    Scenario("poisoned-padding", _generate_unmasked_operands, codegen_options=POISONED_PADDING, targets="glsl-packed"),
    Scenario("settings", _generate_unmasked_operands, {"scale": 3.0}),
)
STRESS_SCENARIOS = (
    Scenario("extremes", _generate_extreme_operands),
    Scenario("long-context", _create_stale_cache_generator(32_768), large=True),
)
