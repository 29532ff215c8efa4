"""Data types, and helpers for numpy arrays of those types."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
Dtype = Literal["f32", "f16"]
StorageDtype = Literal["f32", "f16", "i32"]  # results and intermediate tensors may be integers

NUMPY_TYPES: dict[Dtype, type[np.floating]] = {"f32": np.float32, "f16": np.float16}
STORAGE_TYPES: dict[StorageDtype, type[np.number]] = {"f32": np.float32, "f16": np.float16, "i32": np.int32}
INT_MIN, INT_MAX = -(2**31), 2**31 - 1


def cast_to_dtype(values: object, dtype: StorageDtype) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(STORAGE_TYPES[dtype])


def as_bits(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


def is_subnormal(values: Array) -> Array:
    magnitude = as_bits(values) & (1 << 8 * values.itemsize - 1) - 1
    is_below_normal: Array = (magnitude > 0) & (magnitude < 1 << np.finfo(values.dtype).nmant)
    return is_below_normal


def widen_to_f64(values: Array) -> Array:
    """Convert `values` to float64 and quiet their NaNs: numpy's fmax is inconsistent on signalling NaNs."""
    with np.errstate(invalid="ignore"):
        values_f64 = values.astype(np.float64)
    values_f64[np.isnan(values_f64)] = np.nan
    return values_f64


def cast_float_constant(value: float, use_f16: bool) -> np.floating:
    """Cast `value` to f32 or f16. For f16, saturate at ±65504, as a manual port of the shader would."""
    return np.float16(min(max(value, -65504), 65504)) if use_f16 else np.float32(value)
