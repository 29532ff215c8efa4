"""Pools, matrix products and convolutions. Images are NHWC, and filters are height × width × in × out."""

from collections.abc import Callable
from math import inf, nan
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ....backends.ir import builtins as gpu
from ....backends.ir.arrays import Array, Shape
from ....backends.ir.tree import Expr, build_reduction
from ...inputs import tensors as inputs
from ...inputs.scenario import Scenario
from .. import indexers
from ..attrs import parse_integer_pair, parse_margins
from ..op import Kernel
from . import reduction_helpers
from .activations import relu, relu6
from .arithmetic import multiply
from .comparisons import equal
from .compensated import compensated_sum, mean
from .guards import INF, NAN, patch
from .reduction_helpers import FLOAT_TERM_COUNT, build_sum_tolerance, native_sum
from .registry import define_op


def _extract_windows(x: Array, window: Shape, stride: Any, padding: Any, fill: float) -> Array:
    """Return the sliding windows of `x`, as [batch, row, column, channel, window row, window column]."""
    row_stride, column_stride = parse_integer_pair("stride", stride)
    padded = np.pad(x, [(0, 0), *parse_margins("padding", padding, 2), (0, 0)], constant_values=fill)
    return sliding_window_view(padded, window, axis=(1, 2))[:, ::row_stride, ::column_stride]


def _extract_pool_windows(x: Array, fill: float, window: Any, stride: Any, padding: Any) -> Array:
    stride = window if stride is None else stride
    windows = _extract_windows(x, parse_integer_pair("window", window), stride, padding, fill)
    return windows.reshape(*windows.shape[:4], -1)


def _create_pool_reference(function: Callable[..., Array], fill: float) -> Callable[..., Array]:
    return lambda x, **attrs: function(_extract_pool_windows(x, fill, **attrs), axis=-1)


def _nanargmax_pool(x: Array, **attrs: Any) -> Array:
    indices = np.broadcast_to(np.arange(x[0].size).reshape(x.shape[1:]), x.shape)
    best = reduction_helpers.nanargmax_reference(_extract_pool_windows(x, nan, **attrs))[..., None]
    best_indices = np.take_along_axis(_extract_pool_windows(indices, -1, **attrs), best, axis=-1)
    return np.where(best < 0, -1, best_indices)[..., 0]


def define_pool(
    name: str, reference: Callable[..., Array], extra_scenarios: tuple[Scenario, ...] = (), **fields: Any
) -> None:
    define_op(name, reference, group="Pools", operands=("x",), indexer=indexers.index_pool,
              scenarios=inputs.POOLS + extra_scenarios,
              description="`x` is an image. `stride` defaults to `window`.", **fields)


def _usual_max_pool(x: Expr, inside: Expr) -> Expr:
    return build_reduction("peak", gpu.max, -INF, gpu.select(inside, x, -INF))


def _nanargmax(x: Expr, inside: Expr, index: Expr) -> Expr:
    value = patch(NAN, inside, x).set_label("value")
    return reduction_helpers.first_index(equal(value, reduction_helpers.portable_nanmax(value)), index)


define_pool("max_pool", _create_pool_reference(np.max, -inf), policy="A NaN wins each window that it is in.",
            native=_usual_max_pool,
            portable=lambda x, inside: reduction_helpers.portable_max(patch(-INF, inside, x)),
            finite_start=lambda x, inside: build_reduction("peak", gpu.max, -1e20, gpu.select(inside, x, -1e20)))
define_pool("nanmax_pool", _create_pool_reference(np.fmax.reduce, nan),
            policy="NaN is ignored. NaN if the whole window is.",
            native=_usual_max_pool,
            portable=lambda x, inside: reduction_helpers.portable_nanmax(patch(NAN, inside, x)),
            extra_scenarios=inputs.M1_POOL)
define_pool("nanargmax_pool", _nanargmax_pool, result="index",
            policy="The flat index into H×W×C, never a NaN's. -1 if the whole window is NaN.",
            native=lambda x, inside, index: reduction_helpers.native_nanargmax(x, gpu.select(inside, index, -1)),
            portable=_nanargmax,
            extra_scenarios=inputs.M1_POOL)
define_pool("avg_pool", _create_pool_reference(np.mean, 0),
            tolerance=build_sum_tolerance(_create_pool_reference(np.mean, 0), _create_pool_reference(np.sum, 0),
                                          portable_scales=True),
            policy="A NaN reaches each window that it is in. Padding counts as 0.",
            native=lambda x, inside: native_sum(gpu.select(inside, x, 0.0)) / FLOAT_TERM_COUNT,
            portable=lambda x, inside: mean(patch(0.0, inside, x), FLOAT_TERM_COUNT))


def _matmul(x: Array, w: Array) -> Array:
    """Return x @ w. This uses einsum, because a BLAS may skip a zero and so lose 0 × NaN."""
    left, rows = ("...ik", "i") if x.ndim > 1 else ("k", "")
    right, columns = ("...kj", "j") if w.ndim > 1 else ("k", "")
    return np.asarray(np.einsum(f"{left},{right}->...{rows}{columns}", x, w))


def _conv2d(x: Array, w: Array, stride: Any, padding: Any) -> Array:
    return np.asarray(np.einsum("nhwcij,ijco->nhwo", _extract_windows(x, w.shape[:2], stride, padding, 0), w))


def _depthwise_conv2d(x: Array, w: Array, stride: Any, padding: Any) -> Array:
    result = np.einsum("nhwcij,ijcm->nhwcm", _extract_windows(x, w.shape[:2], stride, padding, 0), w)
    return np.asarray(result.reshape(*result.shape[:3], -1))


Unary = Callable[[Any], Any]
# The suffix of the op's name, then the fused activation's numpy, native and portable forms.
ACTIVATIONS: list[tuple[str, Unary, Unary, Unary]] = [
    ("", lambda y: y, lambda y: y, lambda y: y),
    ("_relu", lambda y: np.maximum(y, 0), lambda y: gpu.max(y, 0.0), relu),
    ("_relu6", lambda y: np.clip(y, 0, 6), lambda y: gpu.clamp(y, 0.0, 6.0), relu6),
]


def define_product_ops(suffix: str, activation: Unary, native_activation: Unary, portable: Unary) -> None:
    def define_product(name: str, linear: Callable[..., Array], native: Callable[..., Expr], **fields: Any) -> None:
        define_op(name + suffix, lambda x, w, **attrs: activation(linear(x, w, **attrs)),
                  group="Products", operands=("x", "w"), tolerance=build_sum_tolerance(linear),
                  policy="NaN in, NaN out. 0 × NaN is NaN.",
                  native=Kernel(native, trusts_padding=True), **fields)

    define_product("matmul", _matmul, lambda x, w: native_activation(native_sum(x * w)),
                   portable=lambda x, w: portable(compensated_sum(multiply(x, w))),
                   indexer=indexers.index_matmul,
                   scenarios=inputs.MATRICES if suffix else inputs.MATRICES + inputs.BATCHED)
    for name, linear, indexer, last_axis in [
        ("conv2d", _conv2d, indexers.index_convolution, "output channels"),
        ("depthwise_conv2d", _depthwise_conv2d, indexers.index_depthwise_convolution, "multiplier"),
    ]:
        define_product(name, linear, lambda x, w, inside: native_activation(native_sum(gpu.select(inside, x, 0.0) * w)),
                       portable=lambda x, w, inside: portable(compensated_sum(multiply(patch(0.0, inside, x), w))),
                       indexer=indexer, scenarios=inputs.CONVOLUTIONS,
                       description=f"`x` is an image, and `w` is [height, width, channels, {last_axis}].")


for fused in ACTIVATIONS:
    define_product_ops(*fused)
