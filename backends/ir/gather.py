"""Gathers the operand elements that each output reads, as an `Indexing` specifies."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from .arrays import Array
from .interpreter import Interpreter, NodeValues
from .program import Indexing
from .tree import Expr

_IEEE_INTERPRETER = Interpreter()
_MAX_TERMS_PER_BATCH = 2**19


class OperandReader:
    """Gathers the inputs of the outputs at the flat `output_indices`.

    Each value has shape (output count,), and each term has shape (term count, output count).
    """

    def __init__(self, indexing: Indexing, operands: Sequence[Array], output_indices: Array) -> None:
        self._indexing, self._operands, self._output_count = indexing, operands, output_indices.size
        self._output_coordinates = np.unravel_index(output_indices, indexing.shape or (1,))
        self._cache: NodeValues = {}

    def read_values(self) -> dict[str, Array]:
        return {
            name: np.broadcast_to(self.read(tree), self._output_count) for name, tree in self._indexing.values.items()
        }

    def read_terms(self) -> dict[str, Array]:
        shape = (prod(self._indexing.window), self._output_count)
        return {name: np.broadcast_to(self.read(tree), shape) for name, tree in self._indexing.terms.items()}

    def read(self, node: Expr) -> Any:
        if node not in self._cache:
            with np.errstate(all="ignore"):
                self._cache[node] = self._evaluate_node(node, [self.read(arg) for arg in node.args])
        return self._cache[node]

    def _evaluate_node(self, node: Expr, args: list[Any]) -> Array:
        match node.op:
            case "out":
                return np.asarray(self._output_coordinates[node.value], np.int32)
            case "window":
                return np.asarray(np.indices(self._indexing.window, np.int32)[node.value].reshape(-1, 1))
            case "size":
                return np.asarray(node.value[1], np.int32)
            case "constant":
                return np.asarray(node.value, {"float": np.float32, "int": np.int32, "uint": np.uint32}[node.type])
            case "load":
                return np.asarray(self._operands[node.value][tuple(args)])
        return np.asarray(_IEEE_INTERPRETER.apply(node, args))


def split_into_batches(indexing: Indexing, output_indices: Array) -> Iterator[Array]:
    """Split `output_indices` into batches of about `_MAX_TERMS_PER_BATCH` terms, to bound memory use."""
    batch_size = max(1, _MAX_TERMS_PER_BATCH // prod(indexing.window))
    return (output_indices[start : start + batch_size] for start in range(0, output_indices.size, batch_size))


def compute_row_indices(indexing: Indexing, output_indices: Array) -> Array:
    """Return the flat row index of each of `output_indices`."""
    coordinates = np.unravel_index(output_indices, indexing.shape or (1,))
    row_indices = np.zeros_like(output_indices)
    for axis in indexing.row_axes:
        row_indices = row_indices * indexing.shape[axis] + coordinates[axis]
    return row_indices
