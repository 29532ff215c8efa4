"""`Program`: a kernel, the storage of its operands, and the operand elements that each output reads.

Every op has the same structure. An output reads a few values and reduces over a window of terms. Both are addressed by
integer expressions of the output's coordinates and the window's coordinates.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Literal

from .arrays import Shape, StorageDtype
from .tree import Expr, Function, Operand, Type, constant

MAX_RANK = 8
WORKGROUP_SIZE = 64

# The output's coordinates. A multi-pass reduction's state tensor has two extra axes: word and chunk.
OUT = tuple(Expr("out", "int", value=axis) for axis in range(MAX_RANK + 2))
WINDOW = tuple(Expr("window", "int", value=axis) for axis in range(MAX_RANK))  # a term's coordinates


def dimension(name: str, value: int) -> Expr:
    """Return a size that the shader reads from a uniform or a literal. With uniforms, one shader serves any shape."""
    return Expr("size", "int", value=(name, value))


def load(operand: int, coordinates: Sequence[Operand] = (), type: Type = "float") -> Expr:
    """Return a load of one element of the operand with index `operand`. `coordinates` must be in bounds."""
    return Expr("load", type, [constant(c, "int") for c in coordinates], operand)


def find_loads(trees: Iterable[Expr]) -> list[Expr]:
    return [node for tree in trees for node in tree.walk() if node.op == "load"]


def find_output_axes(trees: Iterable[Expr]) -> tuple[int, ...]:
    return tuple(sorted({node.value for tree in trees for node in tree.walk() if node.op == "out"}))


def flatten_coordinates(coordinates: Sequence[Expr], get_extent: Callable[[int], Expr]) -> Expr:
    """Return the row-major index of `coordinates`. `get_extent` returns the size of an axis."""
    index = coordinates[0] if coordinates else constant(0)
    for axis, coordinate in enumerate(coordinates[1:], 1):
        index = index * get_extent(axis) + coordinate
    return index


def unflatten_index(index: Expr, rank: int, get_extent: Callable[[int], Expr]) -> list[Expr]:
    coordinates = []
    for axis in range(rank - 1, 0, -1):
        coordinates.append(index % get_extent(axis))
        index = index // get_extent(axis)
    return [index, *reversed(coordinates)][:rank]


@dataclass(frozen=True, eq=False)
class Indexing:
    """The operand elements that each output reads. A kernel selects `values` and `terms` by parameter name."""

    shape: Shape
    values: Mapping[str, Expr] = field(default_factory=dict)
    terms: Mapping[str, Expr] = field(default_factory=dict)
    window: Shape = ()
    # In `passes` and `scan`, the result of each pass replaces the first operand of the next pass.
    passes: tuple[Indexing, ...] = ()  # the indexing of each pass, for an op that needs several passes
    scan: tuple[Indexing, ...] = ()  # for a prefix reduction: passes that compute the same result with less work

    @cached_property
    def row_axes(self) -> tuple[int, ...]:
        """The output axes that the terms depend on. Outputs with equal coordinates on these axes form a row.

        All outputs in a row reduce the same terms.
        """
        return find_output_axes(find_loads(self.terms.values()))

    @property
    def row_count(self) -> int:
        return prod(self.shape[axis] for axis in self.row_axes)

    @cached_property
    def texel_aligned(self) -> Indexing:
        """This indexing, with each window axis that runs along packed 2×2 texels rounded up to an even extent."""
        loads = find_loads(self.terms.values())

        def is_packed_axis(axis: Expr) -> bool:
            uses = [
                coordinate is axis and position >= len(node.args) - 2
                for node in loads
                for position, coordinate in enumerate(node.args)
                if any(inner is axis for inner in coordinate.walk())
            ]
            return bool(uses) and all(uses)

        extents = zip(WINDOW, self.window, strict=False)
        return replace(self, window=tuple(n + n % 2 if is_packed_axis(axis) else n for axis, n in extents))


# The precision of a kernel's arithmetic. A device may implement GLSL's mediump as f16 or as f32.
Precision = Literal["f32", "f16", "mediump"]
# `rgba8` stores a float's four bytes in one texel. `unorm8`, for outputs only, stores n/255 in each channel.
StorageClass = Literal["memory", "uniform", "varying", "rgba8", "unorm8"]


@dataclass(frozen=True)
class Tensor:
    shape: Shape
    dtype: StorageDtype
    storage_class: StorageClass = "memory"


@dataclass(frozen=True)
class CodegenOptions:
    """Options for generating the shader around a kernel."""

    # With "any", an operand of the output's shape is read at the output's own position, with no coordinates.
    shapes: Literal["any", "baked", "uniform"] = "any"
    workgroup_reduction: bool = False  # WGSL: each reduction is a tree reduction in workgroup memory
    mediump: bool = False  # GLSL: the default precision
    padding: float = 0.0  # the value of the inputs' padding lanes
    unorm8: bool = False  # glsl-unpacked: the result is drawn to a normalised 8-bit texture


@dataclass(frozen=True)
class Program:
    kernel: Function
    indexing: Indexing
    inputs: tuple[Tensor, ...]
    output: Tensor
    options: CodegenOptions = CodegenOptions()
    precision: Precision = "f32"
    assumes_zero_padding: bool = False  # reduce over whole packed texels, assuming that padding lanes are 0
    before_store: Function | None = None
    first_kernel: Function | None = None  # replaces `kernel` in the first of `indexing.passes`
