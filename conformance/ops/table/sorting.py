"""Sorting ops. A kernel is one comparator of a sorting network: it returns the larger or the smaller of two values."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ....backends.ir import builtins as gpu
from ....backends.ir.arrays import Array
from ....backends.ir.tree import Expr, constant, function
from ...inputs import stress_rows
from ...inputs.tensors import build_last_axis_scenarios
from .. import indexers
from ..attrs import parse_integers
from .guards import SIGN, isnan, patch
from .registry import define_op


def _radix_key(a: Expr) -> Expr:
    """Return an integer key in the order of the floats, with a NaN at either end according to its sign."""
    pattern = gpu.bits(a).set_label("pattern")
    return pattern ^ gpu.select(pattern >= SIGN, constant(0xFFFFFFFF, "uint"), SIGN)


@function()
def sort_key(a: Expr) -> Expr:
    return gpu.select(isnan(a), 0xFFFFFFFF, _radix_key(a))


def _takes_b(key: Callable[[Expr], Expr], a: Expr, b: Expr, larger: Expr) -> Expr:
    own, other = key(a), key(b)
    return ((larger & (other > own)) | (~larger & (other < own))).set_label("takes_b")


op = partial(define_op, group="Sorting", operands=("x",), policy="NaN of either sign is the largest value.",
             snippet_note="It is one comparison of a sorting network, and gives the larger of a and b or the smaller. "
                          "For any other sort, order by nanproof_sort_key.",
             native=lambda a, b, larger: gpu.select(_takes_b(lambda x: x, a, b, larger), b, a),
             portable=lambda a, b, larger: patch(a, _takes_b(sort_key, a, b, larger), b),
             min_max=lambda a, b, larger: gpu.select(larger, gpu.max(a, b), gpu.min(a, b)),
             radix_key=lambda a, b, larger: gpu.select(_takes_b(_radix_key, a, b, larger), b, a))


def _top_k(x: Array, k: Any) -> Array:
    return np.sort(x)[..., ::-1][..., : parse_integers("k", k)[0]]


op("sort", np.sort, indexer=indexers.index_sort, scenarios=build_last_axis_scenarios(),
   description="Ascending, along the last axis.")
op("top_k", _top_k, indexer=indexers.index_top_k,
   scenarios=build_last_axis_scenarios(k=3) + stress_rows.build_vocabulary_scenarios(151_936, k=50),
   description="The `k` largest values along the last axis, largest first.")
