"""Built-in chains: sequences of ops, as in a model, whose intermediate tensors stay on the device."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import nan
from typing import Any

import numpy as np

from ...backends.ir.arrays import Array, Dtype, cast_to_dtype
from ...reports.records import NATIVE, PORTABLE
from . import values


@dataclass(frozen=True, eq=False)
class Step:
    op: str
    inputs: Sequence[Array] = ()  # in a later step, the previous step's output precedes these operands
    attrs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Chain:
    name: str
    build_steps: Callable[[Dtype], list[Step]]
    kernels: tuple[str, ...] = (NATIVE, PORTABLE)  # a step whose op lacks the named kernel uses its portable kernel


def _create_step(op: str, *inputs: Array, **attrs: object) -> Step:
    return Step(op, inputs, attrs)


def _build_deeplab_atrous_steps(dtype: Dtype) -> list[Step]:
    """Return DeepLab V3's depthwise convolution at rate 2, with space_to_batch expanded to a 6-D transpose."""
    image = values.generate_finite_tensor((1, 9, 9, 3), dtype)
    image[0, 0, 0, 0] = image[0, 7, 8, 2] = nan
    return [
        _create_step("pad", image, padding=(0, (2, 3), (2, 3), 0)),
        _create_step("reshape", shape=(1, 7, 2, 7, 2, 3)),
        _create_step("permute_dims", axes=(2, 4, 0, 1, 3, 5)),
        _create_step("reshape", shape=(4, 7, 7, 3)),
        _create_step("depthwise_conv2d", values.generate_finite_tensor((3, 3, 3, 1), dtype, 1) / 4),
        _create_step("maximum", cast_to_dtype(0, dtype)),
        _create_step("minimum", cast_to_dtype(6, dtype)),
        _create_step("batch_to_space", block=2, crop=((0, 1), (0, 1))),
        _create_step("resize_bilinear", size=17),
        _create_step("argmax", axis=-1),
    ]


def _build_masked_attention_steps(dtype: Dtype) -> list[Step]:
    """Return attention steps whose last two keys are masked and hold NaN, as stale memory might."""
    queries, keys = values.generate_finite_tensor((2, 5, 8), dtype), values.generate_finite_tensor((2, 8, 7), dtype, 1)
    keys[..., 5:] = nan
    return [
        _create_step("matmul", queries, keys),
        _create_step("multiply", cast_to_dtype(0.125, dtype)),
        _create_step("masked_fill", cast_to_dtype(np.arange(7) >= 5, dtype)),
        _create_step("softmax"),
        _create_step("matmul", values.generate_finite_tensor((2, 7, 8), dtype, 2)),
    ]


def _build_remainder_matmul_steps(size: int, dtype: Dtype) -> list[Step]:
    """Return (x % x) @ x. For an odd `size`, packed padding holds 0 % 0. Powers of two keep x / x exact."""
    x = cast_to_dtype(2.0 ** np.floor(values.generate_fractions(size * size) * 4).reshape(size, size), dtype)
    return [_create_step("remainder", x, x), _create_step("matmul", x)]


CHAINS = [
    Chain("deeplab-atrous", _build_deeplab_atrous_steps),
    Chain("masked-attention", _build_masked_attention_steps, (NATIVE, PORTABLE, "additive")),
    Chain("remainder-matmul-13", partial(_build_remainder_matmul_steps, 13)),
    Chain("remainder-matmul-14", partial(_build_remainder_matmul_steps, 14)),
]
