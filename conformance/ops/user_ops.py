"""Ops that wrap a user's reference: a formula, a Python function, or the requirement that the result is finite."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from ...backends.ir.arrays import Array, Shape
from ...backends.ir.program import Indexing
from ...reports.records import FINITE_ONLY, FORMULA
from ..inputs.elementwise import COMMON_SCENARIOS
from ..inputs.scenario import Scenario
from ..inputs.values import replicate_across_lanes
from . import indexers
from .formula import Formula
from .op import COMPUTED_NEAR_ZERO, Op

_MAX_EDGES_BY_ARITY = {1: 200, 2: 12}  # the inputs are the Cartesian product over the operands
_DEFAULT_MAX_EDGES = 4


@cache
def _get_elementwise_indexer(names: tuple[str, ...]) -> Callable[..., Indexing]:
    return lambda shapes: indexers.index_elementwise(shapes, names, ())


# For each output, the operand `worst` is NaN if any input was NaN, else Inf if any was infinite, else 0.
FINITE_OP = Op(
    name=FINITE_ONLY,
    reference=np.zeros_like,
    kernels={},
    operands=("worst",),
    indexer=_get_elementwise_indexer(("worst",)),
    scenarios=(),
    result="finite",
    elementwise=True,
)


def create_formula_op(formula: Formula) -> Op:
    scenarios = list(COMMON_SCENARIOS)
    if formula.thresholds[0].size:
        scenarios.append(
            Scenario("thresholds", lambda op, dtype: list(map(replicate_across_lanes, formula.thresholds)))
        )
    return Op(
        name=FORMULA,
        reference=formula,
        kernels={},
        operands=formula.operands,
        indexer=_get_elementwise_indexer(formula.operands),
        scenarios=tuple(scenarios),
        tolerance=formula.tolerance,
        result="bool" if formula.is_bool else "float",
        edges=formula.edges[: _MAX_EDGES_BY_ARITY.get(len(formula.operands), _DEFAULT_MAX_EDGES)],
        elementwise=True,
    )


def create_reference_op(reference: Callable[..., Any], operands: Sequence[str]) -> Op:
    """Wrap a Python `reference` as an op. Its conditioning is unknown, so it gets an activation's tolerance."""

    def compute_expected(*arrays: Array) -> Array:
        return np.asarray(reference(*(array.copy() for array in arrays)))

    def infer_indexing(shapes: Sequence[Shape]) -> Indexing:
        with np.errstate(all="ignore"):
            return Indexing(compute_expected(*map(np.ones, shapes)).shape)

    return Op(
        name=FORMULA,
        reference=compute_expected,
        kernels={},
        operands=tuple(operands),
        indexer=infer_indexing,
        scenarios=(),
        tolerance=COMPUTED_NEAR_ZERO,
    )
