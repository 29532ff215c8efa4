"""The values of the built-in inputs. They come from exact arithmetic, so they are identical on every machine."""

from collections.abc import Iterable, Sequence
from math import inf, prod

import numpy as np

from ...backends.ir.arrays import NUMPY_TYPES, Array, Dtype, Shape, as_bits, cast_to_dtype, is_subnormal

# NaN bit patterns, in order: quiet, signalling, quiet with the sign bit set, and all mantissa bits set.
_NAN_BITS: dict[Dtype, Array] = {
    "f32": np.array([0x7FC00000, 0x7F800001, 0xFFC00000, 0x7FFFFFFF], np.uint32),
    "f16": np.array([0x7E00, 0x7C01, 0xFE00, 0x7FFF], np.uint16),
}
_PRIME = 1021


def get_nans(dtype: Dtype) -> Array:
    return _NAN_BITS[dtype].view(NUMPY_TYPES[dtype])


def filter_normal_values(values: Iterable[float], dtype: Dtype) -> Array:
    """Return the distinct `values` that are zero or normal after conversion to `dtype`."""
    array = cast_to_dtype(list(values), dtype)
    array = array[np.isfinite(array) & ~is_subnormal(array)]
    return array[np.sort(np.unique(as_bits(array), return_index=True)[1])]


def build_special_values(dtype: Dtype, finite_values: Iterable[float]) -> Array:
    info = np.finfo(NUMPY_TYPES[dtype])
    extremes = [0.0, -0.0, float(info.max), -float(info.max), float(info.tiny), -float(info.tiny)]
    return np.concatenate(
        [get_nans(dtype), cast_to_dtype([inf, -inf], dtype), filter_normal_values([*extremes, *finite_values], dtype)]
    )


def get_subnormals(dtype: Dtype) -> Array:
    info = np.finfo(NUMPY_TYPES[dtype])
    smallest_subnormal, smallest_normal = float(info.smallest_subnormal), float(info.tiny)
    magnitudes = (smallest_subnormal, smallest_normal / 4, smallest_normal - smallest_subnormal)
    return cast_to_dtype([sign * magnitude for magnitude in magnitudes for sign in (1, -1)], dtype)


def generate_fractions(count: int, seed: int = 0) -> Array:
    """Return `count` pseudorandom fractions in [0, 1)."""
    i = np.arange(count, dtype=np.int64) % _PRIME + 37 * seed
    return np.asarray((i * i * 13 + i * 389) % _PRIME / 1024)


def generate_finite_tensor(shape: Shape, dtype: Dtype, seed: int = 0) -> Array:
    """Return nonzero multiples of 1/16 in [-4, 4], which are exact in f16 and sum without rounding."""
    cycle = np.floor(generate_fractions(_PRIME, seed) * 128) / 16 - 4
    return np.resize(cast_to_dtype(np.where(cycle == 0, 4, cycle), dtype), prod(shape)).reshape(shape)


def generate_non_finite_tensor(shape: Shape, dtype: Dtype, seed: int = 0, *, stride: int = 3) -> Array:
    """Return a finite tensor with a NaN or Inf at every `stride`-th index, and for `seed` 0 a NaN at the last."""
    values = generate_finite_tensor(shape, dtype, seed).reshape(-1)
    indices = np.arange(seed % stride, values.size, stride)
    values[indices] = np.resize(np.concatenate([get_nans(dtype), cast_to_dtype([inf, -inf], dtype)]), indices.size)
    if not seed:
        values[-1] = get_nans(dtype)[0]
    return values.reshape(shape)


def build_cartesian_product(columns: Sequence[Array]) -> list[Array]:
    """Return the Cartesian product of `columns`, ordered so that every operand varies between adjacent elements."""
    index_grid = np.indices([len(column) for column in columns][::-1]).reshape(len(columns), -1)[::-1]
    return [
        column[(indices + (index_grid[0] if i else 0)) % len(column)]
        for i, (column, indices) in enumerate(zip(columns, index_grid, strict=True))
    ]


def replicate_across_lanes(column: Array) -> Array:
    """Return two rows that hold each value of `column` four times: once in each lane of a vec4, and of a 2×2 texel.

    Each row holds two copies of `column`, padded to an odd length, so a value occurs at an even and an odd index.
    The second row is the first rotated by 4 elements, so only padding wraps around.
    """
    padded = np.resize(column, column.size + 4 | 1)
    row = np.concatenate([padded, padded])
    return np.stack([row, np.roll(row, 4)])
