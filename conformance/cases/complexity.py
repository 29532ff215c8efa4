"""Ranks outputs by how readable their inputs are, so that examples show the simplest ones."""

from math import prod

import numpy as np

from ...backends.ir.arrays import Array
from ..inputs.search import compute_complexity
from .invocation import OpInvocation
from .value_format import MAX_LISTED_VALUES


def compute_operand_complexity(invocation: OpInvocation, output_indices: Array) -> Array:
    """Return a score for each flat index in `output_indices`. The terms of a long reduction are not scored."""
    gathered = invocation.gather_operands(output_indices)
    operand_values = list(gathered.read_values().values())
    if prod(invocation.indexing.window) <= MAX_LISTED_VALUES:
        operand_values += (terms.T for terms in gathered.read_terms().values() if terms.dtype.kind == "f")
    return sum((compute_complexity(values) for values in operand_values), np.zeros(output_indices.shape))
