"""Flattens the inputs and outputs of a user's code into interface variables, one per leaf field."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil, prod

import numpy as np

from ...ir.arrays import Array, Shape
from ...output_formats import OutputFormat, find_output_format
from ..frontend.constants import NUMPY_SCALARS
from ..types import ArrayType, Numeric, Opaque, Pointer, StructType, Type, materialize_type
from .module import Symbol
from .reachability import Reachability

TEXEL_TYPE = Numeric("f32", (4,))

NumpyType = type[np.generic]


@dataclass(frozen=True, eq=False)
class InterfaceVariable:
    """A scalar, vector or matrix leaf of a variable. It covers all array indices: `lights[i].color` for every i."""

    name: str  # the dotted name, as in `--set`
    role: str  # parameter, result, global, or a result of `classify_role`
    symbol: Symbol
    type: Numeric
    path: str = ""  # the access path from `symbol`, with {} for each array index
    lengths: tuple[int | None, ...] = ()  # of the enclosing arrays; None for a runtime size
    offset: int = 0  # in bytes, by WGSL's rules
    strides: tuple[int, ...] = ()
    is_read: bool = True

    @property
    def dtype(self) -> NumpyType:
        dtype: NumpyType = NUMPY_SCALARS[self.type.scalar]
        return dtype

    @property
    def is_sized(self) -> bool:
        return None not in self.lengths

    @property
    def shape(self) -> Shape:
        return self.resolve_shape(1)

    def resolve_shape(self, runtime_length: int) -> Shape:
        """Return the shape with `runtime_length` for each runtime-sized dimension."""
        return (*(runtime_length if dimension is None else dimension for dimension in self.lengths), *self.type.shape)

    def iter_scalar_accesses(self, root: str) -> Iterator[str]:
        """Yield an expression for each scalar, in row-major order. `root` is the name of the enclosing variable."""
        array_rank = len(self.lengths)
        for index in np.ndindex(self.shape):
            yield root + self.path.format(*index[:array_rank]) + "".join(f"[{i}]" for i in index[array_rank:])

    def compute_offsets(self, length: int) -> Array:
        """Return the offset of each scalar in its WGSL buffer, in units of `dtype`. `length` is the runtime length."""
        size = np.dtype(self.dtype).itemsize
        strides = list(self.strides)
        if len(self.type.shape) == 2:
            strides.append(compute_layout(replace(self.type, shape=self.type.shape[1:]))[0])
        if self.type.shape:
            strides.append(size)
        offsets = np.array(self.offset)
        for count, stride in zip(self.resolve_shape(length), strides, strict=True):
            offsets = np.add.outer(offsets, np.arange(count) * stride)
        return np.asarray(offsets // size)


def flatten_symbol(symbol: Symbol, role: str, reachability: Reachability, name: str = "") -> list[InterfaceVariable]:
    root = InterfaceVariable(
        name or symbol.name, role, symbol, TEXEL_TYPE, is_read=role == "result" or symbol in reachability.read
    )
    type = symbol.type.pointee if isinstance(symbol.type, Pointer) else symbol.type
    return list(_flatten_type(root, materialize_type(type), reachability))


def _flatten_type(
    variable: InterfaceVariable, type: Type | None, reachability: Reachability
) -> Iterator[InterfaceVariable]:
    match type:
        case Numeric():
            yield replace(variable, type=type)
        case ArrayType(element, length) if (length or variable.role == "buffer") and not isinstance(element, Opaque):
            align, size = compute_layout(element)
            lengths = (*variable.lengths, length)
            strides = (*variable.strides, _round_up(size, align))
            yield from _flatten_type(
                replace(variable, path=variable.path + "[{}]", lengths=lengths, strides=strides), element, reachability
            )
        case StructType(_, members):
            for member, offset in zip(members, _compute_member_offsets(type), strict=False):
                member_variable = replace(
                    variable,
                    name=f"{variable.name}.{member.name}",
                    path=f"{variable.path}.{member.name}",
                    offset=variable.offset + offset,
                    is_read=variable.is_read and (type, member.name) in reachability.fields_read,
                )
                # Skip an unread member of unknown type: the compiler reports that error.
                if member_variable.is_read or member.type:
                    yield from _flatten_type(member_variable, member.type, reachability)
        case Opaque(name, arguments) if _is_plain_texture(name, arguments):
            yield replace(variable, role="texture", lengths=(None, None))
        case Opaque(name, _) if name != "sampler":
            raise variable.symbol.node.first.create_error(
                f"{variable.name} is a {name}, but only 2-D float textures are supported as inputs"
            )
        case Opaque():
            pass
        case _:
            raise UnknownTypeError(variable)


def get_declared_format(symbol: Symbol) -> OutputFormat | None:
    """Return the format of a storage texture, and None for any other symbol."""
    if isinstance(symbol.type, Opaque) and symbol.type.name == "texture_storage_2d":
        return find_output_format(symbol.type.arguments[0])
    return None


class UnknownTypeError(Exception):
    def __init__(self, variable: InterfaceVariable) -> None:
        self.variable = variable


def _is_plain_texture(name: str, arguments: tuple[str, ...]) -> bool:
    if name == "texture_storage_2d":
        return arguments[1:] == ("write",) and not arguments[0].endswith("int")
    return name == "sampler2D" or (name, arguments) == ("texture_2d", ("f32",))


def compute_layout(type: Type | None, length: int = 1) -> tuple[int, int]:
    """Return the alignment and the size of `type` in bytes. WGSL spec, "Alignment and Size"."""
    match type:
        case Numeric(scalar, shape):
            size, rows = 2 if scalar == "f16" else 4, shape[-1] if shape else 1
            align = size * (4 if rows == 3 else rows)
            return align, align * shape[0] if len(shape) == 2 else size * rows
        case ArrayType(element, declared_length):
            align, size = compute_layout(element)
            return align, _round_up(size, align) * (declared_length or length)
        case StructType(_, members):
            align = max((member.align or compute_layout(member.type)[0] for member in members), default=4)
            return align, _round_up(_compute_member_offsets(type, length)[-1], align)
    return 4, 4


def _compute_member_offsets(struct: StructType, length: int = 1) -> list[int]:
    """Return the byte offset of each member of `struct`, followed by the end offset of the last member."""
    offsets, end = [], 0
    for member in struct.members:
        align, size = compute_layout(member.type, length)
        offsets.append(_round_up(end, member.align or align))
        end = offsets[-1] + (member.size or size)
    return [*offsets, end]


def _round_up(size: int, align: int) -> int:
    return ceil(size / align) * align


def count_scalars(variables: list[InterfaceVariable]) -> int:
    return sum(prod(variable.shape) for variable in variables)
