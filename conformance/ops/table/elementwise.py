"""Defines elementwise ops, with numpy's broadcasting."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from ....backends.ir.arrays import Array, Shape
from ....backends.ir.program import Indexing
from ....backends.ir.tree import Function, get_parameter_names
from ...inputs.elementwise import COMMON_SCENARIOS
from ...inputs.scenario import Scenario
from .. import indexers
from ..op import KernelBody
from .registry import define_op


@cache
def _get_indexer(names: tuple[str, ...], flags: tuple[str, ...]) -> Callable[[tuple[Shape, ...]], Indexing]:
    """Return a cached indexer, so that ops with the same operands share the shader text around their kernels."""
    return lambda shapes: indexers.index_elementwise(shapes, names, flags)


def define_elementwise_op(
    group: str, name: str, reference: Callable[..., Array],
    *, portable: KernelBody, extra_scenarios: tuple[Scenario, ...] = (), **fields: Any,
) -> None:
    """Define an op whose operands are the parameters of `portable`. `extra_scenarios` adds to `COMMON_SCENARIOS`."""
    names = [p.value for p in portable.parameters] if isinstance(portable, Function) else get_parameter_names(portable)
    indexer = _get_indexer(tuple(names), fields.get("flags", ()))
    scenarios = COMMON_SCENARIOS + extra_scenarios
    shared = {"operands": tuple(names), "indexer": indexer, "scenarios": scenarios, "elementwise": True}
    define_op(name, reference, group=group, **shared, **fields, portable=portable)


def create_op_group(title: str) -> Callable[..., None]:
    return partial(define_elementwise_op, title)
